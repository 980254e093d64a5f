"""`download`: a wheelhouse for any target."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu.building.builder import PlainBuild
from pip_gpu.building.source_package import SourcePackage
from pip_gpu.building.tools import BuildTools
from pip_gpu.commands.inputs import Pins
from pip_gpu.commands.locks import LockMaker
from pip_gpu.commands.regenerating import export_context
from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.mutex import mutex
from pip_gpu.environment.paths import prune
from pip_gpu.errors import InstallerError, NoFitError, UsageError
from pip_gpu.export.context import ExportContext
from pip_gpu.export.header import build_notes
from pip_gpu.export.requirements import RequirementsFile
from pip_gpu.export.wheelhouse import Wheelhouse
from pip_gpu.fetching.downloading import download_size, fetch, open_downloads
from pip_gpu.index.downloads import FolderDownloads
from pip_gpu.index.listings import File, usable
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.options import Options, OutputOptions
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import tag_ranks
from pip_gpu.machines.target import single_target
from pip_gpu.model.cuda import dotted
from pip_gpu.reporter import Reporter
from pip_gpu.resolve.lock import Lock, LockedPackage
from pip_gpu.scratch import scratch_folder
from pip_gpu.selection.groups import with_groups
from pip_gpu.selection.model import Plan
from pip_gpu.selection.plan import toolkit_advice
from pip_gpu.solver.model import uses_uv

_OF_A_REQUEST = ("requirement", "constraint", "editable", "group", "extra", "accept", "need")
_OF_ITS_SOURCES = ("find_links", "extra_index_url", "trusted_host")


class Download(NamedTuple):
    """What is in the folder now."""

    plan: Plan
    wheelhouse: Wheelhouse
    files: list[File]
    download_size: int  # of those that it did not have
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        """Return what `download --json` prints."""
        return {
            **self.plan.to_json(),
            "ok": True,
            "folder": str(self.wheelhouse.folder),
            "file": str(self.wheelhouse.lock),
            "files": [{"name": file.filename, "sha256": file.sha256} for file in self.files],
            "download_size": self.download_size,
            "notes": self.notes,
        }


@contextmanager
def open_wheelhouse(options: OutputOptions, reporter: Reporter) -> Iterator[Wheelhouse]:
    """Wait until no other run is filling the folder. If it is new, a failure that leaves it empty removes it."""
    if not options.dest:
        raise UsageError("`download` needs a folder.", "Name it with -d DIR.")
    wheelhouse = Wheelhouse(Path(options.dest), options.overwrite)
    is_new = not wheelhouse.folder.exists()
    with mutex(options.dest, lambda: reporter.note(f"Waiting for another pip-gpu that is filling {options.dest}")):
        try:
            yield wheelhouse
        finally:
            prune([options.dest] if is_new else [])


def with_earlier_request(
    words: Sequence[str], options: Options, earlier_words: Sequence[str], earlier: Options
) -> tuple[list[str], Options]:
    """Add what a folder's lock was made for. A package that is named again is taken as it is named now."""
    named = {parse_line(word).name for word in words} - {""}
    try:
        kept = [word for word in earlier_words if parse_line(word).name not in named]
        for path in (*earlier.requirement, *earlier.constraint, *earlier.editable):
            if "://" not in path and not os.path.exists(path.partition("[")[0]):
                raise UsageError(f"{path} does not exist.")
    except UsageError as error:
        message = f"{options.dest} was filled for a request that cannot be read again: {error.message}"
        raise UsageError(message, "Run this where that was run, or add --overwrite to start its lock afresh.") from None
    earlier = replace(earlier, find_links=tuple(filter(os.path.exists, earlier.find_links)))
    lists: dict[str, Any] = {}
    for key in (*_OF_A_REQUEST, *_OF_ITS_SOURCES):
        lists[key] = tuple(dict.fromkeys([*getattr(earlier, key), *getattr(options, key)]))
    if kept or set(earlier.requirement) - set(options.requirement):
        options = _with_earlier_index(options, earlier.index_url)
    return list(dict.fromkeys([*kept, *words])), replace(options, **lists)


def _with_earlier_index(options: Options, url: str) -> Options:
    """Keep the index that the earlier packages came from, since another may have strangers under their names."""
    if url and options.index_url and strip_credentials(options.index_url).rstrip("/") != url.rstrip("/"):
        message = f"{options.dest} was filled from {url}, and its packages would now come from another index."
        raise UsageError(message, "Name the new one with --extra-index-url, or give -d another folder.")
    return replace(options, index_url=options.index_url or url)


def download(words: Sequence[str], options: Options, wheelhouse: Wheelhouse, reporter: Reporter) -> Download:
    """Fill a folder. The lock is written last, so a folder that has one is whole. Its versions are kept unless -U."""
    locks = LockMaker.open(words, replace(options, output="", lock=False), reporter)
    machines = locks.machines()
    pins = {} if options.upgrade else RequirementsFile(str(wheelhouse.lock), "requirements", True).existing_pins()
    try:
        target = single_target(machines)
        if not uses_uv(target):
            raise UsageError(f"A wheelhouse needs Python 3.6 or later, not {target.python}.")
        context = export_context("download", words, locks.inputs, target)
        with scratch_folder() as scratch:
            return WheelhouseWriter(locks, wheelhouse, target, scratch).run(pins, context)
    except NoFitError as error:
        raise with_groups(error, locks.inputs.groups(machines)) from None


