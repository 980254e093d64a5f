"""Dependency resolution: uv for any target, and a Python's own pip where that Python is too old for uv."""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.building.tiny_wheels import write_wheel
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import File
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import (
    UV_OLDEST_PYTHON,
    Invocation,
    binary_options,
    isolation_options,
    last_words,
    pip_command,
    uv_build_constraints,
    uv_command,
    uv_prerelease_options,
    write_lines,
)
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.locking.listed_wheels import ListedWheels, listed_wheels
from pip_gpu.locking.routes import meet_routes, stubs_for_contested
from pip_gpu.locking.stubs import LABEL, Stub
from pip_gpu.machines.model import Target
from pip_gpu.model.cuda import dotted
from pip_gpu.process import Result
from pip_gpu.reporter import Reporter

T = TypeVar("T")

_UV_GLIBCS = (17, 28, *range(31, 41))
_HOOKS_OLDEST_PYTHON = (3, 7)
_WORTH_LISTING = 6  # packages
_NO_SOLUTION = 1  # the exit status. Any other means that the resolver could not do its work


@dataclass(frozen=True)
class SolverInput:
    """One question for the resolver."""

    target: Target
    requirements: tuple[RequirementLine, ...] = ()
    constraints: tuple[RequirementLine, ...] = ()
    build_constraints: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    prefer_binary: tuple[str, ...] = ()  # as `only_binary`, if there is an answer then
    overrides: tuple[RequirementLine, ...] = ()
    preferences: Mapping[str, Version] = field(default_factory=dict)
    stubs: tuple[Stub, ...] = ()

    @cached_property
    def lines(self) -> tuple[dict[str, RequirementLine], dict[str, RequirementLine]]:
        """Its requirements and its constraints, each by its text."""
        return {str(line): line for line in self.requirements}, {str(line): line for line in self.constraints}

    def setting(self) -> tuple[object, ...]:
        """Return all else that the resolver is told. The GPUs and the drivers are no part of that."""
        system = self.target.python, self.target.platform, self.target.glibc
        versions = tuple(map(str, self.overrides)), frozenset(self.preferences.items())
        return *system, *versions, self.build_constraints, self.only_binary, self.stubs


class ResolvedPackage(NamedTuple):
    """One package of the resolver's answer."""

    name: str  # empty for an editable project, which uv does not name
    version: Version | None = None
    direct: str = ""  # its line, when it comes from a URL or a folder
    file: File | None = None  # when the resolver has already fetched it
    extras: tuple[str, ...] = ()
    needed_by: tuple[str, ...] = ()
    stub: Stub | None = None  # what the resolver saw in its place

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


@dataclass(frozen=True)
class Solution:
    """A question, and the packages that answer it."""

    question: SolverInput
    packages: list[ResolvedPackage]
    wheels: Callable[[], ListedWheels] = dict  # as the resolver saw them

    def find(self, name: str) -> ResolvedPackage | None:
        """The package of that name, if it is in the answer."""
        return self._by_name.get(name)

    def meets(self, line: RequirementLine) -> bool:
        """Tell whether it has a real release that meets a requirement."""
        package = self.find(line.name)
        if not package or not package.version or package.stub or not set(line.extras) <= set(package.extras):
            return False
        return line.specifier.contains(package.version, prereleases=True)

    @cached_property
    def _by_name(self) -> dict[str, ResolvedPackage]:
        return {package.name: package for package in reversed(self.packages)}


class Unsolved(Exception):
    """The resolver gave no answer. Its text is the resolver's own, for people to read."""

    def __init__(self, question: SolverInput, result: Result) -> None:
        self.question, self.result = question, result
        self.is_final = result.returncode != _NO_SOLUTION  # so that other pins would not help
        super().__init__(last_words(result).replace(f"+{LABEL}", "") or f"The resolver {result.ending()}.")


def uses_uv(target: Target) -> bool:
    """Whether uv can resolve for the target's Python."""
    return bool(target.python and target.python.version >= UV_OLDEST_PYTHON)


