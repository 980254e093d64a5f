"""torch, its companions, and CuPy working on its tensors."""

from smoke import Skip, expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict, Tuple


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, check that it is no CPU build, and return its version."""
    import torch

    expect(
        request["cpu"] or request["vendor"] != "nvidia" or torch.version.cuda,
        "torch %s is a CPU build" % torch.__version__,
    )
    return str(torch.__version__)


def numpy_bridge(request):
    # type: (Dict[str, Any]) -> None
    """Arrays pass to torch and back, which fails when torch was built for another NumPy."""
    import torch

    try:
        x = sample(8)
    except ImportError:
        raise Skip("NumPy is not installed")
    expect_close((torch.from_numpy(x) * 2).numpy(), x * 2)


def on_device(request):
    # type: (Dict[str, Any]) -> Tuple[Any, Any]
    """Return the torch module, and the request's GPU as its device."""
    import torch

    kind = {"intel": "xpu", "apple": "mps"}.get(request["vendor"], "cuda")  # ROCm builds answer to "cuda"
    if kind == "cuda":
        torch.cuda.init()  # says why, where is_available() would only say no
    if kind != "mps":  # many kernels run on the current device, whichever their tensors are on
        getattr(torch, kind).set_device(request["device"])
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    return torch, torch.device(kind, request["device"])


def expect_same(on_gpu, on_cpu):
    # type: (Any, Any) -> None
    """Compare two tensors without NumPy, which torch does not need."""
    expect(on_gpu.device.type != "cpu", "the result was computed on the CPU")
    shapes = tuple(on_gpu.shape), tuple(on_cpu.shape)
    expect(shapes[0] == shapes[1], "the GPU's result has shape %s, the CPU's %s" % shapes)
    error = (on_gpu.cpu().double() - on_cpu.double()).abs().max().item()
    expect(
        error <= 1e-2 * max(1.0, on_cpu.double().abs().max().item()),
        "the GPU's result differs from the CPU's by %g" % error,
    )


def kernel(request):
    # type: (Dict[str, Any]) -> None
    """Kernels from the wheel itself."""
    torch, device = on_device(request)
    x = torch.randn(257)
    expect_same((x.to(device) * 3).tanh(), (x * 3).tanh())


def matmul(request):
    # type: (Dict[str, Any]) -> None
    """Compute a product, through cuBLAS."""
    torch, device = on_device(request)
    a, b = torch.randn(64, 48), torch.randn(48, 32)
    expect_same(a.to(device).mm(b.to(device)), a.mm(b))


def convolution(request):
    # type: (Dict[str, Any]) -> str
    """Compute a convolution and both of its gradients, through cuDNN."""
    torch, device = on_device(request)
    images, filters = torch.randn(2, 4, 12, 12), torch.randn(8, 4, 3, 3)
    nvidia = request["vendor"] == "nvidia"
    expect(not nvidia or torch.backends.cudnn.is_acceptable(images.to(device)), "torch cannot use cuDNN")
    results = []
    for place in (device, "cpu"):
        x, w = images.clone().to(place).requires_grad_(), filters.clone().to(place).requires_grad_()
        y = torch.nn.functional.conv2d(x, w)
        (y * y).sum().backward()
        results.append((y.detach(), x.grad, w.grad))
    for on_gpu, on_cpu in zip(*results):
        expect_same(on_gpu, on_cpu)
    return "cuDNN %s" % torch.backends.cudnn.version() if nvidia else "the vendor's own convolution"


def import_torchvision(request):
    # type: (Dict[str, Any]) -> str
    """Import torchvision, and return its version."""
    import torchvision

    return str(torchvision.__version__)


def nms(request):
    # type: (Dict[str, Any]) -> None
    """Run one of torchvision's own kernels."""
    import torchvision

    if request["vendor"] == "apple" and tuple(map(int, torchvision.__version__.split(".")[:2])) < (0, 16):
        raise Skip("torchvision has kernels for a Mac's GPU from 0.16 on")
    torch, device = on_device(request)
    boxes = torch.tensor([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], dtype=torch.float32)
    scores = torch.tensor([0.8, 0.9, 0.7])
    expect_same(torchvision.ops.nms(boxes.to(device), scores.to(device), 0.5), torchvision.ops.nms(boxes, scores, 0.5))


def import_torchaudio(request):
    # type: (Dict[str, Any]) -> str
    """Import torchaudio, and return its version."""
    import torchaudio

    return str(torchaudio.__version__)


def cupy_on_tensor(request):
    # type: (Dict[str, Any]) -> None
    """Change a tensor in place with a CuPy kernel, which shows that the two work in one process."""
    torch, device = on_device(request)
    import cupy

    x = torch.randn(64)
    tensor = x.to(device)
    source = 'extern "C" __global__ void twice(float* x) { x[threadIdx.x] *= 2; }'
    torch.cuda.synchronize(device)
    # A kernel belongs to the GPU that is current when it is loaded, whatever GPU the tensor is on.
    with cupy.cuda.Device(request["device"]) as current:
        if hasattr(cupy, "RawKernel"):
            twice = cupy.RawKernel(source, "twice")
        else:
            twice = cupy.cuda.compile_with_cache(source).get_function("twice")
        twice((1,), (64,), (cupy.uint64(tensor.data_ptr()),))
        current.synchronize()
    expect_same(tensor, x * 2)


CHECKS = [
    ("torch", "import", False, check_import),
    ("torch", "numpy", False, numpy_bridge),
    ("torch", "kernel", True, kernel),
    ("torch", "matmul", True, matmul),
    ("torch", "cudnn", True, convolution),
    ("torchvision", "import", False, import_torchvision),
    ("torchvision", "nms", True, nms),
    ("torchaudio", "import", False, import_torchaudio),
    ("torch+cupy", "interop", True, cupy_on_tensor),
]
