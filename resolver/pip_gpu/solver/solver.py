"""Resolving ordinary requirements: each input once, and along the projects' routes."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

from packaging.requirements import Requirement

from pip_gpu.index.working import WorkingSources
from pip_gpu.reporter import Reporter
from pip_gpu.solver.model import ResolvedPackage, Solution, SolverInput, Stub, Unsolved, uses_uv
from pip_gpu.solver.old_metadata import mended_releases
from pip_gpu.solver.programs import Programs
from pip_gpu.solver.routes import meet_routes, stubs_for_contested

T = TypeVar("T")


class Solver:
    """Answers from what it remembers where it can, and else asks the resolver."""

    def __init__(self, sources: WorkingSources, programs: Programs, reporter: Reporter) -> None:
        self._sources, self._programs, self._reporter = sources, programs, reporter
        self._outcomes: dict[object, list[Solution | Unsolved]] = {}  # by their setting
        self._routed: set[str] = set()

    def solve(self, solver_input: SolverInput) -> Solution:
        """Resolve an input. Raises Unsolved."""
        if solver_input.prefer_binary:
            with suppress(Unsolved):
                wheels_only = (*solver_input.only_binary, *solver_input.prefer_binary)
                return self.solve(replace(solver_input, only_binary=wheels_only, prefer_binary=()))
        setting = solver_input.setting(), frozenset(self._sources.index.down)
        outcomes = self._outcomes.setdefault(setting, [])
        outcome = next((earlier for earlier in outcomes if _answers(earlier, solver_input)), None)
        if not outcome:
            outcomes.append(outcome := self._asked(solver_input))
        if isinstance(outcome, Unsolved):
            raise Unsolved(solver_input, outcome.result)
        return replace(outcome, solver_input=solver_input)

    def _asked(self, solver_input: SolverInput) -> Solution | Unsolved:
        self._reporter.detail(f"Resolving {' '.join(map(str, solver_input.requirements[:40]))}")
        try:
            packages = self._along_the_routes(solver_input)
        except Unsolved as failure:
            return failure
        return Solution(
            solver_input,
            packages,
            _once(partial(self._programs.list_wheels, solver_input, packages, self._sources.now())),
        )

    def _along_the_routes(self, solver_input: SolverInput) -> list[ResolvedPackage]:
        """Resolve until no answer rests on a stranger's package that has the name of a routed one."""
        index, target = self._sources.index, solver_input.target
        named = (line.requirement() for line in solver_input.requirements if line.name and not line.url)
        meet_routes(named, self._routed, index, target)
        stand_ins: list[Stub] = []
        while True:
            asked = replace(solver_input, stubs=(*solver_input.stubs, *stand_ins))
            try:
                packages = self._programs.resolve(asked)
            except Unsolved:
                if not uses_uv(target) or not (mended := mended_releases(asked, index)):
                    raise
                stand_ins += mended
                continue
            if meet_routes((Requirement(one.name) for one in packages if one.version), self._routed, index, target):
                continue
            releases = [(one.name, one.version) for one in packages if one.version and not one.stub]
            if not (further := list(stubs_for_contested(releases, index, target))):
                return [one._replace(stub=None) if one.stub in stand_ins else one for one in packages]
            stand_ins += further

    def attempt(self, solver_input: SolverInput) -> Solution | None:
        """Resolve an input as an experiment, which may have no solution."""
        try:
            return self.solve(solver_input)
        except Unsolved as failure:
            if failure.is_final:
                raise
            return None


def _once(function: Callable[[], T]) -> Callable[[], T]:
    """Make a function run only once, in whichever thread first needs it."""
    lock, remembered = threading.Lock(), cache(function)

    def result() -> T:
        with lock:
            return remembered()

    return result


def _answers(outcome: Solution | Unsolved, solver_input: SolverInput) -> bool:
    """Tell whether a question is an earlier one, or only adds lines that its solution meets."""
    earlier = outcome.solver_input
    requirements, constraints = solver_input.lines
    if not (earlier.lines[0].keys() <= requirements.keys() and earlier.lines[1].keys() <= constraints.keys()):
        return False
    further = [line for text, line in requirements.items() if text not in earlier.lines[0]]
    bounds = [line for text, line in constraints.items() if text not in earlier.lines[1]]
    if any(line.url for line in (*further, *bounds)):
        return False
    if isinstance(outcome, Unsolved):
        return not further and not bounds  # a further pin may let in a yanked release, or a pre-release
    needed = [line for line in bounds if outcome.find(line.name)]
    return all(outcome.meets(line) for line in (*further, *needed))
