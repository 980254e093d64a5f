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
    """The toolkit that CuPy would use: a conda environment's own, the named one, nvcc's, then the usual place."""
    for record in sorted(prefix.glob("conda-meta/cuda*.json")) if prefix else ():
        if match := re.match(r"(?:cudatoolkit|cuda-nvrtc)-([0-9]+\.[0-9]+)", record.name):
            return SystemToolkit(numbers(match[1]), str(prefix))
    nvcc = shutil.which("nvcc")
    beside_nvcc = nvcc and str(Path(nvcc).resolve().parent.parent)
    for folder in filter(
        None, (os.environ.get("CUDA_PATH"), os.environ.get("CUDA_HOME"), beside_nvcc, "/usr/local/cuda")
    ):
        stated = read_if_present(Path(folder, "version.json")) or read_if_present(Path(folder, "version.txt"))
        if match := re.search(r'(?:"version"\s*:\s*"|CUDA Version )([0-9]+\.[0-9]+)', stated):
            return _toolkit_at(folder, numbers(match[1]))
        header = read_if_present(Path(folder, "include", "cuda_runtime_api.h"))
        if match := re.search(r"#define\s+CUDART_VERSION\s+([0-9]+)", header):
            return _toolkit_at(folder, from_api_version(int(match[1])))
    return None


def _toolkit_at(folder: str, version: Numbers) -> SystemToolkit:
    return SystemToolkit(version, folder, any(toolkit_files(folder, "nvrtc")))


def toolkit_files(folder: str, library: str) -> Iterator[Path]:
    """A library's files in a toolkit, a conda environment or a wheel's folder."""
    for pattern in (f"lib*/lib{library}.so*", f"bin/{library}64_*.dll", f"*/*/{library}64_*.dll"):
        yield from Path(folder).glob(pattern)
