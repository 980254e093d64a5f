"""CuPy: kernels compiled at run time, and each CUDA library."""

import ctypes
import importlib
import os

from smoke import Skip, expect, expect_close, loaded_libraries, sample

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional, Tuple

LIBRARIES = ("cublas", "cufft", "curand", "cusolver", "cusparse")
PLAIN = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
WITH_HEADERS = """
#include <cuda_fp16.h>
extern "C" __global__ void twice(float* x) { x[threadIdx.x] = 2 * __half2float(__float2half(x[threadIdx.x])); }
"""


def without_gpu(request, error):
    # type: (Dict[str, Any], Exception) -> None
    """Skip what fails only because this machine, which is not the target, has no driver or toolkit."""
    if request["device"] is None and "cupy" in request["missing_toolkits"]:
        raise Skip(request["missing_toolkits"]["cupy"])
    if request["device"] is None and request["vendor"] == "amd":
        raise Skip("this CuPy cannot be imported without ROCm")
    if request["device"] is None and ("libcuda.so" in str(error) or "nvcuda" in str(error)):
        raise Skip("this CuPy cannot be imported without a driver")


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, and return its version."""
    try:
        import cupy
    except ImportError as error:
        without_gpu(request, error)
        raise
    return str(cupy.__version__)


def cupy_major():
    # type: () -> int
    """Return the first number of CuPy's version."""
    import cupy

    return int(cupy.__version__.split(".")[0])


def binding(library):
    # type: (str) -> Any
    """CuPy's module for a CUDA library."""
    package = "cupy_backends.cuda.libs." if cupy_major() >= 8 and library != "cufft" else "cupy.cuda."
    return importlib.import_module(package + library)


def load_nvrtc(request):
    # type: (Dict[str, Any]) -> Tuple[Any, Tuple[int, int]]
    """Load the NVRTC that CuPy uses, and its version."""
    if request["vendor"] != "nvidia":
        raise Skip("this build does not use CUDA's libraries")
    try:
        binding("nvrtc").getVersion()
    except Exception as error:
        if "InsufficientDriver" not in str(error):  # cupy-cuda11x asks the driver which NVRTC to load
            without_gpu(request, error)
            raise
    loaded = [path for path in loaded_libraries() if "nvrtc" in os.path.basename(path) and "builtins" not in path]
    nvrtc = ctypes.CDLL(loaded[0] if loaded else "nvrtc64_112_0.dll" if os.name == "nt" else "libnvrtc.so.11.2")
    major, minor = ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return nvrtc, (major.value, minor.value)


def libraries(request):
    # type: (Dict[str, Any]) -> str
    """Load each CUDA library, and check that NVRTC is of CuPy's CUDA major."""
    version = load_nvrtc(request)[1]
    for name in LIBRARIES:
        if cupy_major() >= 14:  # it links these only at their first use
            importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib(name)
        binding(name)
    major = request["cuda_majors"].get("cupy")
    expect(major in (None, version[0]), "this CuPy is for CUDA %s, but NVRTC %d.%d was loaded" % ((major,) + version))
    return "NVRTC %d.%d" % version


def header_folders(version):
    # type: (Tuple[int, int]) -> List[str]
    """List where CuPy looks for the toolkit's headers."""
    import cupy

    bundled = os.path.join(os.path.dirname(cupy.__file__), "_core", "include", "cupy", "_cuda")
    folders = [os.path.join(bundled, "cuda-%d" % version[0])] if version < (12, 2) else []
    if cupy_major() >= 14:  # its own helpers for this change from one minor release to the next
        folders.append(importlib.import_module("cuda.pathfinder").find_nvidia_header_directory("cudart") or "")
    elif hasattr(getattr(cupy, "_environment", None), "_get_include_dir_from_conda_or_wheel"):
        folders += cupy._environment._get_include_dir_from_conda_or_wheel(*version)
    root = cupy.cuda.get_cuda_path() if hasattr(cupy.cuda, "get_cuda_path") else None
    return [folder for folder in folders + ([os.path.join(root, "include")] if root else []) if os.path.isdir(folder)]


