"""The host's part of a build: a C++ compiler, Python's headers, an nvcc, and the memory for the jobs."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pip_gpu import shell
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import NoFitError
from pip_gpu.machines.compilers import free_memory, processors
from pip_gpu.machines.model import Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Arch, Code, Support, dotted
from pip_gpu.process import run
from pip_gpu.rules.source import SourceBuild, how_to_get_nvcc

_SECONDS = 20
_NEWEST_GCC = 20  # that is looked for under a name of its own
_GIGABYTE = 1 << 30
_VSWHERE = "Microsoft Visual Studio/Installer/vswhere.exe"


class Toolchain(NamedTuple):
    """The variables that choose the host compiler and the number of jobs, and what is wrong with the user's own."""

    variables: dict[str, str]
    warnings: list[str]


def check_toolchain(build: SourceBuild, environment: Environment, target: Target, matrix: Matrix) -> Toolchain:
    """Raises NoFitError, with the command that gets it, for anything that this machine lacks."""
    if not build.recipe.compiles:
        return Toolchain({}, [])
    host = _visual_studio(build) if os.name == "nt" else _host_compiler(build)
    _require_headers(build, environment)
    _require_nvcc(build)
    jobs = _jobs(build)
    warnings = [*host.warnings, *_about_cuda_home(build), *_about_architectures(build, target, matrix), *jobs.warnings]
    return Toolchain({**host.variables, **jobs.variables}, warnings)


def _lacking(build: SourceBuild, what: str, fix: str) -> NoFitError:
    message = f"{build.name} has to be compiled, since {build.why}. That takes {what}."
    return NoFitError(
        f"{message}\nNothing was changed.", fix, limit=f"compiling {build.name} takes {what}", alternatives=[]
    )


def _require_nvcc(build: SourceBuild) -> None:
    compiler = build.compiler
    if compiler and compiler.is_lacking and not compiler.home:
        for_torch = f", to go with torch {build.torch}" if build.torch else ""
        what = f"the nvcc of CUDA {compiler.cuda[0]}{for_torch}, and neither this machine nor the sources have it"
        raise _lacking(build, what, how_to_get_nvcc(compiler.cuda, with_libraries=not build.torch))


def _require_headers(build: SourceBuild, environment: Environment) -> None:
    if build.torch and not (environment.headers / "Python.h").is_file():
        version = dotted(environment.python.version[:2])
        fix = _installing(f"python{version}-dev", f"python{version}-devel", f"python={version}")
        raise _lacking(build, f"Python's headers, and there is no Python.h in {environment.headers}", fix)


def _installing(debian: str, fedora: str, conda: str) -> str:
    if shutil.which("dnf") and not shutil.which("apt-get"):
        return f"Run: dnf install {fedora}"
    if os.environ.get("CONDA_PREFIX") and not (hasattr(os, "geteuid") and os.geteuid() == 0):
        return f"Run: conda install -c conda-forge {conda}"
    return f"Run: apt-get install {debian}"


def _visual_studio(build: SourceBuild) -> Toolchain:
    """setuptools and CMake find it by themselves."""
    if not shutil.which("cl") and not Path(os.environ.get("PROGRAMFILES(X86)", ""), _VSWHERE).exists():
        workload = '--override "--passive --add Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
        fix = f"Run: winget install Microsoft.VisualStudio.2022.BuildTools {workload}"
        raise _lacking(build, "Microsoft's C++ compiler, which is not installed", fix)
    return Toolchain({"DISTUTILS_USE_SDK": "1"} if shutil.which("cl") else {}, [])


def _host_compiler(build: SourceBuild) -> Toolchain:
    """Take the user's CC and CXX; else the usual compiler; else a g++ of another major, if nvcc or torch needs it."""
    named = {name: os.environ[name] for name in ("CC", "CXX") if os.environ.get(name)}
    if named:
        return Toolchain({}, list(_about_named_compilers(named, build)))
    usual = next(filter(shutil.which, ("g++", "c++")), "")
    if usual and _suits(usual, build):
        return Toolchain({}, [])
    majors = [major for major in reversed(build.gcc) if major <= _NEWEST_GCC]
    for major in majors:
        if shutil.which(f"g++-{major}") and shutil.which(f"gcc-{major}"):
            return Toolchain({"CC": f"gcc-{major}", "CXX": f"g++-{major}", "CUDAHOSTCXX": f"g++-{major}"}, [])
    if not usual:
        raise _lacking(
            build, "a C++ compiler, and there is none on PATH", _installing("g++", "gcc-c++", "cxx-compiler")
        )
    wanted = min(max(build.gcc[-1] if build.gcc else 0, build.gcc.start), 12)
    fix = _installing(f"g++-{wanted}", f"gcc-toolset-{wanted} && scl enable gcc-toolset-{wanted} bash", f"gxx={wanted}")
    raise _lacking(build, f"{_gcc_range(build)}, and this machine's is {_gcc_major(usual)}", fix)


