"""A pyproject.toml that is edited without disturbing what people wrote in it."""

from __future__ import annotations

import codecs
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import tomli
from tomlkit.exceptions import TOMLKitError

from pip_gpu.errors import UsageError
from pip_gpu.export.pins.layout import Layout
from pip_gpu.export.pins.record import KEY, Record, read_record, write_record
from pip_gpu.export.requirements import save
from pip_gpu.files import as_text, read_text
from pip_gpu.inputs.projects.document import Table


class PinnedFile:
    """It keeps its line endings and any byte order mark. It is written as UTF-8, which is all that the tools read."""

    def __init__(self, path: Path) -> None:
        """Raises UsageError, with the line, for a file that is not valid."""
        self.path, self.pinned = path, Table.parse(read_text(path, "project file"), str(path))
        self.record = read_record(self.pinned)
        self._original = path.read_bytes()
        exact = as_text(self._original)
        self._newline = "\r\n" if "\r\n" in exact else "\n"
        self.text = exact.replace("\r\n", "\n").replace("\r", "\n").removeprefix("\ufeff").rstrip("\x1a")
        self._hand_over_indexes()

    def _hand_over_indexes(self) -> None:
        """Count an index of ours as the user's from the moment that an entry of theirs names it."""
        indexes = [edit for edit in self.record.edits if edit.is_item and edit.keys[-1] in ("index", "source")]
        named = set(_indexes_named_in(self.unpinned().data.get("tool"))) if indexes else set()
        taken = [edit for edit in indexes if edit.value and edit.value.get("name") in named]
        self.record = self.record._replace(edits=[edit for edit in self.record.edits if edit not in taken])

    def unpinned(self) -> Table:
        """As the user wrote it."""
        return replace(self.pinned, data=tomli.loads(self.with_record(Record({}, (), ()))))

    def with_record(self, record: Record) -> str:
        """Return its text with these edits in place of the earlier ones."""
        if not record.edits and not self.pinned.table("tool", KEY).data:
            return self.text
        with suppress(TOMLKitError, UsageError, ValueError):
            layout = Layout(self.text)
            layout.replace_edits(self.record.edits, record.edits)
            write_record(layout, record)
            if len(read_record(Table.parse(str(layout), str(self.path))).edits) == len(record.edits):
                return str(layout)
        hint = "Write [tool] and the tables under it with headers of their own, not inline or with dotted keys."
        raise UsageError(f"The pins cannot be written into {self.path} as it is laid out. It is unchanged.", hint)

    def require_writable(self) -> None:
        """Replacing a file takes only the right to write in its folder, so a read-only one must be asked after."""
        real = Path(os.path.realpath(self.path))
        if not (real.stat().st_mode & 0o222 and os.access(real, os.W_OK) and os.access(real.parent, os.W_OK)):
            raise UsageError(f"{self.path} is read-only, or its folder is.", "--dry-run shows what would be written.")

    def save(self, text: str) -> None:
        """In one step, and never over what someone has saved meanwhile."""
        if self.path.read_bytes() != self._original:
            raise UsageError(f"{self.path} was edited while pip-gpu was at work, and is left so.", "Run this again.")
        mark = "\ufeff" if self._original.startswith(codecs.BOM_UTF8) else ""
        save(str(self.path), mark + text.replace("\n", self._newline))


def _indexes_named_in(value: object) -> Iterator[str]:
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, item in items:
        yield from [item] if key in ("index", "source") and isinstance(item, str) else _indexes_named_in(item)
