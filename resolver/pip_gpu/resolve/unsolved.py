"""Requirements that fail whichever builds are chosen: the fewest of them that do, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pip_gpu.errors import InstallerError, PipGpuError
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import Trace, demand_of, find_clash, trace
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.model.evidence import Demand, DependencyClash
from pip_gpu.resolve.blame import smallest_failing
from pip_gpu.selection.advice import later_glibcs, other_pythons
from pip_gpu.selection.assumptions import lifted_by
from pip_gpu.selection.no_fit import Trial, add_wheel, error_with_remedies, first_that_fits
from pip_gpu.selection.plan import notices
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import Solution, SolverInput, Unsolved
from pip_gpu.solver.solver import Solver


class UnobtainableRequirement(InstallerError):
    """One requirement cannot be found or built. That says nothing about whether the others go together."""


def explain_unsolved(
    failure: Unsolved, selection: Selection, trial: Trial, solver: Solver, catalogue: Catalogue
) -> PipGpuError:
    """Make the error for the resolver's failure. Raises NetworkError where a source is the cause."""
    solver_input, hints = failure.solver_input, list(notices(selection.goal))
    found = trace(solver_input, catalogue)
    if catalogue.index.sources.no_index:
        hints += [add_wheel(str(demand.requirement)) for demand in found.missing[:1]]
    message = f"The requirements cannot be met.\n{failure}"
    unlisted = any(not catalogue.index.versions(demand.name) for demand in found.missing)
    if unlisted or failure.is_final or not _can_be_built(solver_input, found, solver):
        return UnobtainableRequirement(message, "\n".join(hints), unlisted=unlisted)

    lines = [*solver_input.requirements, *solver_input.constraints]
    core = smallest_failing(lines, lambda some: not _solution(_with_only(some, solver_input), solver))
    if len(core) > 1:
        return _conflict(core, failure, solver, catalogue)
    for demand in trace(_with_only(core, solver_input), catalogue).missing[:1]:
        if error := _for_other_systems(demand, selection, trial, catalogue):
            return error
    return InstallerError(message, "\n".join(hints), unlisted=False)


def _can_be_built(solver_input: SolverInput, found: Trace, solver: Solver) -> bool:
    sources = [line for line in solver_input.requirements if line.url and not line.pin]
    sources += [RequirementLine(need.name, specifier=need.specifier) for need in found.built_from_source]
    return all(_solution(replace(solver_input, requirements=(line,), constraints=()), solver) for line in sources)


def _with_only(lines: Sequence[RequirementLine], solver_input: SolverInput) -> SolverInput:
    kept = set(map(id, lines))
    requirements = tuple(line for line in solver_input.requirements if id(line) in kept)
    return replace(
        solver_input,
        requirements=requirements,
        constraints=tuple(line for line in solver_input.constraints if id(line) in kept),
    )


def _solution(solver_input: SolverInput, solver: Solver) -> Solution | None:
    try:
        return solver.solve(solver_input) if solver_input.requirements else Solution(solver_input, [])
    except Unsolved:
        return None


def _conflict(core: Sequence[RequirementLine], failure: Unsolved, solver: Solver, catalogue: Catalogue) -> PipGpuError:
    """Name the two bounds that no version meets, where those can be found."""
    names = " and ".join(dict.fromkeys(line.written or str(line) for line in core))
    headline = f"The requirements cannot be met: {names} do not go together."
    clash = _clash_in(core, failure.solver_input, solver, catalogue)
    limit = f"{clash.one}, but {clash.other}" if clash else str(failure).rstrip(".")
    return error_with_remedies(headline, limit, (), ["Loosen one of them."])


def _clash_in(
    core: Sequence[RequirementLine], solver_input: SolverInput, solver: Solver, catalogue: Catalogue
) -> DependencyClash | None:
    *others, last = core
    if others[0].name == last.name:
        return DependencyClash(demand_of(others[0]), demand_of(last))
    one, other = (_solution(_with_only(lines, solver_input), solver) for lines in (others, [last]))
    if not one or not other:
        return None
    return find_clash(one, other, catalogue) or find_clash(other, one, catalogue)


def _for_other_systems(demand: Demand, selection: Selection, trial: Trial, catalogue: Catalogue) -> PipGpuError | None:
    """Try other Pythons and glibcs for a release that has no wheel for this one."""
    missing, inputs = catalogue.lack_of(demand), selection.inputs
    if not missing.fault:
        return None
    pythons = first_that_fits(other_pythons(inputs), trial)
    remedies = [*pythons, *first_that_fits(later_glibcs(inputs), trial)]
    if not remedies:
        return None
    headline = f"The requirements cannot be met on {inputs.target.software()}."
    return error_with_remedies(headline, f"{missing.lack}{lifted_by(missing, inputs.target)}", remedies)
