"""The driver alone: a PTX kernel through ctypes. If this fails, no wheel is to blame."""

import ctypes
import os

from smoke import expect

MYPY = False
if MYPY:
    from typing import Any, Dict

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


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """The driver compiles the PTX, runs it, and gives back what it wrote."""
    cuda = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")

    def call(function, *arguments):
        # type: (str, Any) -> None
        status = getattr(cuda, function)(*arguments)
        if status:
            name = ctypes.c_char_p()
            cuda.cuGetErrorName(status, ctypes.byref(name))
            raise RuntimeError("%s failed: %s (error %d)" % (function, (name.value or b"").decode(), status))

    device, memory = ctypes.c_int(), ctypes.c_uint64()
    context, module, function = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    result = (ctypes.c_int * THREADS)()
    size = ctypes.c_size_t(ctypes.sizeof(result))
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), request["device"])
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), PTX)
    call("cuModuleGetFunction", ctypes.byref(function), module, b"fill")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", function, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", result, memory, size)
    expect(list(result) == [3 * i + 1 for i in range(THREADS)], "the kernel wrote the wrong numbers")


CHECKS = [("driver", "ptx-kernel", True, kernel)]
