"""One search for builds that resolve: select, pin, resolve; add what was learned to the input, and go round again."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.compat.incompatibility import Incompatibility, Stated
from pip_gpu.environment.state import InstalledState
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.locking.demands import preferring_wheels, trace
from pip_gpu.locking.dependencies import frameworks_needed, survey_question, surveyed_lines
from pip_gpu.locking.extension_wheels import ExtensionWheels
from pip_gpu.locking.extensions import Extensions
from pip_gpu.locking.new_releases import NewReleases
from pip_gpu.locking.pinning import pin
from pip_gpu.locking.resolution import Conflict, Resolution, resolve
from pip_gpu.locking.solvers import Solution, Solver, SolverInput, Unsolved, uses_uv
from pip_gpu.locking.source_rows import SourceRows
from pip_gpu.locking.stubs import Stub
from pip_gpu.reporter import Reporter
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.no_fit import binding_limit
from pip_gpu.selection.search import Selection, select
from pip_gpu.selection.source_builds import source_builds

MAX_ROUNDS = 60  # in which the resolver is asked


class Outcome(NamedTuple):
    """Where the rounds ended."""

    selection: Selection
    resolution: Resolution | None  # None when no set of builds was left to try
    warnings: Sequence[str] = ()
    survey: Solution | None = None  # the answer if every build of every framework could run


class Rounds:
    """Keeps what has been read from the sources during one search."""

    def __init__(
        self,
        state: InstalledState,
        pins: Mapping[str, Version],
        catalogue: Catalogue,
        wheels: ExtensionWheels,
        sources: SourceRows,
        solver: Solver,
        reporter: Reporter,
    ) -> None:
        """`pins` are the versions in a file that is being regenerated."""
        self._state, self._pins = state, pins
        self._catalogue, self._solver, self._reporter = catalogue, solver, reporter
        self._new_releases = NewReleases(catalogue, reporter)
        self._extensions = Extensions(state, pins, catalogue, wheels, sources)

    def from_the_request(self, given: SelectionInput) -> Outcome:
        """First ask which frameworks and extensions the other requirements bring in, before any build is chosen."""
        given = self._extensions.with_prebuilt(given, [line.name for line in given.request.lines if not line.url])
        if not uses_uv(given.target) or not surveyed_lines(given):
            return self.search(given)
        with self._reporter.step("Reading the requirements"):
            given, survey = self._survey(self._with_named_sources(given))
            given = self._extensions.with_those_in(survey, given)
            only_for_extensions = [p.name for p in survey.packages if all(map(given.matrix.is_extension, p.needed_by))]
            dependencies = frameworks_needed(survey, given, self._catalogue, known=only_for_extensions)
        return self.search(replace(given, dependencies=tuple(dependencies)))._replace(survey=survey)

    def with_direct_sources(self, given: SelectionInput) -> SelectionInput:
        """The input in which each source that is asked for by its URL, and has to be compiled, has a row."""
        return self._extensions.with_direct_sources(given)

    def _with_named_sources(self, given: SelectionInput) -> SelectionInput:
        """Read these before the resolver would run their code."""
        present = self._state.distributions.keys() - given.request.upgraded
        named = (line for line in given.request.lines if not line.url and not given.matrix.owner(line.name))
        return self._extensions.with_sources_for([one.requirement() for one in named if one.name not in present], given)

    def _with_unbuildable(self, question: SolverInput, given: SelectionInput) -> SelectionInput:
        """After a failure: the input with rows for the sources that the resolver could not have built without torch."""
        return self._extensions.with_sources_for(trace(question, self._catalogue).built_from_source, given)

    def _survey(self, given: SelectionInput) -> tuple[SelectionInput, Solution]:
        """A dependency that the resolver cannot find or build may have wheels where it does not look."""
        question = preferring_wheels(survey_question(given, self._state, self._pins), self._catalogue)
        try:
            return given, self._solver.solve(question)
        except Unsolved as failure:
            if (grown := self._with_unbuildable(question, given)) is not given:
                return self._survey(grown)
            sources = self._catalogue.extension_sources
            if not sources.indexes and not sources.use_publishers:
                raise
            given, stubs = self._elsewhere(question, given)
            if not stubs:
                raise failure from None
        return given, self._solver.solve(replace(question, stubs=(*question.stubs, *stubs)))

    def _elsewhere(self, question: SolverInput, given: SelectionInput) -> tuple[SelectionInput, list[Stub]]:
        """The extensions among what a question lacks wheels for, with a stub for each of their releases."""
        catalogue = self._catalogue
        found = trace(question, catalogue)
        needs = [*(demand.requirement for demand in found.missing), *found.built_from_source]
        lacking = sorted({canonicalize_name(need.name) for need in needs})
        given = self._extensions.with_prebuilt(given, lacking)
        stubs = []
        for name in filter(given.matrix.is_extension, lacking):
            versions = {file.version for file in catalogue.extension_sources.on_named_indexes(name)}
            if given.matrix.frameworks[given.matrix.family(name)].pages:
                versions |= catalogue.index.versions(name)
            stubs += [Stub(name, Version(release)) for release in sorted({version.public for version in versions})]
        return given, stubs

    def search(self, given: SelectionInput) -> Outcome:
        """Go round until a set resolves and all of its compiled packages have had their say."""
        surveyed = given.dependencies
        dropped: set[str] = set()
        chosen: list[Choice] = []
        for _ in range(MAX_ROUNDS):
            selection = self.select_available(given)
            given = selection.given
            if selection.choices is None:
                if not (needers := _needing_the_unfit(chosen, selection)):
                    break
                given, chosen = replace(given, ruled_out=(*given.ruled_out, *needers), dependencies=surveyed), []
                continue
            chosen = selection.choices
            with self._reporter.step("Resolving dependencies"):
                result = self._resolve(selection)
            if isinstance(result, SelectionInput):
                given = result
            elif isinstance(result, Conflict):
                self._reporter.detail(str(result.incompatibilities[0]))
                # What the failed builds brought in goes with them.
                given = replace(given, ruled_out=(*given.ruled_out, *result.incompatibilities), dependencies=surveyed)
            elif grown := self._with_unplanned(result.solution, selection):
                given = grown
            elif unneeded := _unneeded_extensions(result.solution, given) - dropped:
                dropped |= unneeded
                given = replace(
                    given, dependencies=tuple(one for one in given.dependencies if one.name not in unneeded)
                )
            else:
                return Outcome(selection, result, self._new_releases.warnings)
        return Outcome(selection, None)

    def _resolve(self, selection: Selection) -> Resolution | Conflict | SelectionInput:
        """A failure that has no other explanation may be that of a source, which the next input then has a row for."""
        given = selection.given
        pinning = pin(selection, self._state, self._pins, self._catalogue)
        try:
            result = resolve(pinning, self._state, self._solver, self._catalogue)
        except Unsolved:
            if (grown := self._with_unbuildable(pinning.question(pinning.builds), given)) is given:
                raise
            return grown
        if isinstance(result, Resolution) or not isinstance(result.incompatibilities[0].evidence, Stated):
            return result
        grown = self._with_unbuildable(pinning.question(pinning.builds), given)
        return result if grown is given else grown

    def select_available(self, given: SelectionInput) -> Selection:
        """Select among what the sources have, reading any wheel that the matrix cannot vouch for."""
        selection = select(given)
        while True:
            known = selection.given.matrix
            if absent := self._catalogue.absent(selection):
                selection = selection.ruling_out(absent)
                continue
            if (compilers := selection.given.compilers) and self._lacks_nvcc_wheels(selection):
                selection = select(replace(selection.given, compilers=compilers._replace(wheels=False)))
                continue
            with self._reporter.step("Reading wheels"):
                matrix = self._extensions.extended(selection)
                matrix = self._new_releases.extended(selection) if matrix is known else matrix
            if matrix is known:
                return selection
            selection = select(replace(selection.given, matrix=matrix))

    def _lacks_nvcc_wheels(self, selection: Selection) -> bool:
        """A folder of wheels seldom has them."""
        compilers = filter(None, (build.compiler for build in source_builds(selection)))
        return any(one.is_in_wheels and not self._catalogue.has_nvcc_wheels(one.cuda) for one in compilers)

    def _with_unplanned(self, solution: Solution, selection: Selection) -> SelectionInput | None:
        """A build's own requirements may bring in another, as cuDF does CuPy. None if the answer has no such."""
        with self._reporter.step("Reading wheels"):
            given = self._extensions.with_those_in(solution, selection.given)
        builds = [choice.build for choice in selection.choices or ()]
        planned = {name for build in builds for name in (build.name, build.framework)}
        known = planned | {line.name for line in given.dependencies}
        unplanned = frameworks_needed(solution, given, self._catalogue, known)
        if not unplanned and given is selection.given:
            return None
        return replace(given, dependencies=(*given.dependencies, *unplanned))


def _needing_the_unfit(chosen: Sequence[Choice], selection: Selection) -> list[Incompatibility]:
    """The extensions of the last set that brought in another, as through an extra, of which nothing can run."""
    dependencies = (line for line in selection.given.dependencies if line.name in selection.rankings)
    unfit = {line.needed_by: line for line in dependencies if not selection.open_choices(line.name)}
    found = []
    for choice in (choice for choice in chosen if choice.candidate.is_extension):
        if line := unfit.get(f"{choice.build.name} {choice.build.full_version}"):
            evidence = Stated(f"needs {line.name}, and {binding_limit(selection)}")
            found.append(Incompatibility((choice.candidate,), "arch-mismatch", evidence))
    return found


def _unneeded_extensions(solution: Solution, given: SelectionInput) -> set[str]:
    """Those that a release needed which has since given way."""
    extensions = (line.name for line in given.dependencies if given.matrix.is_extension(line.name))
    return {package.name for package in filter(None, map(solution.find, extensions)) if not package.needed_by}
