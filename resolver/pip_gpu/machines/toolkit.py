"""The CUDA toolkit that is installed on this machine."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from pip_gpu.cuda import Numbers, from_api_version, numbers
from pip_gpu.files import read_if_present
from pip_gpu.machines.model import SystemToolkit


def find_toolkit(prefix: Path | None = None) -> SystemToolkit | None:
    """The toolkit that CuPy would use: that of the conda environment at `prefix`, or else the system's."""
    if prefix and (toolkit := _conda_toolkit(prefix)):
        return toolkit
    for folder in _toolkit_folders():
        if version := _version_in(folder):
            return SystemToolkit(version, folder, has_nvrtc=any(toolkit_files(folder, "nvrtc")))
    return None


def _conda_toolkit(prefix: Path) -> SystemToolkit | None:
    for record in sorted(prefix.glob("conda-meta/cuda*.json")):
        if match := re.match(r"(?:cudatoolkit|cuda-nvrtc)-([0-9]+\.[0-9]+)", record.name):
            return SystemToolkit(numbers(match[1]), str(prefix))
    return None


def _toolkit_folders() -> list[str]:
    """Where a system toolkit may be, in the order to look."""
    folders = [os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME")]
    if nvcc := shutil.which("nvcc"):
        folders.append(str(Path(nvcc).resolve().parent.parent))
    folders.append("/usr/local/cuda")
    return [folder for folder in folders if folder]


def stated_version(folder: str) -> Numbers | None:
    """The version in a toolkit's version file."""
    stated = read_if_present(Path(folder, "version.json")) or read_if_present(Path(folder, "version.txt"))
    match = re.search(r'(?:"version"\s*:\s*"|CUDA Version )([0-9]+\.[0-9]+)', stated)
    return numbers(match[1]) if match else None


def _version_in(folder: str) -> Numbers | None:
    """The version of the toolkit in a folder, from its version file or else from the runtime's header."""
    if version := stated_version(folder):
        return version
    header = read_if_present(Path(folder, "include", "cuda_runtime_api.h"))
    if match := re.search(r"#define\s+CUDART_VERSION\s+([0-9]+)", header):
        return from_api_version(int(match[1]))
    return None


def toolkit_files(folder: str, library: str) -> Iterator[Path]:
    """A library's files in a toolkit, a conda environment or a wheel's folder."""
    for pattern in (f"lib*/lib{library}.so*", f"bin/{library}64_*.dll", f"*/*/{library}64_*.dll"):
        yield from Path(folder).glob(pattern)
