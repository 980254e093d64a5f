"""Ask NVML or libcuda about the GPUs, and print the answer as JSON. A broken driver can hang or crash this process."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Callable
from typing import Any


def load(linux: str, windows: str) -> ctypes.CDLL | None:
    """One of the driver's libraries, by its name on each system; None if it is not there."""
    for name in [windows] if os.name == "nt" else [linux, "/usr/lib/wsl/lib/" + linux]:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def ask_nvml() -> dict[str, Any]:
    """The driver and every GPU, whatever CUDA_VISIBLE_DEVICES says; or NVML's error."""
    load("libnvidia-ml.so.1", "nvml.dll")  # pynvml finds it by name once it is loaded
    import pynvml

    def optional(call: Callable[..., Any], *args: Any) -> Any:
        try:
            return call(*args)
        except pynvml.NVMLError:
            return None

    def describe(handle: Any) -> dict[str, Any]:
        mig = optional(pynvml.nvmlDeviceGetMigMode, handle)
        count = optional(pynvml.nvmlDeviceGetMaxMigDeviceCount, handle) if mig and mig[0] else 0
        slices = [optional(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, handle, i) for i in range(count or 0)]
        return {
            "name": optional(pynvml.nvmlDeviceGetName, handle),
            "uuid": optional(pynvml.nvmlDeviceGetUUID, handle),
            "capability": optional(pynvml.nvmlDeviceGetCudaComputeCapability, handle),
            "mig": [optional(pynvml.nvmlDeviceGetUUID, part) or "" for part in slices if part],
        }

    try:
        pynvml.nvmlInit()
        handles = [optional(pynvml.nvmlDeviceGetHandleByIndex, i) for i in range(pynvml.nvmlDeviceGetCount())]
        return {
            "driver": pynvml.nvmlSystemGetDriverVersion(),
            "cuda": libcuda_version()
            or optional(pynvml.nvmlSystemGetCudaDriverVersion_v2)
            or optional(pynvml.nvmlSystemGetCudaDriverVersion),
            "libcuda": libcuda_file(),
            "gpus": [describe(handle) for handle in handles if handle],
        }
    except pynvml.NVMLError as error:
        return {"error": error.value, "message": str(error)}


def libcuda_version() -> int | None:
    """The newest CUDA that the driver supports, with 12040 for 12.4."""
    libcuda, version = load("libcuda.so.1", "nvcuda.dll"), ctypes.c_int()
    if libcuda is None or not hasattr(libcuda, "cuDriverGetVersion"):
        return None
    libcuda.cuDriverGetVersion(ctypes.byref(version))
    return version.value or None


def libcuda_file() -> str:
    """The name of the libcuda that is loaded, which ends in the version of the driver that it came with."""
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        return next((line.rpartition("/")[2].strip() for line in maps if "/libcuda.so" in line), "")
    return ""


def ask_libcuda() -> dict[str, Any]:
    """The GPUs that a CUDA program would see; or the error that it would get."""
    libcuda = load("libcuda.so.1", "nvcuda.dll")
    if libcuda is None:
        return {"error": None, "message": "not found"}
    if status := libcuda.cuInit(0):
        return {"error": status, "message": f"cuInit failed with error {status}"}

    def number(function: Any, *args: int) -> int:
        value = ctypes.c_int()
        function(ctypes.byref(value), *args)
        return value.value

    def describe(device: int) -> dict[str, Any]:
        name = ctypes.create_string_buffer(256)
        libcuda.cuDeviceGetName(name, len(name), device)
        capability = [number(libcuda.cuDeviceGetAttribute, attribute, device) for attribute in (75, 76)]
        return {"name": name.value.decode(errors="replace"), "capability": capability}

    devices = [number(libcuda.cuDeviceGet, index) for index in range(number(libcuda.cuDeviceGetCount))]
    return {"cuda": libcuda_version(), "gpus": [describe(device) for device in devices]}


if __name__ == "__main__":
    del sys.path[0]
    try:
        reply = {"nvml": ask_nvml, "libcuda": ask_libcuda}[sys.argv[1]]()
    except OSError as crash:  # what ctypes makes of an access violation on Windows
        reply = {"error": "crash", "message": f"crashed ({crash})"}
    print(json.dumps(reply))
