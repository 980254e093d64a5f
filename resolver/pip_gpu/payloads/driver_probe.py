"""Ask NVML or libcuda about the GPUs, and print the answer as JSON. A broken driver can hang or crash this process.

It runs on the nodes of a cluster too, where there may be only a bare Python 3.6.
"""

import ctypes
import importlib.util
import json
import os
import sys

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional


def load(linux, windows):
    # type: (str, str) -> Optional[ctypes.CDLL]
    """Load one of the driver's libraries, by its name on each system; None if it is not there."""
    places = [linux, "/usr/lib/wsl/lib/" + linux]
    if os.name == "nt":
        places = [windows, os.path.expandvars("%ProgramFiles%\\NVIDIA Corporation\\NVSMI\\" + windows)]
    for place in places:
        try:
            return ctypes.CDLL(place)
        except OSError:
            continue
    return None


def import_pynvml():
    # type: () -> Any
    """Import nvidia-ml-py. On a node it came with this script, and here its file is the second argument."""
    if "pynvml" not in sys.modules:
        spec = importlib.util.spec_from_file_location("pynvml", sys.argv[2])  # type: Any
        sys.modules["pynvml"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pynvml"])
    return sys.modules["pynvml"]


def ask_nvml():
    # type: () -> Dict[str, Any]
    """Ask for the driver and every GPU, whatever CUDA_VISIBLE_DEVICES says; or give NVML's error."""
    if load("libnvidia-ml.so.1", "nvml.dll") is None:  # once it is loaded, pynvml finds it under WSL too
        return {"error": None, "message": "not found"}
    nvml = import_pynvml()

    def ask(function, *arguments):
        # type: (Any, Any) -> Any
        """Give None for what an old driver or a GPU does not support."""
        try:
            return function(*arguments)
        except (nvml.NVMLError, UnicodeError):
            return None

    def handles(function, count, *arguments):
        # type: (Any, Optional[int], Any) -> List[Any]
        found = (ask(function, *arguments, index) for index in range(count or 0))
        return [handle for handle in found if handle is not None]

    def describe(device):
        # type: (Any) -> Dict[str, Any]
        is_sliced = (ask(nvml.nvmlDeviceGetMigMode, device) or [0])[0]
        count = ask(nvml.nvmlDeviceGetMaxMigDeviceCount, device) if is_sliced else 0
        slices = handles(nvml.nvmlDeviceGetMigDeviceHandleByIndex, count, device)
        return {
            "name": ask(nvml.nvmlDeviceGetName, device),
            "uuid": ask(nvml.nvmlDeviceGetUUID, device),
            "capability": ask(nvml.nvmlDeviceGetCudaComputeCapability, device),
            "mig": [ask(nvml.nvmlDeviceGetUUID, part) or "" for part in slices],
        }

    try:
        nvml.nvmlInit()
    except nvml.NVMLError as error:
        return {"error": error.value, "message": str(error)}
    devices = handles(nvml.nvmlDeviceGetHandleByIndex, ask(nvml.nvmlDeviceGetCount))
    return {
        "driver": ask(nvml.nvmlSystemGetDriverVersion) or "",
        "cuda": libcuda_version() or ask(nvml.nvmlSystemGetCudaDriverVersion),
        "libcuda": libcuda_file(),
        "gpus": [describe(device) for device in devices],
    }


def libcuda_version():
    # type: () -> Optional[int]
    """Return the newest CUDA that the driver supports, with 12040 for 12.4."""
    libcuda, version = load("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    if libcuda is None or not hasattr(libcuda, "cuDriverGetVersion"):
        return None
    libcuda.cuDriverGetVersion(ctypes.byref(version))
    return version.value or None


def libcuda_file():
    # type: () -> str
    """Return the name of the libcuda that is loaded, which ends in the version of the driver that it came with."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return next((line.rpartition("/")[2].strip() for line in maps if "/libcuda.so" in line), "")
    except OSError:
        return ""


def ask_libcuda():
    # type: () -> Dict[str, Any]
    """Return the GPUs that a CUDA program would see; or the error that it would get."""
    libcuda = load("libcuda.so.1", "nvcuda.dll")
    if libcuda is None:
        return {"error": None, "message": "not found"}
    status = libcuda.cuInit(0)
    if status:
        return {"error": status, "message": f"cuInit failed with error {status}"}

    def number(function, *args):
        # type: (Any, int) -> int
        value = ctypes.c_int()
        function(ctypes.byref(value), *args)
        return value.value

    def describe(device):
        # type: (int) -> Dict[str, Any]
        name = ctypes.create_string_buffer(256)
        libcuda.cuDeviceGetName(name, len(name), device)
        capability = [number(libcuda.cuDeviceGetAttribute, attribute, device) for attribute in (75, 76)]
        return {"name": name.value.decode(errors="replace"), "capability": capability}

    devices = [number(libcuda.cuDeviceGet, index) for index in range(number(libcuda.cuDeviceGetCount))]
    return {"cuda": libcuda_version(), "gpus": [describe(device) for device in devices]}


if __name__ == "__main__":
    try:
        reply = {"nvml": ask_nvml, "libcuda": ask_libcuda}[sys.argv[1]]()
    except OSError as crash:  # what ctypes makes of an access violation on Windows
        reply = {"error": "crash", "message": f"crashed ({crash})"}
    print(json.dumps(reply))
