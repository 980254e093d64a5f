"""What the resolver is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from packaging.version import Version

from pip_gpu.index.listings import File
from pip_gpu.index.tools import (
    UV_OLDEST_PYTHON,
    last_words,
)
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.machines.model import Target
from pip_gpu.model.libraries import is_library
from pip_gpu.model.versions import labelled
from pip_gpu.process import Result
from pip_gpu.solver.listed_wheels import ListedWheels

LABEL = "zstub"  # as a local label it sorts above every real one, so the resolver prefers the stub
_HOOKS_OLDEST_PYTHON = (3, 7)
_NO_SOLUTION = 1  # the exit status. Any other means that the resolver could not do its work


class Stub(NamedTuple):
    """What the resolver is told about one release."""

    name: str
    version: Version  # of the release that it stands for
    requires: tuple[str, ...] = ()
    file: File | None = None  # the real wheel, where one is to be fetched
    is_alias: bool = False  # nothing of this name is installed: a build with another name meets the need

    @property
    def wheel_version(self) -> Version:
        """The stub's own version. Its label tells it from the real release, which build environments must get."""
        return self.version if self.version.local else labelled(self.version, LABEL)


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

    @property
    def floating(self) -> list[str]:
        """The packages that it names with no address and no pin, less the CUDA libraries that a build settles."""
        unpinned = (line for line in self.requirements if not (line.url or line.pin))
        return [line.name for line in unpinned if not (line.needed_by and is_library(line.name))]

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

    solver_input: SolverInput
    packages: list[ResolvedPackage]
    wheels: Callable[[], ListedWheels] = dict  # as the resolver saw them

    def find(self, name: str) -> ResolvedPackage | None:
        """Return the package of that name, if it is in the answer."""
        return self._by_name.get(name)

    def meets(self, line: RequirementLine) -> bool:
        """Tell whether it has a real release that meets a requirement."""
        package = self.find(line.name)
        if not package or not package.version or package.stub or not set(line.extras) <= set(package.extras):
            return False
        return line.specifier.contains(package.version, prereleases=True)

    @cached_property
    def versions(self) -> dict[str, Version]:
        """The version of each package that has one, and is more than an alias."""
        real = (package for package in self.packages if not (package.stub and package.stub.is_alias))
        return {package.name: package.version for package in real if package.version}

    @cached_property
    def _by_name(self) -> dict[str, ResolvedPackage]:
        return {package.name: package for package in reversed(self.packages)}


class Unsolved(Exception):
    """The resolver gave no answer. Its text is the resolver's own, for people to read."""

    def __init__(self, solver_input: SolverInput, result: Result) -> None:
        self.solver_input, self.result = solver_input, result
        self.is_final = result.returncode != _NO_SOLUTION  # so that other pins would not help
        super().__init__(last_words(result).replace(f"+{LABEL}", "") or f"The resolver {result.ending()}.")


def uses_uv(target: Target) -> bool:
    """Tell whether uv can resolve for the target's Python."""
    return bool(target.python and target.python.version >= UV_OLDEST_PYTHON)


def can_compile_for(target: Target) -> bool:
    """Tell whether pip-gpu itself can call build backends in the target's Python."""
    return bool(target.python and target.python.version >= _HOOKS_OLDEST_PYTHON)


def as_constraints(lines: Sequence[RequirementLine]) -> tuple[RequirementLine, ...]:
    """Strip the extras from some lines, since resolvers refuse a constraint that has any."""
    return tuple(replace(line, extras=()) for line in lines)
