"""The rows of the matrix. docs/matrix.md describes each field for those who write them."""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Arch, Code, Numbers, dotted

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64")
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
    depends: tuple[Requirement, ...] = ()  # its bounds on the packages that frameworks often disagree about

    @property
    def full_version(self) -> str:
        """The version with its label, as in 2.7.1+cu126."""
        return f"{self.version}+{self.backend}" if self.backend else str(self.version)

    @property
    def labelled_version(self) -> Version:
        """The full version, in the form that can be compared."""
        return Version(self.full_version) if self.backend else self.version

    @property
    def vendor(self) -> str:
        """Whose GPUs it is for; empty for a CPU build."""
        if self.cuda:
            return "nvidia"
        if self.backend.startswith("rocm") or "-rocm" in self.name:
            return "amd"
        if self.backend == "xpu":
            return "intel"
        return "apple" if self.platform.startswith("macos") else ""

    @property
    def label(self) -> str:
        """The name and the full version, as messages give them."""
        return f"{self.name} {self.full_version}"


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


class Rule(NamedTuple):
    """Conditions, and the effects that hold for every build and target that meet all of them."""

    evidence: str
    source: str
    releases: SpecifierSet = ANY
    cuda: SpecifierSet = ANY
    python: SpecifierSet = ANY
    platforms: tuple[str, ...] = PLATFORMS
    vendor: str = ""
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


def backend_cuda(backend: str) -> Numbers:
    """The CUDA version in a label: cu126 is 12.6."""
    return divmod(int(backend[2:]), 10) if backend.startswith("cu") and backend[2:].isdigit() else ()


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
