"""The best plan whose requirements resolve, and the lock that it resolves to.

The solver never sees a framework's real wheel until that build has been chosen, and never sees PyTorch's index at
all. It gets stand-ins: wheels with a name, a version and requirements, and no content.
"""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Numbers
from pip_gpu.errors import InstallerError, NoFitError, strip_credentials
from pip_gpu.job import Job
from pip_gpu.planning import no_fit
from pip_gpu.planning.model import Choice, Plan, Question
from pip_gpu.planning.planner import notices
from pip_gpu.planning.wishes import is_library, is_planned
from pip_gpu.request.lines import Line, parse_line
from pip_gpu.resolving.catalogue import Catalogue
from pip_gpu.resolving.extensions import doubts
from pip_gpu.resolving.history import History, family, presence_in
from pip_gpu.resolving.offline import answer
from pip_gpu.resolving.solvers import Conflict, Puzzle, Solved, solve, uses_uv
from pip_gpu.wheels.index import File
from pip_gpu.wheels.measure import requirements_of
from pip_gpu.wheels.write import write_wheel

MAX_ATTEMPTS = 60
_STAND_IN = "zstandin"  # as a local label it sorts above every real one, so the solver prefers it


class Locked(NamedTuple):
    name: str
    version: Version | None
    direct: Line | None = None  # for one that comes from a URL or a folder
    files: tuple[File, ...] = ()  # known already, and not to be looked up in the sources
    extras: str = ""


class Resolution(NamedTuple):
    plan: Plan
    lock: tuple[Locked, ...]
    aliases: tuple[str, ...]  # names such as plain `cupy`, which a dependency asks for and another distribution meets


