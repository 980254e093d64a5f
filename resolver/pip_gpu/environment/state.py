"""What an environment already holds, and the part that it takes in a plan."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.cuda import Numbers
from pip_gpu.environment.distributions import Distribution
from pip_gpu.files import read_if_present
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.job import Job
from pip_gpu.machines import tags
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Build
from pip_gpu.selection.model import FrameworkRequirement, InstalledBuild, SelectionInput
from pip_gpu.selection.search import Search


class InstalledState:
    def __init__(self, job: Job, installed: Mapping[str, Distribution]) -> None:
        self.job, self.installed = job, installed
        self.matrix = job.matrix
        self.mislabelled: set[str] = set()  # builds whose version does not tell them from the index's
        self._markers = tags.markers(job.target)
        self.frameworks = [dist for dist in installed.values() if job.matrix.is_build(dist.name)]
        for dist in self.frameworks:
            self._identify(dist)
        for line in job.loosened.lines:
            there = installed.get(line.name)
            if (
                there
                and line.pin
                and line.url.startswith("file:")
                and job.matrix.is_build(line.name)
                and not there.is_from(line.url)
            ):
                self.mislabelled.add(line.name)

    def _identify(self, dist: Distribution) -> None:
        """Make sure that the matrix has a true row for an installed build, reading its files if need be."""
        framework = self.matrix.owner(dist.name)
        if not framework or not framework.measured or dist.name not in framework.distributions:
            return
        from pip_gpu.binaries.scan import declared_cuda

        build = build_of(dist, self.matrix, self.job.target.platform or "")
        declared = declared_cuda(read_if_present(dist.root / dist.name / "version.py"))
        if build and (
            declared is None or (declared[:1] == build.cuda[:1] and (framework.follows or declared == build.cuda))
        ):
            return
        from pip_gpu.binaries.measure import measure_installed

        row = measure_installed(dist, self.job.target, framework, self.matrix)
        if build and not row.cuda:  # a CPU build under the name of a CUDA one, as conda makes them
            self.mislabelled.add(dist.name)
        elif row.cuda or not build:
            self.matrix = self.matrix.with_rows(dist.name, row)

    def present(self) -> dict[str, InstalledBuild]:
        """The builds that stay if they are valid: all of them, less those named under -U."""
        upgraded = {family(line.name, self.matrix) for line in self.job.loosened.lines if self.job.options.upgrade}
        found = {}
        for dist in self.frameworks:
            name = family(dist.name, self.matrix)
            as_pinned = self.job.loosened.versions.get(name) in (None, Version(dist.version.public))
            if name not in upgraded and as_pinned and dist.name not in self.mislabelled:
                build = build_of(dist, self.matrix, self.job.target.platform or "")
                found[dist.name] = InstalledBuild(
                    dist.version, self.nvrtc_version(self.major_of(build)) if build and build.cuda else ()
                )
        return found

    def major_of(self, build: Build) -> int:
        """The CUDA major that an installed build runs on. One that serves several takes the latest that is there."""
        if not self.matrix.frameworks[build.framework].spans_majors:
            return build.cuda[0]
        there = [dist.version.major for name, dist in self.installed.items() if name.startswith("nvidia-cuda-nvrtc")]
        toolkit = self.job.target.toolkit
        return max(there, default=toolkit.version[0] if toolkit else build.cuda[0])

    def nvrtc_version(self, major: int) -> Numbers:
        nvrtc = self.installed.get(self.matrix.library_wheel("nvrtc", major))
        return nvrtc.version.release[:2] if nvrtc and nvrtc.version.major == major else ()

    def question(
        self, matrix: Matrix, lines: Iterable[RequirementLine] = (), constraints: Iterable[RequirementLine] = ()
    ) -> SelectionInput:
        """The job's question, joined by the installed frameworks that work or that go with a requested one."""
        lines, constraints, present = list(lines), list(constraints), self.present()
        question = self.job.question(matrix, present, lines, constraints)
        if not question.wishes:
            return question
        idle = {f.name: f for d in self.frameworks if (f := matrix.owner(d.name)) and f.name not in question.wishes}
        if not idle:
            return question
        unforced = replace(
            question, wishes=dict.fromkeys(idle, FrameworkRequirement()), backend="", toolkit=(), library_pins={}
        )
        working = {name for name, domain in Search(unforced).domains.items() if domain and domain[0].kept}
        joining = [
            RequirementLine(name)
            for name, framework in idle.items()
            if framework.needed & set(question.wishes) or (name in working and framework.needed <= working)
        ]
        return self.job.question(matrix, present, [*lines, *joining], constraints)

    def active(self, dist: Distribution, extras: Iterable[str] = ()) -> Iterator[Requirement]:
        """Those of its requirements that hold on the target."""
        for requirement in dist.requires:
            try:
                marker = requirement.marker
                if not marker or any(marker.evaluate({**self._markers, "extra": extra}) for extra in ("", *extras)):
                    yield requirement
            except (UndefinedComparison, UndefinedEnvironmentName, ValueError):
                continue

    def provider(self, name: str) -> Distribution | None:
        """What is installed under a name; for plain `cupy`, any build of it."""
        builds = (d for d in self.frameworks if (f := self.matrix.owner(d.name)) and name in (f.name, *f.replaces))
        return self.installed.get(name) or next(builds, None)

    def closure(self, requirements: Iterable[Requirement]) -> tuple[set[str], bool]:
        """The installed names that the requirements reach, and whether all are met."""
        pending, seen, met = list(requirements), set(), True
        while pending:
            requirement = pending.pop()
            dist = self.provider(canonicalize_name(requirement.name))
            if not dist or not requirement.specifier.contains(dist.version, prereleases=True):
                met = False
            if dist and (key := (dist.name, frozenset(requirement.extras))) not in seen:
                seen.add(key)
                pending += self.active(dist, requirement.extras)
        return {name for name, _ in seen}, met

    @cached_property
    def requested_closure(self) -> set[str]:
        return self.closure(line.requirement() for line in self.job.loosened.lines if line.name)[0]

    def installed_constraints(self) -> list[RequirementLine]:
        """What the packages outside the request need, where they have it now."""
        bounds = []
        gpu_requested = any(self.matrix.owner(line.name) for line in self.job.loosened.lines)  # they join the plan then
        for dist in self.installed.values():
            framework = self.matrix.owner(dist.name)
            if dist.name in self.requested_closure or is_library(dist.name) or (framework and gpu_requested):
                continue
            for requirement in self.active(dist):
                needed = self.provider(name := canonicalize_name(requirement.name))
                if framework and (is_library(name) or self.matrix.owner(name)):
                    continue  # those belong to its build, which a dependency of the request may yet replace
                if needed and requirement.specifier and requirement.specifier.contains(needed.version, True):
                    bounds.append(RequirementLine(name, specifier=requirement.specifier, origin=str(dist)))
        return bounds

    def overlapping(self, names: Iterable[str]) -> dict[str, str]:
        """Installed distributions that own the same files as one of `names`, each with that name."""
        names = set(names)
        families = {overlap_key(name, self.matrix): name for name in names}
        return {
            n: families[kin]
            for n in self.installed
            if n not in names and (kin := overlap_key(n, self.matrix)) in families
        }

    def damaged(self, names: Iterable[str]) -> set[str]:
        """The GPU distributions among `names` that have lost files."""
        gpu = (name for name in names if name in self.installed and (self.matrix.owner(name) or is_library(name)))
        return {name for name in gpu if self.installed[name].missing_files()}


