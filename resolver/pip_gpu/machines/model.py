"""The target of a plan."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pip_gpu.model.cuda import Numbers, dotted, numbers


def _text(value: Numbers | None) -> str | None:
    return dotted(value) if value else None


class Vendor(NamedTuple):
    """A maker of GPUs."""

    name: str
    backend: str  # the word for it in --backend


VENDORS = {
    "nvidia": Vendor("NVIDIA", "cuda"),
    "amd": Vendor("AMD", "rocm"),
    "intel": Vendor("Intel", "xpu"),
    "apple": Vendor("Apple", "mps"),
}


def vendor_of(backend: str) -> str:
    """Tell whose GPUs a backend such as cu126 is for; empty for `cpu`."""
    return next((key for key, vendor in VENDORS.items() if backend.lower().startswith(vendor.backend[:2])), "")


class Gpu(NamedTuple):
    """One GPU. None stands for a fact that is not known."""

    name: str | None
    capability: Numbers | None
    uuid: str | None = None
    mig: tuple[str, ...] = ()  # the UUIDs of its MIG slices
    vendor: str = "nvidia"
    gfx: str = ""  # AMD's counterpart of a capability
    number: int | None = None  # its runtime's, where GPUs before it were left out

    @property
    def compute_capability(self) -> str | None:
        """NVIDIA's number for its generation, as in 8.6."""
        return _text(self.capability)

    def to_json(self) -> dict[str, Any]:
        """Return its entry in `detect --json`."""
        known = {"vendor": self.vendor, "gfx": self.gfx or None, "mig_devices": len(self.mig)}
        return {"name": self.name, "compute_capability": self.compute_capability, **known}

    def __str__(self) -> str:
        if self.gfx:
            return f"{self.name or 'AMD'} ({self.gfx})"
        if self.name and self.capability:
            return f"{self.name} ({self.compute_capability})"
        if self.capability:
            return f"a GPU of compute capability {self.compute_capability}"
        return self.name or "an unknown GPU"


APPLE = Gpu("Apple silicon", None, vendor="apple")


CPU_NODE = "cpu-node"  # its scheduler says that it has no GPU, which is no fault
LOST = "lost"  # it answered, and the connection or the job ended before the work did
UNREACHED = ("down", "busy", "slow", "refused", "job-refused", "no-python", "unknown", LOST, CPU_NODE)


class Problem(NamedTuple):
    """Why a machine's GPUs cannot be used, or why a node could not be looked at."""

    # no-gpu, no-driver, driver-mismatch, no-gpu-access, driver-unresponsive, gpus-hidden, gpu-missing, or in UNREACHED
    code: str
    message: str


class SystemToolkit(NamedTuple):
    """A CUDA toolkit that is installed outside pip."""

    version: Numbers
    path: str | None = None
    has_nvrtc: bool = True  # some installs hold only the compiler or the runtime


@dataclass(frozen=True)
class Host:
    """One machine. None stands for a fact that is not known."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda: Numbers | None = None  # the newest CUDA that the driver fully supports
    label: str = ""  # a node's name, or the file or the --gpu value that described it; empty for this machine
    wsl: bool = False
    driver_assumed: bool = False
    forward_compatible: bool = False
    problem: Problem | None = None
    found_by: tuple[tuple[str, str], ...] = ()
    notes: tuple[str, ...] = ()
    other_gpus: tuple[Gpu, ...] = ()  # of the vendors that were not chosen
    source: str = ""  # the value of --gpu, --machine or --on that it came from
    node: str = ""  # its name, if it is a node of a cluster
    like: str = ""  # the node of the same kind that was looked at in its place

    def as_node(self, name: str, source: str) -> Host:
        """Return the same facts, about a node of a cluster."""
        return replace(self, label=name, node=name, source=source)

    @property
    def is_unreached(self) -> bool:
        """Whether it is a node of which nothing is known but why."""
        return bool(self.problem and self.problem.code in UNREACHED and not self.gpus)

    @property
    def is_left_out(self) -> bool:
        """Whether it is a node that has no say in a choice, since no GPU of it is known."""
        known = (gpu.capability or gpu.gfx or gpu.vendor not in ("nvidia", "amd") for gpu in self.gpus)
        return bool(self.node) and not (self.gpus and all(known))

    @property
    def why_left_out(self) -> Problem:
        """For a node that is."""
        return self.problem or Problem("unknown", f"Its GPU is unknown: {self}.")

    def __str__(self) -> str:
        counts = Counter(map(str, self.gpus))
        gpus = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in counts.items()) or "no GPU"
        driver = f"driver {self.driver}{' (assumed)' if self.driver_assumed else ''}" if self.driver else ""
        return ", ".join(filter(None, (gpus, driver, f"CUDA {_text(self.cuda)}" if self.cuda else "")))

    def to_json(self) -> dict[str, Any]:
        """Return its fields in `detect --json`."""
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
            **({"node": self.node, "like": self.like or None} if self.node else {}),
        }

    def problem_json(self) -> dict[str, Any]:
        """Return its entry among the nodes that are `left_out`."""
        return {"node": self.node, "problem": self.why_left_out._asdict()}


class Python(NamedTuple):
    """A CPython version and build."""

    version: Numbers  # two parts, or three for a real interpreter
    abi_flags: str = ""

    @classmethod
    def usual(cls, version: Numbers, free_threaded: bool, platform: str | None) -> Python:
        """Return the build of a Python version that people have."""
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
    glibc_assumed: bool = False

    @property
    def windows_numbering(self) -> bool:
        """Whether its driver's version is in NVIDIA's numbering for Windows, as it is under WSL."""
        return self.host.wsl or self.platform == "windows-x86_64"

    def software_json(self) -> dict[str, Any]:
        """Return the fields of `detect --json` that are not the host's."""
        return {
            "platform": self.platform,
            "python": str(self.python) if self.python else None,
            "abi_flags": self.python.abi_flags if self.python else None,
            "glibc": _text(self.glibc),
            "libc": self._libc(),
            "toolkit": {"version": _text(self.toolkit.version), "path": self.toolkit.path} if self.toolkit else None,
        }

    def _libc(self) -> str | None:
        if self.glibc:
            return "glibc"
        return "other" if self.glibc == () and (self.platform or "").startswith("linux") else None


