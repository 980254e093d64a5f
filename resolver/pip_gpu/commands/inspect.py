"""`inspect`: from what the user names to a scan and its verdicts."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pip_gpu.binaries.cache import Effort, Reading, read_wheel
from pip_gpu.binaries.measure import on_platform, row_of, stricter
from pip_gpu.binaries.scan import SAMPLE_BUDGET, scan_installed
from pip_gpu.commands.machines import find_environment, load_target
from pip_gpu.commands.request import request_for, torch_index_root
from pip_gpu.commands.sources import read_online
from pip_gpu.environment.distributions import Distribution, installed
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.index.listings import File, Index, best_wheel, file_at
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import tag_ranks
from pip_gpu.matrix.framework import Framework, unknown_extension
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row, matches
from pip_gpu.model.cuda import Code, Library, dotted
from pip_gpu.reporter import Reporter
from pip_gpu.rules.verdicts import Verdict, judge, worst
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.offline import plan_offline


@dataclass(frozen=True)
class Inspection:
    """What a wheel holds, and how it runs on each GPU of the target."""

    source: str
    reading: Reading
    verdicts: list[Verdict]
    torch: str  # the releases of torch that it needs; empty if it needs none
    essential: tuple[str, ...]  # patterns for the libraries that it cannot work without, where that is known

    def matters(self, library: Library) -> bool:
        """Tell whether a verdict rests on a library."""
        return matches(library.name, self.essential) or any(library.name in one.libraries for one in self.verdicts)

    @property
    def cuda_requirements(self) -> list[str]:
        """The library wheels that it asks for."""
        requires = (
            line for line in self.reading.scan.metadata.requires if re.match(r"nvidia[-_]|cuda[-_]toolkit", line)
        )
        return list(dict.fromkeys(line.partition(";")[0].strip() for line in requires))

    def to_json(self) -> dict[str, Any]:
        """Return what `inspect --json` prints."""
        metadata, facts = self.reading.scan.metadata, self.reading.scan.facts
        return {
            "schema": 1,
            "name": metadata.name,
            "version": metadata.version,
            "source": self.source,
            "cuda": dotted(facts.cuda) or None,
            **_arch_names(facts.common_code()),
            "verdict": worst(self.verdicts),
            "verdicts": [
                {**one._asdict(), "gpu": one.gpu.name, "compute_capability": one.gpu.compute_capability}
                for one in self.verdicts
            ],
            "libraries": [
                {"name": one.name, **_arch_names(one.code), "strays": _arch_names(one.strays)}
                for one in facts.libraries
            ],
            "torch": self.torch or None,
            "needs": list(facts.needs),
            "requires": self.cuda_requirements,
            "sampled": facts.sampled,
            "unread": list(facts.unread),
            "cached": self.reading.cached,
            "bytes_read": self.reading.bytes_read,
            "size": self.reading.size,
        }


def _arch_names(code: Code) -> dict[str, list[str]]:
    return {"sass": list(map(str, code.sass)), "ptx": list(map(str, code.ptx))}


def inspect(subject: str, options: Options, reporter: Reporter, full: bool, only_installed: bool) -> Inspection:
    """Judge a wheel.

    A bare name means what is installed, if it is; with a version, or for another system, it means the index's.
    """
    matrix, environment = load_matrix(options.matrix), find_environment(options)
    written, sources = read_online([subject], options, environment)
    line, target = written.lines[0], load_target(options, matrix, environment, reporter)
    budget = None if full else SAMPLE_BUDGET
    if only_installed or not (line.specifier or options.upgrade):
        if dist := _installed(line, environment, target):
            found, archive = scan_installed(dist.files, matrix.owner(dist.name), budget)
            reading = Reading(found, sum(archive.costs.values()), archive.bytes_read)
            return _judged(str(dist.info), reading, target, matrix)
        if only_installed:
            raise UsageError(f"{line.written} is not installed for {environment.executable}.")

    index = Index(sources)
    if line.url:
        file = _linked(line)
    else:
        build = _as_build(line, options, target, matrix)
        file = _newest(build, options, index, target, matrix)
    with reporter.step(f"Reading {file.filename}"):
        reading = read_wheel(file, index, matrix.owner(file.project), Effort.WHOLE if full else Effort.SAMPLE)
    inspection = _judged(file.filename, reading, target, matrix, file.version.local or "")
    # A wheel for another system is judged by its GPU code alone, unless the system was named.
    if options.platform and file.tags and not on_platform([file], target.platform or ""):
        verdicts = [
            one._replace(verdict="none", reason=f"it is not for {target.platform}") for one in inspection.verdicts
        ]
        return replace(inspection, verdicts=verdicts)
    return inspection


def _judged(source: str, reading: Reading, target: Target, matrix: Matrix, label: str = "") -> Inspection:
    """Some publishers put the `label` into a wheel's file name alone."""
    found, name, version = reading.scan, canonicalize_name(reading.scan.metadata.name), Version("0")
    with suppress(InvalidVersion):
        version = Version(found.metadata.version)
        version = Version(f"{version.public}+{label}") if label else version
    platform, framework = target.platform or "", matrix.owner(name) or unknown_extension(name, optional=False)
    essential = (one for rule in framework.rules_for(version, platform, "nvidia", ()) for one in rule.essential)
    verdicts = judge(name, version, found.exact_facts(matrix), target, matrix)
    row = row_of(found, version, platform, framework, matrix)
    return Inspection(source, reading, verdicts, _torch_of(row, framework, platform), tuple(essential))


