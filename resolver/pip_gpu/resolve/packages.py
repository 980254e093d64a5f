"""From the resolver's answer to the packages of a lock. Here, and nowhere else, their files are chosen."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from packaging.version import Version

from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.listings import File, Index, file_at
from pip_gpu.inputs.indexes import project_page
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.request import Request
from pip_gpu.resolve.lock import LockedPackage
from pip_gpu.rules.source import SourceBuild
from pip_gpu.selection.model import Plan
from pip_gpu.solver.model import ResolvedPackage, Solution


def locked_packages(
    solution: Solution,
    request: Request,
    state: InstalledState,
    catalogue: Catalogue,
    rebuilt: Collection[str],
    builds: Sequence[SourceBuild],
) -> tuple[LockedPackage, ...]:
    """List every package of the answer that is more than an alias, by name.

    Of the `rebuilt` ones, the installed version may be the right one and is still the wrong build.
    """
    packages = [package for package in solution.packages if not (package.stub and package.stub.is_alias)]
    broken = state.needing_repair({package.name for package in packages}) | set(rebuilt)

    compiled = {build.name: build for build in builds}

    def locked(package: ResolvedPackage) -> LockedPackage:
        name, version = package.name, package.version
        if not version:
            return _direct(package, request)
        if name in compiled:
            return _source(compiled[name], request, catalogue)._replace(extras=package.extras)
        present = state.distributions.get(name)
        if present and present.version == version and name not in broken:
            return LockedPackage(name, version, extras=package.extras)
        if package.file:
            return LockedPackage(name, version, (package.file,), by_url=True, extras=package.extras)
        return _from_sources(name, version, solution, request, catalogue)._replace(extras=package.extras)

    found = catalogue.index.map(lambda package: locked(package)._replace(needed_by=package.needed_by), packages)
    return tuple(sorted(found, key=lambda package: package.name))


def direct_lines(solution: Solution, request: Request) -> list[RequirementLine]:
    """List the URLs and folders in a solution."""
    packages = (_direct(package, request) for package in solution.packages if not package.version)
    return [package.direct for package in packages if package.direct]


def _source(build: SourceBuild, request: Request, catalogue: Catalogue) -> LockedPackage:
    name, version, line = build.name, build.version, build.line
    if line.url:
        file = file_at(line.url)
        return LockedPackage(name, version, (file,) if file else (), line, by_url=True)
    archives = [file for file in catalogue.files(name, version) if not file.tags]
    files = _preferred(archives, request.hashes_for(name, version), from_source=True)
    return LockedPackage(name, version, files, has_own_index=_has_own_index(name, files, catalogue.index))


def _from_sources(
    name: str, version: Version, solution: Solution, request: Request, catalogue: Catalogue
) -> LockedPackage:
    from_source, hashes = catalogue.index.sources.builds_from_source(name), request.hashes_for(name, version)
    files = (
        catalogue.files(name, version)
        if from_source or hashes
        else catalogue.files_with(solution.wheels(), name, version)
    )
    if catalogue.index.sources.refuses_source(name):
        files = [file for file in files if file.tags]
    if files:
        has_own_index = _has_own_index(name, files, catalogue.index)
        return LockedPackage(name, version, _preferred(files, hashes, from_source), has_own_index=has_own_index)
    if file := catalogue.on_torch_index(name, version):  # an installed build that has to be repaired
        return LockedPackage(name, version, (file,), by_url=True)
    raise InstallerError(f"The sources have no file of {name} {version} for this target.")


def _has_own_index(name: str, files: Sequence[File], index: Index) -> bool:
    """Tell whether a route, or the order of the indexes, keeps a package apart from its namesakes."""
    if index.is_routed(name):
        return index.routed_pages[name] != [project_page(index.main, name)] or index.is_contested(name)
    return index.sources.first_wins and any(file.index in index.extras for file in files) and index.is_contested(name)


def _preferred(files: list[File], hashes: tuple[str, ...], from_source: bool) -> tuple[File, ...]:
    """Narrow files down to those that the hashes allow, then to the unyanked, and then to the wheels.

    A step that would leave none is passed over.
    """
    allowed = [file for file in files if not file.sha256 or f"sha256:{file.sha256}" in hashes]
    files = sorted(allowed, key=lambda file: not file.sha256) if hashes and allowed else files
    files = [file for file in files if not file.yanked] or files
    if from_source:
        return tuple(sorted(files, key=lambda file: bool(file.tags)))
    return tuple([file for file in files if file.tags] or files)


def _direct(package: ResolvedPackage, request: Request) -> LockedPackage:
    """Lock a URL or a folder. The resolver drops credentials and settings, so the user's own line is taken."""
    printed = parse_line(package.direct.removeprefix("-e "), editable=package.direct.startswith("-e "))
    same = (line for line in request.lines if line.url and _is_same(line, package.name, printed))
    line = replace(next(same, printed), name=package.name, extras=())
    file = None if line.editable else file_at(line.url)
    if not file:
        return LockedPackage(package.name, None, direct=line)
    return LockedPackage(package.name or file.project, file.version, (file,), line, by_url=True)


def _is_same(line: RequirementLine, name: str, printed: RequirementLine) -> bool:
    def place(url: str) -> str:
        return re.split(r"[#@]", strip_credentials(url))[0].rstrip("/")

    return line.name == name != "" or place(line.url) == place(printed.url)


def with_addresses(plan: Plan, files: Mapping[str, File]) -> Plan:
    """Return the plan with the URL of each build that a version alone would not tell from the main index's."""
    pins, choices = list(plan.pins), list(plan.choices)
    for place, choice in enumerate(choices):
        build = choice.candidate
        if build.needs_address and (file := files.get(build.name)):
            url = pins[place].url or (f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url)
            pins[place] = replace(pins[place], url=url)
            choices[place] = choice._replace(candidate=build._replace(url=url))
    return replace(plan, pins=tuple(pins), choices=tuple(choices))
