"""The requirements in a pyproject.toml, or in a script's metadata (PEP 723), with the tables of uv, Poetry and PDM."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from pip_gpu.errors import UsageError
from pip_gpu.files import path_of_url
from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.model import Markers, ProjectFile, Wanted, holds
from pip_gpu.inputs.projects.pdm import pdm_backends, pdm_indexes, pdm_overrides
from pip_gpu.inputs.projects.poetry import Poetry, enriched
from pip_gpu.inputs.projects.uv import UvSources, workspace_folders

_INSTALL_IT = "Install the project itself, as in `pip-gpu install .`, which reads them."
_SCRIPT_BLOCK = re.compile(r"(?m)^# /// script[ \t]*\n((?:#.*\n|[ \t]*\n)*?)# ///[ \t]*$")


class Section(NamedTuple):
    """A list of requirements: an extra's, a group's, or with neither the project's own."""

    extra: str = ""
    group: str = ""


class Pyproject:
    """Knows each section of one project."""

    def __init__(self, table: Table) -> None:
        self.table, self.uv, self.poetry = table, UvSources(table), Poetry(table)
        self._project = table.table("project")
        self.name = canonicalize_name(
            self._project.value("name", str) or table.table("tool", "poetry").value("name", str)
        )
        self._optional = self._project.table("optional-dependencies")
        self._pdm_groups = table.table("tool", "pdm", "dev-dependencies")
        self.extras = {*map(canonicalize_name, self._optional.data), *self.poetry.extras}
        groups = (*table.table("dependency-groups").data, *self._pdm_groups.data, *self.poetry.groups)
        has_uvs = "dev-dependencies" in table.table("tool", "uv").data
        self.groups = set(map(canonicalize_name, (*groups, *(["dev"] if has_uvs else []))))

    @property
    def python(self) -> str:
        """The Pythons that it is for, as a specifier."""
        try:
            return str(SpecifierSet(self._project.value("requires-python", str) or self.poetry.python()))
        except InvalidSpecifier:
            raise self._project.error("requires-python", "is not a valid specifier, such as >=3.10") from None

    @property
    def uses_poetrys_table(self) -> bool:
        """Whether that has the project's requirements, and does not merely add to those of [project]."""
        is_left_to_poetry = not self._optional.data or "dependencies" in self._project.texts("dynamic")
        return bool(self.poetry.main.data) and not self._project.data.get("dependencies") and is_left_to_poetry

    def conflicting_sections(self) -> set[str]:
        """Return the names of the extras and groups that uv's table, or Poetry's markers, keep apart from another."""
        conflicts = self.table.table("tool", "uv").value("conflicts", list)
        names = re.findall(r"'(?:extra|group)': '([^']+)'", repr(conflicts))
        names += re.findall(r"""extra *!= *\\?['"]([\w.-]+)""", repr(self.poetry.main.data))
        return set(map(canonicalize_name, names))

    def members(self) -> list[Pyproject]:
        """Return the other projects of the uv workspace that it is the root of."""
        is_root = "workspace" in self.table.table("tool", "uv").data
        files = [folder / "pyproject.toml" for folder in workspace_folders(self.table)[1:]] if is_root else []
        return [Pyproject(Table.read(file)) for file in files if file.is_file()]

    def sections(self, wanted: Wanted) -> list[Section]:
        """List those of the wanted ones that it has."""
        extras = [Section(extra=name) for name in wanted.extras if name in self.extras]
        groups = [Section(group=name) for name in wanted.groups if name in self.groups]
        return [*([Section()] if wanted.main else []), *extras, *groups]

    def as_file(self, wanted: Wanted) -> ProjectFile:
        """Return the wanted sections, and the sources for them."""
        settings, sections = self.table.table("tool", "uv"), self.sections(wanted)
        backends = [*self.uv.backends_for_all(), *pdm_backends(self.table)]
        return ProjectFile(
            lambda markers: [line for one in sections for line in self.lines(one, markers, wanted.extras)],
            constraints=[*settings.requirements("constraint-dependencies"), *backends],
            indexes=self.uv.indexes().over(self.poetry.indexes()).over(pdm_indexes(self.table)),
            overrides=[*settings.requirements("override-dependencies"), *pdm_overrides(self.table)],
            pip_lines=list(self._files_of_requirements()) if wanted.main else [],
            groups=self.groups,
            extras=self.extras,
            places=self.places,
        )

    def places(self, markers: Markers) -> Iterator[RequirementLine]:
        """Say where each package with a source comes from, should anything need it."""
        seen: set[str] = {self.name}
        for line in (*self.uv.places(markers), *self.poetry.places(markers)):
            if line.name != self.name:
                yield from _with_local_dependencies(line, markers, seen)

    def lines(self, section: Section, markers: Markers, extras: tuple[str, ...] = ()) -> Iterator[RequirementLine]:
        """Return a section's requirements on a target, each from its source. `extras` are all that are switched on."""
        pending, seen = [section], {section}
        for one in pending:  # which grows, where the project names its own extras
            for line in self.declared(one, markers, (*extras, section.extra)):
                if line.name and line.name == self.name:
                    further = {Section(extra=canonicalize_name(extra)) for extra in line.extras} - seen
                    pending += sorted(further)
                    seen |= further
                elif entry := self.uv.entry_for(line.name, markers, *one):
                    yield from _with_local_dependencies(self.uv.located(line, entry), markers, {self.name})
                else:
                    yield line

    def declared(self, section: Section, markers: Markers, extras: tuple[str, ...]) -> Iterator[RequirementLine]:
        """Return a section's requirements on a target, before uv's sources have had their say."""
        standard = (line for line in self.standard(section) if holds(line.marker, markers, extras))
        table = self.poetry.groups.get(canonicalize_name(section.group)) if section.group else self.poetry.main
        poetrys = list(self.poetry.lines(table, markers, extras)) if table else []
        additions = {line.name: line for line, _ in poetrys}
        named = set()
        for line in (replace(line, marker=None) for line in standard):
            named.add(line.name)
            yield enriched(line, additions[line.name]) if line.name in additions else line
        if section.extra:
            members = map(canonicalize_name, self.poetry.extras.get(canonicalize_name(section.extra), ()))
            yield from filter(None, map(additions.get, members))
        elif section.group or self.uses_poetrys_table:
            yield from (line for line, is_optional in poetrys if not is_optional and line.name not in named)

    def names_in(self, section: Section) -> set[str]:
        """Return the packages that a section's standard list names, on any target."""
        return {line.name for line in self.standard(section)}

    def standard(self, section: Section) -> list[RequirementLine]:
        """List a section's requirements in the standard lists, with their markers."""
        if section.extra:
            return _under_any_spelling(self._optional, section.extra)
        if not section.group:
            return self._project.requirements("dependencies")
        uvs = self.table.table("tool", "uv").requirements("dev-dependencies") if section.group == "dev" else []
        return [*self._dependency_group(section.group), *uvs, *_under_any_spelling(self._pdm_groups, section.group)]

    def _dependency_group(self, name: str) -> list[RequirementLine]:
        """Expand a dependency group.

        An included group may hold PDM's editable lines, which packaging's own resolver refuses.
        """
        groups = self.table.table("dependency-groups")
        keys = {canonicalize_name(key): key for key in groups.data}
        pending, lines = [canonicalize_name(name)] if name in keys else [], []
        for group in pending:  # which grows
            for item in groups.value(keys[group], list):
                if isinstance(item, str):
                    lines.append(groups.requirement(item))
                    continue
                included = canonicalize_name(str(item.get("include-group"))) if isinstance(item, dict) else None
                if not included or included not in keys:
                    raise groups.error(keys[group], f"has {item!r}, which is neither a requirement nor another group")
                pending += [included] if included not in pending else []
        return lines

    def _files_of_requirements(self) -> Iterator[tuple[str, str]]:
        """Dynamic dependencies can be read only where setuptools takes them from files."""
        if "dependencies" not in self._project.texts("dynamic") or self.poetry.main.data:
            return
        dynamic = self.table.table("tool", "setuptools", "dynamic", "dependencies")
        files = dynamic.data.get("file")
        if not files:
            raise self._project.error("dynamic", "leaves the dependencies to the build", _INSTALL_IT)
        for file in files if isinstance(files, list) else [files]:
            yield f"-r {shlex.quote(str(file))}", dynamic.origin("file")


