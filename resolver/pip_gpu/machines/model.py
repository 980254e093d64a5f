"""The target of a plan."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

from pip_gpu.cuda import Numbers, dotted, numbers


def _text(value: Numbers | None) -> str | None:
    return dotted(value) if value else None


VENDORS = {  # each with its name, and the word for it in --backend
    "nvidia": ("NVIDIA", "cuda"),
    "amd": ("AMD", "rocm"),
    "intel": ("Intel", "xpu"),
    "apple": ("Apple", "mps"),
}


class Gpu(NamedTuple):
    name: str | None
    capability: Numbers | None
    uuid: str | None = None
    mig: tuple[str, ...] = ()  # the UUIDs of its MIG slices
    vendor: str = "nvidia"
    gfx: str = ""  # AMD's counterpart of a capability
    number: int | None = None  # its runtime's, where GPUs before it were left out

    @property
    def compute_capability(self) -> str | None:
        return _text(self.capability)

    def to_json(self) -> dict[str, Any]:
        known = {"vendor": self.vendor, "gfx": self.gfx or None, "mig_devices": len(self.mig)}
        return {"name": self.name, "compute_capability": self.compute_capability, **known}

    def __str__(self) -> str:
        if self.gfx:
            return f"{self.name or 'AMD'} ({self.gfx})"
        if self.name and self.capability:
            return f"{self.name} ({self.compute_capability})"
        return self.name or (f"a GPU of capability {self.compute_capability}" if self.capability else "an unknown GPU")


APPLE = Gpu("Apple silicon", None, vendor="apple")


class Problem(NamedTuple):
    """Why a machine's GPUs cannot be used."""

    code: str  # no-gpu, no-driver, driver-mismatch, no-gpu-access, driver-unresponsive or gpus-hidden
    message: str


class SystemToolkit(NamedTuple):
    version: Numbers
    path: str | None = None
    has_nvrtc: bool = True  # some installs hold only the compiler or the runtime


@dataclass(frozen=True)
class Host:
    """One machine. None stands for a fact that is not known."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda: Numbers | None = None  # the newest CUDA that the driver fully supports
    label: str = ""  # the file or the --gpu value that described it; empty for the machine that we run on
    wsl: bool = False
    driver_assumed: bool = False
    forward_compatible: bool = False
    problem: Problem | None = None
    found_by: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    other_gpus: tuple[Gpu, ...] = ()  # of the vendors that were not chosen

    def __str__(self) -> str:
        counts = {name: names.count(name) for names in [list(map(str, self.gpus))] for name in names}
        gpus = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items()) or "no GPU"
        driver = f"driver {self.driver}{' (assumed)' if self.driver_assumed else ''}" if self.driver else ""
        return ", ".join(filter(None, (gpus, driver, f"CUDA {_text(self.cuda)}" if self.cuda else "")))

    def to_json(self) -> dict[str, Any]:
        return {
            "driver": self.driver,
            "cuda": _text(self.cuda),
            "gpus": [gpu.to_json() for gpu in self.gpus],
            "other_gpus": [gpu.to_json() for gpu in self.other_gpus],
            "driver_assumed": self.driver_assumed,
            "forward_compatible": self.forward_compatible,
            "wsl": self.wsl,
            "problem": self.problem._asdict() if self.problem else None,
            "found_by": dict(self.found_by),
            "notes": list(self.notes),
        }


class Python(NamedTuple):
    version: Numbers  # two parts, or three for a real interpreter
    abi_flags: str = ""

    @classmethod
    def usual(cls, version: Numbers, free_threaded: bool, platform: str | None) -> Python:
        """The build of a Python version that people have."""
        wide = "u" if version < (3,) and (platform or "linux").startswith("linux") else ""
        return cls(version, "t" if free_threaded else f"m{wide}" if version < (3, 8) else "")

    def __str__(self) -> str:
        return dotted(self.version[:2]) + ("t" if "t" in self.abi_flags else "")


@dataclass(frozen=True)
class Description:
    """A machine as one source tells it: a probe, a file or a --gpu value."""

    host: Host
    platform: str | None = None
    python: Python | None = None
    glibc: Numbers | None = None  # () on a Linux without glibc
    toolkit: SystemToolkit | None = None


@dataclass(frozen=True)
class Target:
    """The machines that one set of packages must run on. Only `detect` leaves the platform or Python unknown."""

    hosts: tuple[Host, ...]
    platform: str | None
    python: Python | None
    glibc: Numbers | None
    toolkit: SystemToolkit | None = None

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return tuple(gpu for host in self.hosts for gpu in host.gpus)

    @property
    def vendors(self) -> list[str]:
        return sorted({gpu.vendor for gpu in self.gpus})

    @property
    def capabilities(self) -> list[Numbers]:
        return sorted({gpu.capability for gpu in self.gpus if gpu.capability})

    @property
    def driver(self) -> str | None:
        """The oldest driver."""
        return min({host.driver for host in self.hosts if host.driver}, key=numbers, default=None)

    @property
    def cuda(self) -> str | None:
        return _text(min((host.cuda for host in self.hosts if host.cuda), default=None))

    def windows_numbering(self, host: Host) -> bool:
        return host.wsl or self.platform == "windows-x86_64"

    def software(self) -> str:
        glibc = f"glibc {_text(self.glibc)}" if self.glibc else ""
        return ", ".join(filter(None, (self.platform, self.python and f"Python {self.python}", glibc)))

    def hardware(self) -> list[str]:
        """One line for each kind of machine."""
        kinds = Counter(map(str, self.hosts))
        return [kind if count == 1 else f"{kind} [{count} machines]" for kind, count in kinds.items()]

    def to_json(self) -> dict[str, Any]:
        machines = [host.to_json() for host in self.hosts]
        fleet = {
            "driver": self.driver,
            "cuda": self.cuda,
            "gpus": [gpu for machine in machines for gpu in machine["gpus"]],
            "machines": [{"label": host.label, **machine} for host, machine in zip(self.hosts, machines)],
        }
        musl = self.glibc == () and (self.platform or "").startswith("linux")
        return {
            "schema": 1,
            **(machines[0] if len(machines) == 1 else fleet),
            "platform": self.platform,
            "python": str(self.python) if self.python else None,
            "abi_flags": self.python.abi_flags if self.python else None,
            "glibc": _text(self.glibc),
            "libc": "other" if musl else "glibc" if self.glibc else None,
            "toolkit": {"version": _text(self.toolkit.version), "path": self.toolkit.path} if self.toolkit else None,
        }
