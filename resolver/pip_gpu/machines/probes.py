"""One function for each way to learn about this machine's NVIDIA GPUs."""

from __future__ import annotations

import csv
import json
import os
import re
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from pip_gpu import payloads
from pip_gpu.cuda import Numbers, from_api_version, numbers
from pip_gpu.files import read_if_present
from pip_gpu.machines import names
from pip_gpu.machines.model import Gpu
from pip_gpu.process import run

DRIVER_VERSION = r"[0-9]{3,4}(?:\.[0-9]{1,3}){1,2}"
_MISMATCH = {"nvml": (18,), "libcuda": (803, 804)}
_SMI_FOLDERS = ("/usr/lib/wsl/lib", os.path.expandvars(r"%ProgramFiles%\NVIDIA Corporation\NVSMI"))


class Answer(NamedTuple):
    """What a probe found, or in `failure` why it found nothing."""

    gpus: tuple[Gpu, ...] = ()
    driver: str | None = None
    cuda: Numbers | None = None
    failure: str = ""
    mismatch: bool = False
    unresponsive: bool = False


def _driver_in(text: str) -> str | None:
    match = re.search(rf"(?<![\w.]){DRIVER_VERSION}(?![\w.])", text)
    return match[0] if match else None


def ask_library(library: str, timeout: float) -> Answer:
    """Ask `nvml` or `libcuda`, in a process that may hang or crash in our place."""
    result = run([sys.executable, os.path.join(payloads.FOLDER, "driver_probe.py"), library], timeout)
    try:
        reply = json.loads(result.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        return Answer(failure=result.ending(), unresponsive=result.returncode is None or result.returncode < 0)
    if "error" in reply:
        return Answer(failure=reply["message"], mismatch=reply["error"] in _MISMATCH[library])
    gpus = tuple(
        Gpu(
            gpu["name"],
            tuple(gpu["capability"]) if gpu["capability"] else names.capability_of(gpu["name"] or ""),
            gpu.get("uuid"),
            tuple(gpu.get("mig", ())),
        )
        for gpu in reply["gpus"]
    )
    cuda = from_api_version(reply["cuda"]) if reply["cuda"] else None
    return Answer(gpus, _driver_in(reply.get("driver", "")), cuda, "" if gpus else "lists no GPU")


def ask_nvidia_smi(timeout: float) -> Answer:
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=os.pathsep.join(_SMI_FOLDERS))
    if not program:
        return Answer(failure="not found")
    # One unknown field fails the whole query, and drivers before R510 do not know compute_cap.
    for fields in (["name", "uuid", "driver_version", "compute_cap"], ["name", "uuid", "driver_version"]):
        result = run([program, f"--query-gpu={','.join(fields)}", "--format=csv,noheader"], timeout)
        if result.returncode is None:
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
    """The kernel module and the PCI bus. They show a GPU even where it cannot be used."""
    module = read_if_present(root / "sys/module/nvidia/version") or read_if_present(root / "proc/driver/nvidia/version")
    gpus = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        # NVSwitches and bridges have NVIDIA's vendor id too.
        if read_if_present(device / "vendor") == "0x10de" and read_if_present(device / "class").startswith("0x03"):
            gpus.append((device.name, names.by_pci_id(read_if_present(device / "device")[2:])))
    found = dict(gpus)
    for folder in sorted(root.glob("proc/driver/nvidia/gpus/*")):
        model = re.search(r"Model:\s*(.+)", read_if_present(folder / "information"))
        if model and ((capability := names.capability_of(model[1])) or folder.name not in found):
            found[folder.name] = Gpu(model[1], capability)
    return Answer(tuple(found.values()), _driver_in(module.partition("\n")[0]))


def is_wsl(root: Path) -> bool:
    return (root / "dev/dxg").exists() or "microsoft" in read_if_present(root / "proc/sys/kernel/osrelease").lower()


def is_container(root: Path) -> bool:
    markers = (root / ".dockerenv", root / "run/.containerenv", root / ".singularity.d")
    return any(path.exists() for path in markers) or "KUBERNETES_SERVICE_HOST" in os.environ
