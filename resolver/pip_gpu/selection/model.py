"""What goes into a plan, and what comes out."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Numbers, dotted
from pip_gpu.errors import redact
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.machines.model import Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import ANY, Build, Rule


class FrameworkRequirement(NamedTuple):
    """All that was said about one framework."""

    specifier: SpecifierSet = ANY
    distribution: str = ""  # as in cupy-cuda12x
    backend: str | None = None  # the label of a pin such as 2.7.1+cu126; empty after ===2.7.1
    extras: tuple[str, ...] = ()
    url: str = ""
    limits: tuple[tuple[str, SpecifierSet], ...] = ()  # constraints on single distributions
    major: int = 0  # the CUDA that an extra names, as in jax[cuda12]
    preferred: Version | None = None  # kept where possible
    constraint: SpecifierSet = ANY  # the part of `specifier` that was not in the request, and may surprise the user

    @property
    def pinned(self) -> bool:
        return any(spec.operator == "==" and "*" not in spec.version for spec in self.specifier)


class InstalledBuild(NamedTuple):
    """A framework's build that is installed, or pinned in a file that is being regenerated."""

    version: Version  # with its label
    libraries: Numbers = ()  # the CUDA version of the library wheels beside it


class Choice(NamedTuple):
    """A build that runs on the target, with the CUDA libraries that it would run on."""

    build: Build
    rules: tuple[Rule, ...]
    cuda: Numbers
    libraries: str  # "own" (or none needed), "wheels" or "system"
    jit: bool = False
    needs_full_driver: bool = False
    kept: bool = False
    warnings: tuple[str, ...] = ()


class Rejection(NamedTuple):
    name: str
    version: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} {self.version} {self.reason}"


@dataclass(frozen=True)
class SelectionInput:
    """Everything that decides a plan."""

    matrix: Matrix
    target: Target
    wishes: Mapping[str, FrameworkRequirement]
    others: tuple[RequirementLine, ...] = ()  # requirements that pass through
    library_pins: Mapping[int, SpecifierSet] = field(default_factory=dict)  # the CUDA that they allow, by major
    present: Mapping[str, InstalledBuild] = field(default_factory=dict)  # by distribution
    backend: str = ""
    toolkit: Numbers = ()
    cpu: bool = False
    vendor: str = "nvidia"
    has_cuda_toolkit: bool = True  # the distribution that pins a matching set of libraries; a folder may lack it
    veto: Callable[[Choice], str | None] = lambda choice: None
    """Why a choice that fits cannot be had. It is asked as late as possible, since it may consult an index."""
    without_vetoes: str = ""  # the change that would lift the vetoes, as in "with PyTorch's index"


class Package(NamedTuple):
    name: str
    version: str
    cuda: str | None


@dataclass(frozen=True)
class Plan:
    target: Target
    choices: tuple[Choice, ...]
    pins: tuple[RequirementLine, ...]  # one for each choice
    additions: tuple[str, ...]  # what the choices need and do not declare
    others: tuple[RequirementLine, ...]
    bounds: tuple[str, ...]
    ceilings: tuple[str, ...]  # constraints that give way if they must
    build_constraints: tuple[str, ...]
    only_binary: tuple[str, ...]
    helpers: tuple[str, ...]
    min_driver: str | None
    warnings: tuple[str, ...]
    rejected: tuple[Rejection, ...]
    why_not_newest: tuple[Rejection, ...]
    cpu: bool
    held_back_by: tuple[str, ...] = ()  # the labels of machines

    @property
    def packages(self) -> tuple[Package, ...]:
        return tuple(Package(c.build.name, c.build.full_version, dotted(c.cuda) or None) for c in self.choices)

    @property
    def requirements(self) -> tuple[str, ...]:
        return tuple(redact(str(line)) for line in (*self.pins, *self.additions, *self.others))

    @property
    def constraints(self) -> tuple[str, ...]:
        return (*self.bounds, *self.ceilings)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "packages": [
                {
                    **package._asdict(),
                    "framework": choice.build.framework,
                    "backend": choice.build.backend or None,
                    "libraries": choice.libraries,
                    "jit": choice.jit,
                    "kept": choice.kept,
                    "evidence": choice.build.evidence,
                }
                for package, choice in zip(self.packages, self.choices)
            ],
            "requirements": list(self.requirements),
            "constraints": list(self.constraints),
            "build_constraints": list(self.build_constraints),
            "helpers": list(self.helpers),
            "min_driver": self.min_driver,
            "warnings": list(self.warnings),
            "rejected": [rejection._asdict() for rejection in self.rejected],
            "held_back_by": list(self.held_back_by),
            "target": {key: value for key, value in self.target.to_json().items() if key != "schema"},
        }