def can_compile_for(target: Target) -> bool:
    """Whether pip-gpu itself can call build backends in the target's Python."""
    return bool(target.python and target.python.version >= _HOOKS_OLDEST_PYTHON)


class Solver:
    """Runs the resolver with the user's sources, in a scratch folder."""

    def __init__(self, sources: WorkingSources, environment: Environment, scratch: Path, reporter: Reporter) -> None:
        """`environment` has the interpreter that builds source packages."""
        self._sources, self._environment, self._scratch, self._reporter = sources, environment, scratch, reporter
        self._stub_wheels: dict[Stub, Path] = {}
        self._stub_folders: dict[tuple[Stub, ...], list[Path]] = {}
        self._outcomes: dict[object, list[Solution | Unsolved]] = {}  # by their setting
        self._routed: set[str] = set()

    def solve(self, question: SolverInput) -> Solution:
        """Raises Unsolved."""
        if question.prefer_binary:
            with suppress(Unsolved):
                wheels_only = (*question.only_binary, *question.prefer_binary)
                return self.solve(replace(question, only_binary=wheels_only, prefer_binary=()))
        setting = question.setting(), frozenset(self._sources.index.down)
        outcomes = self._outcomes.setdefault(setting, [])
        outcome = next((earlier for earlier in outcomes if _answers(earlier, question)), None)
        if not outcome:
            outcomes.append(outcome := self._asked(question))
        if isinstance(outcome, Unsolved):
            raise Unsolved(question, outcome.result)
        return replace(outcome, question=question)

    def _asked(self, question: SolverInput) -> Solution | Unsolved:
        self._reporter.detail(f"Resolving {' '.join(map(str, question.requirements[:40]))}")
        try:
            packages = self._along_the_routes(question)
        except Unsolved as failure:
            return failure
        return Solution(
            question, packages, _once(partial(self._listed_wheels, question, packages, self._sources.now()))
        )

    def _along_the_routes(self, question: SolverInput) -> list[ResolvedPackage]:
        """Resolve until no answer rests on a stranger's package that has the name of a routed one."""
        index, target = self._sources.index, question.target
        named = (line.requirement() for line in question.requirements if line.name and not line.url)
        meet_routes(named, self._routed, index, target)
        stand_ins: list[Stub] = []
        while True:
            packages = self._resolved(replace(question, stubs=(*question.stubs, *stand_ins)))
            if meet_routes((Requirement(one.name) for one in packages if one.version), self._routed, index, target):
                continue
            releases = [(one.name, one.version) for one in packages if one.version and not one.stub]
            if not (further := list(stubs_for_contested(releases, index, target))):
                return [one._replace(stub=None) if one.stub in stand_ins else one for one in packages]
            stand_ins += further

    def _resolved(self, question: SolverInput) -> list[ResolvedPackage]:
        resolve = self._with_uv if uses_uv(question.target) else self._with_pip
        stubs = {(stub.name, stub.wheel_version): stub for stub in question.stubs}
        packages = []
        sources = self._sources.now(next((line.name for line in question.requirements), ""))
        for package in resolve(question, sources, self._new_folder()):
            stub = stubs.get((package.name, package.version)) if package.version else None
            packages.append(package._replace(version=stub.version, file=stub.file, stub=stub) if stub else package)
        return packages

    def _listed_wheels(
        self, question: SolverInput, packages: Sequence[ResolvedPackage], sources: Sources
    ) -> ListedWheels:
        """Ask uv again, from its cache. That is worth a process only where it spares several pages."""
        index = self._sources.index
        unread = [one for one in packages if one.version and not one.stub and not index.has_read(one.name)]
        if len(unread) < _WORTH_LISTING or not uses_uv(question.target) or sources.no_index or sources.cutoff:
            return {}
        if question.target.glibc and question.target.glibc[1] not in _UV_GLIBCS:  # uv would see fewer wheels than fit
            return {}
        options = ["--offline", "--no-deps", "--no-build", "--format=pylock.toml", "--quiet", "--no-header"]
        command = uv_command(sources, "pip", "compile", "-", *options, *self._target_options(question.target))
        return listed_wheels(command.run("".join(f"{one.name}==={one.version}\n" for one in unread)).stdout, index.main)

    def attempt(self, question: SolverInput) -> Solution | None:
        """For an experiment: None if the question has no solution."""
        try:
            return self.solve(question)
        except Unsolved as failure:
            if failure.is_final:
                raise
            return None

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _written(self, stubs: tuple[Stub, ...]) -> list[Path]:
        """Put the stubs as wheels into a folder that holds no others. Each is written once, and then linked."""
        if stubs not in self._stub_folders:
            folder = self._new_folder()
            self._stub_folders[stubs] = [self._placed(stub, folder) for stub in stubs]
        return self._stub_folders[stubs]

    def _placed(self, stub: Stub, folder: Path) -> Path:
        if earlier := self._stub_wheels.get(stub):
            with suppress(OSError):  # the disk has no links
                os.link(earlier, folder / earlier.name)
                return folder / earlier.name
        self._stub_wheels[stub] = write_wheel(folder, stub.name, str(stub.wheel_version), stub.requires)
        return self._stub_wheels[stub]

    def _with_uv(self, question: SolverInput, sources: Sources, folder: Path) -> list[ResolvedPackage]:
        output = write_lines(folder / "solved.txt", _preferences(question))  # uv keeps what its output file has
        # uv offers the stubs' folder to build environments too, where an empty torch would do harm.
        no_stubs = [f"{stub.name}!={stub.wheel_version}" for stub in question.stubs]
        # What needs torch to build must get the locked one. Failing here is how such a dependency is found.
        no_torch = ["torch<0"] if can_compile_for(question.target) else []
        arguments: list[str | Path] = ["pip", "compile", "-", "-o", output, "--quiet", "--no-header", "--no-sources"]
        arguments += ["--annotation-style=line", "--no-strip-extras", *self._target_options(question.target)]
        no_strangers = self._sources.exclusions()
        arguments += ["-c", write_lines(folder / "constraints.txt", [*question.constraints, *no_strangers])]
        for_builds = write_lines(
            folder / "build.txt", [*question.build_constraints, *no_stubs, *no_torch, *no_strangers]
        )
        arguments += [*uv_build_constraints(sources, for_builds), *isolation_options(sources)]
        if question.overrides:
            arguments += ["--overrides", write_lines(folder / "overrides.txt", question.overrides)]
        arguments += [*binary_options(sources, question.only_binary), *uv_prerelease_options(sources)]
        if sources.no_index:
            arguments.append("--no-index")
        if sources.no_deps:
            arguments.append("--no-deps")
        folders = [wheel.parent for wheel in self._written(question.stubs)[:1]]
        result = uv_command(sources, *arguments, folders=folders).run("\n".join(map(str, question.requirements)))
        if not result.ok:
            raise Unsolved(question, result)
        return [_read_pin(line) for line in output.read_text(encoding="utf-8").splitlines() if line.strip()]

    def _target_options(self, target: Target) -> list[str | Path]:
        assert target.python
        environment = self._environment
        interpreter = environment.executable if environment.python.version >= UV_OLDEST_PYTHON else sys.executable
        if environment.serves(target) and target.glibc == (environment.glibc or None):
            return ["--python", interpreter]
        version, platform = dotted(target.python.version), _uv_platform(target)
        return ["--python", interpreter, "--python-version", version, "--python-platform", platform]

    def _with_pip(self, question: SolverInput, sources: Sources, folder: Path) -> list[ResolvedPackage]:
        """Such a pip cannot resolve without downloading, so it builds the whole set of wheels."""
        self._check_pip_can_resolve(question, sources)
        # Stubs are named by their paths, since pip would offer a folder of them to build environments too.
        stubs = {stub.name: path for stub, path in zip(question.stubs, self._written(question.stubs))}
        extras = {line.name: line.extras for line in question.requirements}
        requirements = [RequirementLine(extras=extras.get(name, ()), url=path.as_uri()) for name, path in stubs.items()]
        requirements += [line for line in question.requirements if line.name not in stubs]
        constraints = [line for line in question.constraints if line.name not in stubs]
        arguments: list[str | Path] = ["wheel", "-w", folder / "wheels", "--prefer-binary", "--use-pep517"]
        arguments += ["-r", write_lines(folder / "requirements.txt", requirements)]
        arguments += ["-c", write_lines(folder / "constraints.txt", [*constraints, *self._sources.exclusions()])]
        arguments += [*binary_options(sources, question.only_binary), *isolation_options(sources)]
        arguments += ["--no-deps"] if sources.no_deps else []
        command, env = pip_command(sources, self._environment.pip(), *arguments)
        result = Invocation(command, {**env, "PIP_NO_PYTHON_VERSION_WARNING": "1"}).run()
        if not result.ok:
            raise Unsolved(question, result)
        return _wheels_in(folder / "wheels")

    def _check_pip_can_resolve(self, question: SolverInput, sources: Sources) -> None:
        python = question.target.python
        if sources.cutoff:
            raise UsageError(f"{sources.cutoff.setting} cannot be honoured by the pip of Python {python}.")
        if not self._environment.serves(question.target) or not self._environment.site:
            raise UsageError(f"Resolving for Python {python} takes that Python's own pip.", "Name it with --python.")
        if any(line.editable for line in question.requirements):
            message = f"An editable install into Python {python} could not be rolled back."
            raise UsageError(message, "Install it without -e.")


