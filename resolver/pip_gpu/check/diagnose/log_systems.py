"""Which C library or macOS a log is from, and so which wheels of its platform it can install."""

from __future__ import annotations

import re
from typing import NamedTuple

from packaging.tags import mac_platforms

from pip_gpu.index.listings import File
from pip_gpu.machines.distributions import glibc_by_distribution
from pip_gpu.machines.tags import linux_platforms
from pip_gpu.machines.target import USUAL_GLIBC
from pip_gpu.model.cuda import Numbers, dotted, numbers

_OWN_TAG = re.compile(r"(?:You're on \w+ \(|matching platform tag \(e\.g\., )`(\w+)`")  # in uv's words
_VERSIONED_TAG = re.compile(r"(manylinux|musllinux|macosx)_(\d{1,2})_(\d{1,2})_(\w+)")
# Python up to 3.8 reports the glibc that it was linked against, such as 2.10, so the lowest are not believed.
_GLIBC = re.compile(r"(?i)(?:with-glibc|glibc(?: version)?[ :-]{1,2}|\bldd \([^)]{1,60}\) )(2\.(?:1[7-9]|[2-9]\d))\b")
_DISTRIBUTION = re.compile(
    r"(?i)\b(ubuntu|debian|centos|rhel|red ?hat|rocky ?linux|amazon ?linux)"
    r"(?: (?:Enterprise|(?:GNU/)?Linux|Server|release))*[ :-]?(\d{1,4}(?:\.04)?)\b"
    r"(?!\.\d+\.\d+-\d)"  # as in (Debian 10.2.1-6), which is a compiler's version
)
_ALPINE = re.compile(r"(?i)\bAlpine Linux\b|[\d:]-?alpine|\bFROM alpine\b")
_INTEL_MAC = re.compile(r"(?i)mac ?os[\w.-]{0,12}[ -]x86_64|Intel Mac|Mac(?:Book)?(?: Pro| Air)? \(?Intel")
_MACOS = re.compile(r"(?i)\bmac ?OS[ -](1[1-5])\b")
_ANY_MACOS = (26, 0)
_LATER_MACOS = (10, 16)  # what an old Python is told by every macOS from 11 on
_ANCIENT_GLIBC = (2, 17)


class LogSystem(NamedTuple):
    """A system that installs only some of its platform's wheels."""

    name: str
    platform: str
    tags: frozenset[str]  # the platform tags that it accepts
    remedy: str
    is_supported: bool = True  # pip-gpu can install there
    is_outdated: bool = False  # hardly any current wheel is for it

    def accepts(self, file: File) -> bool:
        """Tell whether a file is a wheel for this system, whatever its Python."""
        return any(tag.platform == "any" or tag.platform in self.tags for tag in file.tags)


def own_tag(flat: str) -> str:
    """Return the platform tag that an installer has given as the system's own; empty if none has."""
    return "".join(_OWN_TAG.findall(flat)[-1:])


def stated_system(flat: str, platform: str) -> LogSystem | None:
    """Find the system that a log names. The installer's own word is the surest."""
    if tag := _VERSIONED_TAG.fullmatch(own_tag(flat)):
        return _of_a_tag(tag[1], (int(tag[2]), int(tag[3])), tag[4])
    if platform.startswith("macos"):
        return _stated_mac(flat)
    machine = "aarch64" if platform == "linux-aarch64" else "x86_64"
    if _ALPINE.search(flat):
        return _with_musl(machine)
    glibcs = set(map(numbers, _GLIBC.findall(flat))) or _glibcs_of_distributions(flat)
    return _with_glibc(glibcs.pop(), machine) if len(glibcs) == 1 else None


def usual_suspects(platform: str) -> list[LogSystem]:
    """List the systems that often lack a wheel, for a log that names at most its platform."""
    linuxes = [_with_glibc((2, USUAL_GLIBC[1] - 1), machine) for machine in ("x86_64", "aarch64")]
    name = f"a Linux with a glibc before {dotted(USUAL_GLIBC)}"
    systems = [_mac(_ANY_MACOS, "x86_64"), *(linux._replace(name=name) for linux in linuxes)]
    return [system for system in systems if platform in ("", system.platform)]


def _of_a_tag(kind: str, version: Numbers, machine: str) -> LogSystem:
    if kind == "macosx":
        return _mac(_ANY_MACOS if version == _LATER_MACOS else version, machine)
    return _with_musl(machine) if kind == "musllinux" else _with_glibc(version, machine)


def _stated_mac(flat: str) -> LogSystem | None:
    stated = _MACOS.search(flat)
    version = (int(stated[1]), 0) if stated else _ANY_MACOS
    if _INTEL_MAC.search(flat):
        return _mac(version, "x86_64")
    return _mac(version, "arm64") if stated else None


def _glibcs_of_distributions(flat: str) -> set[Numbers]:
    known = glibc_by_distribution()
    names = (f"{name}{release}".replace(" ", "").lower() for name, release in _DISTRIBUTION.findall(flat))
    return {known[name] for name in names if name in known}


def _with_glibc(glibc: Numbers, machine: str) -> LogSystem:
    return LogSystem(
        f"a Linux with glibc {dotted(glibc)}",
        f"linux-{machine}",
        frozenset(linux_platforms(glibc, machine)),
        "Use a container or a newer system, or conda-forge's builds; glibc cannot be upgraded by itself.",
        is_outdated=glibc <= _ANCIENT_GLIBC,
    )


def _with_musl(machine: str) -> LogSystem:
    return LogSystem(
        "a Linux with musl, such as Alpine",
        f"linux-{machine}",
        frozenset(linux_platforms(None, machine)),
        "Use a system with glibc, such as the `slim` image of Python.",
        is_supported=False,
        is_outdated=True,
    )


def _mac(version: Numbers, machine: str) -> LogSystem:
    tags = frozenset(mac_platforms((version[0], version[1]), machine))
    if machine == "arm64":
        return LogSystem(f"macOS {version[0]}", "macos-arm64", tags, "Update macOS.", is_supported=False)
    remedy = "On Apple silicon, this Python is an Intel build: install an arm64 one, and make the environment again."
    return LogSystem("an Intel Python on macOS", "macos-arm64", tags, remedy, is_supported=False)