class Resolver:
    def __init__(self, job: Job, history: History, scratch: Path, pins: Mapping[str, Version] | None = None) -> None:
        """`pins` are versions to keep where possible, besides the installed ones."""
        self._job, self._history, self._scratch = job, history, scratch
        self._matrix = history.matrix
        self.catalogue = Catalogue(job, history)
        self._excluded: dict[tuple[str, Numbers], str] = {}
        self._gpu_users: set[str] = set()
        self._pins = dict(pins or {})
        self._indirect: list[Line] = []  # frameworks that other requirements bring in, with their upper bounds

    def exclude(self, choice: Choice, reason: str) -> None:
        self._excluded[choice.build.label, ()] = reason

    def resolve(self) -> Resolution:
        """Respect what other installed packages need, and the versions in a retargeted file, if that is possible."""
        job = self._job
        soft = self._history.bystander_bounds()
        kept = {n: v for n, v in job.loosened.versions.items() if not self._matrix.owner(n)}
        if not uses_uv(job.target):  # pip has no notion of preferences
            kept = {**self._preferences, **kept}
        soft += [Line(name, specifier=SpecifierSet(f"=={version}")) for name, version in kept.items()]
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
            raise InstallerError(f"The requirements cannot be met. {conflict}", "\n".join(notices(question))) from None

    def _resolve(self, soft: Sequence[Line]) -> Resolution:
        self._indirect = self._survey(soft)
        for _ in range(MAX_ATTEMPTS):
            plan, question = self._plan(soft)
            try:
                resolution = self._lock(plan, question, soft)
            except Conflict as conflict:
                self._move_on(plan, conflict, soft)
                continue
            planned = {family(pin.name, self._matrix) for pin in plan.pins} | {line.name for line in plan.others}
            unplanned = [
                Line(item.name, specifier=SpecifierSet(f"<={item.version.public}"))
                for item in resolution.lock
                if item.version and self._matrix.owner(item.name) and item.name not in {pin.name for pin in plan.pins}
                if family(item.name, self._matrix) not in planned or item.name not in self._matrix.frameworks
            ]
            if not unplanned:
                return resolution
            self._indirect += unplanned
        raise NoFitError(
            f"The best {MAX_ATTEMPTS} builds all conflict with the other requirements.",
            f"The last of them {list(self._excluded.values())[-1]}" if self._excluded else "",
        )

    def _plan(self, soft: Sequence[Line]) -> tuple[Plan, Question]:
        """Plan among what the sources have, reading any wheel that the matrix cannot vouch for."""
        catalogue = self.catalogue
        while True:
            question = self._question(soft)
            search, choices = no_fit.solve(question)
            if not (choices and all(choice.kept for choice in choices)):
                self._matrix = catalogue.explore(question, torch_index=False)
                newest_fits = choices and all(
                    c.kept or c.build is search.builds[c.build.framework][0] for c in choices[:1]
                )
                if self._matrix is question.matrix and not newest_fits:
                    self._matrix = catalogue.explore(question, torch_index=True)
            for choice in choices or ():
                if choice.build.evidence == "assumed" and not choice.kept:
                    self._matrix = catalogue.confirmed(
                        choice.build, question.wishes[choice.build.framework], self._matrix
                    )
            if self._matrix is not question.matrix:
                continue
            if choices and any(choice.libraries == "wheels" for choice in choices):
                listed = "cuda-toolkit" in self._history.installed or self._job.index.files("cuda-toolkit")
                question = replace(question, has_cuda_toolkit=bool(listed))
            plan = answer(self._job, question)
            return replace(plan, warnings=(*plan.warnings, *catalogue.warnings)), question

    def _question(self, soft: Sequence[Line]) -> Question:
        question = self._history.question(self._matrix, self._indirect, soft)
        question = replace(question, present={**presence_in(self._pins, self._matrix), **question.present})

        def veto(choice: Choice) -> str | None:
            excluded = self._excluded
            reason = excluded.get((choice.build.label, ())) or excluded.get((choice.build.framework, choice.cuda))
            installed = choice.kept and choice.build.name in self._history.installed
            return reason or self.catalogue.absence(choice._replace(kept=installed), question)

        return replace(question, veto=veto, without_vetoes="" if self._excluded else "from other sources")

    def _survey(self, soft: Sequence[Line], bounds: Sequence[Line] = ()) -> list[Line]:
        """Which frameworks the other requirements bring in, and up to which version, if any version would run."""
        job, matrix = self._job, self._matrix
        others = [line for line in job.loosened.lines if not is_planned(line, matrix)]
        if not others or not uses_uv(job.target):
            return []
        planned = [
            Line(family(line.name, matrix), specifier=_public(line))
            for line in job.loosened.lines
            if line not in others
        ]
        constraints = [
            Line(c.name, specifier=_public(c)) if matrix.owner(c.name) else c for c in (*job.constraints, *soft)
        ]
        folder, newest = self._framework_stand_ins
        puzzle = Puzzle(
            list(map(str, (*others, *planned))),
            list(map(_constraint, (*constraints, *bounds))),
            only_binary=[name for name, framework in matrix.frameworks.items() if framework.measured],
            preferences={name: version for name, version in self._preferences.items() if not matrix.owner(name)},
            folders=[folder, self._installed_stand_ins],
        )
        with job.reporter.step("Reading the requirements"):
            solved = solve(puzzle, job, self._scratch)
        return [
            Line(
                name,
                specifier=SpecifierSet(f"<={version.public}" if Version(version.public) != newest.get(name) else ""),
            )
            for name, version, *_ in solved
            if version and matrix.owner(name)
        ]

    @cached_property
    def _framework_stand_ins(self) -> tuple[Path, dict[str, Version]]:
        folder, newest = self._folder(), {}
        for framework in self._matrix.frameworks.values():
            for version in sorted({build.version for build in framework.own_builds(self._job.target.platform or "")}):
                write_wheel(folder, framework.name, f"{version}+{_STAND_IN}")
                newest[framework.name] = version
        return folder, newest

    @cached_property
    def _installed_stand_ins(self) -> Path:
        """With these, what is installed need not be on any index."""
        folder = self._folder()
        for dist in self._history.installed.values():
            if not self._matrix.owner(dist.name):
                write_wheel(folder, dist.name, str(dist.version), map(str, dist.requires))
        return folder

    @cached_property
    def _preferences(self) -> dict[str, Version]:
        job = self._job
        upgraded = {line.name for line in job.loosened.lines if job.options.upgrade}
        installed = {name: dist.version for name, dist in self._history.installed.items() if name not in upgraded}
        return {**self._pins, **installed, **job.loosened.versions}

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _lock(self, plan: Plan, question: Question, soft: Sequence[Line]) -> Resolution:
        job, folder = self._job, self._folder()
        outside: dict[str, File] = {}
        aliases = []
        for choice in plan.choices:
            build = choice.build
            if choice.kept and build.name in self._history.installed:
                write_wheel(
                    folder, build.name, build.full_version, map(str, self._history.installed[build.name].requires)
                )
            elif (located := self.catalogue.locate(build, question.wishes[build.framework]))[1] and located[0]:
                outside[build.name] = located[0]
                write_wheel(folder, build.name, build.full_version, requirements_of(located[0], job.index.http))
            if build.name != build.framework:
                write_wheel(folder, build.framework, f"{build.version}+{_STAND_IN}")
                aliases.append(f"{build.framework}=={build.version}+{_STAND_IN}")
        # `==2.7.1` would also accept 2.7.1+cpu.
        pins = [str(replace(pin, url="")).replace("==", "===") for pin in plan.pins]
        constraints = [_constraint(line) for line in (*job.constraints, *soft) if not self._matrix.owner(line.name)]
        puzzle = Puzzle(
            [*pins, *plan.additions, *map(str, plan.others)],
            [*constraints, *plan.bounds, *aliases, *plan.ceilings],
            plan.build_constraints,
            plan.only_binary,
            self._preferences,
            [folder, *([self._installed_stand_ins] if uses_uv(job.target) else [])],
        )
        with job.reporter.step("Resolving dependencies"):
            try:
                solved = solve(puzzle, job, self._scratch)
            except Conflict as conflict:
                if not _mentioned(plan.ceilings, conflict):
                    raise
                solved = solve(
                    replace(puzzle, constraints=puzzle.constraints[: -len(plan.ceilings)]), job, self._scratch
                )
        gpu = (one for one in solved if self._matrix.owner(one.name) or is_library(one.name))
        self._gpu_users = {name for one in gpu for name in one.needed_by}
        met = tuple(one.name for one in solved if one.version and one.version.local == _STAND_IN)
        lock = tuple(
            self._locked(one, plan, outside.get(one.name) or one.file) for one in solved if one.name not in met
        )
        return Resolution(plan, lock, met)

    def _locked(self, solved: Solved, plan: Plan, file: File | None) -> Locked:
        if not solved.direct:
            return Locked(solved.name, solved.version, files=(file,) if file else (), extras=solved.extras)
        # The solver drops credentials and settings from what it prints, so the user's own line is better.
        editable = solved.direct.startswith("-e ")
        printed = parse_line(solved.direct.removeprefix("-e "), editable=editable)
        same = (
            line
            for line in plan.others
            if line.url and (line.name == solved.name != "" or _place(line) == _place(printed))
        )
        line = next(same, printed)
        return Locked(solved.name, None, replace(line, name=solved.name, extras=()))

    def _move_on(self, plan: Plan, conflict: Conflict, soft: Sequence[Line]) -> None:
        """Rule out the build that the conflict is about. If it is about none, it is not ours to solve."""
        reason = f"conflicts with the other requirements: {str(conflict).rstrip('.')}"
        named = [c for c in plan.choices if _mentioned([c.build.name, c.build.framework], conflict)]
        ruled = [c for c in plan.choices if any(_mentioned(r.constraints + r.requires, conflict) for r in c.rules)]
        supplied = [c for c in plan.choices if c.libraries == "wheels" and _mentioned(plan.additions, conflict)]
        if not (named or ruled or supplied):
            raise conflict
        culprit = (named or ruled or supplied)[-1]
        self._job.reporter.detail(f"{culprit.build.label} {reason}")
        self._excluded[(culprit.build.label, ()) if named or ruled else (culprit.build.framework, culprit.cuda)] = (
            reason
        )
        surveyed = {line.name for line in self._indirect}
        if named and culprit.build.framework in surveyed and not culprit.kept:
            # Learn at once whether any earlier release would do, and which.
            bound = Line(culprit.build.framework, specifier=SpecifierSet(f"<={culprit.build.version}"))
            try:
                self._indirect = self._survey(soft, [bound])
            except Conflict:
                self._indirect.append(Line(bound.name, specifier=SpecifierSet(f">{culprit.build.version}")))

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


def _public(line: Line) -> SpecifierSet:
    return SpecifierSet(",".join(str(spec).replace("===", "==").partition("+")[0] for spec in line.specifier))


def _constraint(line: Line) -> str:
    return str(replace(line, extras=()))


def _place(line: Line) -> str:
    return re.split(r"[#@]", strip_credentials(line.url))[0].rstrip("/")


def _mentioned(requirements: Iterable[str], conflict: Conflict) -> bool:
    names = (Requirement(text.replace("{version}", "0").replace("{major}", "0")).name for text in requirements)
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", str(conflict)) for name in names)
