"""`inspect`: from what the user names to a scan and its verdicts."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, replace
from typing import Any

from packaging.version import Version

from pip_gpu.binaries.inspection import Reading, Verdict, arch_names, judge_all, read_wheel, worst
from pip_gpu.binaries.measure import on_platform
from pip_gpu.binaries.scan import scan_installed
from pip_gpu.cuda import dotted
from pip_gpu.environment.distributions import installed
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.index.listings import File, best_wheel
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.job import Job
from pip_gpu.locking.catalogue import file_at
from pip_gpu.machines.tags import tag_ranks


@dataclass(frozen=True)
class Inspection:
    source: str
    reading: Reading
    verdicts: list[Verdict]

    def to_json(self) -> dict[str, Any]:
        found = self.reading.scan
        return {
            "schema": 1,
            "name": found.name,
            "version": found.version,
            "source": self.source,
            "cuda": dotted(found.cuda) or None,
            **arch_names(found.code()),
            "verdict": worst(self.verdicts),
            "verdicts": [
                {
                    "gpu": v.gpu.name,
                    "compute_capability": v.gpu.compute_capability,
                    **dict(list(v._asdict().items())[1:]),
                }
                for v in self.verdicts
            ],
            "libraries": [
                {"name": one.name, **arch_names(one.code), "strays": arch_names(one.strays)} for one in found.libraries
            ],
            "needs": list(found.needs),
            "requires": list(cuda_requirements(found.requires)),
            "sampled": found.sampled,
            "unread": list(found.unread),
            "cached": self.reading.cached,
            "bytes_read": self.reading.bytes_read,
            "size": self.reading.size,
        }


def cuda_requirements(requires: tuple[str, ...]) -> list[str]:
    lines = (line.partition(";")[0].strip() for line in requires if re.match(r"nvidia[-_]|cuda[-_]toolkit", line))
    return list(dict.fromkeys(lines))


def inspect(job: Job, full: bool, only_installed: bool = False) -> Inspection:
    """A bare name means what is installed, if it is; with a version, or for another system, it means the index's."""
    line, foreign = job.written_request.lines[0], False
    dist = installed(job.environment).get(line.name) if not line.url and job.for_this_environment else None
    if (
        dist
        and line.specifier.contains(dist.version, True)
        and (only_installed or not (line.specifier or job.options.upgrade))
    ):
        found, archive = scan_installed(dist, job.matrix.owner(dist.name), full)
        source, reading = str(dist.info), Reading(found, sum(archive.costs.values()), archive.bytes_read)
    elif only_installed:
        raise UsageError(f"{line.written} is not installed for {job.environment.executable}.")
    else:
        file = _linked(line) if line.url else _newest(line, job)
        # A wheel for another system is judged by its GPU code alone, unless the system was named.
        foreign = bool(job.options.platform and file.tags and not on_platform([file], job.target.platform or ""))
        with job.reporter.step(f"Reading {file.filename}"):
            source, reading = (
                file.filename,
                read_wheel(file, job.index.http, job.matrix, full, cache=not job.sources.no_cache),
            )
    hosts = [(host, job.target.windows_numbering(host)) for host in job.target.hosts]
    verdicts = judge_all(reading.scan, hosts, job.matrix)
    if foreign:
        verdicts = [one._replace(verdict="none", reason=f"it is not for {job.target.platform}") for one in verdicts]
    return Inspection(source, reading, verdicts)


def _linked(line: RequirementLine) -> File:
    name = os.path.basename(re.split(r"[?#]", line.url)[0])
    if not name.endswith((".whl", ".zip")):
        raise UsageError(f"{line.written} is not a wheel.", "Source code has no GPU code in it until it is built.")
    return file_at(line.url) or File("", Version("0"), name, line.url)


def _newest(line: RequirementLine, job: Job) -> File:
    """Plain `cupy` has no wheels, so it stands for the build that a plan would choose."""
    framework = job.matrix.owner(line.name)
    if framework and line.name not in framework.distributions:
        from pip_gpu.locking.offline import plan_offline

        pin = plan_offline(job.narrowed(job.machines, online=False)).pins[-1]
        line = replace(line, name=pin.name, specifier=pin.specifier)
    backend = (line.pin or "").partition("+")[2] or job.options.backend
    files = [file for file in job.index.files(line.name) if not backend or file.version.local == backend]
    if backend and not files and job.torch_index:
        files = job.index.files_at(f"{job.torch_index}/{backend}/{line.name}/", line.name)
    files = [file for file in files if line.pin or not file.yanked]
    ranks = tag_ranks(job.target)
    versions = line.specifier.filter({file.version for file in files}, prereleases=job.sources.pre or None)
    for version in sorted(versions, reverse=True):
        if wheel := best_wheel([file for file in files if file.version == version], ranks):
            return wheel
    if not files:
        raise UsageError(f"{line.name} is not installed, and the index does not have it.")
    raise NoFitError(
        f"There is no wheel of {line.written} for {job.target.software()}.", "Try --python-version or --platform."
    )
