"""Who asks for what: the requirements behind an answer, read from the wheels' own metadata."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.listings import File, file_at
from pip_gpu.inputs.lines import RequirementLine, holding, parse_requirements, specifiers_by_name
from pip_gpu.machines.tags import markers
from pip_gpu.model.evidence import Demand, DependencyClash, Excluded
from pip_gpu.solver.model import ResolvedPackage, Solution, SolverInput

_MAX_TRACED = 300  # packages read in the search for what the sources lack


class Trace(NamedTuple):
    """What following some requirements through the sources has shown."""

    missing: list[Demand]  # nothing in the sources meets these; the nearest to the request come first
    built_from_source: list[Requirement]  # so that what they need cannot be read
    met_by_wheels: list[str]


def demand_of(line: RequirementLine, otherwise: str = "the request") -> Demand:
    """Turn a line into a demand, by whoever wrote it."""
    return Demand(line.needed_by or line.origin or otherwise, line.requirement())


def demands_on(name: str, solution: Solution, catalogue: Catalogue) -> list[Demand]:
    """List the bounds on a package in a solution: from the packages that need it, and from the input itself."""
    package, solver_input = solution.find(name), solution.solver_input
    demands = []
    needers = package.needed_by if package else ()
    for needer in filter(None, map(solution.find, needers)):
        requirements = requirements_of(needer, catalogue)
        demands += [
            Demand(str(needer), need, needer.name) for need in requirements if canonicalize_name(need.name) == name
        ]
    demands += [demand_of(line) for line in solver_input.requirements if line.name == name]
    demands += [demand_of(line, "a constraint") for line in solver_input.constraints if line.name == name]
    return [demand for demand in demands if demand.requirement.specifier]


def excluding(name: str, release: Version, solution: Solution, catalogue: Catalogue) -> Excluded | None:
    """Find the first bound in a solution that shuts out a release of a package."""
    for demand in demands_on(name, solution, catalogue):
        if not demand.requirement.specifier.contains(release, prereleases=True):
            return Excluded(demand)
    return None


def requirements_of(package: ResolvedPackage, catalogue: Catalogue) -> list[Requirement]:
    """List what a package needs; nothing for a source, which tells only when it is built."""
    if package.stub:
        return _holding(package.stub.requires, package.extras, catalogue)
    files = catalogue.files(package.name, package.version) if package.version else []
    wheel = next((file for file in files if file.tags), None)
    return _holding(catalogue.read_metadata(wheel).requires if wheel else (), package.extras, catalogue)


def _holding(requires: Iterable[str], extras: Iterable[str], catalogue: Catalogue) -> list[Requirement]:
    return _holding_where(tuple(requires), tuple(extras), tuple(markers(catalogue.target).items()))


@lru_cache(maxsize=512)
def _holding_where(
    requires: tuple[str, ...], extras: tuple[str, ...], environment: tuple[tuple[str, str], ...]
) -> list[Requirement]:
    """Parse a package's requirements once, since a large one has hundreds and is asked about each dependency."""
    return holding(parse_requirements(requires), dict(environment), extras)


def find_clash(one: Solution, other: Solution, catalogue: Catalogue) -> DependencyClash | None:
    """Find a dependency that no version can give to both of two sets, which each resolve alone.

    If the sources list such a version after all, it is read, so that a wheel that cannot be read is not taken for a
    conflict.
    """
    for ours, theirs in _opposed_demands(one, other, catalogue):
        file = catalogue.newest(ours.name, ours.requirement.specifier & theirs.requirement.specifier)
        if not file:
            return DependencyClash(ours, theirs)
        if file.tags:
            catalogue.read_metadata(file)
    return None


