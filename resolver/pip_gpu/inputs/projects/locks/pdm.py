"""pdm.lock."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.utils import canonicalize_name

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table, at_url, git_url, in_subdirectory
from pip_gpu.inputs.projects.locks.entries import pin_of
from pip_gpu.inputs.projects.model import Markers, ProjectFile, Wanted, holds
from pip_gpu.inputs.projects.pyproject import Pyproject


def read_pdm_lock(lock: Table, wanted: Wanted) -> ProjectFile:
    """Read a pdm.lock. It does not tell groups from extras, and leaves the indexes to the pyproject.toml."""
    groups = set(map(canonicalize_name, lock.table("metadata").texts("groups")))
    chosen = {"default", *wanted.groups, *wanted.extras}

    def lines(markers: Markers) -> Iterator[RequirementLine]:
        for package in lock.tables("package"):
            is_wanted = chosen & set(map(canonicalize_name, package.texts("groups") or ["default"]))
            if is_wanted and not package.texts("extras") and holds(package.value("marker", str), markers):
                yield _pdm_line(package)

    indexes = Pyproject(Table.read(lock.folder / "pyproject.toml")).as_file(Wanted(main=False)).indexes
    return ProjectFile(lines, indexes=indexes, groups=groups, extras=groups, is_lock=True)


def _pdm_line(package: Table) -> RequirementLine:
    line = pin_of(package, (file.value("hash", str) for file in package.tables("files")))
    subdirectory = package.value("subdirectory", str)
    if repository := package.value("git", str):
        return at_url(line, git_url(repository, package.value("revision", str), subdirectory))
    if place := package.value("path", str) or package.value("url", str):
        place = place.replace("file:///${PROJECT_ROOT}", package.folder.as_uri())
        return at_url(line, in_subdirectory(package.location(place), subdirectory), package.value("editable", bool))
    return line
