"""The glibc of Linux distributions."""

from __future__ import annotations

from functools import cache

from pip_gpu.files import read_data
from pip_gpu.model.cuda import Numbers, numbers


@cache
def glibc_by_distribution() -> dict[str, Numbers]:
    """Read data/systems.toml, whose keys are such as `ubuntu22.04` and `bookworm`."""
    return {name: numbers(glibc) for name, glibc in read_data("systems.toml")["glibc"].items()}
