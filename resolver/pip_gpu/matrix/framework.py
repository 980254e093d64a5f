"""A framework, and how its rows expand into builds."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.cuda import Code, Numbers
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.rows import ANY, PLATFORMS, Build, Row, Rule, backend_cuda


@dataclass(frozen=True)
class Framework:
    """A package whose build pip-gpu chooses, under all the names that it is published with."""

    name: str
    extension: bool = False  # it is compiled against a framework or CUDA, and comes into play with what needs it
    priority: int = 100
    distributions: Mapping[str, SpecifierSet] = field(default_factory=dict)  # each with the toolkits that it can use
    follows: str = ""  # a companion takes this framework's backend
    libraries: tuple[str, ...] = ()  # CUDA libraries that we must supply
    also_brings: tuple[str, ...] = ()  # cuDNN and NCCL, where its builds for CUDA depend on them
    runs_on_cpu: bool = False
    newest_cuda_first: bool = False
    spans_majors: bool = False  # one wheel serves every CUDA major that its distribution lists
    thin: bool = False  # its GPU code is in a dependency, so its own wheel says nothing about GPUs
    front_end: bool = False  # its name is a distribution of its own, which is installed beside the chosen one
    loads_newest_nvrtc: bool = False  # even if that is of another CUDA major
    unknown_gpu_advice: str = ""  # for a GPU that is newer than any CUDA in the matrix
    library_extra: str = ""  # the extra under which its wheel lists the CUDA libraries
    replaces: tuple[str, ...] = ()  # CPU distributions that own the same files
    advice: Mapping[str, str] = field(default_factory=dict)  # by platform, for when nothing fits
    on_torch_index: bool = False  # an extension that PyTorch's index has builds of
    pages: tuple[str, ...] = ()  # its publisher's pages of wheels, as templates
    imports: tuple[str, ...] = ()  # the modules of an extension that has no libraries to tell them
    system_libraries: tuple[str, ...] = ()  # those that no wheel brings
    is_known: bool = True  # False for an extension that the matrix lacks, and that an answer has turned up
    measured_on: tuple[str, ...] = PLATFORMS
    measured: SpecifierSet = ANY  # the releases whose wheels are read; none when it is empty
    flags_in: str = ""
    code_in: tuple[str, ...] = ()
    rules: tuple[Rule, ...] = ()
    rows: tuple[tuple[str, Row], ...] = ()
    measured_rows: Callable[[str], Sequence[tuple[str, Row]]] = lambda platform: ()
    """The rows that a script measured for a platform. They are read when they are first needed."""

    def __hash__(self) -> int:
        return hash(self.name)

    @cached_property
    def needed(self) -> frozenset[str]:
        """The frameworks that it cannot use a GPU without."""
        return frozenset({row.needs.name for _, row in self.rows if row.needs} | {self.follows}) - {""}

    @cached_property
    def is_optional(self) -> bool:
        """Whether it is an extension that works without any of its compiled code."""
        return any(rule.optional for rule in self.rules) and not any(rule.essential for rule in self.rules)

    def with_rows(self, distribution: str, rows: Iterable[Row]) -> Framework:
        """A copy with more rows for one of its distributions."""
        return replace(self, rows=(*self.rows, *((distribution, row) for row in rows)))

    def rules_for(self, version: Version, platform: str, vendor: str, cuda: Numbers) -> list[Rule]:
        """Those about one release. Advice asks again for each change that it tries, so the answers are kept."""
        release = version.release, platform, vendor, cuda
        if release not in self._rules:
            self._rules[release] = [r for r in self.rules if r.selects_release(version, platform, vendor, cuda)]
        return self._rules[release]

    @cached_property
    def _rules(self) -> dict[object, list[Rule]]:
        return {}

    def own_builds(self, platform: str) -> list[Build]:
        """The builds in its rows. A later row replaces an earlier one, which is how overlays work."""
        if platform not in self._builds:
            self._builds[platform] = self._expand_rows(platform)
        return self._builds[platform]

    @cached_property
    def _builds(self) -> dict[str, list[Build]]:
        return {}

    def _expand_rows(self, platform: str) -> list[Build]:
        """The main index's builds come first, since other rows are derived from them."""
        rows = [(name, row) for name, row in (*self.measured_rows(platform), *self.rows) if platform in row.platforms]
        main = []
        for name, row in rows:
            if row.versions and row.backends == ("",):
                main += self._listed(name, row, platform)
        main = _last_of_each(main)
        others = []
        for name, row in rows:
            if row.releases:
                others += _derived(name, row, main)
            elif row.backends != ("",):
                others += self._listed(name, row, platform)
        return _last_of_each([*main, *(self.as_published(one) if one.backend else one for one in others)])

    def as_published(self, build: Build) -> Build:
        """A build of PyTorch's index, marked if the rules say that its version has no label there."""
        if any(rule.selects(build) for rule in self._unlabelling):
            return build._replace(row=build.row._replace(unlabelled=True))
        return build

    @cached_property
    def _unlabelling(self) -> list[Rule]:
        return [rule for rule in self.rules if rule.unlabelled]

    def stated_tie(self, version: Version, platform: str) -> Requirement | None:
        """An extension's torch, where its publisher says more than its symbols do."""
        rules = self.rules_for(version, platform, "nvidia", ()) if self.extension else ()
        return next((rule.needs for rule in reversed(rules) if rule.needs), None)

    def _listed(self, name: str, row: Row, platform: str) -> list[Build]:
        """The builds of a row that lists its versions."""
        return [
            Build(
                framework=self.name,
                name=name,
                version=version,
                platform=platform,
                backend=backend,
                cuda=backend_cuda(backend) or row.cuda,
                code=Code(row.sass, row.ptx),
                pythons=row.python,
                glibc=row.glibc,
                needs=self.stated_tie(version, platform) or row.needs,
                brings=row.brings,
                gfx=row.gfx,
                unofficial=row.unofficial,
                evidence=row.evidence,
                source=row.source,
                depends=row.depends,
                row=row,
            )
            for version in row.versions
            for backend in row.backends
        ]


def unknown_extension(name: str, optional: bool) -> Framework:
    """A package that the matrix lacks. One that is `optional` is never a reason to refuse."""
    rules = (Rule("assumed", "wheel", optional=("*",)),) if optional else ()
    return Framework(name, extension=True, distributions={name: ANY}, is_known=False, rules=rules)


def _derived(name: str, row: Row, main: Sequence[Build]) -> list[Build]:
    """The builds of a row that gives `releases`: the main index's, with another backend or other code."""
    assert row.releases
    releases = [build for build in main if build.name == name and build.version in row.releases]
    return [_derive(release, row, backend) for release in releases for backend in row.backends]


def _derive(release: Build, row: Row, backend: str) -> Build:
    cuda = backend_cuda(backend) or row.cuda
    inherited = release.depends
    if cuda != release.cuda:  # a build for another CUDA pins other libraries, which only its wheel can tell
        inherited = tuple(need for need in inherited if not is_library(need.name) or (cuda and need.name == "triton"))
    return release._replace(
        backend=backend,
        cuda=cuda,
        code=Code(row.sass, row.ptx),
        glibc=row.glibc or release.glibc,
        gfx=row.gfx,
        depends=row.depends or inherited,
        evidence=row.evidence,
        source=row.source,
    )


def _last_of_each(builds: Iterable[Build]) -> list[Build]:
    return list({(b.name, b.version, b.backend, bool(b.unofficial)): b for b in builds}.values())
