"""Ranking the builds of one framework or extension, each taken alone."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from pip_gpu.compat.check import is_for_python
from pip_gpu.compat.incompatibility import Evidence, WrongVendor
from pip_gpu.matrix.framework import Framework
from pip_gpu.model.candidate import Candidate, Origin
from pip_gpu.selection.choices import Unfit, ways_to_run, with_requirements
from pip_gpu.selection.goal import Goal
from pip_gpu.selection.model import Choice, InstalledBuild, SelectionInput


@dataclass(frozen=True)
class Ranking:
    """One package's builds, as they stand on the target."""

    builds: Sequence[Candidate]  # best first, as if all of them could run
    choices: Sequence[Choice]  # the ways to run those that can, best first
    unfit: Mapping[int, Callable[[], Evidence]]  # why the others cannot, by their place in `builds`


def rank(framework: Framework, goal: Goal, given: SelectionInput) -> Ranking:
    """Every build for the target's platform."""
    # Another vendor's builds of a framework are not worth a rejection each.
    vendors = ("", "apple", "nvidia") if goal.cpu else ("", goal.profile.vendor)
    on_platform = given.matrix.builds(framework, given.target.platform or "")
    builds = [build for build in on_platform if build.facts.vendor in vendors or framework.extension]
    builds.sort(key=lambda build: _merit(build, framework, goal), reverse=True)
    before_gpus = _from_before_gpu_support(builds, framework, goal) | _compiled_without_kernels(builds, framework, goal)
    foretell = len(goal.frameworks) > 1 and (given.offline or any(map(given.matrix.is_extension, goal.frameworks)))
    assert given.target.python
    choices: list[Choice] = []
    unfit: dict[int, Callable[[], Evidence]] = {}
    for place, build in enumerate(builds):
        if place in before_gpus:
            unfit[place] = partial(WrongVendor, "", "nvidia")
        elif not is_for_python(build.facts.pythons, given.target.python) or not (ways := _ways(build, goal)):
            unfit[place] = cache(partial(_why_unfit, build, goal))  # most builds are, and few reasons are ever shown
        else:
            ways = _as_installed(ways, given.installed.get(build.name))
            choices += [with_requirements(way, goal, trust_row=foretell and not way.kept) for way in ways]
    return Ranking(builds, sorted(choices, key=lambda choice: _demerits(choice, goal)), unfit)


def _ways(build: Candidate, goal: Goal) -> list[Choice]:
    try:
        return ways_to_run(build, goal)
    except Unfit:
        return []


def _why_unfit(build: Candidate, goal: Goal) -> Evidence:
    try:
        ways_to_run(build, goal)
    except Unfit as failure:
        return failure.evidence
    raise AssertionError(f"{build.label} can run")


def _from_before_gpu_support(builds: Sequence[Candidate], framework: Framework, goal: Goal) -> set[int]:
    """The places of an extension's releases that have no GPU code, where a later one that was asked for has."""
    if not framework.extension or framework.runs_on_cpu or goal.cpu:
        return set()
    asked = (build for build in builds if not goal.frameworks[framework.name].mismatch(build))
    newest = next((build.release for build in asked if build.facts.vendor), None)
    without = (place for place, build in enumerate(builds) if not build.facts.vendor and not build.source_only)
    return {place for place in without if newest and builds[place].release < newest}


def _compiled_without_kernels(builds: Sequence[Candidate], framework: Framework, goal: Goal) -> set[int]:
    """The place of a named package's installed build, where that has no GPU code and its recipe would give some."""
    is_for_gpu = goal.profile.vendor == "nvidia" and framework.name in goal.named and not goal.allow_cpu
    recipes = (build.recipe for build in builds if build.recipe)
    if not is_for_gpu or framework.name in goal.accepted or not any(one.uses_cuda for one in recipes):
        return set()
    return {place for place, build in enumerate(builds) if build.origin is Origin.INSTALLED and not build.facts.vendor}


def _merit(build: Candidate, framework: Framework, goal: Goal) -> tuple[Any, ...]:
    """The order of builds if all of them could run; higher is better."""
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


def _demerits(choice: Choice, goal: Goal) -> tuple[bool, ...]:
    """What outweighs the merit of a build; lower is better. PTX does not cost an extension its newest release."""
    system = goal.profile.target.toolkit
    lacks_toolkit = choice.libraries == "system" and choice.cuda not in (system and system.version, goal.toolkit)
    moved = choice.candidate.release != goal.frameworks[choice.candidate.family].preferred
    jit = choice.jit and not choice.candidate.is_extension
    return not choice.kept, jit, bool(choice.candidate.unofficial), choice.candidate.source_only, moved, lacks_toolkit


def _as_installed(ways: list[Choice], installed: InstalledBuild | None) -> list[Choice]:
    """The build that is there is kept, and first of all on the libraries that it has."""
    if not installed or not installed.stays or not installed.is_build(ways[0].candidate):
        return ways

    def has_now(way: Choice) -> bool:
        if installed.libraries:
            return way.libraries == "wheels" and way.cuda == installed.libraries
        return way.libraries == "system"

    return [way._replace(kept=True) for way in sorted(ways, key=has_now, reverse=True)]