def _about_named_compilers(named: dict[str, str], build: SourceBuild) -> Iterator[str]:
    for variable, command in named.items():
        program = next(iter(_words(command)), "")
        if not shutil.which(program):
            yield f"{variable} names {command}, which is not there. Run: {shell.unset(variable)}"
        elif not _suits(command, build):
            yield f"{variable} names gcc {_gcc_major(command)}, and compiling {build.name} takes {_gcc_range(build)}."


def _words(command: str) -> list[str]:
    """As in `ccache gcc`."""
    try:
        return shlex.split(command)
    except ValueError:
        return [command]


def _suits(command: str, build: SourceBuild) -> bool:
    major = _gcc_major(command)
    flags = os.environ.get("NVCC_PREPEND_FLAGS", "") + os.environ.get("NVCC_APPEND_FLAGS", "")
    return not major or major in build.gcc or (major > build.gcc.start and "allow-unsupported-compiler" in flags)


@cache
def _gcc_major(command: str) -> int:
    """0 for another compiler."""
    said = run([*_words(command), "--version"], _SECONDS).stdout
    version = re.search(r"\) ([0-9]+)\.[0-9]+", said)
    return int(version[1]) if version and "clang" not in said else 0


def _gcc_range(build: SourceBuild) -> str:
    lowest, highest = build.gcc.start, build.gcc.stop - 1
    if highest > _NEWEST_GCC:
        return f"gcc {lowest} or newer"
    return f"gcc {lowest} to {highest}" if lowest else f"gcc {highest} or older"


def _about_cuda_home(build: SourceBuild) -> Iterator[str]:
    compiler = build.compiler
    if compiler and compiler.is_lacking:
        has_nvcc = shutil.which("nvcc", path=os.path.join(compiler.home, "bin"))
        fault = f"has CUDA {dotted(compiler.cuda)}, of another major than is needed" if has_nvcc else "has no nvcc"
        yield (
            f"CUDA_HOME names {compiler.home}, which {fault}, so compiling {build.name} will probably fail. "
            f"To let pip-gpu choose, run: {shell.unset('CUDA_HOME')}"
        )


def _about_architectures(build: SourceBuild, target: Target, matrix: Matrix) -> Iterator[str]:
    """Warn about the user's list of architectures.

    Only a list of numbers is judged. torch also takes names, such as Ampere.
    """
    listed = os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    if not build.compiler or not build.torch or not re.fullmatch(r"([0-9]{1,2}\.[0-9][af]?(\+PTX)?[; ]*)+", listed):
        return
    entries = re.findall(r"([0-9]+)\.([0-9])([af]?)(\+PTX)?", listed)
    wants_ptx = {Arch((int(major), int(minor)), suffix): bool(ptx) for major, minor, suffix, ptx in entries}
    code, cuda = Code(tuple(wants_ptx), tuple(filter(wants_ptx.get, wants_ptx))), build.compiler.cuda
    known = {arch.capability for arch in matrix.toolkit(cuda).targets}
    for arch in (arch for arch in code.sass if arch.capability not in known):
        yield f"TORCH_CUDA_ARCH_LIST has {dotted(arch.capability)}, which nvcc {dotted(cuda)} cannot compile for."
    for gpu in {gpu.capability: gpu for gpu in target.gpus}.values():
        if gpu.capability and code.support(gpu.capability, cuda) is Support.NONE:
            yield f"TORCH_CUDA_ARCH_LIST is {listed}, so {build.name} will have no code for {gpu}."


def _jobs(build: SourceBuild) -> Toolchain:
    """Build tools start a job for each processor, and more than the memory holds get killed."""
    free, named = free_memory(), os.environ.get("MAX_JOBS", "")
    fitting = max(1, free // (build.job_memory * _GIGABYTE)) if free else processors() // 2 or 1
    jobs = int(named) if named.isdecimal() else min(fitting, processors())
    warnings = []
    if named and not named.isdecimal():
        warnings.append(f"MAX_JOBS is {named!r}, which is not a number, so torch will start a job for each processor.")
    elif free and jobs > fitting:
        warnings.append(f"MAX_JOBS is {jobs}, and the free memory holds {fitting} of {build.name}'s compiler jobs.")
    return Toolchain(dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(jobs)), warnings)
