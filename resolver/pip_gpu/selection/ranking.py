"""Ranking the builds of one framework or extension, each taken alone."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.matrix.framework import Framework
from pip_gpu.model.candidate import Candidate, Key, Origin
from pip_gpu.model.evidence import Evidence, WrongVendor
from pip_gpu.model.versions import releases_within
from pip_gpu.rules.check import is_for_python
from pip_gpu.selection.choices import Unfit, ways_to_run, with_requirements
from pip_gpu.selection.goal import Goal
from pip_gpu.selection.model import Choice, InstalledBuild, SelectionInput


@dataclass(frozen=True)
class Ranking:
    """One package's builds, as they stand on the target."""

    builds: Sequence[Candidate]  # best first, as if all of them could run
    choices: Sequence[Choice]  # the ways to run those that can, best first
    goal: Goal
    without_gpu_code: Collection[Key]  # the builds that do not count, since others have some

    def ways_of(self, build: Candidate) -> list[Choice]:
        """List the ways to run one build."""
        return [way for way in self._ways.get(build.key, ()) if way.candidate.is_same(build)]

    @cached_property
    def _ways(self) -> dict[Key, list[Choice]]:
        ways: dict[Key, list[Choice]] = {}
        for choice in self.choices:
            ways.setdefault(choice.candidate.key, []).append(choice)
        return ways

    def why_unfit(self, build: Candidate) -> Evidence:
        """Tell why a build has no way to run. Most have none, and few reasons are ever shown."""
        if build.key in self.without_gpu_code:
            return WrongVendor("", "")
        try:
            ways_to_run(build, self.goal)
        except Unfit as failure:
            return failure.evidence
        raise AssertionError(f"{build.label} can run")


def rank(framework: Framework, goal: Goal, inputs: SelectionInput) -> Ranking:
    """Rank every build for the target's platform, unless an earlier round has done so on the same terms."""
    builds = inputs.matrix.builds(framework, inputs.target.platform or "")
    foretell = len(goal.frameworks) > 1 and (inputs.offline or any(map(inputs.matrix.is_extension, goal.frameworks)))
    installed = tuple(map(inputs.installed.get, framework.distributions))
    terms = id(builds), id(inputs.target), installed, goal.terms_for(framework.name)
    memo = inputs.memo.rankings
    if terms not in memo:  # the entry keeps the builds and the target alive, and so their ids apart
        memo[terms] = _ranked(builds, framework, goal, inputs), builds
    if (terms, foretell) not in memo:
        ranking = memo[terms][0]
        choices = [with_requirements(way, goal, trust_row=foretell and not way.kept) for way in ranking.choices]
        memo[terms, foretell] = replace(ranking, choices=choices), builds
    return memo[terms, foretell][0]


def _ranked(on_platform: Sequence[Candidate], framework: Framework, goal: Goal, inputs: SelectionInput) -> Ranking:
    # Another vendor's builds of a framework are not worth a rejection each.
    vendors = ("", "apple", "nvidia") if goal.cpu else ("", goal.profile.vendor)
    builds = [build for build in on_platform if build.facts.vendor in vendors or framework.extension]
    builds.sort(key=lambda build: _merit(build, framework, goal), reverse=True)
    without_code = _from_before_gpu_support(builds, framework, goal)
    without_code |= _compiled_without_kernels(builds, framework, goal)

    assert inputs.target.python
    choices: list[Choice] = []
    for build in builds:
        if build.key not in without_code and is_for_python(build.facts.pythons, inputs.target.python):
            with suppress(Unfit):
                choices += _as_installed(ways_to_run(build, goal), inputs.installed.get(build.name))
    distances = _distances(builds, goal.frameworks[framework.name].preferred)
    choices.sort(key=lambda choice: _demerits(choice, goal, distances))
    return Ranking(builds, choices, goal, without_code)


def _distances(builds: Sequence[Candidate], preferred: SpecifierSet) -> dict[Version, int]:
    """Count the steps from the preferred releases to each other: one to a patch release, and one for each minor."""
    releases = {build.release for build in builds} if preferred else set()
    wanted = releases_within(preferred, releases)
    minors = sorted({release.release[:2] for release in (*releases, *wanted)})
    places = {minors.index(release.release[:2]) for release in wanted}

    def distance(release: Version) -> int:
        here = minors.index(release.release[:2])
        return 1 + min((abs(here - place) for place in places), default=0)

    return {release: distance(release) for release in releases - wanted}


def _from_before_gpu_support(builds: Sequence[Candidate], framework: Framework, goal: Goal) -> set[Key]:
    """Find an extension's releases that have no GPU code, where a later one that was asked for has."""
    if not framework.extension or framework.runs_on_cpu or goal.cpu:
        return set()
    asked = (build for build in builds if not goal.frameworks[framework.name].mismatch(build))
    newest = next((build.release for build in asked if build.facts.vendor), None)
    without = (build for build in builds if not (build.facts.vendor or build.facts.sampled or build.source_only))
    return {build.key for build in without if newest and build.release < newest}


def _compiled_without_kernels(builds: Sequence[Candidate], framework: Framework, goal: Goal) -> set[Key]:
    """Find a named package's installed build, where that has no GPU code and its recipe would give some."""
    is_for_gpu = goal.profile.vendor == "nvidia" and framework.name in goal.named and not goal.allow_cpu
    recipes = (build.recipe for build in builds if build.recipe)
    if not is_for_gpu or framework.name in goal.accepted or not any(one.uses_cuda for one in recipes):
        return set()
    return {build.key for build in builds if build.origin is Origin.INSTALLED and not build.facts.vendor}


def _merit(build: Candidate, framework: Framework, goal: Goal) -> tuple[Any, ...]:
    """Return the order of builds if all of them could run; higher is better."""
    return (
        build.facts.cuda[:1] if framework.newest_cuda_first else (),
        build.release,
        not build.facts.cuda if goal.cpu else framework.extension and bool(build.facts.cuda),
        build.is_on_main_index,
        build.facts.cuda <= goal.profile.cuda,
        build.facts.cuda or tuple(map(int, re.findall("[0-9]+", build.backend))),
        build.name,
        not build.unofficial,
    )


def _demerits(choice: Choice, goal: Goal, distances: Mapping[Version, int]) -> tuple[int, ...]:
    """Tell what outweighs the merit of a build; lower is better. PTX does not cost an extension its newest release."""
    system = goal.profile.target.toolkit
    lacks_toolkit = choice.libraries == "system" and choice.cuda not in (system and system.version, goal.toolkit)
    moved = distances.get(choice.candidate.release, 0)
    jit = choice.jit and not choice.candidate.is_extension
    return not choice.kept, jit, bool(choice.candidate.unofficial), choice.candidate.source_only, moved, lacks_toolkit


def _as_installed(ways: list[Choice], installed: InstalledBuild | None) -> list[Choice]:
    """Mark the build that is there as kept, first of all on the libraries that it has."""
    if not installed or not installed.stays or not installed.is_build(ways[0].candidate):
        return ways

    def has_now(way: Choice) -> bool:
        if installed.libraries:
            return way.libraries == "wheels" and way.cuda == installed.libraries
        return way.libraries == "system"

    return [way._replace(kept=True) for way in sorted(ways, key=has_now, reverse=True)]