@dataclass
class WheelhouseWriter:
    """Puts one lock's files into the folder. A source package is built here where the result suits the target."""

    locks: LockMaker
    wheelhouse: Wheelhouse
    target: Target
    scratch: Path
    fetched: int = 0
    build_requirements: list[LockedPackage] = field(default_factory=list)  # to build what stays a source archive
    notes: list[str] = field(default_factory=list)

    def run(self, pins: Pins, context: ExportContext) -> Download:
        """Lock, fetch or build every file, and write the lock. The `pins` stay where they can."""
        locks = self.locks
        is_here = locks.environment.serves(self.target)
        with locks.locking(self.target, pins, self.scratch, will_build=is_here) as (lock, tools):
            locks.reporter.plan(lock.plan)
            self.notes += tools.cuda.warnings(lock.jobs) if is_here else build_notes(lock.plan)
            self.wheelhouse.refuse_other_target(lock)
            prebuilt = [one for one in lock.packages if one.files and one.files[0].tags]
            packages = self._fetched(prebuilt)
            packages += [self._from_source(one, lock, tools) for one in lock.packages if one not in prebuilt]
        packages += self.wheelhouse.add_our_own(lock, self.scratch, context)
        self.notes += filter(None, (toolkit_advice(choice, self.target) for choice in lock.plan.choices))
        self.wheelhouse.write_lock(lock, packages, context, self.notes)
        files = list({one.files[0].filename: one.files[0] for one in (*packages, *self.build_requirements)}.values())
        return Download(lock.plan, self.wheelhouse, files, self.fetched, self.notes)

    def _fetched(self, packages: Sequence[LockedPackage]) -> list[LockedPackage]:
        locks, request = self.locks, self.locks.inputs.request(self.target)
        downloads = FolderDownloads(locks.index.http, self.wheelhouse.folder, open_downloads(locks.index, self.scratch))
        with locks.reporter.step("Finding the files"):
            files = downloads.sized([package.files[0] for package in packages])
        for file in files:
            if not downloads.is_here(file):
                self.wheelhouse.refuse_to_replace(downloads.path(file))
        hashes = {file.project: request.hashes_for(file.project, file.version) for file in files}
        self.fetched += download_size(files, downloads)
        fetch(files, hashes, downloads, locks.reporter)
        return [
            self.wheelhouse.entry(file.filename, downloads.digests[file.filename], package.extras)
            for file, package in zip(files, packages)
        ]

    def _from_source(self, package: LockedPackage, lock: Lock, tools: BuildTools) -> LockedPackage:
        job = next((job for job in lock.jobs if job.build.name == package.name), None)
        is_here = self.locks.environment.serves(self.target)
        if job and is_here:
            as_a_wheel = job._replace(build=job.build._replace(line=replace(job.build.line, editable=False)))
            return self._added(tools.cuda.wheel(as_a_wheel), package)
        source = tools.packages.at(package.direct.url) if package.direct else tools.packages.release(package.files[0])
        if not source:
            raise UsageError(f"{package.name} is in a repository that is not git's.", "Build its wheel, and give that.")
        source.tree.make_ready(self.locks.inputs.request(self.target).hashes_for(package.name, package.version))
        if wheel := None if job else self._built(source, package, lock.plan, tools):
            return self._added(wheel, package)
        if not package.files:
            raise UsageError(
                f"{package.name or package.direct} has to be compiled, and this Python cannot do that for the target "
                f"({self.target.software()}).",
                "Run this on such a machine, or name such a Python with --python.",
            )
        requires = job.build.tools if job else source.scripts.requires
        for_the_build = self.locks.changed(written=WrittenRequest(tuple(map(parse_line, requires))))
        self.build_requirements += self._fetched(
            [one for one in for_the_build.lock(self.target, {}).packages if one.files]
        )
        self.notes.append(
            f"{package.name} comes as source, with its build tools. The machine that installs it compiles it."
        )
        return self._fetched([package])[0]

    def _built(self, source: SourcePackage, package: LockedPackage, plan: Plan, tools: BuildTools) -> Path | None:
        """Build a source here, if that gives a wheel for the target, as one with no compiled code does anywhere."""
        locks = self.locks
        named = (line for line in locks.inputs.request(self.target).lines if line.name == package.name)
        line = replace(package.direct or next(named, RequirementLine(package.name)), editable=False)
        try:
            wheel = tools.builder.plain_wheel(PlainBuild(line, source, ()), plan.build_constraints)
        except InstallerError:
            if locks.environment.serves(self.target):
                raise
            return None
        file = File.named(wheel.name, "")
        return wheel if file and usable([file], tag_ranks(self.target)) else None

    def _added(self, wheel: Path, package: LockedPackage) -> LockedPackage:
        here, there = self.locks.environment.glibc, self.target.glibc
        if "-linux_" in wheel.name and there and here > there:
            self.notes.append(
                f"{wheel.name} was compiled with glibc {dotted(here)}, and may not load with an older one."
            )
        return self.wheelhouse.add(wheel, package.extras)
