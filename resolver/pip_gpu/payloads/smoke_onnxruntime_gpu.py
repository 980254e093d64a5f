"""ONNX Runtime: a convolution, with the fallback to the CPU forbidden."""

from smoke import expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict

PROVIDER = "CUDAExecutionProvider"


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, check that it is no CPU build, and return its version."""
    import onnxruntime

    expect(request["cpu"] or PROVIDER in onnxruntime.get_available_providers(), "this onnxruntime is a CPU build")
    return str(onnxruntime.__version__)


def field(number, *parts):
    # type: (int, bytes) -> bytes
    """Encode a protobuf field of under 128 bytes. Writing the model by hand spares the onnx package."""
    data = b"".join(parts)
    return bytes(bytearray([number << 3 | 2, len(data)])) + data


def model():
    # type: () -> bytes
    """y = Conv(x, w), on float tensors: IR version 8, operator set 13."""
    floats = field(2, field(1, b"\x08\x01"))
    node = field(1, field(1, b"x"), field(1, b"w"), field(2, b"y"), field(4, b"Conv"))
    ends = [field(number, field(1, name), floats) for number, name in ((11, b"x"), (11, b"w"), (12, b"y"))]
    return b"\x08\x08" + field(7, node, field(2, b"smoke"), *ends) + field(8, b"\x10\x0d")


def convolution(request):
    # type: (Dict[str, Any]) -> None
    """Compare the GPU's convolution with the CPU's.

    Without a GPU, the same code runs on the CPU twice: that shows it sound, and nothing more.
    """
    import onnxruntime

    inputs = {"x": sample(2, 4, 12, 12), "w": sample(8, 4, 3, 3)}
    on_cpu = under_test = onnxruntime.InferenceSession(model(), providers=["CPUExecutionProvider"])
    if request["device"] is not None:
        options = onnxruntime.SessionOptions()
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        under_test = onnxruntime.InferenceSession(model(), options, [(PROVIDER, {"device_id": request["device"]})])
        expect(under_test.get_providers()[0] == PROVIDER, "it fell back to the CPU")
        under_test.disable_fallback()
    expect_close(under_test.run(None, inputs)[0], on_cpu.run(None, inputs)[0], 1e-2)


CHECKS = [("onnxruntime-gpu", "import", False, check_import), ("onnxruntime-gpu", "cudnn", True, convolution)]
