"""What goes into an exported file, whatever its format."""

from __future__ import annotations

import hashlib
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError, NetworkError, PipGpuError, UsageError
from pip_gpu.index.downloads import digest
from pip_gpu.index.http import chunks, local_path
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.job import Job
from pip_gpu.locking.catalogue import file_at
from pip_gpu.locking.loop import Locked, Resolver
from pip_gpu.locking.offline import offline_question, plan_offline
from pip_gpu.locking.solvers import uses_uv
from pip_gpu.selection.model import Plan


class Entry(NamedTuple):
    name: str
    version: Version
    extras: str
    files: tuple[File, ...]  # each with its hash
    by_url: bool  # it is on no index that the installer will be given


@dataclass(frozen=True)
class Contents:
    plan: Plan
    entries: tuple[Entry, ...] | None = None  # the whole closure, in a lock
    unhashable: tuple[RequirementLine, ...] = ()  # folders and repositories, which a hashed file cannot hold
    aliases: tuple[str, ...] = ()
    gaps: tuple[str, ...] = ()
    versions: Mapping[str, Version] | None = None  # as resolved, where they were


def short(job: Job, pins: Mapping[str, Version]) -> Contents:
    """From the matrix alone, unless sources are named, or other packages may bring frameworks in."""
    offline, options = job.narrowed(job.machines, online=False), job.options
    has_sources = options.index_url or options.find_links or options.no_index or job.written_request.settings
    if not uses_uv(job.target) or not (has_sources or offline_question(offline, InstalledState(offline, {})).others):
        return Contents(plan_offline(offline, pins))
    try:
        with tempfile.TemporaryDirectory(prefix="pip-gpu-") as scratch:
            plan, lock, aliases = Resolver(job, InstalledState(job, {}), Path(scratch), pins).resolve()
    except (NetworkError, InstallerError) as error:
        return unresolved(job, pins, error)
    return Contents(plan, aliases=aliases, versions={item.name: item.version for item in lock if item.version})


def unresolved(job: Job, pins: Mapping[str, Version], error: PipGpuError) -> Contents:
    """With no index, or one that lacks a package, the named frameworks can still be pinned: but never in place of a
    file that may know more, and never when the requirements are known to conflict."""
    plan = plan_offline(job.narrowed(job.machines, online=False), pins)
    if pins or not plan.choices or not (isinstance(error, NetworkError) or error.details.get("unlisted")):
        raise error
    why = error.message.splitlines()[0]
    return Contents(plan, gaps=(f"Only the named frameworks are pinned, since the rest could not be resolved. {why}",))


def locked(job: Job, pins: Mapping[str, Version]) -> Contents:
    if not uses_uv(job.target):
        raise UsageError(f"A lock needs Python 3.6 or later, not {job.target.python}.", "Leave out --lock.")
    with tempfile.TemporaryDirectory(prefix="pip-gpu-") as scratch:
        resolver = Resolver(job, InstalledState(job, {}), Path(scratch), pins)
        plan, lock, aliases = resolver.resolve()
    items = [_as_file(item) for item in lock]
    hashable = [item for item in items if item.version]
    with job.reporter.step("Collecting the hashes"):
        entries = [
            Entry(item.name, item.version, item.extras, _hashed(files, job), bool(item.files))
            for item, files in zip(hashable, resolver.files_of(hashable))
            if item.version
        ]
        doubts = resolver.doubts_about(
            [best for entry in entries if (best := resolver.catalogue.best(list(entry.files)))]
        )
    unhashable = tuple(item.direct for item in items if item.direct)
    plan = replace(plan, warnings=(*plan.warnings, *doubts))
    return Contents(plan, tuple(sorted(entries, key=lambda entry: entry.name)), unhashable, aliases)


def _as_file(item: Locked) -> Locked:
    """A URL of a wheel or a source archive can be hashed like any other file."""
    file = file_at(item.direct.url) if item.direct and not item.direct.editable else None
    return Locked(item.name or file.project, file.version, files=(file,)) if file else item


def _hashed(files: list[File], job: Job) -> tuple[File, ...]:
    """Wheels if there are any. Only a file whose index gives no hash has to be read."""
    allowed = {
        one
        for line in job.written_request.lines
        if line.name == files[0].project and line.specifier.contains(files[0].version, True)
        for one in line.hashes
    }
    wheels = [
        file for file in files if file.tags and (not allowed or not file.sha256 or f"sha256:{file.sha256}" in allowed)
    ]
    found = []
    for file in files if not wheels or {":all:", files[0].project} & set(job.sources.no_binary) else wheels:
        if not file.sha256 and (path := local_path(file.url)):
            file = replace(file, sha256=digest(path, "sha256"))
        elif not file.sha256:
            job.reporter.note(f"Reading {file.filename}: its index gives no hash")
            state = hashlib.sha256()
            for chunk in chunks(job.index.http.get(file.url, {"Accept-Encoding": "identity"})):
                state.update(chunk)
            file = replace(file, sha256=state.hexdigest())
        found.append(file)
    if any(one.startswith("sha256:") for one in allowed):
        found = [file for file in found if f"sha256:{file.sha256}" in allowed]
    if not found:
        raise InstallerError(f"No file of {files[0].project} {files[0].version} has a hash that the requirements give.")
    # A local mirror and the index may both have it; the index's address is good on other machines too.
    found.sort(key=lambda file: (file.filename, not local_path(file.url)))
    return tuple({(file.filename, file.sha256): file for file in found}.values())
