"""The CUDA compilers on this machine, and how many compiler jobs it can bear."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from pip_gpu.files import read_if_present
from pip_gpu.machines.model import SystemToolkit
from pip_gpu.machines.system import System
from pip_gpu.machines.toolkit import stated_version
from pip_gpu.model.cuda import numbers
from pip_gpu.process import run

_NVCC_SECONDS = 20
_CGROUPS = Path("/sys/fs/cgroup")


class Compilers(NamedTuple):
    """Where an nvcc can be had."""

    toolkits: Callable[[], tuple[SystemToolkit, ...]] = tuple  # those that have one, the likeliest first
    cuda_home: str = ""  # the user's own choice. No other toolkit is looked at then
    wheels: bool = True  # the sources may have NVIDIA's compiler wheels


def find_compilers(prefix: Path) -> Compilers:
    """`prefix` is that of the environment, which may be conda's. No nvcc is run until one is needed."""
    cuda_home = os.environ.get("CUDA_HOME", "")
    return Compilers(cache(partial(_toolkits, prefix, cuda_home)), cuda_home)


def _toolkits(prefix: Path, cuda_home: str) -> tuple[SystemToolkit, ...]:
    folders = {os.path.realpath(folder): folder for folder in reversed([cuda_home] if cuda_home else _places(prefix))}
    return tuple(filter(None, map(_toolkit_in, reversed(folders.values()))))


def _places(prefix: Path) -> list[str]:
    on_path = shutil.which("nvcc")
    named = (
        os.environ.get("CONDA_PREFIX"),
        os.environ.get("CUDA_PATH"),
        on_path and Path(on_path).resolve().parents[1],
    )
    return [str(place) for place in (prefix, *named, *sorted(Path("/usr/local").glob("cuda*"))) if place]


def _toolkit_in(folder: str) -> SystemToolkit | None:
    nvcc = shutil.which("nvcc", path=os.path.join(folder, "bin"))
    if not nvcc:
        return None
    if version := stated_version(folder, System()):
        return SystemToolkit(version, folder)
    match = re.search(r"release ([0-9]+\.[0-9]+)", run([nvcc, "--version"], _NVCC_SECONDS).stdout)
    return SystemToolkit(numbers(match[1]), folder) if match else None


def free_memory() -> int | None:
    """Return the bytes that this process may still take, within its container or job.

    None where the system does not say.
    """
    available = re.search(r"MemAvailable: +([0-9]+) kB", read_if_present(Path("/proc/meminfo")))
    return min([int(available[1]) << 10, *_left_in_cgroups()]) if available else None


def _left_in_cgroups() -> Iterator[int]:
    """Under each limit, from this process's own group up. Cached files give way, so they do not count as used."""
    for controller, path in re.findall(r"(?m)^[0-9]+:(memory|):/(.*)", read_if_present(Path("/proc/self/cgroup"))):
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controller / group
            limit = read_if_present(folder / ("memory.limit_in_bytes" if controller else "memory.max"))
            used = re.search(r"(?m)^(?:anon|total_rss) ([0-9]+)", read_if_present(folder / "memory.stat"))
            if limit.isdigit():
                yield int(limit) - (int(used[1]) if used else 0)


def processors() -> int:
    """List those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