def supported_archs(nvrtc, version):
    # type: (Any, Tuple[int, int]) -> List[int]
    """Empty before CUDA 11.2, whose NVRTC cannot be asked."""
    if version < (11, 2):
        return []
    count = ctypes.c_int()
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    archs = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(archs)
    return list(archs)


def compile_errors(nvrtc, source, options):
    # type: (Any, str, List[str]) -> Optional[str]
    """NVRTC's log if the source does not compile."""
    encoded = [option.encode("utf-8") for option in options]
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode("ascii"), b"smoke.cu", 0, None, None)
    if not nvrtc.nvrtcCompileProgram(program, len(encoded), (ctypes.c_char_p * len(encoded))(*encoded)):
        return None
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value + 1)
    nvrtc.nvrtcGetProgramLog(program, log)
    return log.value.decode("utf-8", "replace")


def compile_for_target(request):
    # type: (Dict[str, Any]) -> str
    """NVRTC needs no GPU, so this runs in a Docker build too."""
    nvrtc, version = load_nvrtc(request)
    known = supported_archs(nvrtc, version)
    top, source, kind = (max(known), WITH_HEADERS, "sm") if known else (50, PLAIN, "compute")
    includes = ["-I" + folder for folder in header_folders(version)]
    wanted = [10 * major + minor for major, minor in request["capabilities"]] or [top]
    for arch in wanted:
        # Like CuPy, give a later GPU the top target that NVRTC has: PTX for any, a cubin for its own generation.
        target = min(arch, top) if not known or top // 10 == arch // 10 else arch
        errors = compile_errors(nvrtc, source, includes + ["-arch=%s_%d" % (kind, target)])
        if errors is not None:
            raise RuntimeError("NVRTC %d.%d, for sm_%d: %s" % (version + (target, errors)))
    return "for " + ", ".join(map("sm_{}".format, wanted))


def on_device(request):
    # type: (Dict[str, Any]) -> Any
    """Return the cupy module, with the request's GPU made current."""
    import cupy

    cupy.cuda.Device(request["device"]).use()
    return cupy


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """Run a kernel that NVRTC compiles now."""
    cupy, x = on_device(request), sample(257).astype("float16")  # half precision needs the toolkit's headers
    affine = cupy.ElementwiseKernel("float16 x", "float32 y", "y = 3 * float(x) + 1", "smoke_affine")
    expect_close(affine(cupy.asarray(x)).get(), 3 * x.astype("float32") + 1)


def reduction(request):
    # type: (Dict[str, Any]) -> None
    """Compute a sum along an axis."""
    x = sample(33, 65)
    expect_close(on_device(request).asarray(x).sum(axis=1).get(), x.sum(axis=1))


def matmul(request):
    # type: (Dict[str, Any]) -> None
    """Compute a batched product, through cuBLAS."""
    import numpy

    cupy, a, b = on_device(request), sample(4, 16, 24), sample(4, 24, 9)
    expect_close(cupy.matmul(cupy.asarray(a), cupy.asarray(b)).get(), numpy.matmul(a, b))


def fft(request):
    # type: (Dict[str, Any]) -> None
    """Compute a transform, through cuFFT."""
    import numpy

    cupy, x = on_device(request), sample(128).astype("complex64")
    expect_close(cupy.fft.fft(cupy.asarray(x)).get(), numpy.fft.fft(x))


def random(request):
    # type: (Dict[str, Any]) -> None
    """Uniform numbers from cuRAND have the right mean and variance."""
    x = on_device(request).random.RandomState(1).uniform(size=100000).get()
    expect_close([x.mean(), x.var()], [1 / 2.0, 1 / 12.0], 0.01)


def solver(request):
    # type: (Dict[str, Any]) -> None
    """Solve a linear system, through cuSOLVER."""
    import numpy

    cupy, b = on_device(request), sample(12)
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
