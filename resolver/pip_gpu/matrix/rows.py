"""The rows of the matrix. docs/matrix.md describes each field for those who write them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.model.candidate import Candidate, Origin
from pip_gpu.model.cuda import Arch, Library, Numbers
from pip_gpu.model.facts import Recipe
from pip_gpu.model.versions import ANY, as_version

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64")


class Drivers(NamedTuple):
    """A driver version in each of NVIDIA's two numberings. WSL uses the one for Windows."""

    linux: str
    windows: str

    def pick(self, windows: bool) -> str:
        """Return the version in the numbering that a machine uses."""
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
    searches: tuple[str, ...] = ()  # the folders under `nvidia` that its search path names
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
    origin: Origin = Origin.PUBLISHED

    def compiled_by(self, recipe: Recipe) -> Row:
        """Make the row of the same releases as source."""
        return self._replace(origin=Origin.SOURCE, source_only=True, recipe=recipe)


class Rule(NamedTuple):
    """Conditions, and the effects that hold for every build and target that meet all of them."""

    evidence: str
    source: str
    releases: SpecifierSet = ANY
    cuda: SpecifierSet = ANY
    python: SpecifierSet = ANY
    glibc: SpecifierSet = ANY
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
        """Tell whether it is about a target with these GPUs."""
        below = not self.below_capability or any(capability < self.below_capability for capability in capabilities)
        return below and (not self.for_capability or self.for_capability in capabilities)

    def serves(self, capability: Numbers) -> bool:
        """Tell whether a GPU is within its limits."""
        return self.min_capability <= capability <= (self.max_capability or capability)

    def selects(self, build: Candidate) -> bool:
        """Tell whether it is about this build. The other conditions are about the target."""
        return self.selects_release(build.release, build.platform, build.facts.vendor, build.facts.cuda)

    def selects_release(self, version: Version, platform: str, vendor: str, cuda: Numbers) -> bool:
        """Tell whether it is about a release, which may have no row."""
        if self.vendor not in ("", vendor) or platform not in self.platforms:
            return False
        if self.cuda and not (cuda and as_version(cuda) in self.cuda):
            return False
        return not self.releases or as_version(version.release) in self.releases

    def holds_on(self, libraries: str, cuda: Numbers) -> bool:
        """Tell whether it holds for a build that takes its CUDA libraries from there, in that version."""
        if self.runtime and not (cuda and as_version(cuda) in self.runtime):
            return False
        return self.libraries in ("", libraries)


def matches(member: str, patterns: Iterable[str]) -> bool:
    """Tell whether the path of a file in a wheel matches any of a rule's patterns."""
    return any(fnmatchcase(member, pattern) for pattern in patterns)


def backend_cuda(backend: str) -> Numbers:
    """Return the CUDA version in a label: cu126 is 12.6."""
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
    text: str
    below: Numbers = ()
    for_gpus: bool = False  # it is of no interest where CPU builds are wanted
    is_hopeless: bool = False  # no install can make the package use such a GPU
    unless: tuple[str, ...] = ()  # the packages whose presence in the request makes it needless
    renamed: str = ""  # the name to ask for in its place
    placeholder: Version | None = None  # where its other releases are real: the one that is not
