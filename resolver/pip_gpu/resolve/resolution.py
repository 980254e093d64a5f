"""Resolving one set of builds. The library pins are pip-gpu's own, so they give way before any build does."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.model.evidence import Stated
from pip_gpu.model.libraries import TOOLKIT_PACKAGE
from pip_gpu.model.reason import Reason
from pip_gpu.resolve.blame import Experiments
from pip_gpu.resolve.pinning import Part, Pinning, library_parts, lines_of
from pip_gpu.selection.additions import LibraryPins, library_pins
from pip_gpu.selection.first_use import compiler_wheels
from pip_gpu.solver.model import Solution, Unsolved
from pip_gpu.solver.solver import Solver


class Resolution(NamedTuple):
    """The answer for a set of builds, and the library pins that it was found with."""

    solution: Solution
    libraries: LibraryPins
    notes: tuple[str, ...] = ()  # why those are not the usual ones
    compiler: tuple[str, ...] = ()  # the requirements that have brought an nvcc


class Conflict(NamedTuple):
    """The set does not resolve, and this is what to rule out."""

    reasons: list[Reason]

    @property
    def is_explained(self) -> bool:
        """Whether the requirement at fault was found."""
        return not isinstance(self.reasons[0].evidence, Stated)


def resolve(pinning: Pinning, state: InstalledState, solver: Solver, catalogue: Catalogue) -> Resolution | Conflict:
    """Resolve a set of builds. Raises Unsolved if the requirements fail whichever builds are pinned."""
    selection = pinning.selection
    choices, goal = selection.choices or [], selection.goal

    one_by_one = library_pins(choices, goal, as_a_set=False)
    usual = library_pins(choices, goal) if one_by_one.cuda and _has_toolkit_package(state, catalogue) else one_by_one
    if resolution := _with_compiler(pinning, usual, solver):
        return resolution
    try:
        return Resolution(solver.solve(pinning.solver_input([*pinning.builds, *library_parts(usual)])), usual)
    except Unsolved as failure:
        if failure.is_final:
            raise
        experiments = Experiments(pinning, failure, solver, catalogue)
    if usual.cuda and solver.attempt(pinning.solver_input(pinning.builds)):
        return _with_looser_libraries(pinning, usual, one_by_one, experiments, solver)
    return Conflict(experiments.blame(pinning.builds))


def _with_compiler(pinning: Pinning, libraries: LibraryPins, solver: Solver) -> Resolution | None:
    """Resolve with the wheels of an nvcc, where one is needed. No build gives way for those."""
    wheels = compiler_wheels(pinning.selection)
    if not wheels:
        return None
    user = next(part.candidate for part in pinning.builds if part.candidate.runs_nvcc)
    parts = [*pinning.builds, *library_parts(libraries), Part(user, lines_of(user, wheels))]
    solution = solver.attempt(pinning.solver_input(parts))
    return Resolution(solution, libraries, compiler=wheels) if solution else None


def _with_looser_libraries(
    pinning: Pinning, usual: LibraryPins, one_by_one: LibraryPins, experiments: Experiments, solver: Solver
) -> Resolution | Conflict:
    """Drop the ceilings, and then the matched set. If that is not enough, another CUDA release has to be tried."""
    [as_a_set], [singly] = library_parts(usual._replace(ceilings=())), library_parts(one_by_one._replace(ceilings=()))
    if solution := solver.attempt(pinning.solver_input([*pinning.builds, as_a_set])):
        return Resolution(solution, usual)
    if solution := solver.attempt(pinning.solver_input([*pinning.builds, singly])):
        note = f"{as_a_set.candidate} {experiments.why(as_a_set, solution)}; they are taken one by one"
        return Resolution(solution, one_by_one._replace(ceilings=()), (note,))
    return Conflict(experiments.blame([*pinning.builds, singly]))


def _has_toolkit_package(state: InstalledState, catalogue: Catalogue) -> bool:
    """Tell whether cuda-toolkit can be had. A folder of wheels often lacks it."""
    return TOOLKIT_PACKAGE in state.distributions or bool(catalogue.index.versions(TOOLKIT_PACKAGE))
