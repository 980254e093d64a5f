"""Numba: a kernel, compiled and linked at run time."""

from smoke import expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, and return its version."""
    import numba.cuda

    return str(numba.__version__)


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """Run a kernel that Numba compiles now."""
    from numba import cuda

    def affine(values):
        # type: (Any) -> None
        index = cuda.grid(1)
        if index < values.size:
            values[index] = 3 * values[index] + 1

    cuda.select_device(request["device"])
    x = sample(257)
    on_gpu = cuda.to_device(x)
    cuda.jit(affine)[3, 128](on_gpu)
    expect_close(on_gpu.copy_to_host(), 3 * x + 1)


CHECKS = [("numba-cuda", "import", False, check_import), ("numba-cuda", "kernel", True, kernel)]
