"""Ranking each framework's builds, and finding the best set that goes together."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from packaging.version import Version

from pip_gpu.compat.check import check_pair, check_target
from pip_gpu.compat.incompatibility import (
    Evidence,
    Incompatibility,
    OtherBackend,
    OtherCuda,
    Stated,
    Unavailable,
    WrongPartner,
)
from pip_gpu.cuda import dotted
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Build
from pip_gpu.selection.choices import Unfit, ways_to_run, with_requirements
from pip_gpu.selection.goal import Goal, read_goal
from pip_gpu.selection.model import Choice, InstalledBuild, SelectionInput
from pip_gpu.selection.requirements import FrameworkRequirement

TORCH_INDEX_IS_OFF = Unavailable("is on PyTorch's index only, which is switched off")


@dataclass(frozen=True)
class Ranking:
    """One framework's builds, as they stand on the target when each is taken alone."""

    builds: Sequence[Build]  # best first, as if all of them could run
    choices: Sequence[Choice]  # the ways to run those that can, best first
    unfit: Mapping[int, Evidence]  # why the others cannot, by their place in `builds`


@dataclass(frozen=True)
class Selection:
    """The outcome of a search, with all that is needed to explain it."""

    given: SelectionInput
    goal: Goal
    rankings: Mapping[str, Ranking]  # by framework, in the order of their priority

    @cached_property
    def choices(self) -> list[Choice] | None:
        """The best set, one choice for each framework; None if nothing fits.

        All that is installed stays if that is possible. Then PTX and unofficial pairings are avoided, if that is.
        """
        if self.rankings and any(check_target(self.goal.profile)):
            return None
        for domains in _widening([self.open_choices(name) for name in self.rankings]):
            if (found := self._extend([], domains)) is not None:
                order = list(self.rankings)
                return sorted(found, key=lambda choice: order.index(choice.build.framework))
        return None

    def ruling_out(self, incompatibilities: Sequence[Incompatibility]) -> Selection:
        """The selection with more ruled out. That changes no ranking, so none is made again."""
        ruled_out = (*self.given.ruled_out, *incompatibilities)
        return replace(self, given=replace(self.given, ruled_out=ruled_out))

    def open_choices(self, framework: str) -> list[Choice]:
        """A framework's choices, less those that are ruled out whatever goes with them."""
        return [choice for choice in self.rankings[framework].choices if not self.obstacle(choice, ())]

    def _extend(self, chosen: list[Choice], domains: Sequence[list[Choice]]) -> list[Choice] | None:
        if not domains:
            return chosen
        for choice in domains[0]:
            together = [*chosen, choice]
            rest = [[other for other in domain if not self.obstacle(other, together)] for domain in domains[1:]]
            if all(rest) and (found := self._extend(together, rest)) is not None:
                return found
        return None

    def obstacle(self, choice: Choice, beside: Sequence[Choice]) -> Evidence | None:
        """Why a choice that can run cannot be taken, alone or beside some others."""
        clashes = (_clash(choice, other, self.given.matrix) for other in beside)
        known = self._unconfirmed(choice) if self.given.offline else self._learned(choice, beside)
        return known or next(filter(None, clashes), None)

    def _learned(self, choice: Choice, beside: Sequence[Choice]) -> Evidence | None:
        about_it = [one for key in choice.keys for one in self._ruled_out.get(key, ())]
        present = {key for one in (choice, *beside) for key in one.keys} if about_it else ()
        return next((one.evidence for one in about_it if all(c.key in present for c in one.candidates)), None)

    @cached_property
    def _ruled_out(self) -> dict[tuple[str, Version], list[Incompatibility]]:
        by_key: dict[tuple[str, Version], list[Incompatibility]] = {}
        for incompatibility in self.given.ruled_out:
            for candidate in incompatibility.candidates:
                by_key.setdefault(candidate.key, []).append(incompatibility)
        return by_key

    def _unconfirmed(self, choice: Choice) -> Evidence | None:
        if self.is_on_disk(choice) or self.goal.frameworks[choice.build.framework].url:
            return None
        if choice.build.backend and not self.given.torch_index:
            return TORCH_INDEX_IS_OFF
        if choice.build.evidence == "assumed" and not choice.kept:
            return Unavailable("is not confirmed to exist; an install asks its index")
        return None

    def is_on_disk(self, choice: Choice) -> bool:
        """Whether a choice is the build that is installed, and so needs no source."""
        return choice.kept and self.given.installed[choice.build.name].on_disk

    def reasons(self, framework: str, chosen: Sequence[Choice] = ()) -> Iterator[tuple[Build, Evidence]]:
        """A framework's builds, best first, each with why it is not among the `chosen`."""
        ranking = self.rankings[framework]
        others = [choice for choice in chosen if choice.build.framework != framework]
        for place, build in enumerate(ranking.builds):
            if place in ranking.unfit:
                yield build, ranking.unfit[place]
                continue
            ways = [choice for choice in ranking.choices if choice.build is build]
            obstacles = [self.obstacle(way, others) for way in ways]
            open_ways = [way for way, obstacle in zip(ways, obstacles) if not obstacle]
            yield build, Stated(self._outranked(open_ways[0], chosen)) if open_ways else _most_telling(obstacles)

    def _outranked(self, way: Choice, chosen: Sequence[Choice]) -> str:
        framework = way.build.framework
        if any(choice.kept and choice.build.framework == framework for choice in chosen):
            return "is not the build that is there already; -U upgrades"
        if way.jit:
            return "would run only through PTX"
        if way.libraries == "system":
            return f"needs a system CUDA toolkit {dotted(way.cuda)}"
        if self.goal.frameworks[framework].preferred:
            return "is not the version that was pinned"
        return "is an unofficial pairing" if way.build.unofficial else "has no build of the other frameworks to go with"


