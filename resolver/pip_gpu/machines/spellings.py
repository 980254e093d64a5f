"""Loosely written drivers, platforms and versions."""

from __future__ import annotations

import re

from pip_gpu.cuda import Numbers, dotted, numbers
from pip_gpu.errors import UsageError
from pip_gpu.machines.model import Python
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.rows import PLATFORMS

_PLATFORM_WORDS = {
    "linux-aarch64": r"(linux[-_/])?aarch64|linux[-_/]arm64",
    "linux-x86_64": r"linux([-_/](x86[-_]64|amd64|x64))?",
    "windows-x86_64": r"win(dows|32|64)?([-_/](x86[-_]64|amd64|x64))?",
    "macos-arm64": r"(mac(os)?|darwin|osx)([-_/](arm64|aarch64))?",
}


def driver(text: str) -> str:
    spelled = re.sub(r"^(r|v|nvidia-driver-)", "", text.strip().lower())
    if re.fullmatch(r"[1-9][0-9]{2,3}(\.[0-9]{1,3}){0,2}", spelled):
        return spelled
    if match := re.fullmatch(r"(?:cu(?:da)?[ -]?)?([0-9]{1,2})(?:\.([0-9])(?:\.[0-9]+)?)?", spelled):
        branch = load_matrix().toolkit((int(match[1]), int(match[2] or 0))).driver.linux.split(".")[0]
        raise UsageError(
            f"{text} is a CUDA version, not a driver version.",
            f"The driver that comes with it is --driver {branch}. For a system toolkit, use --toolkit.",
        )
    raise UsageError(f"{text!r} is not a driver version.", "Write it as nvidia-smi does: 535 or 535.230.02.")


def cuda(text: object) -> Numbers:
    match = re.fullmatch(r"(?:cuda[ -]?)?([0-9]{1,2}\.[0-9]{1,2})(\.[0-9]+)?", str(text).strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a CUDA version such as 11.8.")
    return numbers(match[1])


def platform(text: str) -> str:
    for name, pattern in _PLATFORM_WORDS.items():
        if re.fullmatch(pattern, text.strip().lower()):
            return name
    raise UsageError(f"Unknown platform {text!r}.", f"Choose from {', '.join(PLATFORMS)}.")


def python(text: str, on: str | None) -> Python:
    match = re.fullmatch(r"(?:python|py|cp)?([23])\.?([0-9]{1,2})(?:\.([0-9]{1,2}))?(t?)", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a Python version such as 3.12 or 3.13t.")
    version = tuple(int(part) for part in match.groups()[:3] if part)
    if version < (3, 5) and version[:2] != (2, 7):
        raise UsageError(f"Python {dotted(version)} is not supported.", "pip-gpu installs for Python 2.7, and 3.5 on.")
    return Python.usual(version, bool(match[4]), on)


def glibc(text: object) -> Numbers:
    if not re.fullmatch(r"2\.[0-9]{1,2}", str(text).strip()):
        raise UsageError(f"{text!r} is not a glibc version such as 2.28.")
    return numbers(str(text).strip())
