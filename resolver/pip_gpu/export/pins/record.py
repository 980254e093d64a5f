"""[tool.pip-gpu-pins]: for which machines a project was pinned, and which of its entries are pip-gpu's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tomli

from pip_gpu.export.pins.edits import Edit, digest, under
from pip_gpu.export.pins.layout import Layout
from pip_gpu.inputs.projects.document import Table

KEY, FORMAT = "pip-gpu-pins", 1
_ABOUT = "`pip-gpu pin` replaces the entries that it lists here, and no others."


class RecordedSet(NamedTuple):
    """The builds for some machines."""

    extra: str
    machines: list[str]
    versions: list[str]  # as in torch==2.9.1+cu126
    compiled_for: str


class Record(NamedTuple):
    """What an earlier `pin` has noted."""

    options: Mapping[str, Any]
    sets: Sequence[RecordedSet]
    edits: Sequence[Edit]  # those that still stand as they were written
    lost: Sequence[str] = ()  # the places of the others, which are the user's now


def read_record(pyproject: Table) -> Record:
    """Empty for a project that has not been pinned."""
    table = pyproject.table("tool", KEY)
    if table.data and table.data.get("format") != FORMAT:
        raise table.error("format", f"is not {FORMAT}, which is the format of [tool.{KEY}] that this pip-gpu reads")
    sets = [
        RecordedSet(
            one.value("extra", str), one.texts("machines"), one.texts("versions"), one.value("compiled-for", str)
        )
        for one in table.tables("sets")
    ]
    edits, lost = [], []
    for entry in table.tables("entries"):
        place = entry.value("in", str) or entry.value("at", str)
        keys, is_item, wanted = tuple(place.split("/")), "in" in entry.data, entry.value("digest", str)
        present = under(pyproject.data, keys)
        values = [*present, None] if is_item and isinstance(present, list) else [present]
        found = [value for value in values if digest(value) == wanted]
        edits += [Edit(keys, is_item, value, entry.data.get("was")) for value in found[:1]]
        lost += [] if found else [".".join(keys)]
    return Record(
        {key.replace("-", "_"): value for key, value in table.value("options", dict).items()}, sets, edits, lost
    )


def write_record(layout: Layout, record: Record) -> None:
    """Write the record into the project.

    A key whose value is right already is not touched. A record of no edits is no table.
    """
    keys = "tool", KEY
    if not record.edits:
        layout.remove_table(keys)
        return
    values = {
        "format": FORMAT,
        "options": {key.replace("_", "-"): value for key, value in record.options.items()},
        "sets": [
            {key.replace("_", "-"): value for key, value in one._asdict().items() if value} for one in record.sets
        ],
        "entries": list(map(_entry, record.edits)),
    }
    layout.add_table(keys, _ABOUT)
    present = under(tomli.loads(str(layout)), keys)
    for key, value in values.items():
        if present.get(key) != value:
            layout.apply(Edit((*keys, key), False, value))


def _entry(edit: Edit) -> dict[str, Any]:
    entry = {"in" if edit.is_item else "at": "/".join(edit.keys), "digest": digest(edit.value), "was": edit.was}
    return {key: value for key, value in entry.items() if value}
