"""The rows of the matrix. docs/matrix.md describes each field for those who write them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Arch, Code, Library, Numbers, dotted

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64")
INSTALLED = "installed"  # the backend of an extension that is known only from its installed files
SOURCE = "source"  # and of one that is to be compiled by its recipe
MADE_UP = (INSTALLED, SOURCE)  # these are in no version that a user sees
ANY = SpecifierSet()


@cache
def as_version(numbers: Numbers) -> Version:
    """A CUDA or Python version in the form that a specifier can be asked about."""
    return Version(dotted(numbers))


class Drivers(NamedTuple):
    """A driver version in each of NVIDIA's two numberings. WSL uses the one for Windows."""

    linux: str
    windows: str

    def pick(self, windows: bool) -> str:
        """The version in the numbering that a machine uses."""
        return self.windows if windows else self.linux


class Toolkit(NamedTuple):
    """One CUDA release: the drivers that run its code, and the GPUs that it knows."""

    version: Numbers
    driver: Drivers  # gives full support, PTX included
    floor: Drivers  # runs its cubins, by minor-version compatibility
    ptx: Numbers
    targets: tuple[Arch, ...]
    wheels: tuple[str, ...]  # the platforms that have its libraries as wheels
    glibc: Numbers
    image: str
    max_gcc: int = 0  # the newest major that its nvcc accepts; 0 where that is not known


class Recipe(NamedTuple):
    """What it takes to compile a release."""

    dependencies: tuple[str, ...] = ()  # all that it declares, with their markers
    build_requires: tuple[str, ...] = ()
    compiles: bool = True  # it needs a C++ compiler
    uses_cuda: bool = True  # and for an NVIDIA GPU, nvcc
    has_kernels: bool = True  # the result must then have GPU code
    cxx_standard: int = 0  # that its sources force; 0 where they leave it to torch
    cuda_libraries: tuple[str, ...] = ()  # those that it links, where no torch brings them
    is_read: bool = False  # it comes from reading the build scripts, and no row vouches for it


class Build(NamedTuple):
    """One release of one distribution, for one backend and platform."""

    framework: str
    name: str
    version: Version  # without a local label
    platform: str
    backend: str  # "cu126" or "cpu" for PyTorch's index; empty for the main index
    cuda: Numbers  # empty when it has no CUDA code
    code: Code
    pythons: tuple[str, ...] | SpecifierSet
    glibc: Numbers
    needs: Requirement | None  # another framework
    brings: tuple[str, ...]  # the CUDA library wheels that it depends on
    gfx: tuple[str, ...]  # AMD's targets; empty where kernels are compiled at run time
    unofficial: str
    evidence: str
    source: str
    depends: tuple[Requirement, ...]  # its bounds on the packages that frameworks often disagree about
    row: Row  # that it was listed in, which has what only extensions have

    @property
    def full_version(self) -> str:
        """The version with its label, as in 2.7.1+cu126."""
        return f"{self.version}+{self.backend}" if self.backend and not self.row.unlabelled else str(self.version)

    @property
    def labelled_version(self) -> Version:
        """The version with its backend, which tells it from every other build."""
        return Version(f"{self.version}+{self.backend}") if self.backend else self.version

    @property
    def needs_address(self) -> bool:
        """Whether only its address on PyTorch's index tells it from the main index's build, and that is not known."""
        return self.row.unlabelled and self.backend not in ("", *MADE_UP) and not self.row.url

    @property
    def vendor(self) -> str:
        """Whose GPUs it is for; empty for a CPU build."""
        if self.cuda or self.row.libraries or (self.row.recipe and self.row.recipe.uses_cuda):
            return "nvidia"
        if self.backend.startswith("rocm") or "-rocm" in self.name:
            return "amd"
        if self.backend == "xpu":
            return "intel"
        return "apple" if self.platform.startswith("macos") else ""

    @property
    def likely(self) -> SpecifierSet:
        """The releases of torch that its symbols suggest; any, where its publisher has stated its torch."""
        return self.row.likely if self.needs is self.row.needs else ANY

    @property
    def partners(self) -> tuple[Requirement, ...]:
        """What it needs of the other packages in the matrix, declared or not."""
        return (*self.row.requires, self.needs) if self.needs else self.row.requires

    @property
    def shown_version(self) -> str:
        """The version as messages give it."""
        return str(self.version if self.backend in MADE_UP else self.labelled_version)

    @property
    def label(self) -> str:
        """The name and that version."""
        return f"{self.name} {self.shown_version}"


class Row(NamedTuple):
    """Builds that differ only in version, backend or platform."""

    evidence: str
    source: str
    versions: tuple[Version, ...] = ()
    releases: SpecifierSet | None = None  # in place of `versions`: those of the main index, with their Python and glibc
    platforms: tuple[str, ...] = PLATFORMS
    backends: tuple[str, ...] = ("",)
    cuda: Numbers = ()
    sass: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()
    python: tuple[str, ...] | SpecifierSet = ANY
    glibc: Numbers = ()
    needs: Requirement | None = None
    brings: tuple[str, ...] = ()
    depends: tuple[Requirement, ...] = ()
    gfx: tuple[str, ...] = ()
    unofficial: str = ""
    note: str = ""
    # The rest is for extensions.
    libraries: tuple[Library, ...] = ()  # in place of `sass` and `ptx`
    loads: tuple[str, ...] = ()  # the file names of the CUDA libraries that it links or opens
    imports: tuple[str, ...] = ()  # the top-level modules that need those
    links: str = ""  # "cpu" or "cuda", if it links that part of torch
    likely: SpecifierSet = ANY  # among the releases that `needs` allows, those that it was probably built for
    requires: tuple[Requirement, ...] = ()  # its declared requirements on other packages of the matrix
    cxx11_abi: bool | None = None
    sampled: bool = False  # it may have more code than was seen, or do without what it loads
    source_only: bool = False  # there is no wheel, so it has to be built
    url: str = ""  # of a wheel or a source that is on none of the user's indexes
    unlabelled: bool = False  # only its place tells its backend, and its version does not
    recipe: Recipe | None = None

    def compiled_by(self, recipe: Recipe) -> Row:
        """The row of the same releases as source."""
        return self._replace(backends=(SOURCE,), source_only=True, unlabelled=True, recipe=recipe)


