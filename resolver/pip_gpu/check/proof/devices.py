"""Which of a machine's GPUs the smoke tests run on."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.machines.model import Gpu, Host, Target
from pip_gpu.machines.system import System

_BROKEN_DRIVER = ("driver-mismatch", "driver-unresponsive")
_WHY_NONE = {
    "no-gpu": "no NVIDIA GPU was found",
    "no-driver": "there is an NVIDIA GPU, but no working driver",
    "no-gpu-access": "this container was given no GPU",
    "gpus-hidden": "CUDA_VISIBLE_DEVICES hides every GPU of this machine",
    "gpu-missing": "it lacks some of the GPUs that Slurm lists",
    "driver-mismatch": "the loaded NVIDIA driver and its libraries differ in version",
    "driver-unresponsive": "the NVIDIA driver does not answer",
}


class Devices(NamedTuple):
    """The GPUs to test on, or why there are none."""

    usable: tuple[int, ...] = ()  # as CUDA numbers them
    why_none: str = ""
    troubled: Host | None = None  # the machine, if it has a problem
    is_broken: bool = False  # the target's own driver fails, which is a fault and no reason to skip
    uuids: tuple[str, ...] = ()  # of all of the machine's GPUs, in the order of those numbers


CPU_ONLY = Devices(why_none="CPU builds were asked for")


def devices_for(target: Target, local: Host, system: System, is_target: bool) -> Devices:
    """Return the `local` machine's GPUs. Unless it `is_target` itself, only those that are like the target's count."""
    if problem := local.problem:
        is_fault = bool(local.node) or problem.code in _BROKEN_DRIVER  # a node was named for its GPUs
        return Devices((), _WHY_NONE.get(problem.code, "its GPUs cannot be used"), local, is_target and is_fault)
    oldest = min((host.cuda[0] for host in target.hosts if host.cuda), default=0)
    if local.cuda and local.cuda[0] < oldest:
        return Devices(why_none="this machine's driver is older than the target's")
    usable = _like(target, local)
    return (
        Devices(usable, uuids=_uuids(local, system))
        if usable
        else Devices(why_none="this machine's GPUs are not the target's")
    )


def _uuids(local: Host, system: System) -> tuple[str, ...]:
    """Empty where the order is CUDA's already: a variable has chosen the GPUs, or only one MIG slice can be used."""
    if "CUDA_VISIBLE_DEVICES" in system.environ or any(gpu.mig or not gpu.uuid for gpu in local.gpus):
        return ()
    return tuple(gpu.uuid or "" for gpu in local.gpus)


def _like(target: Target, local: Host) -> tuple[int, ...]:
    def kind(gpu: Gpu) -> object:
        return gpu.vendor, gpu.capability, gpu.gfx

    wanted = set(map(kind, target.gpus))
    gpus = [gpu for gpu in local.gpus if gpu.mig][:1] or local.gpus  # CUDA offers a process one MIG slice, and no more
    return tuple(gpu.number or place for place, gpu in enumerate(gpus) if kind(gpu) in wanted)