def select(given: SelectionInput) -> Selection:
    """Choose the builds for a request. The installed frameworks that work, or go with a requested one, take part."""
    goal = read_goal(given)
    if joining := _joining(given, goal):
        goal = read_goal(given, joining)
    frameworks = sorted((given.matrix.frameworks[name] for name in goal.frameworks), key=lambda f: (f.priority, f.name))
    return Selection(given, goal, {framework.name: _rank(framework, goal, given) for framework in frameworks})


def _joining(given: SelectionInput, goal: Goal) -> list[RequirementLine]:
    matrix = given.matrix
    installed = {matrix.family(name) for name, build in given.installed.items() if build.on_disk}
    idle = [matrix.frameworks[name] for name in sorted(installed - set(goal.frameworks))] if goal.frameworks else []
    working = {framework.name for framework in idle if _works(framework, given, goal)}
    return [
        RequirementLine(framework.name)
        for framework in idle
        if framework.needed & set(goal.frameworks) or (framework.name in working and framework.needed <= working)
    ]


def _works(framework: Framework, given: SelectionInput, goal: Goal) -> bool:
    """Whether a framework's installed build can run, whatever else was asked for."""
    alone = goal._replace(frameworks={framework.name: FrameworkRequirement()}, cuda_pins={}, backend="", toolkit=())
    return any(choice.kept for choice in _rank(framework, alone, replace(given, offline=False)).choices)


def _rank(framework: Framework, goal: Goal, given: SelectionInput) -> Ranking:
    # Another vendor's builds are not worth a rejection each.
    vendors = ("", "apple", "nvidia") if goal.cpu else ("", goal.profile.vendor)
    on_platform = given.matrix.builds(framework, given.target.platform or "")
    builds = [build for build in on_platform if build.vendor in vendors]
    builds.sort(key=lambda build: _merit(build, framework, goal), reverse=True)
    foretell = given.offline and len(goal.frameworks) > 1
    choices, unfit = [], {}
    for place, build in enumerate(builds):
        try:
            ways = _as_installed(ways_to_run(build, goal), given.installed.get(build.name))
        except Unfit as failure:
            unfit[place] = failure.evidence
        else:
            choices += [with_requirements(way, trust_row=foretell and not way.kept) for way in ways]
    return Ranking(builds, sorted(choices, key=lambda choice: _demerits(choice, goal)), unfit)


