"""Pins in uv's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from packaging.specifiers import SpecifierSet
from poetry.core.version.markers import parse_marker

from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.scripts import read_scripts
from pip_gpu.export.pins.edits import Edit, under
from pip_gpu.export.pins.lists import adding, index_name, is_overruled, key_in, loosening
from pip_gpu.export.pins.sets import Pin, PinSet
from pip_gpu.export.pins.teammates import (
    asked_by_dependencies,
    asked_by_project,
    other_machines,
    spelled,
    still_needed_elsewhere,
)
from pip_gpu.files import path_of_url
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.model import holds
from pip_gpu.inputs.projects.pyproject import Pyproject
from pip_gpu.rules.source import code_for
from pip_gpu.selection.source_builds import variables_for

_UV = ("tool", "uv")
_MATCHING_TORCH = {"requirement": "torch", "match-runtime": True}


def uv_edits(sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    """Make the edits for uv. With `retarget`, the user's own pins and sources for the GPU packages give way."""
    project = sets[0].project
    if retarget:
        yield from loosening(sets, lambda line: is_overruled(line, sets))
    for one in sets:
        for pin in one.pins:
            yield from _requirements(pin, one)
    extras = list(dict.fromkeys(one.extra for one in sets if one.extra))
    if len(extras) > 1:
        yield Edit((*_UV, "conflicts"), True, [{"extra": extra} for extra in extras])
    for alias in sorted({alias for one in sets for alias in one.aliases}):
        yield Edit((*_UV, "override-dependencies"), True, _override(alias, sets))
    yield from _environments(sets)
    yield from _build_settings(sets)
    for name in dict.fromkeys(pin.name for one in sets for pin in one.pins):
        yield from _sources(name, sets, project, retarget)


def _override(alias: str, sets: Sequence[PinSet]) -> str:
    """Take a name out of every list on the pinned machines. Elsewhere the override must repeat what is asked of it."""
    own = [line.specifier for line in asked_by_project(alias, sets[0])]
    bounds = [
        *(own if len(set(own)) == 1 else ()),
        *(one for pins in sets for one in asked_by_dependencies(alias, pins)),
    ]
    line = RequirementLine(alias, specifier=SpecifierSet(",".join(map(str, bounds))))
    return still_needed_elsewhere(line, sets) or f"{alias}; python_version < '0'"  # that is, never


def _environments(sets: Sequence[PinSet]) -> Iterator[Edit]:
    """Make uv resolve the other machines apart, and first. It would otherwise give them the pinned versions too."""
    if not any(one.pins for one in sets):
        return
    keys = (*_UV, "environments")
    theirs = under(sets[0].project.table.data, keys)
    wholes = [theirs] if isinstance(theirs, str) else theirs or [""]
    parts = [other_machines(sets, whole) for whole in wholes]
    for whole in wholes:
        pinned = (
            parse_marker(whole).intersect(parse_marker(marker)) for marker in dict.fromkeys(one.marker for one in sets)
        )
        parts += [spelled(marker) for marker in pinned if not marker.is_empty()]
    if len(parts := list(filter(None, parts))) > len(wholes):
        yield Edit(keys, False, parts, was=theirs)


def _requirements(pin: Pin, one: PinSet) -> Iterator[Edit]:
    """Make the edits for one pin.

    A constraint holds for all extras, so a set that has one keeps its versions in that.
    """
    requirement, project = pin.requirement, one.project
    if one.extra:
        yield adding(project, one.sections_of(pin)[0], requirement, one.marker)
        return
    bare = str(requirement).removesuffix(str(requirement.specifier))
    for section in pin.sections if pin.must_be_named else ():
        if requirement.extras or not one.declares(section, pin.name):
            yield adding(project, section, bare, one.marker)
    if requirement.specifier:
        yield Edit((*_UV, "constraint-dependencies"), True, f"{pin.name}{requirement.specifier}; {one.marker}")


