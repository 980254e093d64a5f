"""One function for each way to learn about a machine's NVIDIA GPUs."""

from __future__ import annotations

import csv
import json
import os
import re
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from pip_gpu.machines import names
from pip_gpu.machines.model import Gpu
from pip_gpu.machines.system import System
from pip_gpu.model.cuda import Numbers, from_api_version, numbers
from pip_gpu.shell import printable

DRIVER_VERSION = r"[0-9]{3,4}(?:\.[0-9]{1,3}){1,2}"
# The error codes with which each library says that it does not match the loaded driver.
_MISMATCH = {"nvml": (18,), "libcuda": (803, 804)}
_SMI_FOLDERS = ("/usr/lib/wsl/lib", os.path.expandvars(r"%ProgramFiles%\NVIDIA Corporation\NVSMI"))


class Answer(NamedTuple):
    """What a probe found, or in `failure` why it found nothing."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda: Numbers | None = None
    failure: str = ""
    mismatch: bool = False  # the driver and its libraries differ in version
    unresponsive: bool = False  # the probe hung or crashed
    libcuda: str = ""  # the file that programs would load


def _driver_in(text: str) -> str | None:
    match = re.search(rf"(?<![\w.]){DRIVER_VERSION}(?![\w.])", text)
    return match[0] if match else None


def ask_library(system: System, library: str, timeout: float) -> Answer:
    """Ask `nvml` or `libcuda`. It is loaded in a child process, since a broken driver can hang or crash it."""
    result = system.probe_driver(library, timeout)
    try:
        reply = json.loads(result.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        return Answer(failure=result.ending(), unresponsive=result.returncode is None or result.crashed)
    if "error" in reply:
        error = reply["error"]
        return Answer(failure=reply["message"], mismatch=error in _MISMATCH[library], unresponsive=error == "crash")
    gpus = tuple(_library_gpu(entry) for entry in reply["gpus"])
    driver = _driver_in(reply.get("driver", ""))
    cuda = from_api_version(reply["cuda"]) if reply["cuda"] else None
    if not gpus:
        return Answer(gpus, driver, cuda, failure="lists no GPU")
    return Answer(gpus, driver, cuda, libcuda=reply.get("libcuda", ""))


def _library_gpu(entry: dict[str, Any]) -> Gpu:
    name = printable(entry["name"] or "")
    capability = tuple(entry["capability"] or ()) or names.capability_of(name)
    return Gpu(name or None, capability, entry.get("uuid"), tuple(entry.get("mig", ())))


def ask_nvidia_smi(system: System, timeout: float) -> Answer:
    """Ask nvidia-smi for the GPUs and the driver version."""
    program = system.which("nvidia-smi") or system.which("nvidia-smi", os.pathsep.join(_SMI_FOLDERS))
    if not program:
        return Answer(failure="not found")
    # One unknown field fails the whole query, and drivers before R510 do not know compute_cap.
    for fields in (["name", "uuid", "driver_version", "compute_cap"], ["name", "uuid", "driver_version"]):
        result = system.run([program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"], timeout)
        if result.returncode is None or result.crashed:
            return Answer(failure=result.ending(), unresponsive=True)
        lines = csv.reader(result.stdout.replace("\0", "").splitlines(), skipinitialspace=True)
        rows = [dict(zip(fields, line)) for line in lines if len(line) == len(fields)]
        if result.ok and rows:
            return Answer(tuple(map(_smi_gpu, rows)), _driver_in(rows[0]["driver_version"]))
    said = printable((result.stdout + result.stderr).strip().partition("\n")[0])
    return Answer(failure=said or result.ending(), mismatch="mismatch" in said)


def _smi_gpu(row: dict[str, str]) -> Gpu:
    stated = row.get("compute_cap", "").strip()
    capability = numbers(stated) if re.fullmatch(r"[0-9]+\.[0-9]", stated) else names.capability_of(row["name"])
    return Gpu(printable(row["name"]), capability, row["uuid"])


def ask_kernel(system: System) -> Answer:
    """Ask the kernel module and the PCI bus. They show a GPU even where it cannot be used."""
    module = system.read("/sys/module/nvidia/version") or system.read("/proc/driver/nvidia/version")
    gpus = {address: names.by_pci_id(device) for address, device in display_controllers(system, "0x10de").items()}
    # The module's name for a GPU replaces the one from its PCI id, if it tells the capability.
    for path, information in system.read_all("/proc/driver/nvidia/gpus/*/information").items():
        model = re.search(r"Model:\s*(.+)", information)
        if not model:
            continue
        address, capability = PurePosixPath(path).parent.name, names.capability_of(model[1])
        if capability or address not in gpus:
            gpus[address] = Gpu(printable(model[1]), capability)
    return Answer(tuple(gpus.values()), _driver_in(module.partition("\n")[0]))


def display_controllers(system: System, vendor: str) -> dict[str, str]:
    """Return the device ids of a vendor's GPUs, by their PCI address. Its switches and bridges are of another class."""
    vendors = system.read_all("/sys/bus/pci/devices/*/vendor")
    devices = [PurePosixPath(path).parent for path, found in vendors.items() if found == vendor]
    classes = system.read_all("/sys/bus/pci/devices/*/class") if devices else {}
    displays = (device for device in devices if classes.get(f"{device}/class", "").startswith("0x03"))
    return {device.name: system.read(device / "device")[2:] for device in displays}


def is_wsl(system: System) -> bool:
    """Tell whether it is the Windows Subsystem for Linux, where the driver is that of Windows."""
    return bool(system.file("/dev/dxg")) or "microsoft" in system.read("/proc/sys/kernel/osrelease").lower()


def is_container(system: System) -> bool:
    """Tell whether it is a Docker, Podman, Singularity or Kubernetes container."""
    markers = ("/.dockerenv", "/run/.containerenv", "/.singularity.d")
    return any(map(system.file, markers)) or "KUBERNETES_SERVICE_HOST" in system.environ
