"""CuPy: kernels compiled at run time, and each CUDA library."""

import importlib
import os

from smoke import Skip, expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict, Tuple

LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse")
PLAIN = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
WITH_HEADERS = """
#include <cuda_fp16.h>
extern "C" __global__ void twice(float* x) { x[threadIdx.x] = 2 * __half2float(__float2half(x[threadIdx.x])); }
"""


def without_gpu(order, error):
    # type: (Dict[str, Any], Exception) -> None
    """Skip what fails only because this machine, which is not the target, has no driver or toolkit."""
    if order["device"] is None and order["needs_toolkit"]:
        raise Skip(order["needs_toolkit"])
    if order["device"] is None and ("libcuda.so" in str(error) or "nvcuda" in str(error)):
        raise Skip("this CuPy cannot be imported without a driver")


def check_import(order):
    # type: (Dict[str, Any]) -> str
    try:
        import cupy
    except ImportError as error:
        without_gpu(order, error)
        raise
    return str(cupy.__version__)


def nvrtc():
    # type: () -> Any
    return importlib.import_module("cupy.cuda.nvrtc")


def libraries(order):
    # type: (Dict[str, Any]) -> str
    import cupy

    try:
        version = tuple(nvrtc().getVersion())
        for name in LIBRARIES:
            if int(cupy.__version__.split(".")[0]) >= 14:  # it links these only at their first use
                importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
            importlib.import_module("cupy.cuda." + name)
    except Exception as error:
        without_gpu(order, error)
        raise
    major = order["cuda_major"]
    expect(major in (None, version[0]), "this CuPy is for CUDA %s, but NVRTC %d.%d was loaded" % ((major,) + version))
    return "NVRTC %d.%d" % version


def include_options():
    # type: () -> Tuple[str, ...]
    """Where CuPy itself would look for headers. Releases before 13 do not tell without a GPU."""
    import cupy

    core = getattr(getattr(cupy, "_core", None), "core", None)
    if core and hasattr(core, "assemble_cupy_compiler_options"):
        return tuple(option for option in core.assemble_cupy_compiler_options(()) if option.startswith("-I"))
    root = cupy.cuda.get_cuda_path() if hasattr(cupy.cuda, "get_cuda_path") else None
    return ("-I" + os.path.join(root, "include"),) if root else ()


def compile_for_target(order):
    # type: (Dict[str, Any]) -> str
    try:
        api = nvrtc()
        version, includes = tuple(api.getVersion()), include_options()
    except Exception as error:
        without_gpu(order, error)
        raise
    known = list(api.getSupportedArchs()) if version >= (11, 2) and hasattr(api, "getSupportedArchs") else []
    wanted = [10 * major + minor for major, minor in order["capabilities"]] or known[-1:] or [50]
    for arch in wanted:
        # Like CuPy, give a later GPU the top target that NVRTC has: PTX for any, a cubin for its own generation.
        top = max(known) if known else 50
        arch = top if arch > top and (not known or top // 10 == arch // 10) else arch
        program = api.createProgram(WITH_HEADERS if includes else PLAIN, "smoke.cu", [], [])
        try:
            api.compileProgram(program, list(includes) + ["-arch=%s_%d" % ("sm" if known else "compute", arch)])
        except Exception as error:
            raise RuntimeError("%s\n%s" % (error, api.getProgramLog(program).strip("\0\n")))
    return "for " + ", ".join("sm_%d" % arch for arch in wanted)


def on_device(order):
    # type: (Dict[str, Any]) -> Any
    import cupy

    cupy.cuda.Device(order["device"]).use()
    return cupy


def kernel(order):
    # type: (Dict[str, Any]) -> None
    cupy, x = on_device(order), sample(257).astype("float16")  # half precision needs the toolkit's headers
    affine = cupy.ElementwiseKernel("float16 x", "float32 y", "y = 3 * float(x) + 1", "smoke_affine")
    expect_close(affine(cupy.asarray(x)).get(), 3 * x.astype("float32") + 1)


def reduction(order):
    # type: (Dict[str, Any]) -> None
    x = sample(33, 65)
    expect_close(on_device(order).asarray(x).sum(axis=1).get(), x.sum(axis=1))


def matmul(order):
    # type: (Dict[str, Any]) -> None
    import numpy

    cupy, a, b = on_device(order), sample(4, 16, 24), sample(4, 24, 9)
    expect_close(cupy.matmul(cupy.asarray(a), cupy.asarray(b)).get(), numpy.matmul(a, b))


def fft(order):
    # type: (Dict[str, Any]) -> None
    import numpy

    cupy, x = on_device(order), sample(128).astype("complex64")
    expect_close(cupy.fft.fft(cupy.asarray(x)).get(), numpy.fft.fft(x))


def random(order):
    # type: (Dict[str, Any]) -> None
    x = on_device(order).random.RandomState(1).uniform(size=100000).get()
    expect_close([x.mean(), x.var()], [1 / 2.0, 1 / 12.0], 0.01)


def solver(order):
    # type: (Dict[str, Any]) -> None
    import numpy

    cupy, b = on_device(order), sample(12)
    a = sample(12, 12) + 8 * numpy.eye(12, dtype="float32")
    expect_close(cupy.linalg.solve(cupy.asarray(a), cupy.asarray(b)).get(), numpy.linalg.solve(a, b))


CHECKS = [
    ("cupy", "import", False, check_import),
    ("cupy", "libraries", False, libraries),
    ("cupy", "nvrtc-compile", False, compile_for_target),
    ("cupy", "nvrtc", True, kernel),
    ("cupy", "reduction", True, reduction),
    ("cupy", "matmul", True, matmul),
    ("cupy", "fft", True, fft),
    ("cupy", "random", True, random),
    ("cupy", "solver", True, solver),
]
