"""One small kernel of each extension that the matrix knows, compared with the CPU."""

import json

from smoke import Skip, expect, expect_close, sample
from smoke_torch import expect_same, on_device

MYPY = False
if MYPY:
    from typing import Any, Dict, Tuple


def half_matrix(request):
    # type: (Dict[str, Any]) -> Tuple[Any, Any, Any]
    """Return the torch module, a matrix of halves on the GPU, and the same numbers as floats on the CPU."""
    torch, device = on_device(request)
    matrix = torch.randn(128, 64).half()
    return torch, matrix.to(device), matrix.float()


def vllm(request):
    # type: (Dict[str, Any]) -> None
    """RMS normalisation."""
    from vllm import _custom_ops

    torch, x, on_cpu = half_matrix(request)
    result = torch.empty_like(x)
    _custom_ops.rms_norm(result, x, x[0], 1e-6)
    expect_same(result, on_cpu * (on_cpu.pow(2).mean(-1, keepdim=True) + 1e-6).rsqrt() * on_cpu[0])


def sgl_kernel(request):
    # type: (Dict[str, Any]) -> None
    """Run a gated activation."""
    from sgl_kernel import silu_and_mul

    torch, x, on_cpu = half_matrix(request)
    expect_same(silu_and_mul(x), torch.nn.functional.silu(on_cpu[:, :32]) * on_cpu[:, 32:])


def xformers(request):
    # type: (Dict[str, Any]) -> None
    """2:4 sparsity, which unlike attention is never left to torch. It keeps the two of each four that are not zero."""
    from xformers import ops

    torch, x, on_cpu = half_matrix(request)
    if torch.cuda.get_device_capability() < (8, 0):
        query = x.view(1, 128, 1, 64)
        expect_same(ops.memory_efficient_attention(query, query, query), attention(on_cpu).view(query.shape))
        return
    blocks = torch.tensor([[1.0, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1]]).repeat(32, 16)
    sparse = (on_cpu.abs() + 1).half().float() * blocks
    expect_same(ops.sparsify24(sparse.to(x)).packed.float().sum() / sparse.sum().item(), torch.tensor(1.0))


def attention(rows):
    # type: (Any) -> Any
    """Self-attention, on the CPU."""
    return (rows.mm(rows.t()) / rows.shape[-1] ** 0.5).softmax(-1).mm(rows)


def torchao(request):
    # type: (Dict[str, Any]) -> None
    """Packing a 2:4-sparse matrix."""
    from torchao import ops

    torch, x, _ = half_matrix(request)
    if torch.cuda.get_device_capability() != (9, 0):
        raise Skip("the kernel that is tried is for Hopper")
    weights = torch.tensor([1.0, 2, 0, 0]).repeat(128, 32)
    values, _ = ops.to_sparse_semi_structured_cutlass_sm9x_f8(weights.to(x.device).to(torch.float8_e4m3fn))
    expect_same(values.float().sum(-1), weights.sum(-1))


def torchcodec(request):
    # type: (Dict[str, Any]) -> None
    """Decoding a JPEG."""
    from torchcodec.decoders import decode_jpeg
    from torchcodec.encoders import JpegEncoder

    torch, device = on_device(request)
    data = JpegEncoder(torch.full((3, 32, 32), 128, dtype=torch.uint8)).to_tensor()
    expect_same(decode_jpeg(data, device=device), decode_jpeg(data))


def bitsandbytes(request):
    # type: (Dict[str, Any]) -> None
    """Quantizing to 4 bits and back, which is exact for these values."""
    from bitsandbytes import functional

    _, x, on_cpu = half_matrix(request)
    expect_same(functional.dequantize_4bit(*functional.quantize_4bit(x.sign(), quant_type="nf4")), on_cpu.sign())


def flashinfer(request):
    # type: (Dict[str, Any]) -> None
    """Attention for one new token."""
    from flashinfer import single_decode_with_kv_cache

    _, x, on_cpu = half_matrix(request)
    cache = x.view(128, 1, 64)
    expect_same(single_decode_with_kv_cache(x[:1], cache, cache), attention(on_cpu)[:1])


def deepspeed(request):
    # type: (Dict[str, Any]) -> None
    """Take one step with FusedAdam, which moves each weight by the learning rate."""
    from deepspeed.ops.adam import FusedAdam

    torch, device = on_device(request)
    weights = torch.zeros(64, device=device, requires_grad=True)
    weights.sum().backward()
    FusedAdam([weights], lr=0.5).step()
    expect_same(weights.detach(), torch.full((64,), -0.5))


def flash_attn(request):
    # type: (Dict[str, Any]) -> None
    """Attention."""
    from flash_attn import flash_attn_func

    _, x, on_cpu = half_matrix(request)
    query = x.view(1, 128, 1, 64)
    expect_same(flash_attn_func(query, query, query), attention(on_cpu).view(query.shape))


def torch_scatter(request):
    # type: (Dict[str, Any]) -> None
    """Take the maximum of each group of rows, which unlike a sum is never left to torch."""
    from torch_scatter import scatter_max

    torch, x, on_cpu = half_matrix(request)
    groups = torch.arange(128) // 32
    expect_same(scatter_max(x.float(), groups.to(x.device), dim=0)[0], on_cpu.view(4, 32, 64).max(1)[0])


