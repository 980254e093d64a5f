"""JAX. It falls back to the CPU with no more than a warning, so each result is asked where it lives."""

import os

from smoke import expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # other checks share the GPU


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, and return its version."""
    import jax

    return str(jax.__version__)


def compare(request, function, *inputs):
    # type: (Dict[str, Any], Callable[..., Any], Any) -> None
    """Compare the GPU's result with the CPU's.

    Without a GPU, the same code runs on the CPU twice: that shows it sound, and nothing more.
    """
    import jax

    cpu = jax.devices("cpu")[0]
    device = cpu if request["device"] is None else jax.devices("gpu")[request["device"]]
    with jax.default_matmul_precision("highest"):
        results = [jax.jit(function)(*jax.device_put(inputs, place)) for place in (device, cpu)]
    expect(results[0].devices() == {device}, "the result was computed on the CPU")
    expect_close(*results)


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """Run a kernel that XLA compiles now."""
    import jax

    compare(request, lambda x: jax.numpy.tanh(3 * x).sum(axis=1), sample(33, 65))


def matmul(request):
    # type: (Dict[str, Any]) -> None
    """Compute a batched product, through cuBLAS."""
    compare(request, lambda a, b: a @ b, sample(4, 16, 24), sample(4, 24, 9))


def convolution(request):
    # type: (Dict[str, Any]) -> None
    """Compute the gradient of a convolution, through cuDNN."""
    import jax

    gradient = jax.grad(lambda w, x: (jax.lax.conv(x, w, (1, 1), "VALID") ** 2).sum())
    compare(request, gradient, sample(8, 4, 3, 3), sample(2, 4, 12, 12))


CHECKS = [
    ("jax", "import", False, check_import),
    ("jax", "kernel", True, kernel),
    ("jax", "matmul", True, matmul),
    ("jax", "cudnn", True, convolution),
]
