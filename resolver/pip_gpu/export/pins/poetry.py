"""Pins in Poetry's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from poetry.core.factory import Factory
from poetry.core.version.markers import BaseMarker, parse_marker

from pip_gpu.export.pins.edits import Edit, Keys, under
from pip_gpu.export.pins.lists import adding, index_name, is_overruled, key_in, list_of, loosening
from pip_gpu.export.pins.sets import Pin, PinSet
from pip_gpu.export.pins.teammates import (
    asked_by_dependencies,
    other_machines,
    pinned_machines,
    spelled,
    still_needed_elsewhere,
)
from pip_gpu.files import path_of_url
from pip_gpu.inputs.projects.model import holds
from pip_gpu.inputs.projects.pyproject import Pyproject, Section

_POETRY = ("tool", "poetry")
_CONDITIONS = ("markers", "python", "platform")
_ORIGINS = ("source", "url", "path", "git")

Entry = dict[str, Any]


def poetry_edits(sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    """Poetry cannot override a requirement, so the user's own for plain `cupy` gives way."""
    project, aliases = sets[0].project, {alias for one in sets for alias in one.aliases}
    yield from loosening(sets, lambda line: line.name in aliases or (retarget and is_overruled(line, sets)))
    by_place: dict[Keys, list[tuple[PinSet, Pin]]] = {}
    for one in sets:
        for pin in one.pins:
            for section in one.sections_of(pin):
                yield from _naming(pin, section, one)
                yield from _naming_elsewhere(pin, section, one, sets)
                by_place.setdefault(key_in(project, _table_of(project, section), pin.name), []).append((one, pin))
    yield from _taken_out(sets, aliases, retarget)
    for keys, pins in by_place.items():
        theirs = under(project.table.data, keys)
        entries = _entries(keys[-1], theirs, pins, sets, retarget)
        yield Edit(keys, False, entries[0] if len(entries) == 1 else entries, was=theirs)
        yield from (edit for one, pin in pins if pin.backend for edit in _source(pin, one)[1])


def _table_of(project: Pyproject, section: Section) -> Keys:
    """Poetry's own table for a section. The extras share the project's."""
    if not section.group:
        return (*_POETRY, "dependencies")
    if section.group == "dev" and under(project.table.data, (*_POETRY, "dev-dependencies")) is not None:
        return (*_POETRY, "dev-dependencies")
    return (*key_in(project, (*_POETRY, "group"), section.group), "dependencies")


def _is_standard(project: Pyproject, section: Section) -> bool:
    """Tell whether a section's requirements stand in a standard list, to which Poetry's table only adds."""
    return (
        under(project.table.data, list_of(project, section)) is not None
        if section.group
        else not project.uses_poetrys_table
    )


def _naming(pin: Pin, section: Section, one: PinSet) -> Iterator[Edit]:
    project, requirement = one.project, pin.requirement
    if one.declares(section, pin.name) and not requirement.extras:
        return
    if _is_standard(project, section):
        # Poetry pairs an extra's requirement with an entry of its own table by their versions.
        unversioned = str(requirement).removesuffix(str(requirement.specifier))
        yield adding(project, section, requirement if one.extra else unversioned, one.marker)
    elif section.extra:
        yield Edit(key_in(project, (*_POETRY, "extras"), section.extra), True, pin.name)


def _naming_elsewhere(pin: Pin, section: Section, one: PinSet, sets: Sequence[PinSet]) -> Iterator[Edit]:
    """Poetry locks a second version of a dependency's requirement only if the project names it for those machines."""
    if _is_a_dependencys(pin, one) and _is_standard(one.project, section):
        yield adding(one.project, section, pin.name, other_machines(sets))


def _is_a_dependencys(pin: Pin, one: PinSet) -> bool:
    """Tell whether a build is asked for on every platform, and only by other packages."""
    is_declared = any(one.declares(section, pin.name) for section in one.project.sections(one.wanted))
    is_a_build = pin.name in (choice.candidate.name for choice in one.lock.plan.choices)
    return is_a_build and not is_declared and not one.extra and bool(asked_by_dependencies(pin.name, one))


def _taken_out(sets: Sequence[PinSet], aliases: set[str], retarget: bool) -> Iterator[Edit]:
    """Return the entries of Poetry's own tables for packages that no set has."""
    first = sets[0]
    project, present = first.project, {name for one in sets for name in one.lock.versions}
    for section in project.sections(first.wanted):
        for line in project.declared(section, first.markers, first.wanted.extras):
            keys = key_in(project, _table_of(project, section), line.name)
            is_out = line.name in aliases or (retarget and line.name not in present and is_overruled(line, sets))
            if is_out and (theirs := under(project.table.data, keys)):
                is_for_others = line.name in aliases and still_needed_elsewhere(line, sets)
                entries = (
                    _for_other_machines(line.name, _as_list(theirs), pinned_machines(sets)) if is_for_others else []
                )
                yield Edit(keys, False, entries[0] if len(entries) == 1 else entries or None, was=theirs)