def _once(function: Callable[[], T]) -> Callable[[], T]:
    """It is called when first needed, by whichever thread that is."""
    lock, remembered = threading.Lock(), cache(function)

    def result() -> T:
        with lock:
            return remembered()

    return result


def _answers(outcome: Solution | Unsolved, question: SolverInput) -> bool:
    """Tell whether a question is an earlier one, or only adds lines that its solution meets."""
    earlier = outcome.question
    requirements, constraints = question.lines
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


def _preferences(question: SolverInput) -> list[str]:
    stubs = {(stub.name, stub.version): stub.wheel_version for stub in question.stubs}
    return [f"{name}=={stubs.get((name, version), version)}" for name, version in question.preferences.items()]


def _uv_platform(target: Target) -> str:
    system, _, machine = (target.platform or "").partition("-")
    if system != "linux":
        return "x86_64-pc-windows-msvc" if system == "windows" else "aarch64-apple-darwin"
    if not target.glibc:
        return f"{machine}-unknown-linux-musl"
    return f"{machine}-manylinux_2_{max((n for n in _UV_GLIBCS if n <= target.glibc[1]), default=17)}"


def _read_pin(line: str) -> ResolvedPackage:
    """A line of the file that uv writes: `name[extras]==version  # via one, other`, or a URL or a folder."""
    requirement, _, via = (part.strip() for part in line.partition(" # via "))
    needed_by = tuple(name for name in via.split(", ") if re.fullmatch(r"\w[\w.-]*", name))  # and not `-c FILE`
    if pinned := re.fullmatch(r"([\w.-]+)(\[.*\])?==(\S+)", requirement):
        extras = tuple(re.findall(r"[\w.-]+", pinned[2] or ""))
        return ResolvedPackage(canonicalize_name(pinned[1]), Version(pinned[3]), extras=extras, needed_by=needed_by)
    named = re.match(r"([\w.-]+)(\[.*\])? @ ", requirement)
    return ResolvedPackage(canonicalize_name(named[1]) if named else "", direct=requirement, needed_by=needed_by)


def _wheels_in(folder: Path) -> list[ResolvedPackage]:
    files = [File.named(path.name, path.as_uri(), size=path.stat().st_size) for path in sorted(folder.glob("*.whl"))]
    return [ResolvedPackage(file.project, file.version, file=file) for file in files if file]


def as_constraints(lines: Sequence[RequirementLine]) -> tuple[RequirementLine, ...]:
    """Resolvers refuse a constraint that has extras."""
    return tuple(replace(line, extras=()) for line in lines)
