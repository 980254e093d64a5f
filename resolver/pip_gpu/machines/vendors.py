"""GPUs that NVML does not see: AMD's, Intel's, Apple's, and those of Jetsons."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from pip_gpu.cuda import dotted, numbers
from pip_gpu.files import read_if_present
from pip_gpu.machines import names
from pip_gpu.machines.model import APPLE, Gpu, Host, vendor_of
from pip_gpu.machines.visible import visible_gpus


def _gfx(major: int, minor: int, step: int) -> Gpu:
    return Gpu(None, None, vendor="amd", gfx=f"gfx{major}{minor:x}{step:x}")


def amd_gpus(root: Path) -> tuple[Gpu, ...]:
    """From the kernel's topology. Beside a discrete GPU, an integrated one would only hold the choice back."""
    gpus = []
    for node in sorted(
        root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*"), key=lambda path: (len(path.name), path.name)
    ):
        match = re.search(r"^gfx_target_version ([1-9][0-9]*)$", read_if_present(node / "properties"), re.MULTILINE)
        if match:  # a CPU's node has 0
            gpus.append(_gfx(int(match[1]) // 10000, int(match[1]) // 100 % 100, int(match[1]) % 100))
    if not gpus:
        return ()
    chosen = visible_gpus(gpus, os.environ.get("ROCR_VISIBLE_DEVICES"))
    chosen = visible_gpus(chosen, os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES")))
    integrated = names.table("integrated")["amd"].split()
    numbered = [gpu._replace(number=index) for index, gpu in enumerate(chosen)]
    numbered = [gpu for gpu in numbered if gpu.gfx not in integrated] or numbered
    if override := re.fullmatch(
        r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    ):
        return tuple(gpu._replace(gfx=_gfx(*map(int, override.groups())).gfx) for gpu in numbered)
    return tuple(numbered)


def intel_gpus(root: Path) -> tuple[Gpu, ...]:
    devices = [
        read_if_present(device / "device")[2:]
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if read_if_present(device / "class").startswith("0x03") and read_if_present(device / "vendor") == "0x8086"
    ]
    supported = names.table("intel").items() if devices else ()
    return tuple(
        Gpu(name, None, vendor="intel")
        for one in devices
        for name, ids in supported
        if one.startswith(tuple(ids.split()))
    )


def as_jetson(host: Host, root: Path) -> Host:
    """A Jetson's CUDA comes with its L4T release. Grace servers are Tegra chips too, but have no such release."""
    release = re.search(r"R([0-9]+) .*REVISION: ([0-9]+)", read_if_present(root / "etc/nv_tegra_release"))
    compatible = read_if_present(root / "proc/device-tree/compatible")
    if not release and "tegra" not in compatible:
        return host
    jetson = names.table("jetson")
    name = next((name for chip, name in jetson["chips"].items() if chip in compatible), None)
    gpus = (
        host.gpus
        if host.gpus and host.gpus[0].capability
        else (Gpu(name or "Jetson", names.capability_of(name or "")),)
    )
    if not release:
        return replace(host, gpus=gpus, problem=None) if name else host
    l4t = int(release[1]), int(release[2])
    cuda = max((numbers(cuda) for first, cuda in jetson["cuda"].items() if numbers(first) <= l4t), default=None)
    found_by = {**dict(host.found_by), "cuda": f"L4T {dotted(l4t)}"}
    return replace(host, gpus=gpus, cuda=cuda, problem=None, forward_compatible=False, found_by=tuple(found_by.items()))


def with_other_vendors(host: Host, backend: str, platform: str, root: Path) -> Host:
    """One vendor's GPUs make the target: the one that --backend means, or else the first of NVIDIA, AMD and Intel."""
    host = as_jetson(host, root)
    found = {
        "nvidia": host.gpus,
        "amd": amd_gpus(root),
        "intel": intel_gpus(root),
        "apple": (APPLE,) if platform == "macos-arm64" else (),
    }
    present = [vendor for vendor, gpus in found.items() if gpus]
    present.sort(key=lambda vendor: vendor == "nvidia" and bool(host.problem))  # one that works comes first
    if not present:
        return host
    vendor = vendor_of(backend) if vendor_of(backend) in present else present[0]
    others = tuple(gpu for other in present if other != vendor for gpu in found[other])
    if vendor == "nvidia":
        return replace(host, other_gpus=others)
    return Host(found[vendor], wsl=host.wsl, found_by=(("gpus", "kernel"),), other_gpus=others)
