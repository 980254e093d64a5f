"""The frameworks that other packages bring in, and the bounds that those packages set on them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import demands_on
from pip_gpu.finder.finder import Finder
from pip_gpu.finder.findings import Finding
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.model.evidence import Stated
from pip_gpu.model.libraries import is_library
from pip_gpu.model.reason import Reason
from pip_gpu.resolve.known import FailedSet, Known, Needed, Unneeded
from pip_gpu.resolve.outcomes import Answer, DeadEnd
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.no_fit import binding_limit
from pip_gpu.selection.requirements import is_planned
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import ResolvedPackage, Solution, SolverInput

UNFIT_DEPENDENCY = "unfit-dependency"  # the cause of a reason that holds only for this machine and this request


def further_dependencies(answer: Answer, finder: Finder) -> list[Finding]:
    """Compare the frameworks and extensions in a solution with those that were chosen."""
    known, solution, choices = answer.known, answer.resolution.solution, answer.selection.choices or []
    extensions = finder.extensions_in(solution, known.inputs)
    inputs = known.plus(extensions).inputs
    planned = {name for choice in choices for name in (choice.candidate.name, choice.candidate.family)}
    planned.update(line.name for line in inputs.dependencies)
    unplanned = frameworks_needed(solution, inputs, finder.catalogue, planned)
    if extensions or unplanned:
        return [*extensions, Needed(unplanned, choices)]

    brought = (solution.find(line.name) for line in inputs.dependencies if inputs.matrix.is_extension(line.name))
    unneeded = frozenset(package.name for package in brought if package and not package.needed_by) - known.dropped
    return [Unneeded(unneeded)] if unneeded else []


def blame_needers(known: Known, selection: Selection) -> list[Finding]:
    """Rule out the extensions of the last set that have brought in a package of which nothing can run.

    Raises DeadEnd if there are none.
    """
    dependencies = (line for line in known.inputs.dependencies if line.name in selection.rankings)
    unfit = {line.needed_by: line for line in dependencies if not selection.open_choices(line.name)}
    reasons = []
    for choice in (choice for choice in known.last_choices if choice.candidate.is_extension):
        if line := unfit.get(f"{choice.candidate.name} {choice.candidate.full_version}"):
            evidence = Stated(f"needs {line.name}, and {binding_limit(selection)}")
            reasons.append(Reason((choice.candidate,), UNFIT_DEPENDENCY, evidence))
    if not reasons:
        raise DeadEnd(selection)
    return [FailedSet(reasons)]


def frameworks_needed(
    solution: Solution, inputs: SelectionInput, catalogue: Catalogue, known: Collection[str] = ()
) -> list[RequirementLine]:
    """List the frameworks that a solution's packages depend on, less those `known`, each with its bound."""
    needed = (package for package in solution.packages if package.needed_by and inputs.matrix.owner(package.name))
    new = (package for package in needed if package.name not in known and not is_library(package.name))
    lines = [_as_bound(package, solution, inputs, catalogue) for package in new]
    return [line for line in lines if is_planned(line, inputs.matrix)]


def _as_bound(
    package: ResolvedPackage, solution: Solution, inputs: SelectionInput, catalogue: Catalogue
) -> RequirementLine:
    needer = str(solution.find(package.needed_by[0]) or package.needed_by[0])
    if not package.version:
        return replace(parse_line(package.direct), needed_by=needer)
    if inputs.matrix.is_extension(package.name):
        return _extension_bound(package, needer, solution, catalogue)
    release, ceiling = Version(package.version.public), _ceiling(package.name, solution.solver_input, inputs)
    if package.version.local and release <= ceiling:  # only a pin makes the resolver prefer a labelled build
        specifier = SpecifierSet(f"=={package.version}")
    elif release < ceiling:
        specifier = SpecifierSet(f"<={release}")
    else:
        return RequirementLine(package.name, needed_by=needer)
    for demand in demands_on(package.name, solution, catalogue):
        if not demand.requirement.specifier.contains(ceiling, prereleases=True):
            written = f"{package.name}{demand.requirement.specifier}"
            return RequirementLine(package.name, specifier=specifier, written=written, needed_by=demand.by)
    return RequirementLine(package.name, specifier=specifier, needed_by=needer)


def _extension_bound(
    package: ResolvedPackage, needer: str, solution: Solution, catalogue: Catalogue
) -> RequirementLine:
    """Bound an extension by its needers. They may give way to an older release, unless they are pinned."""
    assert package.version
    demands = demands_on(package.name, solution, catalogue)
    pinned = {line.name for line in solution.solver_input.requirements if line.pin}
    binding = [demand for demand in demands if demand.package in pinned]
    specifier = SpecifierSet(",".join(str(demand.requirement.specifier) for demand in binding))
    newest = catalogue.newest(package.name, specifier)
    for demand in demands:
        if newest and not demand.requirement.specifier.contains(newest.version, prereleases=True):
            written = f"{package.name}{demand.requirement.specifier}"
            specifier &= SpecifierSet(f"<={package.version.public}")
            return RequirementLine(package.name, specifier=specifier, written=written, needed_by=demand.by)
    return RequirementLine(package.name, specifier=specifier, needed_by=binding[0].by if binding else needer)


def _ceiling(name: str, solver_input: SolverInput, inputs: SelectionInput) -> Version:
    """Find the newest release that the input itself allows. A solution below it was lowered by some package."""
    framework = inputs.matrix.frameworks[inputs.matrix.family(name)]
    builds = inputs.matrix.builds(framework, inputs.target.platform or "")
    versions = {build.release for build in builds if name in (build.name, framework.name)}
    for line in (*solver_input.requirements, *solver_input.constraints):
        if line.name == name:
            versions = set(line.specifier.filter(versions, prereleases=True))
    return max(versions, default=Version("0"))
