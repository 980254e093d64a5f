"""One build of one package: the model that choosing, locking and checking all share."""

from __future__ import annotations

import enum
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.model.cuda import Code, Numbers, dotted
from pip_gpu.model.facts import BinaryFacts, Recipe
from pip_gpu.model.libraries import TOOLKIT_PACKAGE, wheel_folder
from pip_gpu.model.versions import release_of

if TYPE_CHECKING:
    from pip_gpu.matrix.framework import Framework
    from pip_gpu.matrix.rows import Rule

AS_ASKED = "It is taken as --accept asks"


class Runtime(NamedTuple):
    """The CUDA libraries that a package runs on."""

    source: str = "own"  # "own" where it brings them or needs none; else "wheels" or "system"
    cuda: Numbers = ()  # the version of those wheels or of that toolkit, if it is known


class Origin(enum.Enum):
    """What a build is made from. One release may have a build of each origin."""

    PUBLISHED = "published"  # a file that an installer can take as it is
    SOURCE = "source"  # a recipe, by which pip-gpu compiles it
    INSTALLED = "installed"  # files in the environment that no published wheel is known to match


Key = tuple[str, Version, Origin]


class Candidate(NamedTuple):
    """A build of a framework, of an extension or of a source, with what is known of it and how."""

    name: str
    version: Version  # with its backend as a label
    facts: BinaryFacts = BinaryFacts()
    origin: Origin = Origin.PUBLISHED
    evidence: str = ""  # for its facts: measured, documented or assumed
    framework: Framework | None = None
    platform: str = ""
    url: str = ""  # where it is on none of the user's indexes
    unlabelled: bool = False  # only its place tells its backend, and the version in its file does not
    source_only: bool = False  # there is no wheel
    unofficial: str = ""  # why it goes with a framework that its publisher does not name
    requires: tuple[Requirement, ...] = ()  # what it declares of the other frameworks and extensions
    depends: tuple[Requirement, ...] = ()  # its bounds on the packages that frameworks often disagree about
    imports: tuple[str, ...] = ()  # the top-level modules that need CUDA libraries
    # The rest holds on one target.
    rules: tuple[Rule, ...] = ()
    runtime: Runtime = Runtime()
    requirements: tuple[Requirement, ...] = ()  # as far as they are known without asking a resolver
    accepted: str = ""  # why it is taken even where it cannot run

    def __str__(self) -> str:
        return f"the set of CUDA {self.version} libraries" if self.name == TOOLKIT_PACKAGE else self.label

    @property
    def label(self) -> str:
        """Its name and its version."""
        return f"{self.name} {self.version}"

    @property
    def key(self) -> Key:
        """What tells it from every other build."""
        return self.name, self.version, self.origin

    def is_same(self, other: Candidate) -> bool:
        """Tell whether two are one build in one pairing, on whatever libraries."""
        return self.key == other.key and self.unofficial == other.unofficial

    @property
    def family(self) -> str:
        """The name of its framework: cupy, for cupy-cuda12x."""
        return self.framework.name if self.framework else self.name

    @property
    def release(self) -> Version:
        """Its version without a label."""
        return release_of(self.version)

    @property
    def backend(self) -> str:
        """cu126 or cpu, for a build on PyTorch's index; empty for the main index."""
        return self.version.local or ""

    @property
    def full_version(self) -> str:
        """The version that its file has."""
        return str(self.release if self.unlabelled else self.version)

    @property
    def is_on_main_index(self) -> bool:
        """Whether it is what its bare version stands for."""
        return not self.backend and self.origin is Origin.PUBLISHED

    @property
    def needs_address(self) -> bool:
        """Whether only its address on PyTorch's index tells it from the main index's build, and that is not known."""
        return self.unlabelled and bool(self.backend) and not self.url

    @property
    def recipe(self) -> Recipe | None:
        """What it takes to compile it, if it is a source."""
        return self.facts.recipe

    @property
    def code(self) -> Code:
        """The GPU code of a framework, whose libraries are not told apart."""
        return next((library.code for library in self.facts.libraries if not library.name), Code())

    @property
    def partners(self) -> tuple[Requirement, ...]:
        """What it needs of the other frameworks and extensions, declared or not."""
        return (*self.requires, self.facts.tied_to) if self.facts.tied_to else self.requires

    def with_facts(self, **changes: Any) -> Candidate:
        """Change some of its facts."""
        return self._replace(facts=self.facts._replace(**changes))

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
    def runs_nvcc(self) -> bool:
        """Whether it compiles its kernels when it is first used."""
        return any(rule.nvcc_at_first_use for rule in self.rules)

    @property
    def cuda_libraries(self) -> set[str]:
        """The CUDA libraries that are installed for it as wheels, by their names in the matrix."""
        for_all_builds = (*self.framework.libraries, *self.framework.also_brings) if self.framework else ()
        return {*self.facts.brings, *self.facts.undeclared, *for_all_builds}

    @property
    def unsearched(self) -> tuple[str, ...]:
        """The library wheels that a framework does not look in; none if it finds all that it cannot do without."""
        assert self.framework
        wheels = (*self.framework.libraries, *self.framework.also_brings)
        missed = tuple(name for name in wheels if name != "nvcc" and wheel_folder(name) not in self.facts.searches)
        return missed if set(missed).intersection(self.framework.opens or wheels) else ()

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
        """Put it on those libraries, with only the rules that hold there."""
        return self._replace(runtime=runtime, rules=tuple(rule for rule in self.rules if rule.holds_on(*runtime)))


@cache
def library_wheels(cuda: Numbers) -> Candidate:
    """Return the library wheels of one CUDA release, taken together."""
    return Candidate(TOOLKIT_PACKAGE, Version(dotted(cuda)))