def _entries(
    name: str, theirs: Any, pins: Sequence[tuple[PinSet, Pin]], sets: Sequence[PinSet], retarget: bool
) -> list[Entry]:
    """Make one for each set; and for all other machines, the user's own as they were."""
    project, first = sets[0].project, pins[0][0]
    own = _as_list(theirs)
    entries, covered = [], parse_marker("<empty>")
    for one, pin in pins:
        holding = (entry for entry in own if holds(_marker_of(name, entry), one.markers, one.wanted.extras))
        marker = _marker_for(one, sets)
        entry = _entry(pin, one, next(holding, {}), retarget)
        if "version" in entry and any(other.backend for _, other in pins):
            entry.setdefault("source", _main_source(project))  # or `==2.7.1` would match another set's 2.7.1+cpu
        entries.append({**entry, "markers": spelled(marker)})
        covered = covered.union(marker)
    is_declared = any(first.declares(section, pins[0][1].name) for section in project.sections(first.wanted))
    if not own and (is_declared or _is_a_dependencys(pins[0][1], first)):
        own = [{"version": "*", **({"optional": True} if entries[0].get("optional") else {})}]
    return entries + _for_other_machines(name, own, covered)


def _as_list(theirs: Any) -> list[Entry]:
    if isinstance(theirs, str):
        return [{"version": theirs}]
    return [theirs] if isinstance(theirs, dict) else theirs or []


def _for_other_machines(name: str, own: Sequence[Entry], covered: BaseMarker) -> list[Entry]:
    entries = []
    for entry in own:
        rest = _marker_of(name, entry).intersect(covered.invert())
        if not rest.is_empty():
            entries.append({**{key: entry[key] for key in entry if key not in _CONDITIONS}, "markers": spelled(rest)})
    return entries


def _entry(pin: Pin, one: PinSet, theirs: Entry, retarget: bool) -> Entry:
    gives_way = retarget and one.matrix.owner(pin.name)
    dropped = (*_CONDITIONS, *(_ORIGINS if gives_way or pin.url else ()))
    entry = {key: value for key, value in theirs.items() if key not in dropped}
    ours = str(pin.requirement.specifier)
    is_exact = pin.name in (choice.candidate.name for choice in one.lock.plan.choices)
    bounds = [] if is_exact or entry.get("version", "*") == "*" else [entry["version"]]
    entry["version"] = ",".join(filter(None, [*bounds, ours])) or "*"
    if pin.url:
        del entry["version"]
        entry |= {"path": str(path_of_url(pin.url))} if pin.url.startswith("file:") else {"url": pin.url}
    if pin.backend:
        entry.setdefault("source", _source(pin, one)[0])
    if one.project.uses_poetrys_table and pin.requirement.extras:
        entry["extras"] = sorted({*entry.get("extras", ()), *pin.requirement.extras})
    if one.project.uses_poetrys_table and not theirs and all(section.extra for section in one.sections_of(pin)):
        entry["optional"] = True
    return entry


def _source(pin: Pin, one: PinSet) -> tuple[str, list[Edit]]:
    """Return the name of a pin's index, and the edit that adds it if it is new."""
    keys, url = (*_POETRY, "source"), one.index_url(pin.backend)
    name, is_new = index_name(url, pin.backend, under(one.project.table.data, keys) or ())
    return name, [Edit(keys, True, {"name": name, "url": url, "priority": "explicit"})] if is_new else []


def _main_source(project: Pyproject) -> str:
    sources = under(project.table.data, (*_POETRY, "source")) or ()
    return next((str(one["name"]) for one in sources if one.get("priority", "primary") == "primary"), "PyPI")


def _marker_for(one: PinSet, sets: Sequence[PinSet]) -> BaseMarker:
    """Poetry knows that extras conflict only from markers that shut each other out."""
    others = dict.fromkeys(other.extra for other in sets if other.extra != one.extra)
    tests = [f"extra == '{one.extra}'", *(f"extra != '{extra}'" for extra in others)] if one.extra else []
    return parse_marker(" and ".join([one.marker, *tests]))


def _marker_of(name: str, entry: Entry) -> BaseMarker:
    return Factory.create_dependency(name, {key: entry[key] for key in _CONDITIONS if key in entry}).marker
