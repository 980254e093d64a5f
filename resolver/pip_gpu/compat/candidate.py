"""A package that might be installed, in the form that `check` judges."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.compat.facts import BinaryFacts
from pip_gpu.compat.profile import TargetProfile
from pip_gpu.cuda import Numbers, dotted
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.libraries import TOOLKIT_PACKAGE
from pip_gpu.matrix.rows import MADE_UP, Rule, as_version

AS_ASKED = "It is taken as --accept asks"


class Runtime(NamedTuple):
    """The CUDA libraries that a package runs on."""

    source: str = "own"  # "own" where it brings them or needs none; else "wheels" or "system"
    cuda: Numbers = ()  # the version of those wheels or of that toolkit, if it is known


class Candidate(NamedTuple):
    """One release of a framework or of any other package."""

    name: str
    version: Version  # with its label
    facts: BinaryFacts = BinaryFacts()
    requirements: tuple[Requirement, ...] = ()  # as far as they are known without asking a resolver
    framework: Framework | None = None
    rules: tuple[Rule, ...] = ()  # those of its framework that concern it and the target
    runtime: Runtime = Runtime()
    accepted: str = ""  # why it is taken even where it cannot run

    def __str__(self) -> str:
        if self.name == TOOLKIT_PACKAGE:
            return f"the set of CUDA {self.version} libraries"
        return f"{self.name} {self.version.public if self.version.local in MADE_UP else self.version}"

    @property
    def key(self) -> tuple[str, Version]:
        """What tells it from every other release."""
        return self.name, self.version

    @property
    def cuda(self) -> Numbers:
        """The CUDA that it runs on."""
        return self.runtime.cuda or self.facts.cuda

    @property
    def is_extension(self) -> bool:
        """Whether it is compiled against a framework or CUDA, and is no framework itself."""
        return bool(self.framework and self.framework.extension)

    @property
    def is_optional(self) -> bool:
        """Whether it is an extension that works without any of its compiled code."""
        return bool(self.framework and self.framework.is_optional)

    @property
    def picks_library_by_cuda(self) -> bool:
        """Whether it has a library for each CUDA, and loads the one for its torch's."""
        return any(rule.alternatives for rule in self.rules)

    @property
    def cuda_libraries(self) -> set[str]:
        """The CUDA libraries that are installed for it as wheels, by their names in the matrix."""
        for_all_builds = (*self.framework.libraries, *self.framework.also_brings) if self.framework else ()
        return {*self.facts.brings, *self.facts.undeclared, *for_all_builds}

    @property
    def cxx11_abi(self) -> bool | None:
        """Whether it uses the newer of libstdc++'s two ABIs; None where that is not known."""
        by_rule = (rule.cxx11_abi for rule in reversed(self.rules) if rule.cxx11_abi is not None)
        return next(by_rule, self.facts.cxx11_abi)

    @property
    def compiles(self) -> str:
        """What it compiles its kernels to at run time, `ptx` or `cubin`; empty if they are compiled already."""
        return next((rule.compiles for rule in reversed(self.rules) if rule.compiles), "")

    def on(self, runtime: Runtime) -> Candidate:
        """The same release on those libraries, with only the rules that hold there."""
        return self._replace(runtime=runtime, rules=tuple(rule for rule in self.rules if rule.holds_on(*runtime)))


def make_candidate(name: str, version: Version, facts: BinaryFacts, profile: TargetProfile) -> Candidate:
    """A candidate with the rules that the matrix has for it on this target."""
    framework = profile.matrix.owner(name)
    if not framework:
        return Candidate(name, version, facts)
    target = profile.target
    assert target.platform and target.python
    python = as_version(target.python.version[:2])
    rules = tuple(
        rule
        for rule in framework.rules_for(version, target.platform, facts.vendor, facts.cuda)
        if rule.concerns(profile.gpus) and (not rule.python or python in rule.python)
        if not rule.feature or rule.feature in profile.needs
    )
    return Candidate(name, version, facts, framework=framework, rules=rules)


@cache
def library_wheels(cuda: Numbers) -> Candidate:
    """The library wheels of one CUDA release, taken together."""
    return Candidate(TOOLKIT_PACKAGE, Version(dotted(cuda)))
