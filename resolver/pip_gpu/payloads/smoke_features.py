"""The features that --need asks for, each proven by a real operation in torch."""

from extension_kernels import attention, half_matrix, triton
from smoke import Skip, expect
from smoke_torch import expect_same, on_device

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Tuple


def bf16(request):
    # type: (Dict[str, Any]) -> None
    """Compute a product of bfloat16 matrices."""
    torch, device = on_device(request)
    matrix = torch.randint(-2, 3, (64, 16)).float()
    halves = matrix.to(device).bfloat16()
    expect_same(halves.mm(halves.t()), matrix.mm(matrix.t()))


def flash_attention(request):
    # type: (Dict[str, Any]) -> None
    """Attention, with every other implementation switched off."""
    torch, x, on_cpu = half_matrix(request)
    for name in ("math", "mem_efficient", "cudnn"):
        getattr(torch.backends.cuda, "enable_%s_sdp" % name, bool)(False)
    query = x.view(1, 1, 128, 64)
    result = torch.nn.functional.scaled_dot_product_attention(query, query, query)
    expect_same(result, attention(on_cpu).view(query.shape))


def fp8(request):
    # type: (Dict[str, Any]) -> None
    """Compute a product of 8-bit floats."""
    torch, device = on_device(request)
    matrix, one = torch.randint(-2, 3, (64, 32)).float(), torch.ones((), device=device)
    small = matrix.to(device).to(torch.float8_e4m3fn)
    result = torch._scaled_mm(small, small.t(), scale_a=one, scale_b=one, out_dtype=torch.float32)
    expect_same(result[0] if isinstance(result, tuple) else result, matrix.mm(matrix.t()))


def nccl(request):
    # type: (Dict[str, Any]) -> str
    """Compute a sum across all of the GPUs."""
    torch, _ = on_device(request)
    if request["vendor"] not in ("nvidia", "amd"):
        raise Skip("NCCL is for NVIDIA's and AMD's GPUs")
    from torch.cuda import nccl

    tensors = [torch.full((16,), 1.0 + place, device="cuda:%d" % gpu) for place, gpu in enumerate(request["devices"])]
    expect(nccl.is_available(tensors), "this build of torch has no NCCL")
    total = sum(tensor.cpu() for tensor in tensors)
    nccl.all_reduce(tensors)
    for tensor in tensors:
        expect_same(tensor, total)
    return "across %d GPU%s" % (len(tensors), "" if len(tensors) == 1 else "s")


PROOFS = {"compile": triton, "bf16": bf16, "flash-attention": flash_attention, "fp8": fp8, "nccl": nccl}


def checks(request):
    # type: (Dict[str, Any]) -> List[Tuple[str, str, bool, Any]]
    """Make a check for each needed feature. NCCL's takes every GPU, so only the first process runs it."""
    needs = [name for name in request["needs"] if name != "nccl" or request["host_checks"]]
    return [("torch", name, True, PROOFS[name]) for name in needs]