def triton(request):
    # type: (Dict[str, Any]) -> None
    """Run a kernel that torch.compile writes for it."""
    torch, x, on_cpu = half_matrix(request)
    expect_same(torch.compile(lambda tensor: tensor.sin() + 1, fullgraph=True)(x), on_cpu.sin() + 1)


def faiss(request):
    # type: (Dict[str, Any]) -> None
    """Run a search for nearest neighbours."""
    import faiss

    points, resources = sample(64, 16), faiss.StandardGpuResources()
    resources.noTempMemory()
    expect_close(
        faiss.knn_gpu(resources, points, points, 2, device=request["device"])[0], faiss.knn(points, points, 2)[0]
    )


def ctranslate2(request):
    # type: (Dict[str, Any]) -> None
    """Run a conversion to halves and back. cuBLAS would take a model."""
    import ctranslate2
    import numpy

    expect(ctranslate2.get_cuda_device_count() > request["device"], "ctranslate2 sees no GPU")
    values = sample(8, 8)
    view = ctranslate2.StorageView.from_array(values).to_device(ctranslate2.Device.cuda)
    result = view.to(ctranslate2.DataType.float16).to(ctranslate2.DataType.float32).to_device(ctranslate2.Device.cpu)
    expect_close(numpy.array(result), values)


def xgboost(request):
    # type: (Dict[str, Any]) -> None
    """Run one round of training. Where it cannot use the GPU it only warns, and takes the CPU."""
    import xgboost

    if int(xgboost.__version__.partition(".")[0]) < 2 or not xgboost.build_info().get("USE_CUDA"):
        raise Skip("this build takes no `device`")
    features = (sample(64, 4) > 0).astype("float32")
    data = xgboost.DMatrix(features, features[:, 0])
    on_gpu, on_cpu = [xgboost.train({"device": place}, data, 1) for place in ("cuda:%d" % request["device"], "cpu")]
    expect(json.loads(on_gpu.save_config())["learner"]["generic_param"]["device"] != "cpu", "it trained on the CPU")
    expect_close(on_gpu.predict(data), on_cpu.predict(data))


def spconv(request):
    # type: (Dict[str, Any]) -> None
    """Run a sparse convolution over one point, which meets only the middle of the filter."""
    from spconv import pytorch as sparse

    torch, device = on_device(request)
    layer, point = sparse.SubMConv3d(4, 4, 3, bias=False), torch.randn(1, 4)
    wanted = point.mm(layer.weight.detach()[:, 1, 1, 1].t())
    place = torch.tensor([[0, 1, 1, 1]], dtype=torch.int32, device=device)
    expect_same(layer.to(device)(sparse.SparseConvTensor(point.to(device), place, [4, 4, 4], 1)).features, wanted)


def paddle(request):
    # type: (Dict[str, Any]) -> None
    """Compute a sum."""
    import paddle

    values = sample(64)
    expect_close(float(paddle.to_tensor(values, place=paddle.CUDAPlace(request["device"])).sum()), values.sum())


def openmm(request):
    # type: (Dict[str, Any]) -> None
    """Move a free particle for ten steps."""
    import openmm

    system, platform = openmm.System(), openmm.Platform.getPlatformByName("CUDA")
    system.addParticle(1)
    context = openmm.Context(system, openmm.VerletIntegrator(0.1), platform, {"DeviceIndex": str(request["device"])})
    context.setPositions([(0, 0, 0)])
    context.setVelocities([(1, 0, 0)])
    context.getIntegrator().step(10)
    expect_close(context.getState(getPositions=True).getPositions()[0].x, 1.0)


def tensorrt(request):
    # type: (Dict[str, Any]) -> None
    """Building an engine of one layer, for which it times its kernels on the GPU."""
    import tensorrt

    builder = tensorrt.Builder(tensorrt.Logger(tensorrt.Logger.ERROR))
    network = builder.create_network(0)
    layer = network.add_activation(network.add_input("x", tensorrt.float32, (1, 8)), tensorrt.ActivationType.RELU)
    network.mark_output(layer.get_output(0))
    expect(builder.build_serialized_network(network, builder.create_builder_config()), "no engine could be built")


# By the extension's name in the matrix.
KERNELS = {
    "vllm": vllm,
    "sgl-kernel": sgl_kernel,
    "sglang-kernel": sgl_kernel,
    "xformers": xformers,
    "torchao": torchao,
    "torchcodec": torchcodec,
    "bitsandbytes": bitsandbytes,
    "flashinfer-python": flashinfer,
    "deepspeed": deepspeed,
    "flash-attn": flash_attn,
    "torch-scatter": torch_scatter,
    "triton": triton,
    "faiss-gpu": faiss,
    "faiss-gpu-cu11": faiss,
    "faiss-gpu-cu12": faiss,
    "ctranslate2": ctranslate2,
    "xgboost": xgboost,
    "spconv": spconv,
    "paddlepaddle-gpu": paddle,
    "openmm-cuda": openmm,
    "tensorrt": tensorrt,
}
# They run only for a package that is asked about by name.
SLOW_KERNELS = ("deepspeed", "flashinfer-python", "triton", "tensorrt")