def _opposed_demands(one: Solution, other: Solution, catalogue: Catalogue) -> Iterator[tuple[Demand, Demand]]:
    """List pairs of demands on a package, of which the second shuts out the version that the first set got."""
    their_versions = {package.name: package.version for package in other.packages}
    for package in one.packages:
        if not package.version or their_versions.get(package.name) == package.version:
            continue
        for theirs in demands_on(package.name, other, catalogue):
            if not theirs.requirement.specifier.contains(package.version, prereleases=True):
                yield from ((ours, theirs) for ours in demands_on(package.name, one, catalogue))
    for line in one.solver_input.constraints:  # these bind even where the first set does not need the package
        if line.name in their_versions and not one.find(line.name):
            yield from ((demand_of(line), theirs) for theirs in demands_on(line.name, other, catalogue))


def trace(solver_input: SolverInput, catalogue: Catalogue) -> Trace:
    """Follow the requirements through the sources, taking the newest match of each.

    A resolver takes a page or a wheel that it cannot read for a missing release. Here that raises NetworkError.
    """
    found = Trace([], [], [])
    seen: set[str] = set()
    pending = [demand_of(line) for line in solver_input.requirements if not line.url]
    for line in solver_input.requirements:
        wheel = file_at(line.url) if line.url else None
        if wheel and wheel.tags:
            pending += _demands_of_wheel(wheel, line.extras, catalogue)
    while pending and len(seen) < _MAX_TRACED:
        level = list({_key(demand): demand for demand in pending if _key(demand) not in seen}.values())
        seen.update(map(_key, level))
        nearer = len(found.missing)
        followed = catalogue.index.map(lambda demand: _follow(demand, solver_input, catalogue, found), level)
        pending = list(chain.from_iterable(followed))
        found.missing[nearer:] = sorted(found.missing[nearer:], key=str)
    return found


def _key(demand: Demand) -> str:
    return f"{demand.name}{sorted(demand.requirement.extras)}{demand.requirement.specifier}"


def _follow(demand: Demand, solver_input: SolverInput, catalogue: Catalogue, found: Trace) -> list[Demand]:
    """Return the demands of the package that would meet this one.

    Where they cannot be known, that is noted in `found`.
    """
    need, name = demand.requirement, demand.name
    for stub in solver_input.stubs:
        if stub.name == name and need.specifier.contains(stub.wheel_version, prereleases=True):
            return [Demand(f"{name} {stub.version}", one) for one in _holding(stub.requires, need.extras, catalogue)]
    if need.url:
        return []
    file = catalogue.newest(name, need.specifier)
    if file and file.tags:
        found.met_by_wheels.append(name)
        return _demands_of_wheel(file, need.extras, catalogue)
    if file:
        found.built_from_source.append(need)
    else:
        found.missing.append(demand)
    return []


def _demands_of_wheel(wheel: File, extras: Iterable[str], catalogue: Catalogue) -> list[Demand]:
    requirements = _holding(catalogue.read_metadata(wheel).requires, extras, catalogue)
    return [Demand(f"{wheel.project} {wheel.version}", need) for need in requirements]


def check_newer_are_readable(solution: Solution, catalogue: Catalogue) -> None:
    """Raise for a named package's newer wheel that cannot be read, which uv passes over without a word."""
    solver_input = solution.solver_input
    bounds = specifiers_by_name((*solver_input.requirements, *solver_input.constraints))

    def read_newest(name: str) -> None:
        package = solution.find(name)
        if not package or not package.version or solver_input.preferences.get(name) == package.version:
            return
        newest = catalogue.newest(name, bounds[name])
        if newest and newest.tags and newest.version > package.version:
            catalogue.read_metadata(newest)

    catalogue.index.map(read_newest, solver_input.floating)


def preferring_wheels(solver_input: SolverInput, catalogue: Catalogue) -> SolverInput:
    """Name the packages that a wheel can serve, under --prefer-binary, which uv lacks."""
    if not catalogue.index.sources.prefer_binary:
        return solver_input
    return replace(solver_input, prefer_binary=tuple(sorted(set(trace(solver_input, catalogue).met_by_wheels))))
