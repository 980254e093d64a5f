"""The best plan whose requirements resolve, and the lock that it resolves to."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.environment.state import InstalledState, family, presence_in
from pip_gpu.errors import InstallerError, NoFitError, strip_credentials
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.job import Job
from pip_gpu.locking import conflicts
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.locking.extensions import doubts
from pip_gpu.locking.offline import answer
from pip_gpu.locking.solvers import Conflict, ResolvedPackage, SolverInput, solve, uses_uv
from pip_gpu.locking.stubs import LABEL, Stubs
from pip_gpu.matrix.libraries import is_library
from pip_gpu.selection import no_fit
from pip_gpu.selection.model import Choice, Plan, SelectionInput
from pip_gpu.selection.planner import notices
from pip_gpu.selection.requirements import is_planned

MAX_ATTEMPTS = 60


class Locked(NamedTuple):
    name: str
    version: Version | None
    direct: RequirementLine | None = None  # for one that comes from a URL or a folder
    files: tuple[File, ...] = ()  # known already, and not to be looked up in the sources
    extras: str = ""


class Resolution(NamedTuple):
    plan: Plan
    lock: tuple[Locked, ...]
    aliases: tuple[str, ...]  # names such as plain `cupy`, which a dependency asks for and another distribution meets


class Resolver:
    def __init__(
        self, job: Job, history: InstalledState, scratch: Path, pins: Mapping[str, Version] | None = None
    ) -> None:
        """`pins` are versions to keep where possible, besides the installed ones."""
        self._job, self._history, self._scratch = job, history, scratch
        self._matrix = history.matrix
        self.catalogue = Catalogue(job, history)
        self._stand_ins = Stubs(history, self.catalogue, scratch)
        self._pins = dict(pins or {})
        self._excluded: dict[conflicts.Exclusion, str] = {}
        self._indirect: list[RequirementLine] = []  # frameworks that other requirements bring in, with their bounds
        self._gpu_users: set[str] = set()

    def exclude(self, choice: Choice, reason: str) -> None:
        self._excluded[choice.build.label, ()] = reason

    def resolve(self) -> Resolution:
        """Respect what other installed packages need, and the versions in a retargeted file, if that is possible."""
        job = self._job
        kept = job.loosened.versions if uses_uv(job.target) else self._preferences  # old pips know no preferences
        soft = self._history.installed_constraints()
        soft += [_bound(name, f"=={version}") for name, version in kept.items() if not self._matrix.owner(name)]
        if soft:
            excluded = dict(self._excluded)
            try:
                return self._resolve(soft)
            except (NoFitError, Conflict):
                self._excluded = excluded
        try:
            return self._resolve([])
        except Conflict as conflict:
            _, question = self._plan([])  # if no build fits either, that is the more useful thing to hear
            unlisted = "was not found in the" in str(conflict)
            hint = "\n".join(notices(question))
            raise InstallerError(f"The requirements cannot be met. {conflict}", hint, unlisted=unlisted) from None

    def _resolve(self, soft: Sequence[RequirementLine]) -> Resolution:
        self._indirect = []
        self._indirect = self._survey(soft)
        for _ in range(MAX_ATTEMPTS):
            plan, question = self._plan(soft)
            try:
                solved, resolution = self._lock(plan, question, soft)
            except Conflict as conflict:
                if not self._rebalance(plan, question, conflict, soft):
                    self._move_on(plan, conflict, soft)
                continue
            # A framework's own requirements may bring in another, as cuDF does CuPy.
            planned = {pin.name for pin in plan.pins} | {choice.build.framework for choice in plan.choices}
            unplanned = [line for line in self._frameworks_in(solved) if line.name not in planned]
            if not (unplanned := [line for line in unplanned if line not in self._indirect]):
                return resolution
            self._indirect += unplanned
        raise NoFitError(
            f"The best {MAX_ATTEMPTS} builds all conflict with the other requirements.",
            f"The last of them {list(self._excluded.values())[-1]}" if self._excluded else "",
        )

    def _plan(self, soft: Sequence[RequirementLine]) -> tuple[Plan, SelectionInput]:
        """Plan among what the sources have, reading any wheel that the matrix cannot vouch for."""
        catalogue = self.catalogue
        while True:
            question = self._question(soft)
            search, choices = no_fit.solve(question)
            if choices is None or not all(choice.kept for choice in choices):
                self._matrix = catalogue.explore(question, torch_index=False)
                first = choices[0] if choices else None
                has_newest = first and (first.kept or first.build is search.builds[first.build.framework][0])
                if self._matrix is question.matrix and not has_newest:
                    self._matrix = catalogue.explore(question, torch_index=True)
            for build in (choice.build for choice in choices or () if not choice.kept):
                if build.evidence == "assumed":
                    self._matrix = catalogue.confirmed(build, question.wishes[build.framework], self._matrix)
            if self._matrix is not question.matrix:
                continue
            if choices and any(choice.libraries == "wheels" for choice in choices):
                listed = "cuda-toolkit" in self._history.installed or self._job.index.files("cuda-toolkit")
                question = replace(question, has_cuda_toolkit=bool(listed))
            plan = answer(self._job, question)
            return replace(plan, warnings=(*plan.warnings, *catalogue.warnings)), question

    def _question(self, soft: Sequence[RequirementLine]) -> SelectionInput:
        question = self._history.question(self._matrix, self._indirect, soft)
        question = replace(question, present={**presence_in(self._pins, self._matrix), **question.present})

        def veto(choice: Choice) -> str | None:
            excluded = self._excluded
            reason = excluded.get((choice.build.label, ())) or excluded.get((choice.build.framework, choice.cuda))
            installed = choice.kept and choice.build.name in self._history.installed
            return reason or self.catalogue.absence(choice._replace(kept=installed), question)

        return replace(question, veto=veto, without_vetoes="" if self._excluded else "from other sources")

    @cached_property
    def _preferences(self) -> dict[str, Version]:
        job = self._job
        upgraded = {line.name for line in job.loosened.lines if job.options.upgrade}
        installed = {name: dist.version for name, dist in self._history.installed.items() if name not in upgraded}
        return {**self._pins, **installed, **job.loosened.versions}

    def _survey(self, soft: Sequence[RequirementLine], bounds: Sequence[RequirementLine] = ()) -> list[RequirementLine]:
        """Which frameworks the other requirements bring in, and up to which version, if any version would run."""
        job, matrix = self._job, self._matrix
        others = [line for line in job.loosened.lines if not is_planned(line, matrix)]
        if not others or not uses_uv(job.target):
            return []
        planned = [line for line in job.loosened.lines if is_planned(line, matrix)]
        limits = [
            _unlabelled(line, line.name) if matrix.owner(line.name) else line for line in (*job.constraints, *soft)
        ]
        puzzle = SolverInput(
            [str(line) for line in (*others, *(_unlabelled(line, family(line.name, matrix)) for line in planned))],
            [str(replace(line, extras=())) for line in (*limits, *bounds)],
            only_binary=[name for name, framework in matrix.frameworks.items() if framework.measured],
            preferences={name: version for name, version in self._preferences.items() if not matrix.owner(name)},
            folders=[self._stand_ins.any_release[0], self._stand_ins.installed],
        )
        with job.reporter.step("Reading the requirements"):
            return self._frameworks_in(solve(puzzle, job, self._scratch), self._stand_ins.any_release[1])

    def _frameworks_in(
        self, solved: Sequence[ResolvedPackage], newest: Mapping[str, Version] | None = None
    ) -> list[RequirementLine]:
        """Each as the bound that the solver's answer implies."""
        lines = []
        for one in (one for one in solved if self._matrix.owner(one.name)):
            if not one.version:
                lines.append(parse_line(one.direct))
            elif (
                newest
                and one.version.local not in (None, LABEL)
                and one.version < Version(f"{newest.get(one.name, 0)}+{LABEL}")
            ):
                lines.append(_bound(one.name, f"=={one.version}"))  # only a pin makes it prefer a real label
            else:
                unbounded = newest and newest.get(one.name) == Version(one.version.public)
                lines.append(_bound(one.name, "" if unbounded else f"<={one.version.public}"))
        return [line for line in lines if is_planned(line, self._matrix)]

    def _lock(
        self, plan: Plan, question: SelectionInput, soft: Sequence[RequirementLine]
    ) -> tuple[list[ResolvedPackage], Resolution]:
        job, chosen = self._job, self._stand_ins.for_plan(plan, question)
        # `==2.7.1` would also accept 2.7.1+cpu.
        pins = [str(replace(pin, url="")).replace("==", "===") for pin in plan.pins]
        limits = [
            str(replace(line, extras=())) for line in (*job.constraints, *soft) if not self._matrix.is_build(line.name)
        ]
        limits = [text for text in limits if not any(text == f"{alias.split('=')[0]}<0" for alias in chosen.aliases)]
        puzzle = SolverInput(
            [*pins, *plan.additions, *map(str, plan.others)],
            [*limits, *plan.bounds, *chosen.aliases],
            plan.build_constraints,
            plan.only_binary,
            self._preferences,
            [chosen.folder, *([self._stand_ins.installed] if uses_uv(job.target) else [])],
        )
        with job.reporter.step("Resolving dependencies"):
            try:
                solved = solve(replace(puzzle, constraints=[*puzzle.constraints, *plan.ceilings]), job, self._scratch)
            except Conflict as conflict:
                if not conflicts.mentions(conflict, plan.ceilings):
                    raise
                solved = solve(puzzle, job, self._scratch)
        gpu = (one for one in solved if self._matrix.owner(one.name) or is_library(one.name))
        self._gpu_users = {name for one in gpu for name in one.needed_by}
        met = tuple(one.name for one in solved if one.version and one.version.local == LABEL)
        solved = [one for one in solved if one.name not in met]
        return solved, Resolution(plan, tuple(_locked(one, plan, chosen.real.get(one.name)) for one in solved), met)

    def _rebalance(
        self, plan: Plan, question: SelectionInput, conflict: Conflict, soft: Sequence[RequirementLine]
    ) -> bool:
        """When frameworks conflict with each other, hold the first and let the solver lower the rest. If no releases
        of theirs would do, it is the first that must move. This spares trying every pair."""
        builds = conflicts.lowerable(plan, self._matrix)
        if not builds or not conflicts.mentions(conflict, [plan.choices[0].build.name]):
            return False
        try:
            solved, _ = self._lock(conflicts.loosened(plan, builds, self._matrix), question, soft)
        except Conflict:
            self.exclude(plan.choices[0], conflicts.as_reason(conflict))
            return True
        versions, before = {one.name: one.version for one in solved}, len(self._excluded)
        for later in (other for build in builds for other in conflicts.releases(build, self._matrix)):
            if later.version > (versions.get(later.name) or later.version):
                self._excluded[later.label, ()] = f"conflicts with the requirements of {plan.choices[0].build.label}"
        return any((build.label, ()) in self._excluded for build in builds) and len(self._excluded) > before

    def _move_on(self, plan: Plan, conflict: Conflict, soft: Sequence[RequirementLine]) -> None:
        """Rule out the build that the conflict is about. If it is about none, it is not ours to solve."""
        if not (blamed := conflicts.blame(plan, conflict)):
            raise conflict
        culprit, exclusion = blamed
        self._excluded[exclusion] = conflicts.as_reason(conflict)
        self._job.reporter.detail(f"{culprit.build.label} {self._excluded[exclusion]}")
        name, version = culprit.build.framework, culprit.build.version
        if not culprit.kept and any(line.name == name for line in self._indirect):
            try:  # learn at once whether any earlier release would do, and which
                self._indirect += self._survey(soft, [_bound(name, f"<={version}")])
            except Conflict:
                self._indirect.append(_bound(name, f">{version}"))

    def doubts_about(self, files: Sequence[File]) -> list[str]:
        """Warnings for those files of the latest lock whose own CUDA code does not fit."""
        return doubts(files, self._gpu_users, self._job)

    def files_of(self, items: Sequence[Locked]) -> list[list[File]]:
        """For each item, the files on its index that the target can use."""

        def look_up(item: Locked) -> list[File]:
            if item.files or item.direct:
                return list(item.files)
            if files := self.catalogue.usable(index.files(item.name, item.version)):
                return files
            raise InstallerError(f"The sources have no file of {item.name} {item.version} for this target.")

        index = self._job.index
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(look_up, items))


