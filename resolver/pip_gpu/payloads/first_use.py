"""The tools of a package that compiles its kernels when it is first used: one kernel is built with them, and run."""

import ctypes
import os
import shutil
import subprocess

from smoke import Fault, Skip

MYPY = False
if MYPY:
    from typing import Any, Dict, List

SOURCE = """
#include <cuda_fp16.h>
__global__ void square(float* x) { *x = __half2float(__float2half(*x)) * *x; }
extern "C" float square_on(int device, float value) {
    float* x;
    if (cudaSetDevice(device) || cudaMalloc(&x, sizeof value)) return -1;
    cudaMemcpy(x, &value, sizeof value, cudaMemcpyHostToDevice);
    square<<<1, 1>>>(x);
    cudaMemcpy(&value, x, sizeof value, cudaMemcpyDeviceToHost);
    return cudaGetLastError() ? -1 : value;
}
"""


def compile_and_run(request):
    # type: (Dict[str, Any]) -> str
    """Build in the current folder as torch builds an extension: nvcc compiles, and the C++ compiler links."""
    import torch

    home, cxx = _cuda_home(), os.environ.get("CXX", "c++")
    nvcc = os.path.join(home, "bin", "nvcc")
    if not os.path.exists(nvcc):
        raise Skip("its kernels need the nvcc of CUDA %s, and there is none" % torch.version.cuda)
    if not shutil.which(cxx.split()[0]):
        raise Fault("missing-compiler", "its kernels need a C++ compiler. Run: apt-get install g++")
    if not shutil.which("ninja"):
        raise Fault("missing-compiler", "its kernels need ninja, which is not on PATH. Run: pip-gpu install ninja")
    with open("probe.cu", "w") as file:
        file.write(SOURCE)
    targets = ["-gencode=arch=compute_%d%d,code=sm_%d%d" % (2 * tuple(gpu)) for gpu in request["capabilities"]]
    _run([nvcc, "-c", "-Xcompiler", "-fPIC", "probe.cu", "-o", "probe.o"] + targets)
    _run(cxx.split() + ["-shared", "probe.o", "-L", os.path.join(home, "lib64"), "-lcudart", "-o", "probe.so"])
    if request["device"] is None:
        return "%s compiled a kernel" % nvcc
    square_on = ctypes.CDLL(os.path.abspath("probe.so")).square_on
    square_on.restype = ctypes.c_float
    if square_on(request["device"], ctypes.c_float(3)) != 9:
        raise Fault("missing-compiler", "the kernel that %s compiled does not run with this driver" % nvcc)
    return "%s compiled a kernel, and it ran" % nvcc


def _cuda_home():
    # type: () -> str
    """Look for a toolkit where torch and FlashInfer do."""
    on_path = os.path.dirname(os.path.dirname(shutil.which("nvcc") or ""))
    return os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or on_path or "/usr/local/cuda"


def _run(command):
    # type: (List[str]) -> None
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    output = process.communicate()[0].decode("utf-8", "replace")
    if process.returncode:
        raise Fault("missing-compiler", "%s cannot build a kernel:\n%s" % (command[0], output.strip()[-1500:]))
