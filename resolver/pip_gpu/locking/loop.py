"""The loop that makes a lock: select, pin, resolve; add what was learned to the input, and go round again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.compat.incompatibility import Incompatibility
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NoFitError, PipGpuError
from pip_gpu.index.listings import Index
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.locking.conflicts import explain_failure
from pip_gpu.locking.demands import check_newer_are_readable
from pip_gpu.locking.departures import departures
from pip_gpu.locking.dependencies import frameworks_needed, survey_question
from pip_gpu.locking.extensions import extension_warnings
from pip_gpu.locking.model import Lock
from pip_gpu.locking.new_releases import NewReleases
from pip_gpu.locking.packages import locked_packages
from pip_gpu.locking.pinning import pin, preferences
from pip_gpu.locking.resolution import Conflict, Resolution, resolve
from pip_gpu.locking.solvers import Solver, Unsolved, uses_uv
from pip_gpu.reporter import Reporter
from pip_gpu.selection.freeze import with_lines_explained
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.no_fit import no_fit_error
from pip_gpu.selection.plan import make_plan, notices
from pip_gpu.selection.requirements import is_planned
from pip_gpu.selection.search import Selection, select

MAX_ROUNDS = 60  # in which the resolver is asked


class Outcome(NamedTuple):
    """Where the loop ended."""

    selection: Selection
    resolution: Resolution | None  # None when no set of builds was left to try
    warnings: Sequence[str] = ()


class Locker:
    """Makes locks for one environment, or for a machine that is somewhere else."""

    def __init__(
        self,
        state: InstalledState,
        pins: Mapping[str, Version],
        index: Index,
        torch_index: TorchIndex,
        solver: Solver,
        reporter: Reporter,
    ) -> None:
        """`pins` are the versions in a file that is being regenerated. They stay where they can."""
        self._state, self._pins = state, pins
        self._index, self._torch_index, self._solver, self._reporter = index, torch_index, solver, reporter

    def lock(self, request: Request, ruled_out: Sequence[Incompatibility] = ()) -> Lock:
        """The best plan whose requirements resolve, with the files of every package.

        Raises NoFitError with advice that has been through this same loop, or the error of the sources or the resolver.
        """
        given = replace(selection_input(request, self._state, self._pins), ruled_out=tuple(ruled_out))
        try:
            outcome = self._sparing_the_installed(given) or self._search(self._with_dependencies(given))
        except Unsolved as failure:
            raise self._unsolved_error(given, failure) from None
        if not outcome.resolution:
            raise self._no_fit_error(outcome.selection)
        return self._complete(outcome.selection, outcome.resolution, outcome.warnings)

    def _sparing_the_installed(self, given: SelectionInput) -> Outcome | None:
        """First try to leave other installed packages what they need, and a retargeted file its versions."""
        # An old pip knows no preferences, so for it they are constraints too.
        versions = given.request.preferred if uses_uv(given.target) else preferences(given, self._state, self._pins)
        constraints = self._state.installed_constraints(given.request.lines)
        for name, version in versions.items():
            if not given.matrix.owner(name):
                constraints.append(RequirementLine(name, specifier=SpecifierSet(f"=={version}")))
        if not constraints:
            return None
        try:
            outcome = self._search(self._with_dependencies(replace(given, installed_constraints=tuple(constraints))))
        except Unsolved as failure:
            if failure.is_final:
                raise
            return None
        return outcome if outcome.resolution else None

    def _with_dependencies(self, given: SelectionInput) -> SelectionInput:
        """Ask which frameworks the other requirements bring in, before any build is chosen."""
        if not uses_uv(given.target) or all(is_planned(line, given.matrix) for line in given.request.lines):
            return given
        with self._reporter.step("Reading the requirements"):
            solution = self._solver.solve(survey_question(given, self._state, self._pins))
            return replace(given, dependencies=tuple(frameworks_needed(solution, given, self._catalogue(given))))

    def _search(self, given: SelectionInput) -> Outcome:
        catalogue, surveyed = self._catalogue(given), given.dependencies
        new_releases = NewReleases(catalogue, self._reporter)
        state = self._state
        if given.target.python != state.target.python:  # advice to use another Python is tried in an empty environment
            state = InstalledState(given.target, given.matrix)
        for _ in range(MAX_ROUNDS):
            selection = _select_available(given, catalogue, new_releases)
            given = selection.given
            if selection.choices is None:
                break
            with self._reporter.step("Resolving dependencies"):
                result = resolve(pin(selection, state, self._pins, catalogue), state, self._solver, catalogue)
            if isinstance(result, Conflict):
                self._reporter.detail(str(result.incompatibilities[0]))
                # What the failed builds brought in goes with them.
                given = replace(given, ruled_out=(*given.ruled_out, *result.incompatibilities), dependencies=surveyed)
            elif unplanned := _unplanned_frameworks(result, selection, catalogue):
                given = replace(given, dependencies=(*given.dependencies, *unplanned))
            else:
                return Outcome(selection, result, new_releases.warnings)
        return Outcome(selection, None)

    def _complete(self, selection: Selection, resolution: Resolution, warnings: Sequence[str]) -> Lock:
        solution, catalogue = resolution.solution, self._catalogue(selection.given)
        with self._reporter.step("Finding the files"):
            check_newer_are_readable(solution, catalogue)
            packages = locked_packages(solution, selection.given.request, self._state, catalogue)
            warnings = [*warnings, *extension_warnings(packages, solution, self._state, self._index)]
        plan = make_plan(selection, resolution.libraries)
        plan = replace(
            plan,
            warnings=tuple(filter(None, (*plan.warnings, self._torch_index.warning, *warnings))),
            departures=(*departures(plan, selection, bool(self._torch_index.root)), *resolution.notes),
        )
        return Lock(plan, packages, tuple(one.name for one in solution.packages if one.stub and one.stub.is_alias))

    def _no_fit_error(self, selection: Selection) -> NoFitError:
        if selection.choices is not None:
            message = f"The best {MAX_ROUNDS} sets of builds all conflict with the other requirements."
            return NoFitError(message, "".join(f"The last: {one}." for one in selection.given.ruled_out[-1:]))
        with self._reporter.step("Looking for what would fit"):
            return with_lines_explained(no_fit_error(selection, self._trial), selection)

    def _trial(self, given: SelectionInput) -> list[Choice] | None:
        """The builds for a changed input, if they resolve. Advice that cannot be checked is not given."""
        try:
            outcome = self._search(given)
        except (Unsolved, PipGpuError):
            return None
        return outcome.selection.choices if outcome.resolution else None

    def _unsolved_error(self, given: SelectionInput, failure: Unsolved) -> PipGpuError:
        """If no build fits either, that is the more useful thing to hear."""
        catalogue = self._catalogue(given)
        selection = _select_available(given, catalogue, NewReleases(catalogue, self._reporter))
        if selection.choices is None:
            return self._no_fit_error(selection)
        return explain_failure(failure, "\n".join(notices(selection.goal)), self._solver, catalogue)

    def _catalogue(self, given: SelectionInput) -> Catalogue:
        return Catalogue(self._index, self._torch_index, given.target)


def _select_available(given: SelectionInput, catalogue: Catalogue, new_releases: NewReleases) -> Selection:
    """Select among what the sources have, reading any wheel that the matrix cannot vouch for."""
    selection = select(given)
    while True:
        if absent := catalogue.absent(selection):
            selection = selection.ruling_out(absent)
        elif (matrix := new_releases.extended(selection)) is not selection.given.matrix:
            selection = select(replace(selection.given, matrix=matrix))
        else:
            return selection


def _unplanned_frameworks(resolution: Resolution, selection: Selection, catalogue: Catalogue) -> list[RequirementLine]:
    """A framework's own requirements may bring in another, as cuDF does CuPy."""
    given, solution = selection.given, resolution.solution
    builds = [choice.build for choice in selection.choices or ()]
    planned = {name for build in builds for name in (build.name, build.framework)}
    known = planned | {line.name for line in given.dependencies}
    return frameworks_needed(solution, given, catalogue, known)