def _torch_of(row: Row, framework: Framework, platform: str) -> str:
    """By its metadata, its label, its symbols and what its publisher says."""
    stated = framework.stated_tie(row.versions[0], platform)
    ties = [need.specifier for need in (*row.requires, stated or row.needs) if need and need.name == "torch"]
    if not ties:
        return f"none (its add-on for torch is probably built for torch{row.likely})" if row.likely else ""
    likely = f" (probably built for torch{row.likely})" if row.likely and not stated else ""
    return f"torch{reduce(stricter, ties)}{likely}"


def _installed(line: RequirementLine, environment: Environment, target: Target) -> Distribution | None:
    dist = installed(environment).get(line.name) if not line.url and environment.serves(target) else None
    return dist if dist and line.specifier.contains(dist.version, prereleases=True) else None


def _linked(line: RequirementLine) -> File:
    name = os.path.basename(re.split(r"[?#]", line.url)[0])
    if not name.endswith((".whl", ".zip")):
        raise UsageError(f"{line.written} is not a wheel.", "Source code has no GPU code in it until it is built.")
    return file_at(line.url) or File("", Version("0"), name, line.url)


def _as_build(line: RequirementLine, options: Options, target: Target, matrix: Matrix) -> RequirementLine:
    """Replace a name that has no wheels, such as plain `cupy`, by the build that a plan would choose."""
    framework = matrix.owner(line.name)
    if not framework or framework.extension or line.name in framework.distributions:
        return line
    given = selection_input(
        request_for(WrittenRequest((line,)), options, target, matrix), InstalledState(target, matrix)
    )
    pin = plan_offline(given, torch_index=False).pins[-1]
    return replace(line, name=pin.name, specifier=pin.specifier)


def _newest(line: RequirementLine, options: Options, index: Index, target: Target, matrix: Matrix) -> File:
    files = [file for file in _published(line, options, index, matrix) if line.pin or not file.yanked]
    if not files:
        raise UsageError(f"{line.name} is not installed, and the index does not have it.")
    versions = line.specifier.filter({file.version for file in files}, prereleases=index.sources.prereleases(line.name))
    for version in sorted(versions, reverse=True):
        if wheel := best_wheel([file for file in files if file.version == version], tag_ranks(target)):
            return wheel
    raise NoFitError(
        f"There is no wheel of {line.written} for {target.software()}.", "Try --python-version or --platform."
    )


def _published(line: RequirementLine, options: Options, index: Index, matrix: Matrix) -> list[File]:
    """Return a project's files; for a labelled build that the sources lack, those on PyTorch's index."""
    backend = (line.pin or "").partition("+")[2] or options.backend
    files = [file for file in index.files(line.name) if not backend or file.version.local == backend]
    root = torch_index_root(options, matrix, index.sources.no_index)
    return index.files_at(f"{root}/{backend}/{line.name}/", line.name) if backend and root and not files else files
