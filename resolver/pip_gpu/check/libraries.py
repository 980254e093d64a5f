"""The CUDA libraries under the frameworks: which are missing, and which are shadowed."""

from __future__ import annotations

import glob
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pip_gpu import shell
from pip_gpu.building.helpers import LOADER_PREFIX
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.machines.model import Target
from pip_gpu.machines.system import System
from pip_gpu.machines.toolkit import toolkit_files
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import numbers
from pip_gpu.model.libraries import is_library
from pip_gpu.model.reason import Reason

_NOT_LOADED = ("cudart", "cupti", "nvcc")  # linked statically; optional; a program
_SHARED_LIBRARY = re.compile(r"nvidia/.*/(lib(?:cu|nv|nccl|npp)[\w-]*\.so\.[0-9.]+)$")


def _library_path(system: System) -> list[str]:
    return [folder for folder in system.environ.get("LD_LIBRARY_PATH", "").split(":") if folder]


def _is_loadable(file_name: str, system: System, more_folders: Sequence[str] = ()) -> bool:
    """Tell whether a library whose name starts so is on LD_LIBRARY_PATH, or known to the loader."""
    folders = [*_library_path(system), *more_folders]
    is_on_path = any(system.find(folder, f"{glob.escape(file_name)}*") for folder in folders)
    return is_on_path or file_name in system.registered_libraries


def toolkit_root(major: int, target: Target) -> str | None:
    """Return the folder of the system's toolkit, if that is of this CUDA major."""
    toolkit = target.toolkit
    return toolkit.path if toolkit and toolkit.version[0] == major else None


def is_on_system(library: str, major: int, state: InstalledState) -> bool:
    """Tell whether a library is in the system's toolkit, on LD_LIBRARY_PATH, or known to the loader."""
    root = toolkit_root(major, state.target)
    if root and any(toolkit_files(root, library, state.system)):
        return True
    is_versioned_as_cuda = library.startswith(("nvrtc", "cublas"))
    return _is_loadable(f"lib{library}.so.{major}" if is_versioned_as_cuda else f"lib{library}.so", state.system)


def is_installed_on_system(file_name: str, state: InstalledState) -> bool:
    """Tell whether the system's loader would find a library whose name starts so, or a conda environment has one."""
    conda = [str(dist.root.parents[1]) for dist in list(state.distributions.values())[:1]]
    return _is_loadable(file_name, state.system, conda)


def missing(dist: Distribution, build: Candidate, state: InstalledState) -> Reason | None:
    """Return the libraries that a framework needs from CUDA and would find nowhere."""
    major = state.cuda_major(build)
    needed = [name for name in state.framework_of(dist).libraries if name not in _NOT_LOADED]
    not_as_wheels = [name for name in needed if state.matrix.library_wheel(name, major) not in state.distributions]
    absent = ", ".join(name for name in not_as_wheels if not is_on_system(name, major, state))
    evidence = f"needs the CUDA {major} libraries {absent}, and neither wheels nor a toolkit has them"
    return Reason.about(dist, "missing-cuda-library", evidence) if absent else None


def out_of_reach(dist: Distribution, build: Candidate, state: InstalledState) -> Reason | None:
    """Find the library wheels that a framework does not look in, while it lacks the loader that makes up for that."""
    framework, major = state.framework_of(dist), state.cuda_major(build)
    rules = framework.rules_for(build.version, state.target.platform or "", build.facts.vendor, build.facts.cuda)
    if not any(rule.preloads_for for rule in rules) or f"{LOADER_PREFIX}{dist.name}" in state.distributions:
        return None
    needed = [name for name in build.unsearched if name not in _NOT_LOADED]
    as_wheels = [name for name in needed if state.matrix.library_wheel(name, major) in state.distributions]
    unseen = ", ".join(name for name in as_wheels if not is_on_system(name, major, state))
    evidence = f"does not look in the wheels of {unseen}, and nothing loads them for it"
    return Reason.about(dist, "missing-cuda-library", evidence) if unseen else None


def shadows(state: InstalledState, prefix: Path) -> Iterator[Reason]:
    """Find older copies of the wheels' libraries, in folders that the system's loader reads first."""
    system = state.system
    conda = [str(prefix / "lib")] if (prefix / "conda-meta").is_dir() else []
    folders = list(filter(system.file, dict.fromkeys([*_library_path(system), *conda])))
    wheels = in_wheels(state) if folders else {}
    for folder in folders:
        older = [
            (name, dist) for name, (dist, path) in wheels.items() if _is_older(Path(folder, name), dist, path, system)
        ]
        if older:
            yield _shadowing(folder, older, prefix, system)


def in_wheels(state: InstalledState) -> dict[str, tuple[Distribution, Path]]:
    """Return the shared libraries of the installed library wheels, by their file names."""
    found = {}
    for dist in (dist for name, dist in state.distributions.items() if is_library(name)):
        for match in filter(None, map(_SHARED_LIBRARY.match, dist.record)):
            found[match[1]] = dist, dist.root / match[0]
    return {name: found[name] for name in sorted(found)}


def _shadowing(folder: str, older: list[tuple[str, Distribution]], prefix: Path, system: System) -> Reason:
    name, dist = older[0]
    if folder in _library_path(system):
        rest = ":".join(other for other in _library_path(system) if other != folder)
        through = "LD_LIBRARY_PATH"
        command = f"export LD_LIBRARY_PATH={shlex.quote(rest)}" if rest else "unset LD_LIBRARY_PATH"
    else:
        through = "conda"
        command = shell.join(["conda", "remove", "-p", str(prefix), _conda_owner(prefix, name)])
    more = f", and {len(older) - 1} more" if len(older) > 1 else ""
    loaded = system.file(Path(folder, name))
    evidence = f"{loaded.real_path if loaded else name} is loaded through {through} in place of {dist}{more}"
    return Reason.of_machine("library-conflict", evidence, command)


def _is_older(path: Path, dist: Distribution, in_wheel: Path, system: System) -> bool:
    """Toolkits put the full version in the real file's name. Without one, any different file is suspect."""
    other = system.file(path)
    ours = system.file(in_wheel) if other else None
    if not other or not ours or other == ours:
        return False
    with suppress(ValueError):
        version = numbers(other.real_path.rpartition(".so.")[2])
        return version < dist.version.release[: len(version)] if len(version) > 2 else other.size != ours.size
    return False


def _conda_owner(prefix: Path, library: str) -> str:
    records = (path for path in sorted(prefix.glob("conda-meta/*.json")) if re.match("cu|libcu|libnv|nccl", path.name))
    owner = next((path for path in records if f"lib/{library}" in path.read_text(errors="replace")), None)
    return owner.name.rsplit("-", 2)[0] if owner else "cudatoolkit"
