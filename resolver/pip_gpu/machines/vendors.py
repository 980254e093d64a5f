"""GPUs that NVML does not see: AMD's, Intel's, Apple's, and those of Jetsons."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from pip_gpu.cuda import Numbers, dotted, numbers
from pip_gpu.files import read_if_present
from pip_gpu.machines import names
from pip_gpu.machines.model import APPLE, Gpu, Host, vendor_of
from pip_gpu.machines.visible import visible_gpus


def _gfx(major: int, minor: int, step: int) -> str:
    """AMD's name for an architecture: 9.0.10 is gfx90a."""
    return f"gfx{major}{minor:x}{step:x}"


def amd_gpus(root: Path) -> tuple[Gpu, ...]:
    """The AMD GPUs that ROCm would use.

    An integrated GPU is left out if there is a discrete one, because it would only narrow the choice of builds.
    """
    gpus = _kernel_amd_gpus(root)
    if not gpus:
        return ()
    visible = visible_gpus(gpus, os.environ.get("ROCR_VISIBLE_DEVICES"))
    visible = visible_gpus(visible, os.environ.get("HIP_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES")))
    numbered = [gpu._replace(number=index) for index, gpu in enumerate(visible)]
    integrated = names.table("integrated")["amd"].split()
    discrete = [gpu for gpu in numbered if gpu.gfx not in integrated]
    chosen = discrete or numbered
    if gfx := _gfx_override():
        return tuple(gpu._replace(gfx=gfx) for gpu in chosen)
    return tuple(chosen)


def _kernel_amd_gpus(root: Path) -> list[Gpu]:
    """The GPUs among the nodes of the kernel's topology. A CPU's node has the target version 0."""
    nodes = root.glob("sys/class/kfd/kfd/topology/nodes/[0-9]*")
    gpus = []
    for node in sorted(nodes, key=lambda path: (len(path.name), path.name)):  # in numeric order
        properties = read_if_present(node / "properties")
        if match := re.search(r"^gfx_target_version ([1-9][0-9]*)$", properties, re.MULTILINE):
            version = int(match[1])  # 90010 is 9.0.10
            gfx = _gfx(version // 10000, version // 100 % 100, version % 100)
            gpus.append(Gpu(None, None, vendor="amd", gfx=gfx))
    return gpus


def _gfx_override() -> str | None:
    """The architecture that the user told ROCm to assume for every GPU, if any."""
    setting = os.environ.get("HSA_OVERRIDE_GFX_VERSION", "")
    if match := re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})\.([0-9]{1,2})", setting):
        return _gfx(int(match[1]), int(match[2]), int(match[3]))
    return None


def intel_gpus(root: Path) -> tuple[Gpu, ...]:
    """The Intel GPUs on the PCI bus that gpus.toml lists as supported."""
    gpus = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        is_display = read_if_present(device / "class").startswith("0x03")
        if not is_display or read_if_present(device / "vendor") != "0x8086":
            continue
        device_id = read_if_present(device / "device")[2:]
        for name, ids in names.table("intel").items():
            if device_id.startswith(tuple(ids.split())):
                gpus.append(Gpu(name, None, vendor="intel"))
    return tuple(gpus)


def as_jetson(host: Host, root: Path) -> Host:
    """If this machine is a Jetson, fill in its GPU and CUDA version. Any other host is returned unchanged.

    A Jetson's CUDA comes with its release of Linux for Tegra (L4T). Grace servers are Tegra chips too, but have no L4T.
    """
    release = re.search(r"R([0-9]+) .*REVISION: ([0-9]+)", read_if_present(root / "etc/nv_tegra_release"))
    compatible = read_if_present(root / "proc/device-tree/compatible")
    if not release and "tegra" not in compatible:
        return host
    name = _jetson_name(compatible)
    if not release and not name:
        return host

    host = replace(host, problem=None)
    if not (host.gpus and host.gpus[0].capability):
        gpu = Gpu(name or "Jetson", names.capability_of(name))
        host = replace(host, gpus=(gpu,))
    if not release:
        return host
    l4t = int(release[1]), int(release[2])
    found_by = {**dict(host.found_by), "cuda": f"L4T {dotted(l4t)}"}
    return replace(host, cuda=_cuda_of_l4t(l4t), forward_compatible=False, found_by=tuple(found_by.items()))


def _jetson_name(compatible: str) -> str:
    """The Jetson whose chip the device tree names; empty if there is none."""
    for chip, name in names.table("jetson")["chips"].items():
        if chip in compatible:
            return str(name)
    return ""


def _cuda_of_l4t(l4t: Numbers) -> Numbers | None:
    cuda_since = names.table("jetson")["cuda"]
    return max((numbers(cuda) for first, cuda in cuda_since.items() if numbers(first) <= l4t), default=None)


def with_other_vendors(host: Host, backend: str, platform: str, root: Path) -> Host:
    """Add the other vendors' GPUs to what the NVIDIA probes found, and make one vendor's GPUs the host's.

    That is the vendor that --backend is for, if it has a GPU here, or else the first of NVIDIA, AMD, Intel and Apple.
    """
    host = as_jetson(host, root)
    found = {
        "nvidia": host.gpus,
        "amd": amd_gpus(root),
        "intel": intel_gpus(root),
        "apple": (APPLE,) if platform == "macos-arm64" else (),
    }
    present = [vendor for vendor, gpus in found.items() if gpus]
    if not present:
        return host
    if host.problem:  # NVIDIA's GPUs cannot be used, so they come last
        present.sort(key=lambda vendor: vendor == "nvidia")
    chosen = vendor_of(backend)
    if chosen not in present:
        chosen = present[0]

    others: tuple[Gpu, ...] = ()
    for vendor in present:
        if vendor != chosen:
            others += found[vendor]
    if chosen == "nvidia":
        return replace(host, other_gpus=others)
    return Host(found[chosen], wsl=host.wsl, found_by=(("gpus", "kernel"),), other_gpus=others)