def _bound(name: str, specifier: str) -> RequirementLine:
    return RequirementLine(name, specifier=SpecifierSet(specifier))


def _unlabelled(line: RequirementLine, name: str) -> RequirementLine:
    """Its bounds on the release alone. `<0` only keeps plain installers from a source build."""
    specs = (str(spec).replace("===", "==").partition("+")[0] for spec in line.specifier)
    return _bound(name, ",".join(spec for spec in specs if spec != "<0"))


def _locked(solved: ResolvedPackage, plan: Plan, real: File | None) -> Locked:
    if file := real or solved.file:
        return Locked(solved.name, file.version, files=(file,), extras=solved.extras)
    if not solved.direct:
        return Locked(solved.name, solved.version, extras=solved.extras)

    def place(line: RequirementLine) -> str:
        return re.split(r"[#@]", strip_credentials(line.url))[0].rstrip("/")

    # The solver drops credentials and settings from what it prints, so the user's own line is better.
    printed = parse_line(solved.direct.removeprefix("-e "), editable=solved.direct.startswith("-e "))
    linked = [line for line in plan.others if line.url]
    line = next((line for line in linked if line.name == solved.name != "" or place(line) == place(printed)), printed)
    return Locked(solved.name, None, replace(line, name=solved.name, extras=()))
