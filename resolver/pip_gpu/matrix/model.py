"""The rows of the matrix. docs/matrix.md describes each field for those who write them."""

from __future__ import annotations

import datetime
import operator
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Arch, Code, Numbers, dotted, driver_at_least, numbers

PLATFORMS = ("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-arm64")
ANY = SpecifierSet()


_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "==": operator.eq}
_TESTS: dict[int, tuple[Callable[[Numbers], bool], SpecifierSet]] = {}


def allows(specifier: SpecifierSet, version: Numbers) -> bool:
    """`version in specifier`, for the thousands of times that a plan asks. Specifiers are remembered by identity,
    since hashing one costs more than asking it; the entry keeps it alive."""
    if id(specifier) not in _TESTS:
        tests = list(map(_test, specifier))
        _TESTS[id(specifier)] = cache(lambda version: all(test(version) for test in tests)), specifier
    return _TESTS[id(specifier)][0](version)


def _test(spec: Specifier) -> Callable[[Numbers], bool]:
    plain = spec.version.removesuffix(".*")
    if spec.operator not in _COMPARISONS or not plain.replace(".", "").isdigit():
        return lambda version: spec.contains(dotted(version))
    bound, compare, zeros = numbers(plain), _COMPARISONS[spec.operator], (0,) * 5
    length = len(bound) if plain != spec.version else len(zeros)
    return lambda version: bool(compare((version + zeros)[:length], (bound + zeros)[:length]))


class Drivers(NamedTuple):
    """A driver version in each of NVIDIA's two numberings. WSL uses the one for Windows."""

    linux: str
    windows: str

    def pick(self, windows: bool) -> str:
        return self.windows if windows else self.linux


class Toolkit(NamedTuple):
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

    @property
    def full_version(self) -> str:
        return f"{self.version}+{self.backend}" if self.backend else str(self.version)

    @property
    def vendor(self) -> str:
        """Whose GPUs it is for; empty for a CPU build."""
        if self.cuda:
            return "nvidia"
        if self.backend.startswith("rocm") or "-rocm" in self.name:
            return "amd"
        return "intel" if self.backend == "xpu" else "apple" if self.platform.startswith("macos") else ""

    @property
    def label(self) -> str:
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
    gfx: tuple[str, ...] = ()
    unofficial: str = ""
    note: str = ""


class Rule(NamedTuple):
    """Something that holds for every build that the fields above the gap select."""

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
    compiles: str = ""
    helper: str = ""

    def concerns(self, capabilities: Collection[Numbers]) -> bool:
        below = not self.below_capability or any(capability < self.below_capability for capability in capabilities)
        return below and (not self.for_capability or self.for_capability in capabilities)

    def serves(self, capability: Numbers) -> bool:
        return self.min_capability <= capability <= (self.max_capability or capability)

    def selects(self, build: Build) -> bool:
        """Whether it is about this build. The other conditions are about the target."""
        if self.vendor and self.vendor != build.vendor:
            return False
        cuda_matches = not self.cuda or (bool(build.cuda) and allows(self.cuda, build.cuda))
        return build.platform in self.platforms and allows(self.releases, build.version.release) and cuda_matches


def backend_cuda(backend: str) -> Numbers:
    """The CUDA version in a label: cu126 is 12.6."""
    return divmod(int(backend[2:]), 10) if backend.startswith("cu") and backend[2:].isdigit() else ()


@dataclass(frozen=True)
class Framework:
    name: str
    priority: int = 100
    distributions: Mapping[str, SpecifierSet] = field(default_factory=dict)  # each with the toolkits that it can use
    follows: str = ""  # a companion takes this framework's backend
    libraries: tuple[str, ...] = ()  # CUDA libraries that we must supply
    runs_on_cpu: bool = False
    newest_cuda_first: bool = False
    spans_majors: bool = False  # one wheel serves every CUDA major that its distribution lists
    thin: bool = False  # its GPU code is in a dependency, so its own wheel says nothing about GPUs
    front_end: bool = False  # its name is a distribution of its own, which is installed beside the chosen one
    replaces: tuple[str, ...] = ()  # CPU distributions that own the same files
    advice: Mapping[str, str] = field(default_factory=dict)  # by platform, for when nothing fits
    measured_on: tuple[str, ...] = PLATFORMS
    measured: SpecifierSet = ANY  # the releases whose wheels are read; none when it is empty
    flags_in: str = ""
    code_in: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    rows: tuple[tuple[str, Row], ...] = ()
    measured_rows: Callable[[Mapping[str, SpecifierSet], str], list[tuple[str, Row]]] = lambda names, platform: []
    """Further rows for some distributions and a platform, read when they are first needed."""

    def own_builds(self, platform: str) -> list[Build]:
        """The builds in its rows. A later row replaces an earlier one, which is how overlays work."""
        if platform not in self._expanded:
            found: dict[tuple[str, Version, str, bool], Build] = {}
            rows = self.measured_rows(self.distributions, platform)
            rows += [(name, row) for name, row in self.rows if platform in row.platforms]
            main: list[Build] = []
            for on_main_index in (True, False):
                for name, row in rows:
                    if (row.backends == ("",) and not row.releases) == on_main_index:
                        for build in self._expand(name, row, platform, main):
                            found[name, build.version, build.backend, bool(build.unofficial)] = build
                main = list(found.values())
            self._expanded[platform] = list(found.values())
        return self._expanded[platform]

    @cached_property
    def needed(self) -> frozenset[str]:
        """The frameworks that it cannot use a GPU without."""
        return frozenset({row.needs.name for _, row in self.rows if row.needs} | {self.follows}) - {""}

    @cached_property
    def _expanded(self) -> dict[str, list[Build]]:
        return {}

    def _expand(self, name: str, row: Row, platform: str, known: list[Build]) -> list[Build]:
        code = Code(row.sass, row.ptx)
        shared = (row.python, row.glibc, row.needs, row.brings, row.gfx, row.unofficial, row.evidence, row.source)
        builds = [Build(self.name, name, version, platform, "", row.cuda, code, *shared) for version in row.versions]
        builds += [
            main._replace(cuda=row.cuda, code=code, gfx=row.gfx, evidence=row.evidence, source=row.source)
            for main in known
            if row.releases and main.name == name and allows(row.releases, main.version.release)
        ]
        return [b._replace(backend=label, cuda=backend_cuda(label) or b.cuda) for b in builds for label in row.backends]

    def with_rows(self, rows: tuple[tuple[str, Row], ...]) -> Framework:
        return replace(self, rows=self.rows + rows)


