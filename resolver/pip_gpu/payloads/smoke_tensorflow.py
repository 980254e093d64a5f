"""TensorFlow, with its habit of moving an operation to the CPU switched off."""

import os

from smoke import expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict

os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] = "true"  # other checks share the GPU


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, check that it is no CPU build, and return its version."""
    import tensorflow

    expect(
        request["cpu"] or tensorflow.test.is_built_with_cuda(), "tensorflow %s is a CPU build" % tensorflow.__version__
    )
    return str(tensorflow.__version__)


def compare(request, function, *inputs):
    # type: (Dict[str, Any], Callable[..., Any], Any) -> None
    """Compare the GPU's result with the CPU's.

    Without a GPU, the same code runs on the CPU twice: that shows it sound, and nothing more.
    """
    import tensorflow

    tensorflow.config.set_soft_device_placement(False)
    tensorflow.config.experimental.enable_tensor_float_32_execution(False)
    results = []
    for place in ("CPU:0" if request["device"] is None else "GPU:%d" % request["device"], "CPU:0"):
        with tensorflow.device(place):
            result = function(tensorflow, *[tensorflow.identity(x) for x in inputs])
        expect(result.device.endswith(place), "the result was computed on %s" % result.device)
        results.append(result.numpy())
    expect_close(*results)


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """Kernels from the wheel itself."""
    compare(request, lambda tf, x: tf.reduce_sum(tf.tanh(3 * x), axis=1), sample(33, 65))


def matmul(request):
    # type: (Dict[str, Any]) -> None
    """Compute a batched product, through cuBLAS."""
    compare(request, lambda tf, a, b: tf.matmul(a, b), sample(4, 16, 24), sample(4, 24, 9))


def convolution(request):
    # type: (Dict[str, Any]) -> None
    """Compute a convolution, through cuDNN."""
    compare(request, lambda tf, x, w: tf.nn.conv2d(x, w, 1, "VALID"), sample(2, 12, 12, 4), sample(3, 3, 4, 8))


CHECKS = [
    ("tensorflow", "import", False, check_import),
    ("tensorflow", "kernel", True, kernel),
    ("tensorflow", "matmul", True, matmul),
    ("tensorflow", "cudnn", True, convolution),
]
