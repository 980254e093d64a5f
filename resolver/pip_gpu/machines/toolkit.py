"""The CUDA toolkit that is installed on a machine."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from pip_gpu.machines.model import SystemToolkit
from pip_gpu.machines.system import System
from pip_gpu.model.cuda import Numbers, from_api_version, numbers


def find_toolkit(system: System, prefix: Path | None = None) -> SystemToolkit | None:
    """Return the toolkit that CuPy would use: that of the conda environment at `prefix`, or else the system's."""
    if prefix and (toolkit := _conda_toolkit(prefix, system)):
        return toolkit
    for folder in _toolkit_folders(system):
        if version := _version_in(folder, system):
            return SystemToolkit(version, folder, has_nvrtc=any(toolkit_files(folder, "nvrtc", system)))
    return None


def _conda_toolkit(prefix: Path, system: System) -> SystemToolkit | None:
    for record in system.find(prefix, "conda-meta/cuda*.json"):
        if match := re.match(r"(?:cudatoolkit|cuda-nvrtc)-([0-9]+\.[0-9]+)", Path(record).name):
            return SystemToolkit(numbers(match[1]), str(prefix))
    return None


def _toolkit_folders(system: System) -> list[str]:
    """Tell where a system toolkit may be, in the order to look."""
    folders = [system.environ.get("CUDA_PATH"), system.environ.get("CUDA_HOME")]
    on_path = system.which("nvcc")
    if on_path and (nvcc := system.file(on_path)):
        folders.append(str(Path(nvcc.real_path).parent.parent))
    folders.append("/usr/local/cuda")
    return [folder for folder in folders if folder]


def stated_version(folder: str, system: System) -> Numbers | None:
    """Return the version in a toolkit's version file."""
    stated = system.read(f"{folder}/version.json") or system.read(f"{folder}/version.txt")
    match = re.search(r'(?:"version"\s*:\s*"|CUDA Version )([0-9]+\.[0-9]+)', stated)
    return numbers(match[1]) if match else None


def _version_in(folder: str, system: System) -> Numbers | None:
    """Return the version of the toolkit in a folder, from its version file or else from the runtime's header."""
    if version := stated_version(folder, system):
        return version
    header = system.read(f"{folder}/include/cuda_runtime_api.h")
    if match := re.search(r"#define\s+CUDART_VERSION\s+([0-9]+)", header):
        return from_api_version(int(match[1]))
    return None


def toolkit_files(folder: str, library: str, system: System) -> Iterator[str]:
    """Return a library's files in a toolkit, a conda environment or a wheel's folder."""
    for pattern in (f"lib*/lib{library}.so*", f"bin/{library}64_*.dll", f"*/*/{library}64_*.dll"):
        yield from system.find(folder, pattern)