def _under_any_spelling(table: Table, name: str) -> list[RequirementLine]:
    return [line for key in table.data if canonicalize_name(key) == name for line in table.requirements(key)]


def _with_local_dependencies(line: RequirementLine, markers: Markers, seen: set[str]) -> Iterable[RequirementLine]:
    """Follow the dependencies in folders.

    A project in a folder may have sources of its own, as the members of a workspace do for each other.
    """
    yield line
    seen.add(line.name)
    if not line.url.startswith("file:"):
        return
    project = Pyproject(Table.read(path_of_url(line.url) / "pyproject.toml"))
    for section in project.sections(Wanted(extras=tuple(map(canonicalize_name, line.extras)))):
        for need in project.declared(section, markers, ()):
            entry = project.uv.entry_for(need.name, markers, *section)
            if entry and need.name not in seen:
                yield from _with_local_dependencies(project.uv.located(need, entry), markers, seen)


def read_pyproject(table: Table, wanted: Wanted) -> ProjectFile:
    """Raises UsageError for one that only configures tools."""
    project = Pyproject(table)
    if wanted.main and not (table.data.get("project") or project.poetry.main.data or project.sections(wanted)[1:]):
        hint = f"Name a group with --group: {', '.join(sorted(project.groups))}." if project.groups else _INSTALL_IT
        raise UsageError(f"{table.path} has no [project] table, and so lists no requirements.", hint)
    return project.as_file(wanted)


def sources_of_folder(folder: Path) -> ProjectFile:
    """Read from a project that is to be installed only where its packages come from."""
    project = Pyproject(Table.read(folder / "pyproject.toml"))
    routes = tuple(route for route in pdm_indexes(project.table).routes if not route.is_tentative)
    return ProjectFile(lambda markers: (), indexes=Indexes(routes=routes), places=project.places)


def read_script(text: str, path: str) -> ProjectFile | None:
    """Read a script's block of metadata; None if it has none."""
    block = _SCRIPT_BLOCK.search(text)
    if not block:
        return None
    lines_before = "\n" * text.count("\n", 0, block.start(1))  # so that errors have the script's line numbers
    metadata = Table.parse(lines_before + re.sub(r"(?m)^# ?", "", block[1]), path)
    as_project = {"project": metadata.data, "tool": metadata.value("tool", dict)}
    return Pyproject(replace(metadata, data=as_project)).as_file(Wanted())