class Rule(NamedTuple):
    """Conditions, and the effects that hold for every build and target that meet all of them."""

    evidence: str
    source: str
    releases: SpecifierSet = ANY
    cuda: SpecifierSet = ANY
    python: SpecifierSet = ANY
    platforms: tuple[str, ...] = PLATFORMS
    vendor: str = ""
    feature: str = ""  # it holds only where --need names that
    below_capability: Numbers = ()
    for_capability: Numbers = ()
    libraries: str = ""  # "wheels" or "system"
    runtime: SpecifierSet = ANY  # the CUDA version of those libraries

    refuse: str = ""
    warning: str = ""
    min_capability: Numbers = ()
    max_capability: Numbers = ()
    min_driver: str = ""
    toolkits: SpecifierSet = ANY
    because: str = ""
    backends: tuple[str, ...] = ()
    needs: Requirement | None = None
    requires: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    build_constraints: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    from_index: tuple[str, ...] = ()
    brings: tuple[str, ...] = ()
    compiles: str = ""
    helper: str = ""
    loads: tuple[str, ...] = ()  # libraries that an extension opens by names that are not in its files
    preloads_for: tuple[str, ...] = ()  # the modules of a framework that does not find the library wheels by itself
    cxx11_abi: bool | None = None
    unlabelled: bool = False  # its wheels on PyTorch's index have the main index's version, and may have its file name
    same_cuda: bool = False  # it refuses a torch of another CUDA minor
    gpus: SpecifierSet = ANY  # the compute capabilities on which `essential` and `optional` hold
    essential: tuple[str, ...] = ()  # patterns for the libraries that an extension cannot work without
    optional: tuple[str, ...] = ()  # and for those that it can
    without: str = ""  # what is lost then, or without the nvcc that it runs at first use
    alternatives: tuple[str, ...] = ()  # and for those of which it loads the one that is named for its torch's CUDA
    variables: tuple[str, ...] = ()  # NAME=VALUE, for a build from source
    build_requires: tuple[str, ...] = ()  # what that needs and does not declare
    job_memory: int = 0  # the gigabytes that each of its compiler jobs takes
    cxx_standard: int = 0  # the oldest that a torch's headers accept
    min_gcc: int = 0  # and the oldest gcc
    nvcc_at_first_use: bool = False  # it compiles its kernels on the machine that runs it

    def concerns(self, capabilities: Collection[Numbers]) -> bool:
        """Whether it is about a target with these GPUs."""
        below = not self.below_capability or any(capability < self.below_capability for capability in capabilities)
        return below and (not self.for_capability or self.for_capability in capabilities)

    def serves(self, capability: Numbers) -> bool:
        """Whether a GPU is within its limits."""
        return self.min_capability <= capability <= (self.max_capability or capability)

    def selects(self, build: Build) -> bool:
        """Whether it is about this build. The other conditions are about the target."""
        return self.selects_release(build.version, build.platform, build.vendor, build.cuda)

    def selects_release(self, version: Version, platform: str, vendor: str, cuda: Numbers) -> bool:
        """The same, for a release that may have no row."""
        if self.vendor not in ("", vendor) or platform not in self.platforms:
            return False
        if self.cuda and not (cuda and as_version(cuda) in self.cuda):
            return False
        return not self.releases or as_version(version.release) in self.releases

    def holds_on(self, libraries: str, cuda: Numbers) -> bool:
        """Whether it holds for a build that takes its CUDA libraries from there, in that version."""
        if self.runtime and not (cuda and as_version(cuda) in self.runtime):
            return False
        return self.libraries in ("", libraries)


def is_exact(specifier: SpecifierSet) -> bool:
    """Whether it pins one release, or the patch releases of one."""
    return any(spec.operator in ("==", "===") for spec in specifier)


def matches(member: str, patterns: Iterable[str]) -> bool:
    """Whether the path of a file in a wheel matches any of a rule's patterns."""
    return any(fnmatchcase(member, pattern) for pattern in patterns)


def backend_cuda(backend: str) -> Numbers:
    """The CUDA version in a label: cu126 is 12.6."""
    return divmod(int(backend[2:]), 10) if re.fullmatch(r"cu([0-9]{3,}|[2-9][0-9])", backend) else ()


class Feature(NamedTuple):
    """Something that a stack may be able to do, and the GPUs that it takes. torch's rules say the rest."""

    min_capability: Numbers
    because: str


class LastDriver(NamedTuple):
    """The last driver branch for the GPUs below a capability."""

    below: Numbers
    branch: str
    generation: str


class Notice(NamedTuple):
    """What to tell those who ask for a package that has no builds to choose from."""

    name: str
    below: Numbers
    text: str
    renamed: str = ""  # the name to ask for in its place
    placeholder: Version | None = None  # where its other releases are real: the one that is not
