"""When the resolver fails: finding the pins at fault by experiment. Its prose is shown, and never read."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import demands_on, find_clash, trace
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import Evidence, Excluded, Stated
from pip_gpu.model.reason import Reason
from pip_gpu.resolve.pinning import Part, Pinning, lines_of, release_stubs
from pip_gpu.selection.additions import filled_in
from pip_gpu.selection.model import Choice
from pip_gpu.solver.model import Solution, SolverInput, Unsolved, uses_uv
from pip_gpu.solver.solver import Solver

T = TypeVar("T")

_MAX_QUOTED = 600  # characters of the resolver's explanation in a reason


def smallest_failing(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """Narrow some items that fail together down to a set, of one at least, that needs each of them to do so."""
    core: list[T] = []
    rest = list(items)
    while rest and not (core and fails(core)):
        length = _shortest_start(rest, core, fails)
        core, rest = [rest[length - 1], *core], rest[: length - 1]
    return core


def _shortest_start(items: Sequence[T], core: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> int:
    """Count how many of the first items it takes to fail with the core. Few are likeliest, so the steps grow."""
    low, high = 1, 1
    while high < len(items) and not fails([*items[:high], *core]):
        low, high = high + 1, min(2 * high, len(items))
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if fails([*items[:middle], *core]) else (middle + 1, high)
    return low


class Experiments:
    """After a failure, asks the resolver again and again, each time with one thing relaxed."""

    def __init__(self, pinning: Pinning, failure: Unsolved, solver: Solver, catalogue: Catalogue) -> None:
        self._pinning, self._failure, self._solver, self._catalogue = pinning, failure, solver, catalogue

    def blame(self, parts: Sequence[Part]) -> list[Reason]:
        """Find what to rule out, given that the parts do not resolve.

        If no pin is at fault, the failure is raised again.
        """
        if not parts:
            raise self._failure
        *partners, suspect = smallest_failing(parts, lambda some: not self._attempt(some))  # the last gives way
        without_last = self._attempt(partners)
        if not without_last:
            raise self._failure
        others = tuple(part.candidate for part in partners)
        found = [Reason((suspect.candidate, *others), "library-conflict", self.why(suspect, without_last))]
        if suspect.choice and uses_uv(self._failure.solver_input.target):
            also = Stated(f"conflicts with the other requirements, as {suspect.candidate} does")
            for build in self._failing_too(suspect.choice, partners):
                found.append(Reason((build, *others), "library-conflict", also))
        return found

    def _attempt(self, parts: Sequence[Part]) -> Solution | None:
        return self._solver.attempt(self._pinning.solver_input(parts))

    def why(self, suspect: Part, rest: Solution) -> Evidence:
        """Tell why a part does not go with the `rest`, which resolves without it."""
        alone = self._solver.attempt(self._pinning.alone(suspect))
        if not alone:
            return self._why_not_alone(suspect)
        return self._excluded(suspect, rest) or find_clash(alone, rest, self._catalogue) or _quoted(self._failure)

    def _why_not_alone(self, suspect: Part) -> Evidence:
        found = trace(self._pinning.alone(suspect), self._catalogue)
        if found.missing:
            return self._catalogue.lack_of(found.missing[0])
        if any(need.name == suspect.candidate.name for need in found.built_from_source):
            raise self._failure  # its build failed, and the next release's would too
        return _quoted(self._failure)

    def _excluded(self, suspect: Part, rest: Solution) -> Evidence | None:
        """Find a demand that shuts out the build itself, under any name that it answers to."""
        if not suspect.choice:
            return None
        candidate = suspect.candidate
        aliases = [stub.name for stub in suspect.stubs if stub.is_alias]
        for name in (candidate.name, *aliases):
            for demand in demands_on(name, rest, self._catalogue):
                if not demand.requirement.specifier.contains(candidate.version, prereleases=True):
                    return Excluded(demand)
        return None

    def _failing_too(self, choice: Choice, partners: Sequence[Part]) -> Iterator[Candidate]:
        """Let the resolver lower the release, to learn at once which others need not be tried one by one."""
        failed = choice.candidate
        builds = [other.candidate for other in self._pinning.selection.open_choices(failed.family)]
        earlier = list({build.label: build for build in builds if build.release <= failed.release}.values())
        if failed.is_extension and all(one.is_on_main_index for one in earlier):
            earlier = [one for one in earlier if one.name == failed.name]
            highest = self._highest_build(choice, earlier, partners)
        elif (highest := self._highest_release(failed, partners)) == failed.release and failed.is_on_main_index:
            # Its version is welcome, so the fault is in its requirements. Only the main index's can be tried in one go.
            alike = (one for one in earlier if one.name == failed.name and one.is_on_main_index)
            earlier = [one for one in alike if one.facts.cuda[:1] == failed.facts.cuda[:1]]
            highest = self._highest_build(choice, earlier, partners)
        for build in earlier:
            if build.label != failed.label and (highest is None or build.release > highest):
                yield build

    def _highest_release(self, failed: Candidate, partners: Sequence[Part]) -> Version | None:
        """Return the latest release up to the failed one whose version alone suits the other requirements."""
        line = RequirementLine(failed.family, specifier=SpecifierSet(f"<={failed.release}"))
        solver_input = self._pinning.solver_input(partners)
        return self._resolved_version(replace(solver_input, requirements=(line, *solver_input.requirements)), line.name)

    def _highest_build(self, choice: Choice, builds: Sequence[Candidate], partners: Sequence[Part]) -> Version | None:
        """Return the latest of some real wheels that suits them, with the rules that hold for all of those wheels."""
        name, releases = (
            choice.candidate.name,
            f">={min(build.release for build in builds)},<={choice.candidate.release}",
        )
        framework = self._pinning.selection.inputs.matrix.frameworks[choice.candidate.family]
        rules = [rule for rule in choice.rules if all(map(rule.selects, builds))]

        def widened(effect: str) -> list[str]:
            templates = (text for rule in rules for text in getattr(rule, effect))
            return [filled_in(text.replace("=={version}", releases), choice) for text in templates]

        requirements = lines_of(choice.candidate, [f"{name}{releases}", *widened("requires")])
        # Where the builds have names of their own, a need for the framework's name is still met by a stub.
        has_alias = name != framework.name and not framework.front_end
        stubs = release_stubs(self._pinning.selection.inputs, [framework.name] if has_alias else [])
        part = Part(choice.candidate, requirements, lines_of(choice.candidate, widened("constraints")), stubs, choice)
        solver_input = self._pinning.solver_input([part, *partners])
        wheels_only = (name,) if framework.measured else ()
        return self._resolved_version(
            replace(solver_input, only_binary=(*solver_input.only_binary, *wheels_only)), name
        )

    def _resolved_version(self, solver_input: SolverInput, name: str) -> Version | None:
        solution = self._solver.attempt(solver_input)
        package = solution.find(name) if solution else None
        return Version(package.version.public) if package and package.version else None


def _quoted(failure: Unsolved) -> Stated:
    words = textwrap.shorten(str(failure), _MAX_QUOTED, placeholder=" ...")
    return Stated(f"conflicts with the other requirements ({words})")
