"""For each build of a plan: its source, and the packages of the lock that it is built against."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.source_package import SourcePackages
from pip_gpu.environment.state import InstalledState
from pip_gpu.files import read_if_present
from pip_gpu.index.listings import Index
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.inputs.request import Request
from pip_gpu.resolve.lock import LockedPackage
from pip_gpu.rules.source import SourceBuild


def as_the_sources_allow(build: SourceBuild, index: Index) -> SourceBuild:
    """Leave out the build tools that the sources lack, as a folder of wheels may lack ninja."""
    needs = (
        need for need in parse_requirements(build.requires) if need.url or index.versions(canonicalize_name(need.name))
    )
    is_barred = not build.line.url and index.sources.builds_from_source(build.name)
    return build._replace(requires=tuple(map(str, needs)), why="--no-binary asks for that" if is_barred else build.why)


def build_job(
    build: SourceBuild,
    locked: Sequence[LockedPackage],
    request: Request,
    state: InstalledState,
    sources: SourcePackages,
) -> BuildJob:
    """Make the job for a build. A source that has a row in the matrix is not fetched for this."""
    own = next(one for one in locked if one.name == build.name)
    package = sources.at(build.line.url) if build.line.url else sources.release(own.files[0])
    assert package
    imported = map(canonicalize_name, package.scripts.imports if build.recipe.is_read else ())
    needed = _closure({*imported, *(("torch", "numpy") if build.torch else ())} - {build.name}, locked)
    wheels = tuple(one.files[0] for one in needed if one.files and one.files[0].tags)
    hashes = {file.project: request.hashes_for(file.project, file.version) for file in wheels}
    present = state.closure(Requirement(one.name) for one in needed if one.is_installed)[0]  # --no-deps locks fewer
    present -= {one.name for one in locked if not one.is_installed}
    return BuildJob(
        build=build,
        package=package,
        hashes={**hashes, build.name: build.line.all_hashes or request.hashes_for(build.name, build.version)},
        wheels=wheels,
        installed=tuple(
            state.distributions[name] for name in sorted(present | {one.name for one in needed if one.is_installed})
        ),
        own_torch=_own_torch(needed, state) if build.torch else "",
    )


def _closure(names: Collection[str], locked: Sequence[LockedPackage]) -> list[LockedPackage]:
    """List some packages of a lock, with all that they depend on."""
    reached = set(names)
    while more := {one.name for one in locked if reached.intersection(one.needed_by)} - reached:
        reached |= more
    return [one for one in locked if one.name in reached]


def _own_torch(needed: Sequence[LockedPackage], state: InstalledState) -> str:
    """Name the place of a torch that no index would take, and whose version therefore does not tell its build."""
    torch = next(one for one in needed if one.name == "torch")
    if not torch.version or torch.version.local:
        return ""
    if torch.files:
        return torch.files[0].url if "-linux_" in torch.files[0].filename else ""
    info = state.distributions["torch"].info
    return str(info) if "-linux_" in (read_if_present(info / "WHEEL") or "-linux_") else ""