def presence_in(pins: Mapping[str, Version], matrix: Matrix) -> dict[str, InstalledBuild]:
    """The frameworks among some pinned versions, each with the CUDA of the library wheels pinned beside it."""
    nvrtc = (version.release[:2] for name, version in pins.items() if re.match(r"cuda-toolkit|nvidia-cuda-nvrtc", name))
    libraries = next(nvrtc, ())
    return {name: InstalledBuild(version, libraries) for name, version in pins.items() if matrix.owner(name)}


def family(name: str, matrix: Matrix) -> str:
    """The framework that a name belongs to, or else the name."""
    return framework.name if (framework := matrix.owner(name)) else name


def overlap_key(name: str, matrix: Matrix) -> str:
    """Distributions with one key cannot stand together. The unsuffixed CUDA 13 wheels have folders of their own."""
    if matrix.is_build(name):
        return f"build of {family(name, matrix)}"
    replacing = next((f"build of {f.name}" for f in matrix.frameworks.values() if name in f.replaces), None)
    return replacing or re.sub(r"[-_]cu(da)?[0-9]{2}\b", "-cu*", name)


def build_of(dist: Distribution, matrix: Matrix, platform: str) -> Build | None:
    return next(iter(builds_of(dist, matrix, platform)), None)


def builds_of(dist: Distribution, matrix: Matrix, platform: str) -> list[Build]:
    """A release has a further row for each unofficial pairing."""
    framework = matrix.owner(dist.name)
    version = dist.version
    public, label = Version(version.public), version.local or ""
    builds = matrix.builds(framework, platform) if framework else ()
    return [b for b in builds if b.name == dist.name and b.backend == label and b.version == public]