def _sources(name: str, sets: Sequence[PinSet], project: Pyproject, retarget: bool) -> Iterator[Edit]:
    keys = key_in(project, (*_UV, "sources"), name)
    theirs = [entry.data for entry in project.table.table(*keys[:-1]).tables(keys[-1])]
    kept, ours = list(theirs), []
    pins = [(one, pin) for one in sets for pin in one.pins if pin.name == name]
    for one, pin in pins:
        holding = [entry for entry in theirs if _holds_for(entry, one)]
        if retarget and one.matrix.owner(name):
            kept = [entry for entry in kept if entry not in holding]
        elif holding:
            continue
        if pin.backend:
            index, is_new = index_name(
                one.index_url(pin.backend), pin.backend, under(project.table.data, (*_UV, "index")) or ()
            )
            if is_new:
                yield Edit((*_UV, "index"), True, {"name": index, "url": one.index_url(pin.backend), "explicit": True})
            ours.append({"index": index, **_conditions(one)})
        elif pin.url:
            place = {"path": str(path_of_url(pin.url))} if pin.url.startswith("file:") else {"url": pin.url}
            ours.append({**place, **_conditions(one)})
    if ours or kept != theirs:
        entries = [*kept, *ours]
        value = entries[0] if len(entries) == 1 else entries or None
        yield Edit(keys, False, value, was=under(project.table.data, keys))


def _holds_for(entry: Mapping[str, Any], one: PinSet) -> bool:
    return entry.get("extra") in (None, one.extra, *one.wanted.extras) and holds(entry.get("marker"), one.markers)


def _conditions(one: PinSet) -> dict[str, str]:
    return {"extra": one.extra, "marker": one.marker} if one.extra else {"marker": one.marker}


def _build_settings(sets: Sequence[PinSet]) -> Iterator[Edit]:
    """uv has one set of variables for a package. Where machines differ in them, its build looks at the GPU instead."""
    project = sets[0].project
    builds: dict[str, tuple[list[Any], Mapping[str, str]]] = {}
    for one in sets:
        for name, tools, variables in _builds_of(one):
            earlier = builds.get(name, (tools, variables))[1]
            builds[name] = tools, {key: value for key, value in variables.items() if earlier.get(key) == value}
        yield from (_metadata(job) for job in one.lock.jobs if job.build.torch and not _has_static_metadata(job))
    for name, settings in builds.items():
        for table, value in zip(("extra-build-dependencies", "extra-build-variables"), settings):
            keys = key_in(project, (*_UV, table), name)
            if value and under(project.table.data, keys) is None:
                yield Edit(keys, False, value)


def _builds_of(one: PinSet) -> Iterator[tuple[str, list[Any], Mapping[str, str]]]:
    """Return the name, the build requirements and the variables of each package to compile; the project may be one."""
    for build in one.lock.plan.builds:
        compiler = build.compiler.wheels if build.compiler else []  # uv could not tell a build where they are
        tools = [tool for tool in build.tools if tool not in compiler]
        yield build.name, [*([_MATCHING_TORCH] if build.torch else []), *tools], build.variables
    torch = next((choice for choice in one.lock.plan.choices if choice.candidate.family == "torch"), None)
    if torch and one.project.name and (scripts := read_scripts(one.project.table.folder)).uses_torch:
        targets = one.matrix.toolkit(torch.cuda).targets if torch.cuda and scripts.uses_cuda else ()
        code = code_for(one.lock.plan.target.capabilities, targets, torch.cuda)
        yield one.project.name, [_MATCHING_TORCH, "setuptools", "ninja"], variables_for(code)


def _has_static_metadata(job: BuildJob) -> bool:
    """uv matches a build's torch only for a package whose requirements it knows without building it."""
    if not job.build.line.url:
        return False
    project = Table.read(job.package.tree.project / "pyproject.toml").table("project")
    return bool(project.data) and not {"version", "dependencies", "optional-dependencies"} & set(
        project.texts("dynamic")
    )


def _metadata(job: BuildJob) -> Edit:
    build = job.build
    entry = {"name": build.name, "version": str(build.version), "requires-dist": list(build.recipe.dependencies)}
    return Edit((*_UV, "dependency-metadata"), True, entry)
