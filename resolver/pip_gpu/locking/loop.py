"""Making a lock: the searches that a request takes, from the most sparing on, and what is told of their outcome."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.building.workshop import Workshop
from pip_gpu.compat.incompatibility import Incompatibility
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NoFitError, PipGpuError
from pip_gpu.index.extension_sources import ExtensionSources
from pip_gpu.index.listings import Index, usable
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.locking.build_jobs import as_the_sources_allow, build_job
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.locking.conflicts import UnobtainableRequirement, explain_failure
from pip_gpu.locking.demands import check_newer_are_readable
from pip_gpu.locking.departures import departures
from pip_gpu.locking.extension_wheels import ExtensionWheels
from pip_gpu.locking.model import Lock
from pip_gpu.locking.newest import with_newest_named
from pip_gpu.locking.packages import locked_packages, with_addresses
from pip_gpu.locking.pinning import preferences
from pip_gpu.locking.requested import requested_versions, why_not_newer
from pip_gpu.locking.rounds import MAX_ROUNDS, Outcome, Rounds
from pip_gpu.locking.solvers import Solver, Unsolved, uses_uv
from pip_gpu.locking.source_locks import SourceLocks
from pip_gpu.locking.source_rows import SourceRows
from pip_gpu.machines.tags import tag_ranks
from pip_gpu.matrix.rows import Build
from pip_gpu.reporter import Reporter
from pip_gpu.selection.freeze import with_lines_explained
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.no_fit import no_fit_error
from pip_gpu.selection.plan import make_plan, notices
from pip_gpu.selection.search import Selection


class Locker:
    """Makes locks for one environment, or for a machine that is somewhere else."""

    def __init__(
        self,
        state: InstalledState,
        pins: Mapping[str, Version],
        index: Index,
        torch_index: TorchIndex,
        extension_sources: ExtensionSources,
        solver: Solver,
        workshop: Workshop,
        reporter: Reporter,
    ) -> None:
        """`pins` are the versions in a file that is being regenerated. They stay where they can."""
        self._state, self._pins = state, pins
        self._index, self._torch_index, self._solver, self._reporter = index, torch_index, solver, reporter
        self._extension_sources, self._wheels = extension_sources, ExtensionWheels(index)
        self._packages, self._source_rows = workshop.packages, SourceRows(workshop.packages, reporter)
        self._source_locks = SourceLocks(self._from_working_sources, self._source_rows, workshop, state)

    def lock(self, request: Request, ruled_out: Sequence[Incompatibility] = ()) -> Lock:
        """The best plan whose requirements resolve, with the files of every package.

        Raises NoFitError with advice that has been through this same loop, or the error of the sources or the resolver.
        """
        self._refuse_tampered_sources(request)
        given = replace(selection_input(request, self._state, self._pins), ruled_out=tuple(ruled_out))
        return self._source_locks.lock(given)

    def _refuse_tampered_sources(self, request: Request) -> None:
        """Check the user's hashes of source archives, before the resolver runs their code for the metadata."""
        index, ranks = self._index, tag_ranks(self._state.target)
        pins = request.hashed_releases
        names = [name for name in pins if not index.sources.refuses_source(name)]
        for name, files in zip(names, index.map(lambda name: usable(index.files(name, pins[name]), ranks), names)):
            archives = [file for file in files if not file.tags]
            if archives and (archives == files or index.sources.builds_from_source(name)):
                self._packages.release(archives[0]).tree.make_ready(request.hashes_for(name, pins[name]))

    def _from_working_sources(self, given: SelectionInput) -> Lock:
        while True:
            down = set(self._index.down)
            try:
                return self._lock(given)
            except PipGpuError as error:
                if self._index.down == down:  # otherwise a source was found to be down, which may have been the cause
                    raise self._with_failed_sources(error) from None

    def _about_sources(self) -> list[str]:
        return list(filter(None, (*self._index.warnings, self._torch_index.warning, *self._extension_sources.warnings)))

    def _with_failed_sources(self, error: PipGpuError) -> PipGpuError:
        """Without the main index, nothing can be said about what fits."""
        index = self._index
        if index.failures and index.main in index.failures:
            return index.failures[index.main]
        warnings = self._about_sources()
        return type(error)("\n".join([error.message, *warnings]), error.hint, **error.details) if warnings else error

    def _lock(self, given: SelectionInput) -> Lock:
        given = self._rounds(given).with_direct_sources(given)
        try:
            outcome = self._sparing_the_installed(given) or self._from_the_request(given)
        except Unsolved as failure:
            raise self._unsolved_error(given, failure) from None
        if not outcome.resolution:
            raise self._no_fit_error(outcome.selection)
        with self._reporter.step("Resolving dependencies"):
            outcome, limits = with_newest_named(outcome, self._attempt)
        return self._complete(outcome, limits)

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
            outcome = self._from_the_request(replace(given, installed_constraints=tuple(constraints)))
        except Unsolved as failure:
            if failure.is_final:
                raise
            return None
        return outcome if outcome.resolution else None

    def _rounds(self, given: SelectionInput) -> Rounds:
        state = self._state
        if given.target.python != state.target.python:  # advice to use another Python is tried in an empty environment
            state = InstalledState(given.target, given.matrix)
        return Rounds(
            state, self._pins, self._catalogue(given), self._wheels, self._source_rows, self._solver, self._reporter
        )

    def _from_the_request(self, given: SelectionInput) -> Outcome:
        return self._rounds(given).from_the_request(given)

    def _attempt(self, given: SelectionInput) -> Outcome | None:
        """None if the requirements do not resolve whichever builds are chosen."""
        try:
            return self._from_the_request(given)
        except Unsolved:
            return None

    def _complete(self, outcome: Outcome, limits: Mapping[str, str]) -> Lock:
        selection, resolution = outcome.selection, outcome.resolution
        assert resolution
        solution, catalogue = resolution.solution, self._catalogue(selection.given)
        plan = make_plan(selection, resolution.libraries)
        request, builds = selection.given.request, tuple(as_the_sources_allow(one, self._index) for one in plan.builds)
        with self._reporter.step("Finding the files"):
            check_newer_are_readable(solution, catalogue)
            packages = locked_packages(solution, request, self._state, catalogue, _rebuilt(selection), builds)
            not_newer = tuple(why_not_newer(plan, selection, solution, limits, catalogue))
        unknown = self._wheels.warnings(file.filename for package in packages for file in package.files[:1])
        in_lock = {name for one in packages for name in (one.name, selection.given.matrix.family(one.name))}
        absent = request.accepted - in_lock - self._state.distributions.keys()
        idle = (f"--accept {name} names no package of this install." for name in sorted(absent))
        plan = replace(
            plan,
            warnings=(*plan.warnings, *self._about_sources(), *outcome.warnings, *unknown, *idle),
            departures=(
                *departures(plan, selection, bool(self._torch_index.root)),
                *resolution.notes,
                *map(str, not_newer),
            ),
            requested=requested_versions(plan, solution),
            builds=builds,
        )
        plan = with_addresses(plan, {package.name: package.files[0] for package in packages if package.files})
        aliases = {one.name: one.needed_by for one in solution.packages if one.stub and one.stub.is_alias}
        jobs = tuple(build_job(build, packages, request, self._state, self._packages) for build in builds)
        return Lock(plan, packages, aliases, jobs)

    def _no_fit_error(self, selection: Selection) -> PipGpuError:
        for name in sorted(selection.goal.required):
            builds = selection.rankings[name].builds
            if builds and all(one.row.recipe and not one.row.url for one in builds) and not self._index.versions(name):
                message = f"The requirements cannot be met.\nThe sources have no release of {name}."
                return UnobtainableRequirement(message, unlisted=True)
        if selection.choices is not None:
            message = f"The best {MAX_ROUNDS} sets of builds all conflict with the other requirements."
            return NoFitError(message, "".join(f"The last: {one}." for one in selection.given.ruled_out[-1:]))
        with self._reporter.step("Looking for what would fit"):
            return with_lines_explained(no_fit_error(selection, self._trial), selection)

    def _trial(self, given: SelectionInput) -> list[Choice] | None:
        """The builds for a changed input, if they resolve. Advice that cannot be checked is not given."""
        try:
            outcome = self._rounds(given).search(given)
        except (Unsolved, PipGpuError):
            return None
        return outcome.selection.choices if outcome.resolution else None

    def _unsolved_error(self, given: SelectionInput, failure: Unsolved) -> PipGpuError:
        """If no build fits either, that is the more useful thing to hear."""
        catalogue = self._catalogue(given)
        selection = self._rounds(given).select_available(given)
        if selection.choices is None:
            return self._no_fit_error(selection)
        return explain_failure(failure, "\n".join(notices(selection.goal)), self._solver, catalogue)

    def _catalogue(self, given: SelectionInput) -> Catalogue:
        return Catalogue(self._index, self._torch_index, self._extension_sources, given.target)


def _rebuilt(selection: Selection) -> list[str]:
    """The chosen packages of which another build is installed, perhaps under the very same version."""

    def differs(choice: Choice) -> bool:
        if not choice.candidate.is_extension:
            return choice.build.needs_address and not selection.is_on_disk(choice)
        installed = selection.given.installed.get(choice.build.name)
        if installed and installed.can_be_rebuilt and not choice.kept:
            return True
        builds = selection.rankings[choice.build.framework].builds
        present = next((one for one in builds if installed and one.labelled_version == installed.version), None)
        return bool(present and _substance(present) != _substance(choice.build))

    return [choice.build.name for choice in selection.choices or () if differs(choice)]


def _substance(build: Build) -> tuple[object, ...]:
    return build.cuda[:1], build.needs, [library.code for library in build.row.libraries]
