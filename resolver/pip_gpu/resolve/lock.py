"""A lock: what every output is made from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.building.jobs import BuildJob
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library
from pip_gpu.selection.model import Plan

_NOT_IN_A_FREEZE = {"pip", "setuptools", "wheel"}


class LockedPackage(NamedTuple):
    """One package, and exactly where it comes from."""

    name: str  # empty for an editable project, whose name is known only once it is built
    version: Version | None  # None for a folder or a repository, for the same reason
    files: tuple[File, ...] = ()  # those that the target can use; the first is the one to install
    direct: RequirementLine | None = None  # the URL or folder that it was asked for by
    by_url: bool = False  # its file is on none of the indexes that an installer is given
    extras: tuple[str, ...] = ()
    needed_by: tuple[str, ...] = ()
    has_own_index: bool = False  # so that plain pip, given only its name, might take a stranger's

    @property
    def is_installed(self) -> bool:
        """Whether the environment has it already, whole and in this version, so that it needs no file."""
        return not self.files and not self.direct


@dataclass(frozen=True)
class Lock:
    """The plan, and every package that goes with it. Where no resolver was asked, it has the plan alone."""

    plan: Plan
    packages: tuple[LockedPackage, ...] = ()
    # Names such as plain `cupy`, which a chosen build meets, each with the dependencies that ask for it.
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    jobs: tuple[BuildJob, ...] = ()  # one for each of the plan's builds
    stale: tuple[str, ...] = ()  # the installed packages that were built against another torch, and stay
    asked: tuple[str, ...] = ()  # the packages that are there for their own sake

    @property
    def versions(self) -> dict[str, Version]:
        """The version of each package that has one."""
        return {package.name: package.version for package in self.packages if package.version}

    def with_warnings(self, warnings: Iterable[str]) -> Lock:
        """Add warnings to its plan."""
        return replace(self, plan=replace(self.plan, warnings=(*self.plan.warnings, *warnings)))

    def with_jobs(self, jobs: Sequence[BuildJob]) -> Lock:
        """Return the lock for an environment that has the results of its other jobs already."""
        done = {job.build.name for job in self.jobs} - {job.build.name for job in jobs}
        packages = (one._replace(files=(), direct=None) if one.name in done else one for one in self.packages)
        plan = replace(self.plan, builds=tuple(job.build for job in jobs))
        return replace(self, plan=plan, packages=tuple(packages), jobs=tuple(jobs))


def asked_names(request: Request, plan: Plan, packages: Sequence[LockedPackage], matrix: Matrix) -> tuple[str, ...]:
    """Name the packages that a request asks for. Of a lock or a freeze, those are the ones that nothing else needs."""
    named = {line.name for line in request.lines if not line.needed_by} - {""}
    listed = [
        one for one in packages if {one.name, matrix.family(one.name)} & named or (one.direct and not one.needed_by)
    ]
    # A freeze lists every package, but for those that the plan adds or that `pip freeze` leaves out.
    unlisted = {one.name for one in packages if one.needed_by} - {one.name for one in listed} - _NOT_IN_A_FREEZE
    if request.is_frozen and (not unlisted or request.hashed):
        added = {Requirement(text).name for text in plan.additions}
        listed = [one for one in _uppermost(listed) if not is_library(one.name) and one.name not in added]
    return tuple(one.name for one in listed if one.name)


def _uppermost(packages: Sequence[LockedPackage]) -> list[LockedPackage]:
    """Pick those that nothing needs, and those that only need each other."""
    names = {one.name for one in packages}
    roots = {one.name for one in packages if names.isdisjoint(one.needed_by)}
    reached = set(roots)
    while more := {one.name for one in packages if one.name not in reached and reached.intersection(one.needed_by)}:
        reached |= more
    return [one for one in packages if one.name in roots or one.name not in reached]
