"""poetry.lock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table, at_url, git_url, in_subdirectory
from pip_gpu.inputs.projects.locks.entries import as_lock, name_of, pin_of
from pip_gpu.inputs.projects.model import Markers, ProjectFile, Wanted, holds
from pip_gpu.inputs.projects.pyproject import Pyproject


def read_poetry_lock(lock: Table, wanted: Wanted) -> ProjectFile:
    """Before format 2.1, a package does not say which groups and platforms it is for."""
    packages = lock.tables("package")
    sources = [package.table("source") for package in packages]
    registries = (source.value("url", str) for source in sources if source.data.get("type") == "legacy")
    extras = set(map(canonicalize_name, lock.value("extras", dict)))
    old_files = lock.table("metadata", "files")
    if all("groups" in package.data for package in packages):
        groups = {canonicalize_name(group) for package in packages for group in package.texts("groups")}

        def chosen(markers: Markers) -> Iterable[Table]:
            return (package for package in packages if _is_in_poetrys_groups(package, wanted, markers))

    else:
        project = Pyproject(Table.read(lock.folder / "pyproject.toml"))
        groups = project.groups

        def chosen(markers: Markers) -> Iterable[Table]:
            return _reached_in_old_lock(packages, project, wanted, markers)

    def lines(markers: Markers) -> Iterator[RequirementLine]:
        return (_poetry_line(package, old_files) for package in chosen(markers))

    return as_lock(lines, registries, groups=groups, extras=extras)


def _is_in_poetrys_groups(package: Table, wanted: Wanted, markers: Markers) -> bool:
    conditions = package.data.get("markers")
    for group in package.texts("groups"):
        marker = conditions.get(group) if isinstance(conditions, dict) else conditions
        if canonicalize_name(group) in ("main", *wanted.groups) and holds(marker, markers, wanted.extras):
            return True
    return False


def _reached_in_old_lock(
    packages: list[Table], project: Pyproject, wanted: Wanted, markers: Markers
) -> Iterable[Table]:
    """From the project's requirements; or without its pyproject.toml, from the packages that no other needs."""
    pending = [line for section in project.sections(wanted) for line in project.lines(section, markers, wanted.extras)]
    if not project.table.data:
        needed = {canonicalize_name(name) for package in packages for name in package.value("dependencies", dict)}
        tops = (one for one in packages if not one.value("optional", bool) and one.data.get("category") != "dev")
        pending = [RequirementLine(name_of(one)) for one in tops if name_of(one) not in needed]
    by_name: dict[str, list[Table]] = {}
    for one in packages:
        by_name.setdefault(name_of(one), []).append(one)
    reached: dict[str, Table] = {}
    followed = set()
    for line in pending:  # which grows
        if (line.name, line.extras) in followed:
            continue
        fitting = by_name.get(line.name, ())
        package = next((one for one in fitting if line.specifier.contains(one.value("version", str), True)), None)
        if package:
            followed.add((line.name, line.extras))
            reached.setdefault(line.name, package)
            pending += _needs_in_old_lock(package, line.extras, project, markers)
    return reached.values()


def _needs_in_old_lock(
    package: Table, extras: tuple[str, ...], project: Pyproject, markers: Markers
) -> Iterator[RequirementLine]:
    dependencies = package.table("dependencies")
    listed = (need for extra in extras for need in package.table("extras").texts(extra))
    of_extras = {canonicalize_name(need.replace("[", " ").split()[0]) for need in listed}
    for need, is_optional in project.poetry.lines(dependencies, markers, extras):
        if not is_optional or need.name in of_extras:
            yield need


def _poetry_line(package: Table, old_files: Table) -> RequirementLine:
    files = package.tables("files") or old_files.tables(package.value("name", str))
    source = package.table("source")
    kind, url, subdirectory = (source.value(key, str) for key in ("type", "url", "subdirectory"))
    line = pin_of(package, (file.value("hash", str) for file in files), url if kind == "legacy" else "")
    if kind == "git":
        return at_url(line, git_url(url, source.value("resolved_reference", str), subdirectory))
    if kind in ("directory", "file", "url"):
        return at_url(line, in_subdirectory(source.location(url), subdirectory), package.value("develop", bool))
    return line
