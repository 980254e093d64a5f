"""One function for each way to learn about this machine's NVIDIA GPUs."""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu import payloads
from pip_gpu.cuda import Numbers, from_api_version, numbers
from pip_gpu.files import read_if_present
from pip_gpu.machines import names
from pip_gpu.machines.model import Gpu
from pip_gpu.process import run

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


def ask_library(library: str, timeout: float) -> Answer:
    """Ask `nvml` or `libcuda`. It is loaded in a child process, since a broken driver can hang or crash it."""
    result = run([sys.executable, os.path.join(payloads.FOLDER, "driver_probe.py"), library], timeout)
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
    capability = tuple(entry["capability"] or ()) or names.capability_of(entry["name"] or "")
    return Gpu(entry["name"], capability, entry.get("uuid"), tuple(entry.get("mig", ())))


def ask_nvidia_smi(timeout: float) -> Answer:
    """Ask nvidia-smi for the GPUs and the driver version."""
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=os.pathsep.join(_SMI_FOLDERS))
    if not program:
        return Answer(failure="not found")
    # One unknown field fails the whole query, and drivers before R510 do not know compute_cap.
    for fields in (["name", "uuid", "driver_version", "compute_cap"], ["name", "uuid", "driver_version"]):
        result = run([program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"], timeout)
        if result.returncode is None or result.crashed:
            return Answer(failure=result.ending(), unresponsive=True)
        lines = csv.reader(result.stdout.replace("\0", "").splitlines(), skipinitialspace=True)
        rows = [dict(zip(fields, line)) for line in lines if len(line) == len(fields)]
        if result.ok and rows:
            return Answer(tuple(map(_smi_gpu, rows)), _driver_in(rows[0]["driver_version"]))
    said = (result.stdout + result.stderr).strip().partition("\n")[0]
    return Answer(failure=said or result.ending(), mismatch="mismatch" in said)


def _smi_gpu(row: dict[str, str]) -> Gpu:
    stated = row.get("compute_cap", "").strip()
    capability = numbers(stated) if re.fullmatch(r"[0-9]+\.[0-9]", stated) else names.capability_of(row["name"])
    return Gpu(row["name"], capability, row["uuid"])


def ask_kernel(root: Path) -> Answer:
    """Ask the kernel module and the PCI bus. They show a GPU even where it cannot be used."""
    module = read_if_present(root / "sys/module/nvidia/version") or read_if_present(root / "proc/driver/nvidia/version")
    gpus = _pci_gpus(root)
    # The module's name for a GPU replaces the one from its PCI id, if it tells the capability.
    for folder in sorted(root.glob("proc/driver/nvidia/gpus/*")):
        model = re.search(r"Model:\s*(.+)", read_if_present(folder / "information"))
        if not model:
            continue
        capability = names.capability_of(model[1])
        if capability or folder.name not in gpus:
            gpus[folder.name] = Gpu(model[1], capability)
    return Answer(tuple(gpus.values()), _driver_in(module.partition("\n")[0]))


def _pci_gpus(root: Path) -> dict[str, Gpu]:
    """NVIDIA's GPUs, by their PCI address."""
    gpus = {}
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        # NVSwitches and bridges have NVIDIA's vendor id too. Class 0x03 is a display controller.
        if read_if_present(device / "vendor") == "0x10de" and read_if_present(device / "class").startswith("0x03"):
            gpus[device.name] = names.by_pci_id(read_if_present(device / "device")[2:])
    return gpus


def is_wsl(root: Path) -> bool:
    """Whether this is the Windows Subsystem for Linux, where the driver is that of Windows."""
    return (root / "dev/dxg").exists() or "microsoft" in read_if_present(root / "proc/sys/kernel/osrelease").lower()


def is_container(root: Path) -> bool:
    """Whether this is a Docker, Podman, Singularity or Kubernetes container."""
    markers = (root / ".dockerenv", root / "run/.containerenv", root / ".singularity.d")
    return any(path.exists() for path in markers) or "KUBERNETES_SERVICE_HOST" in os.environ
