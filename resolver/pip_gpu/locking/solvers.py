"""Dependency resolution: uv for any target, and a Python's own pip where that Python is too old for uv."""

from __future__ import annotations

import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.cuda import dotted
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import File
from pip_gpu.index.tools import UV_OLDEST_PYTHON, binary_options, failure, pip_command, uv_command
from pip_gpu.job import Job
from pip_gpu.machines.model import Target
from pip_gpu.process import run

TIME_LIMIT = 3600  # resolving can mean building source packages
_UV_GLIBCS = (17, 28, *range(31, 41))


class Conflict(Exception):
    """The requirements cannot all be met. Its text is the solver's explanation."""


class ResolvedPackage(NamedTuple):
    name: str  # empty for an editable project, which uv does not name
    version: Version | None = None
    direct: str = ""  # its line, when it comes from a URL or a folder
    file: File | None = None  # when the solver has already fetched it
    extras: str = ""  # with the brackets
    needed_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class SolverInput:
    requirements: Sequence[str]
    constraints: Sequence[str] = ()
    build_constraints: Sequence[str] = ()
    only_binary: Sequence[str] = ()
    preferences: Mapping[str, Version] = field(default_factory=dict)
    folders: Sequence[Path] = ()  # of stand-in wheels


def uses_uv(target: Target) -> bool:
    return bool(target.python and target.python.version >= UV_OLDEST_PYTHON)


def solve(puzzle: SolverInput, job: Job, scratch: Path) -> list[ResolvedPackage]:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    job.reporter.detail(f"Resolving {' '.join(puzzle.requirements[:40])}")
    return (_with_uv if uses_uv(job.target) else _with_pip)(puzzle, job, folder)


def write_lines(path: Path, lines: Sequence[str]) -> Path:
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def _uv_platform(target: Target) -> str:
    system, _, machine = (target.platform or "").partition("-")
    if system != "linux":
        return "x86_64-pc-windows-msvc" if system == "windows" else "aarch64-apple-darwin"
    if not target.glibc:
        return f"{machine}-unknown-linux-musl"
    return f"{machine}-manylinux_2_{max((n for n in _UV_GLIBCS if n <= target.glibc[1]), default=17)}"


def _with_uv(puzzle: SolverInput, job: Job, folder: Path) -> list[ResolvedPackage]:
    sources, target, environment = job.sources, job.target, job.environment
    assert target.python
    output = write_lines(folder / "solved.txt", [f"{name}=={version}" for name, version in puzzle.preferences.items()])
    arguments: list[str | Path] = [
        "pip",
        "compile",
        "-",
        "-o",
        output,
        "--no-header",
        "--annotation-style=line",
        "--no-sources",
    ]
    arguments.append("--no-strip-extras")
    arguments += [
        "--python",
        environment.executable if uses_uv(replace(target, python=environment.python)) else sys.executable,
    ]
    if not job.for_this_environment or target.glibc != (environment.glibc or None):
        arguments += ["--python-version", dotted(target.python.version), "--python-platform", _uv_platform(target)]
    arguments += ["-c", write_lines(folder / "constraints.txt", puzzle.constraints)]
    arguments += ["-b", write_lines(folder / "build.txt", puzzle.build_constraints)]
    arguments += binary_options(sources, puzzle.only_binary)
    arguments += ["--no-index"] * sources.no_index + ["--prerelease=allow"] * sources.pre
    command, env = uv_command(sources, *arguments, folders=puzzle.folders)
    result = run(command, TIME_LIMIT, env, stdin="\n".join(puzzle.requirements))
    if not result.ok:
        _, found, explanation = result.stderr.partition("No solution found")
        if found and not re.search(r"\b40[13]\b.*(Unauthorized|Forbidden)", explanation):
            raise Conflict(" ".join(re.sub(r"^.*\n\W*(cause:)?", "", explanation).partition("hint:")[0].split()))
        raise failure("Resolving the requirements", result)
    lines = (line.partition(" # via ") for line in output.read_text(encoding="utf-8").splitlines() if line.strip())
    return [_solved(line.strip())._replace(needed_by=tuple(via.split(", "))) for line, _, via in lines]


def _solved(line: str) -> ResolvedPackage:
    if pinned := re.fullmatch(r"([\w.-]+)(\[.*\])?==(\S+)", line):
        return ResolvedPackage(
            canonicalize_name(pinned[1]), Version(pinned[3]), extras=(pinned[2] or "").replace(" ", "")
        )
    named = re.match(r"([\w.-]+)(\[.*\])? @ ", line)
    return ResolvedPackage(canonicalize_name(named[1]) if named else "", direct=line)


def _with_pip(puzzle: SolverInput, job: Job, folder: Path) -> list[ResolvedPackage]:
    """Such a pip cannot resolve without downloading, so it builds the whole set of wheels."""
    python = job.target.python
    if not job.for_this_environment or not job.environment.site:
        raise UsageError(f"Resolving for Python {python} takes that Python's own pip.", "Name it with --python.")
    if any(line.startswith("-e ") for line in puzzle.requirements):
        raise UsageError(
            f"An editable install into Python {python} could not be rolled back.", "Install it without -e."
        )
    wheels = folder / "wheels"
    arguments: list[str | Path] = ["wheel", "-w", wheels, "--prefer-binary", "--use-pep517"]
    arguments += ["-r", write_lines(folder / "requirements.txt", puzzle.requirements)]
    arguments += ["-c", write_lines(folder / "constraints.txt", puzzle.constraints)]
    arguments += binary_options(job.sources, puzzle.only_binary)
    command, env = pip_command(job.sources, job.environment, *arguments, folders=puzzle.folders)
    result = run(command, TIME_LIMIT, env)
    if not result.ok:
        if "Retrying (" not in result.stderr and (missing := re.search(r"No matching distribution.*", result.stderr)):
            raise Conflict(missing[0])
        raise failure("Resolving the requirements", result)
    files = [File.named(path.name, path.as_uri(), size=path.stat().st_size) for path in sorted(wheels.iterdir())]
    return [ResolvedPackage(file.project, file.version, file=file) for file in files if file]
