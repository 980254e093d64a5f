"""The wheel tags and environment markers of a target, which need not be this machine."""

from __future__ import annotations

from functools import cache

from packaging import tags

from pip_gpu.machines.model import Python, Target
from pip_gpu.model.cuda import Numbers, dotted

_LEGACY = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}


def _platform_tags(target: Target) -> list[str]:
    system, _, machine = (target.platform or "").partition("-")
    if system == "windows":
        return ["win_amd64"]
    if system == "macos":
        return list(tags.mac_platforms((15, 0), machine))
    return linux_platforms(target.glibc, machine)


def linux_platforms(glibc: Numbers | None, machine: str) -> list[str]:
    """List the platform tags that a Linux accepts, the most preferred first. One without glibc has musl."""
    found = []
    for minor in range(glibc[1] if glibc else 0, 4, -1):
        found += [f"manylinux_2_{minor}_{machine}", *([f"{_LEGACY[minor]}_{machine}"] if minor in _LEGACY else [])]
    return [*(found or (f"musllinux_1_{minor}_{machine}" for minor in (2, 1))), f"linux_{machine}"]


def tag_ranks(target: Target) -> dict[tags.Tag, int]:
    """List every tag that the target can install, numbered from the most preferred."""
    assert target.python
    return _tag_ranks(target.python, tuple(_platform_tags(target)))


@cache
def _tag_ranks(python: Python, platforms: tuple[str, ...]) -> dict[tags.Tag, int]:
    version = python.version[:2]
    interpreter = f"cp{version[0]}{version[1]}"
    supported = [
        *tags.cpython_tags(version, [interpreter + python.abi_flags], platforms),
        *tags.compatible_tags(version, interpreter, platforms),
    ]
    return {tag: rank for rank, tag in reversed(list(enumerate(supported)))}


def platform_markers(platform: str) -> dict[str, str]:
    """Return the environment markers that depend on the platform alone."""
    system, _, machine = platform.partition("-")
    return {
        "implementation_name": "cpython",
        "os_name": "nt" if system == "windows" else "posix",
        "platform_machine": "AMD64" if system == "windows" else machine,
        "platform_python_implementation": "CPython",
        "platform_system": "Darwin" if system == "macos" else system.title(),
        "sys_platform": {"windows": "win32", "macos": "darwin"}.get(system, system),
        "extra": "",
    }


def markers(target: Target) -> dict[str, str]:
    """Return the environment markers that a requirement's condition is evaluated with."""
    assert target.python
    full = dotted((*target.python.version, 0)[:3])
    return {
        **platform_markers(target.platform or ""),
        "implementation_version": full,
        "python_full_version": full,
        "python_version": dotted(target.python.version[:2]),
    }
