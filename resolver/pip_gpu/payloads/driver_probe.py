"""Ask NVML or libcuda about the GPUs, and print the answer as JSON. A broken driver can hang or crash this process.

It runs on the nodes of a cluster too, where there may be only a bare Python 3.6.
"""

import ctypes
import json
import os
import sys

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional

NVML_ERRORS = {4: "Insufficient Permissions", 9: "Driver Not Loaded", 18: "Driver/library version mismatch"}
NO_SUCH_FUNCTION = 13


def load(linux, windows):
    # type: (str, str) -> Optional[ctypes.CDLL]
    """One of the driver's libraries, by its name on each system; None if it is not there."""
    places = [linux, "/usr/lib/wsl/lib/" + linux]
    if os.name == "nt":
        places = [windows, os.path.expandvars("%ProgramFiles%\\NVIDIA Corporation\\NVSMI\\" + windows)]
    for place in places:
        try:
            return ctypes.CDLL(place)
        except OSError:
            continue
    return None


class Nvml:
    """NVIDIA's management library. What an old driver or a GPU does not support gives None."""

    def __init__(self, library):
        # type: (ctypes.CDLL) -> None
        self.library = library

    def call(self, name, *arguments):
        # type: (str, Any) -> int
        """The status, which is 0 for success."""
        function = getattr(self.library, "nvml" + name, None)
        return int(function(*arguments)) if function else NO_SUCH_FUNCTION

    def text(self, name, *arguments):
        # type: (str, Any) -> Optional[str]
        """For a function that fills a buffer."""
        buffer = ctypes.create_string_buffer(96)
        status = self.call(name, *arguments, buffer, len(buffer))
        return None if status else buffer.value.decode(errors="replace")

    def pair(self, name, device):
        # type: (str, ctypes.c_void_p) -> Optional[List[int]]
        """For a function that gives two numbers."""
        first, second = ctypes.c_int(), ctypes.c_int()
        status = self.call(name, device, ctypes.byref(first), ctypes.byref(second))
        return None if status else [first.value, second.value]

    def number(self, name, *arguments):
        # type: (str, Any) -> int
        """For a function that gives one, which is 0 if it fails."""
        value = ctypes.c_int()
        return 0 if self.call(name, *arguments, ctypes.byref(value)) else value.value

    def devices(self, name, count, *arguments):
        # type: (str, int, Any) -> List[ctypes.c_void_p]
        """The handles that a function gives for the numbers below `count`."""
        handles = [ctypes.c_void_p() for _ in range(count)]
        return [one for index, one in enumerate(handles) if not self.call(name, *arguments, index, ctypes.byref(one))]

    def describe(self, device):
        # type: (ctypes.c_void_p) -> Dict[str, Any]
        """One GPU, with its MIG slices."""
        is_sliced = (self.pair("DeviceGetMigMode", device) or [0])[0]
        count = self.number("DeviceGetMaxMigDeviceCount", device) if is_sliced else 0
        slices = self.devices("DeviceGetMigDeviceHandleByIndex", count, device)
        return {
            "name": self.text("DeviceGetName", device),
            "uuid": self.text("DeviceGetUUID", device),
            "capability": self.pair("DeviceGetCudaComputeCapability", device),
            "mig": [self.text("DeviceGetUUID", part) or "" for part in slices],
        }


def ask_nvml():
    # type: () -> Dict[str, Any]
    """The driver and every GPU, whatever CUDA_VISIBLE_DEVICES says; or NVML's error."""
    library = load("libnvidia-ml.so.1", "nvml.dll")
    if library is None:
        return {"error": None, "message": "not found"}
    nvml = Nvml(library)
    status = nvml.call("InitWithFlags", 0)
    if status:
        return {"error": status, "message": NVML_ERRORS.get(status, "error %d" % status)}
    devices = nvml.devices("DeviceGetHandleByIndex_v2", nvml.number("DeviceGetCount_v2"))
    return {
        "driver": nvml.text("SystemGetDriverVersion") or "",
        "cuda": libcuda_version() or nvml.number("SystemGetCudaDriverVersion"),
        "libcuda": libcuda_file(),
        "gpus": [nvml.describe(device) for device in devices],
    }


def libcuda_version():
    # type: () -> Optional[int]
    """The newest CUDA that the driver supports, with 12040 for 12.4."""
    libcuda, version = load("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    if libcuda is None or not hasattr(libcuda, "cuDriverGetVersion"):
        return None
    libcuda.cuDriverGetVersion(ctypes.byref(version))
    return version.value or None


def libcuda_file():
    # type: () -> str
    """The name of the libcuda that is loaded, which ends in the version of the driver that it came with."""
    try:
        with open("/proc/self/maps", errors="replace") as maps:
            return next((line.rpartition("/")[2].strip() for line in maps if "/libcuda.so" in line), "")
    except OSError:
        return ""


def ask_libcuda():
    # type: () -> Dict[str, Any]
    """The GPUs that a CUDA program would see; or the error that it would get."""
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
