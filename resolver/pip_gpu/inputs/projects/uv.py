"""[tool.uv] and uv.toml: their indexes, and where they take a requirement from."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path

from packaging.utils import canonicalize_name

from pip_gpu.inputs.indexes import Indexes, Route, backend_of, with_login_from_variables
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table, at_url, git_url, in_subdirectory
from pip_gpu.inputs.projects.model import Markers, holds


def index_url(index: Table) -> str:
    """Return the URL of one entry of `index`, with any login."""
    if not index.value("url", str):
        raise index.error("index", "has an entry with no url")
    return with_login_from_variables(index.location(index.value("url", str)), "UV_INDEX", index.value("name", str))


def uv_indexes(settings: Table) -> Indexes:
    """List those that [tool.uv] or a uv.toml names for all packages."""
    found = Indexes()
    for index in settings.tables("index"):
        if index.data.get("format") == "flat" and not index.value("explicit", bool):
            comes_first = Route("*", index_url(index), is_flat=True, is_tentative=True)
            found = found.over(Indexes(find_links=(index_url(index),), routes=(comes_first,)))
        else:
            found = found.with_index(index_url(index), index.value("default", bool), index.value("explicit", bool))
    strategy = ""
    for table in (settings.table("pip"), settings):
        if main := table.value("index-url", str):
            found = found.with_index(table.location(main), is_main=True)
        for url in table.texts("extra-index-url"):
            found = found.with_index(table.location(url))
        found = found.over(Indexes(find_links=tuple(map(table.location, table.texts("find-links")))))
        strategy = strategy or table.value("index-strategy", str)
    return found._replace(first_wins=bool(found.further) and not strategy.startswith("unsafe"))


def workspace_root(pyproject: Table) -> Table | None:
    """Return the pyproject.toml of the workspace that a project is the root or a member of."""
    if "workspace" in pyproject.table("tool", "uv").data:
        return pyproject
    above = next((folder for folder in pyproject.folder.parents if (folder / "pyproject.toml").is_file()), None)
    root = Table.read(above / "pyproject.toml") if above and pyproject.path.endswith("pyproject.toml") else None
    return root if root and pyproject.folder in workspace_folders(root) else None


def workspace_folders(root: Table) -> list[Path]:
    """Return the root's, and then its members'."""
    workspace = root.table("tool", "uv", "workspace")

    def matching(key: str) -> set[Path]:
        patterns = (pattern for pattern in workspace.texts(key) if pattern.strip("./"))
        return {path for pattern in patterns for path in root.folder.glob(pattern.rstrip("/"))}

    return [root.folder, *sorted(matching("members") - matching("exclude"))]


class UvSources:
    """A project's [tool.uv.sources], over those of its workspace."""

    def __init__(self, pyproject: Table) -> None:
        self._root = workspace_root(pyproject)
        self.is_member = self._root is not None and self._root is not pyproject
        files = [pyproject, self._root] if self.is_member else [pyproject]
        self._settings = [file.table("tool", "uv") for file in files if file]
        self.entries: dict[str, list[Table]] = {}
        for sources in (settings.table("sources") for settings in reversed(self._settings)):
            self.entries |= {canonicalize_name(name): sources.tables(name) for name in sources.data}

    def indexes(self) -> Indexes:
        """Collect those of the project, and then those of its workspace."""
        return reduce(Indexes.over, map(uv_indexes, self._settings))

    def places(self, markers: Markers) -> Iterator[RequirementLine]:
        """Say for each package where it comes from on a target, whoever needs it."""
        for name in self.entries:
            if entry := self.entry_for(name, markers):
                yield self.located(RequirementLine(name, origin=entry.origin(name)), entry)

    def _route(self, project: str, entry: Table) -> Route:
        name = entry.value("index", str)
        for index in (index for settings in self._settings for index in settings.tables("index")):
            if index.data.get("name") == name:
                return Route(project, index_url(index), is_flat=index.data.get("format") == "flat")
        raise entry.error(name, "names no index of [[tool.uv.index]]")

    def backends_for_all(self) -> Iterator[RequirementLine]:
        """Find the backend that an index gives to all packages.

        One of PyTorch's indexes that is not explicit serves torch, whoever asks for it.
        """
        for index in (index for settings in self._settings for index in settings.tables("index")):
            if (backend := backend_of(index_url(index))) and not index.value("explicit", bool):
                yield RequirementLine("torch", backend=backend, origin=index.origin("url"))

    def entry_for(self, name: str, markers: Markers, extra: str = "", group: str = "") -> Table | None:
        """Return the source of a requirement that stands in an extra, in a group, or in neither."""
        for entry in self.entries.get(name, ()):
            of_extra, of_group = (canonicalize_name(entry.value(key, str)) for key in ("extra", "group"))
            if of_extra in ("", extra) and of_group in ("", group) and holds(entry.value("marker", str), markers):
                return entry
        return None

    def located(self, line: RequirementLine, entry: Table) -> RequirementLine:
        """Return a requirement, taken from its source."""
        subdirectory = entry.value("subdirectory", str)
        if "index" in entry.data:
            route = self._route(line.name, entry)
            return replace(line, backend=backend_of(route.url), route=route)
        if "git" in entry.data:
            reference = entry.value("rev", str) or entry.value("tag", str) or entry.value("branch", str)
            return at_url(line, git_url(entry.value("git", str), reference, subdirectory))
        if place := entry.value("url", str) or entry.value("path", str):
            return at_url(line, in_subdirectory(entry.location(place), subdirectory), entry.value("editable", bool))
        if entry.data.get("workspace"):
            return at_url(line, self._member(line.name, entry).as_uri(), entry.data.get("editable") is not False)
        raise entry.error(line.name, "has a source with none of index, git, url, path and workspace")

    def _member(self, name: str, entry: Table) -> Path:
        for folder in workspace_folders(self._root) if self._root else ():
            if canonicalize_name(Table.read(folder / "pyproject.toml").table("project").value("name", str)) == name:
                return folder
        raise entry.error(name, "is no member of the workspace")