class LastDriver(NamedTuple):
    below: Numbers
    branch: str
    generation: str


class Notice(NamedTuple):
    name: str
    below: Numbers
    text: str


@dataclass(frozen=True)
class Matrix:
    updated: datetime.date
    torch_index: str
    assumed_driver: str
    toolkits: tuple[Toolkit, ...]  # oldest first
    last_drivers: tuple[LastDriver, ...]
    library_names: Mapping[str, str]
    library_suffixes: Mapping[str, str]
    frameworks: Mapping[str, Framework]
    notices: tuple[Notice, ...] = ()

    @cached_property
    def _owners(self) -> dict[str, Framework]:
        return {name: f for f in self.frameworks.values() for name in (f.name, *f.distributions)}

    def with_rows(self, name: str, *rows: Row) -> Matrix:
        """A copy with more rows for a distribution."""
        owner = self._owners[name]
        grown = owner.with_rows(tuple((name, row) for row in rows))
        return replace(self, frameworks={**self.frameworks, owner.name: grown})

    def builds(self, framework: Framework, platform: str) -> list[Build]:
        """Every build for a platform. A companion has the backends of the releases that it goes with."""
        if (framework.name, platform) not in self._builds:
            expand = self._companion_builds if framework.follows else Framework.own_builds
            self._builds[framework.name, platform] = expand(framework, platform)
        return self._builds[framework.name, platform]

    @cached_property
    def _builds(self) -> dict[tuple[str, str], list[Build]]:
        return {}

    def _companion_builds(self, framework: Framework, platform: str) -> list[Build]:
        leaders = [build for build in self.frameworks[framework.follows].own_builds(platform) if build.backend]
        found = {}
        for build in framework.own_builds(platform):
            rules = [rule for rule in framework.rules if rule.selects(build)]
            need = next((rule.needs for rule in reversed(rules) if rule.needs), build.needs)
            backends = next((rule.backends for rule in reversed(rules) if rule.backends), ())
            found[build.version, build.backend] = build = build._replace(needs=need)
            for leader in leaders if need and not build.backend else ():
                if (
                    need
                    and allows(need.specifier, leader.version.release)
                    and leader.backend in (backends or [leader.backend])
                ):
                    twin = build._replace(
                        backend=leader.backend,
                        cuda=leader.cuda,
                        code=leader.code,
                        gfx=leader.gfx,
                        evidence="documented",
                    )
                    found.setdefault((build.version, leader.backend), twin)
        return list(found.values())

    def owner(self, distribution: str) -> Framework | None:
        """The framework that a canonical name stands for, or is a build of."""
        return self._owners.get(distribution)

    def is_build(self, distribution: str) -> bool:
        """Whether a distribution is one that plans choose. `jax` has an owner, but its plugins are the builds."""
        owner = self._owners.get(distribution)
        return bool(owner and not (owner.front_end and owner.name == distribution))

    def toolkit(self, version: Numbers) -> Toolkit:
        """The row for a CUDA version. One that is not listed takes after the listed one before it."""
        if version in self._toolkits:
            return self._toolkits[version]
        row = next((t for t in reversed(self.toolkits) if t.version <= version), self.toolkits[0])
        return row._replace(version=version, wheels=(), image="")

    @cached_property
    def _toolkits(self) -> dict[Numbers, Toolkit]:
        return {toolkit.version: toolkit for toolkit in self.toolkits}

    @cached_property
    def floors(self) -> frozenset[Drivers]:
        return frozenset(toolkit.floor for toolkit in self.toolkits if toolkit.floor != toolkit.driver)

    def cuda_of_driver(self, driver: str, windows: bool) -> Numbers | None:
        versions = (t.version for t in reversed(self.toolkits) if driver_at_least(driver, t.driver.pick(windows)))
        return next(versions, None)

    def driver_range(self, capability: Numbers, windows: bool) -> tuple[str, LastDriver | None]:
        """The first driver branch that knows a GPU, and the last where its support has ended."""
        knowing = [t for t in self.toolkits if any(arch.capability == capability for arch in t.targets)]
        first = (knowing[0] if knowing else self.toolkits[-1]).driver.pick(windows).split(".")[0]
        return first, next((row for row in self.last_drivers if capability < row.below), None)

    def last_toolkit(self, last: LastDriver) -> Toolkit:
        """The toolkit that came with a last driver. It stands for the branch in both numberings."""
        return self.toolkit(self.cuda_of_driver(last.branch, False) or ())

    def released_between(self, older: Numbers, newer: Numbers) -> bool:
        """Whether a toolkit came out after `older`, up to `newer`. R565 reports a CUDA 12.7 that never did."""
        return any(older < toolkit.version <= newer for toolkit in self.toolkits)

    def library_wheel(self, library: str, major: int) -> str:
        return self.library_names[library] + self.library_suffixes.get(str(major), "")
