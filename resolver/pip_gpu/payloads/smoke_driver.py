"""The driver alone: a PTX kernel through ctypes. If this fails, no wheel is to blame."""

import ctypes
import os

from smoke import expect

MYPY = False
if MYPY:
    from typing import Any, Dict, Optional

# Thread i writes 3i + 1. The ISA is old enough for every driver that we support.
PTX = b"""
.version 3.2
.target sm_20
.address_size 64
.visible .entry fill(.param .u64 out) {
    .reg .b32 %r<3>;
    .reg .b64 %rd<4>;
    ld.param.u64 %rd1, [out];
    cvta.to.global.u64 %rd1, %rd1;
    mov.u32 %r1, %tid.x;
    mad.lo.s32 %r2, %r1, 3, 1;
    mul.wide.u32 %rd2, %r1, 4;
    add.s64 %rd3, %rd1, %rd2;
    st.global.u32 [%rd3], %r2;
    ret;
}
"""
THREADS = 64
BUSY = (2, 46)  # the driver's errors for no memory, and for a GPU that another process has to itself
LITTLE_MEMORY = 2 << 30


class Driver(object):
    """libcuda, with a context on one GPU."""

    def __init__(self, number):
        # type: (int) -> None
        self.cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
        device, context = ctypes.c_int(), ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDeviceGet", ctypes.byref(device), number)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        self.call("cuCtxSetCurrent", context)

    def call(self, function, *arguments):
        # type: (str, Any) -> None
        """Raises RuntimeError for any error."""
        self._raise_for(function, getattr(self.cuda, function)(*arguments))

    def _raise_for(self, function, status):
        # type: (str, int) -> None
        if status:
            name = ctypes.c_char_p()
            self.cuda.cuGetErrorName(status, ctypes.byref(name))
            why = ", the GPU is busy or unavailable" if status in BUSY else ""
            raise RuntimeError("%s failed: %s (error %d%s)" % (function, (name.value or b"").decode(), status, why))

    def status_of_loading(self, image):
        # type: (bytes) -> int
        """Return the driver's error for a fatbin or a PTX module; 0 if it has code that runs on this GPU."""
        status = int(self.cuda.cuModuleLoadData(ctypes.byref(ctypes.c_void_p()), image))
        self._raise_for("cuModuleLoadData", status if status in BUSY else 0)
        return status

    def free_memory(self):
        # type: () -> Optional[int]
        """In bytes, if others hold most of it; else None, as it is where the driver does not say."""
        free, total = ctypes.c_size_t(), ctypes.c_size_t()
        ask = getattr(self.cuda, "cuMemGetInfo_v2", None)
        if not ask or ask(ctypes.byref(free), ctypes.byref(total)):
            return None
        return free.value if 2 * free.value < total.value else None


def kernel(request):
    # type: (Dict[str, Any]) -> str
    """Have the driver compile and run the PTX, and read what it wrote. The detail tells of little free memory."""
    driver = Driver(request["device"])
    call, memory = driver.call, ctypes.c_uint64()
    module, function = ctypes.c_void_p(), ctypes.c_void_p()
    result = (ctypes.c_int * THREADS)()
    size = ctypes.c_size_t(ctypes.sizeof(result))
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"fill")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", result, memory, size)
    expect(list(result) == [3 * i + 1 for i in range(THREADS)], "the kernel wrote the wrong numbers")
    free = driver.free_memory()
    return "nearly out of memory: %d MB are free" % (free >> 20) if free is not None and free < LITTLE_MEMORY else ""


CHECKS = [("driver", "ptx-kernel", True, kernel)]
