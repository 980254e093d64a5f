"""The CUDA libraries under the frameworks: which are missing, and which are shadowed."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pip_gpu.building.helpers import distribution
from pip_gpu.checks.causes import Cause
from pip_gpu.cuda import Numbers, dotted, numbers
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.machines.toolkit import toolkit_files
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.rows import Build, as_version
from pip_gpu.process import run

_SHARED_LIBRARY = re.compile(r"nvidia/.*/(lib(?:cu|nv|nccl)[\w-]+\.so\.[0-9]+)$")


def system_folders() -> list[str]:
    return [folder for folder in os.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


@cache
def _registered() -> str:
    return run(["/sbin/ldconfig", "-p"], 5).stdout


def runtime_cuda(build: Build, history: InstalledState) -> tuple[Numbers, bool]:
    """The CUDA of the libraries that a build without its own would load, and whether they are wheels."""
    if version := history.nvrtc_version(history.major_of(build)):
        return version, True
    toolkit, usable = history.job.target.toolkit, history.matrix.frameworks[build.framework].distributions[build.name]
    fits = toolkit and toolkit.version[0] == history.major_of(build) and (as_version(toolkit.version) in usable)
    return (toolkit.version if toolkit and fits else ()), False


def missing(dist: Distribution, build: Build, framework: Framework, history: InstalledState) -> Iterator[str]:
    """Evidence for each thing that a framework needs from CUDA and would not find."""
    matrix, installed, major = history.matrix, history.installed, history.major_of(build)
    cuda, wheels = runtime_cuda(build, history)
    toolkit = history.job.target.toolkit
    root = toolkit.path if toolkit and toolkit.version[0] == major else None

    def on_system(library: str) -> bool:
        if root and any(toolkit_files(root, library)):
            return True
        listed = [name for folder in system_folders() if os.path.isdir(folder) for name in os.listdir(folder)]
        versioned = f"lib{library}.so.{major}" if library.startswith(("nvrtc", "cublas")) else f"lib{library}.so"
        return any(name.startswith(versioned) for name in listed) or versioned in _registered()

    linked = [
        name for name in framework.libraries if name not in ("cudart", "cupti", "nvcc")
    ]  # linked statically, optional, a program
    if absent := [
        name for name in linked if matrix.library_wheel(name, major) not in installed and not on_system(name)
    ]:
        yield f"{dist} needs the CUDA {major} libraries {', '.join(absent)}, and neither wheels nor a toolkit has them."
        return
    if framework.name != "cupy":  # the rest is how CuPy looks for things
        return
    if not wheels and not on_system("nvrtc-builtins"):
        yield f"The toolkit's NVRTC, which {dist} uses, has no libnvrtc-builtins beside it."
    runtime = installed.get(matrix.library_wheel("cudart", major))
    has_headers = runtime and (dist.version.major >= 14 or runtime.version.release[:2] == cuda)
    if (
        cuda >= (12, 2)
        and not has_headers
        and not (root and os.path.exists(os.path.join(root, "include", "vector_types.h")))
    ):
        yield f"{dist} needs the CUDA {dotted(cuda)} runtime's headers, and neither a wheel nor a toolkit has them."
    helpers = [rule.helper for rule in framework.rules if rule.helper and rule.selects(build)]
    if wheels and helpers and distribution(helpers[0]) not in installed and not on_system("nvrtc"):
        yield f"{dist} does not look in the library wheels, and nothing loads them for it."


def shadows(history: InstalledState) -> Iterator[Cause]:
    """Older copies of the wheels' libraries, in folders that the system's loader reads first."""
    prefix = history.job.environment.prefix
    conda = [str(prefix / "lib")] if (prefix / "conda-meta").is_dir() else []
    folders = [folder for folder in (*system_folders(), *conda) if os.path.isdir(folder)]
    ours = {
        match[1]: (dist, dist.root / name)
        for dist in history.installed.values()
        if folders and is_library(dist.name)
        for name in dist.record
        if (match := _SHARED_LIBRARY.match(name))
    }
    for folder in dict.fromkeys(folders):
        older = [
            (name, dist) for name, (dist, path) in sorted(ours.items()) if _is_older(Path(folder, name), dist, path)
        ]
        if not older:
            continue
        name, dist = older[0]
        more = f", and {len(older) - 1} more" if len(older) > 1 else ""
        if folder in system_folders():
            rest = ":".join(other for other in system_folders() if other != folder)
            command, via = (
                f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH",
                "LD_LIBRARY_PATH",
            )
        else:
            command, via = f"conda remove -p {shlex.quote(str(prefix))} {_conda_owner(prefix, name)}", "conda"
        evidence = f"{os.path.realpath(Path(folder, name))} is loaded through {via} in place of {dist}{more}."
        yield Cause("library-conflict", evidence, f"Run: {command}", command=command)


def _is_older(other: Path, dist: Distribution, ours: Path) -> bool:
    """Toolkits put the full version in the real file's name. Without one, any different file is suspect."""
    with suppress(OSError, ValueError):
        version = numbers(os.path.realpath(other).rpartition(".so.")[2])
        if not other.exists() or other.samefile(ours):
            return False
        return (
            version < dist.version.release[: len(version)]
            if len(version) > 2
            else other.stat().st_size != ours.stat().st_size
        )
    return False


def _conda_owner(prefix: Path, library: str) -> str:
    records = (path for path in sorted(prefix.glob("conda-meta/*.json")) if re.match("cu|libcu|libnv|nccl", path.name))
    owner = next((path for path in records if f"lib/{library}" in path.read_text(errors="replace")), None)
    return owner.name.rsplit("-", 2)[0] if owner else "cudatoolkit"


def foreign_cuda_path(dist: Distribution, build: Build, history: InstalledState) -> Iterator[Cause]:
    """Before 14, CuPy takes headers from CUDA_PATH; so does any CuPy that has no library wheels."""
    toolkit, path = history.job.target.toolkit, os.environ.get("CUDA_PATH")
    relies = dist.version.major < 14 or not runtime_cuda(build, history)[1]
    if path and toolkit and toolkit.path == path and toolkit.version[0] != build.cuda[0] and relies:
        evidence = f"CUDA_PATH names toolkit {dotted(toolkit.version)}, and {dist} is for CUDA {build.cuda[0]}."
        yield Cause("library-conflict", evidence, "Run: unset CUDA_PATH", command="unset CUDA_PATH")