@dataclass(frozen=True)
class Target:
    """The machines that one set of packages must run on. Only `detect` leaves the platform or Python unknown."""

    hosts: tuple[Host, ...]
    platform: str | None
    python: Python | None
    glibc: Numbers | None
    toolkit: SystemToolkit | None = None
    glibc_assumed: bool = False
    left_out: tuple[Host, ...] = ()  # the nodes that were asked for, and are not among the hosts
    descriptions: tuple[Description, ...] = field(default=(), compare=False, repr=False)  # with each one's software

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        """Those of every machine."""
        return tuple(gpu for host in self.hosts for gpu in host.gpus)

    @property
    def vendors(self) -> list[str]:
        """The makers of its GPUs."""
        return sorted({gpu.vendor for gpu in self.gpus})

    @property
    def vendor(self) -> str:
        """Whose GPUs a plan is for; empty when no GPU is known."""
        return next(iter(self.vendors), "")

    @property
    def capabilities(self) -> list[Numbers]:
        """The distinct compute capabilities of its NVIDIA GPUs, oldest first."""
        return sorted({gpu.capability for gpu in self.gpus if gpu.capability})

    @property
    def driver(self) -> str | None:
        """The oldest driver."""
        return min({host.driver for host in self.hosts if host.driver}, key=numbers, default=None)

    @property
    def cuda(self) -> str | None:
        """The newest CUDA that every driver fully supports."""
        return _text(min((host.cuda for host in self.hosts if host.cuda), default=None))

    def windows_numbering(self, host: Host) -> bool:
        """Tell whether a machine's driver has a version in NVIDIA's numbering for Windows, as under WSL."""
        return host.wsl or self.platform == "windows-x86_64"

    @property
    def all_windows_numbering(self) -> bool:
        """Whether a driver version that is meant for all of its machines is in the numbering for Windows."""
        return all(map(self.windows_numbering, self.hosts))

    def without_assumed_drivers(self) -> Target:
        """Return the target with only the drivers that are known.

        A guess may steer a choice, but cannot prove a fault.
        """
        hosts = (
            replace(h, driver=None, cuda=None, driver_assumed=False) if h.driver_assumed else h for h in self.hosts
        )
        return replace(self, hosts=tuple(hosts))

    def without_gpus(self) -> Target:
        """Return the target for CPU builds, which no GPU or driver has a say in."""
        return replace(self, hosts=(Host(),))

    def software(self) -> str:
        """Return the platform, the Python and the glibc, on one line."""
        glibc = f"glibc {_text(self.glibc)}" if self.glibc else ""
        return ", ".join(filter(None, (self.platform, self.python and f"Python {self.python}", glibc)))

    def hardware(self) -> list[str]:
        """Describe each kind of machine on one line."""
        kinds = Counter(map(str, self.hosts))
        return [kind if count == 1 else f"{kind} [{count} machines]" for kind, count in kinds.items()]

    def to_json(self) -> dict[str, Any]:
        """Return what `detect --json` prints, and a machine file holds."""
        shared = Description(Host(), self.platform, self.python, self.glibc, self.toolkit)
        own = {one.host.label: one for one in self.descriptions}
        return {
            "schema": 1,
            **(self.hosts[0].to_json() if len(self.hosts) == 1 else self._fleet_json()),
            **shared.software_json(),
            "machines": [
                {"label": host.label, **host.to_json(), **own.get(host.label, shared).software_json()}
                for host in self.hosts
            ],
            "left_out": [host.problem_json() for host in self.left_out],
        }

    def _fleet_json(self) -> dict[str, Any]:
        return {"driver": self.driver, "cuda": self.cuda, "gpus": [gpu.to_json() for gpu in self.gpus]}