def _merit(build: Build, framework: Framework, goal: Goal) -> tuple[Any, ...]:
    """The order of builds if all of them could run; higher is better."""
    return (
        build.cuda[:1] if framework.newest_cuda_first else (),
        build.version,
        goal.cpu and not build.cuda,
        not build.backend,
        build.cuda <= goal.profile.cuda,
        build.cuda or tuple(map(int, re.findall("[0-9]+", build.backend))),
        build.name,
        not build.unofficial,
    )


def _demerits(choice: Choice, goal: Goal) -> tuple[bool, ...]:
    """What outweighs the merit of a build; lower is better."""
    system = goal.profile.target.toolkit
    lacks_toolkit = choice.libraries == "system" and choice.cuda not in (system and system.version, goal.toolkit)
    moved = choice.build.version != goal.frameworks[choice.build.framework].preferred
    return not choice.kept, choice.jit, bool(choice.build.unofficial), moved, lacks_toolkit


def _as_installed(ways: list[Choice], installed: InstalledBuild | None) -> list[Choice]:
    """The build that is there is kept, and first of all on the libraries that it has."""
    if not installed or not installed.stays or str(installed.version) != ways[0].build.full_version:
        return ways

    def has_now(way: Choice) -> bool:
        if installed.libraries:
            return way.libraries == "wheels" and way.cuda == installed.libraries
        return way.libraries == "system"

    return [way._replace(kept=True) for way in sorted(ways, key=has_now, reverse=True)]


def _widening(domains: list[list[Choice]]) -> Iterator[list[list[Choice]]]:
    """Ever larger parts of the frameworks' choices, to be searched in turn."""
    domains = sorted(domains, key=lambda domain: not (domain and domain[0].kept))
    only_kept = [[choice for choice in domain if choice.kept] or domain for domain in domains]
    tried = []
    for pool in (only_kept, domains):
        for jit, unofficial in ((False, False), (False, True), (True, True)):
            part = [_without_drawbacks(domain, jit, unofficial) for domain in pool]
            sizes = list(map(len, part))
            if all(part) and sizes not in tried:
                tried.append(sizes)
                yield part


def _without_drawbacks(choices: list[Choice], allow_jit: bool, allow_unofficial: bool) -> list[Choice]:
    def allowed(choice: Choice) -> bool:
        return (allow_jit or not choice.jit) and (allow_unofficial or not choice.build.unofficial)

    return [choice for choice in choices if choice.kept or allowed(choice)]


def _clash(one: Choice, other: Choice, matrix: Matrix) -> Evidence | None:
    """Why `one` is not installed beside `other`: they cannot run together, or would not share their libraries."""
    for incompatibility in check_pair(one.candidate, other.candidate):
        if incompatibility.candidates[0] is one.candidate:
            return incompatibility.evidence
        needer, evidence = incompatibility.candidates[0], incompatibility.evidence
        if isinstance(evidence, WrongPartner):
            return Stated(f"is not the {evidence.needed} that {needer} needs")
        return Stated(f"does not suit {needer}, which {evidence}")
    is_companion = one.leader == other.build.framework or other.leader == one.build.framework
    if is_companion and one.build.backend != other.build.backend:
        return OtherBackend(other.candidate)
    if one.cuda and other.cuda and not _share_libraries(one, other, matrix):
        return OtherCuda(one.cuda, other.candidate)
    return None


def _share_libraries(one: Choice, other: Choice, matrix: Matrix) -> bool:
    """An environment has one version of each library wheel."""
    if one.cuda == other.cuda or one.cuda[0] != other.cuda[0]:
        return one.cuda == other.cuda
    sources = (one.libraries, other.libraries)
    if "wheels" not in sources or "system" in sources:
        return True
    # A companion takes whatever its leader brings, and a minor without a set of wheels makes do with the next.
    return any(c.leader or not matrix.toolkit(c.cuda).wheels for c in (one, other))


def _most_telling(obstacles: Sequence[Evidence | None]) -> Evidence:
    """A build has an obstacle on each set of libraries. That one of those is of another CUDA says least."""
    return min(filter(None, obstacles), key=lambda obstacle: isinstance(obstacle, OtherCuda))
