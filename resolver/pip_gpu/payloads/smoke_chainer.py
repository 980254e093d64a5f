"""Chainer: a training step. It imports happily beside a broken CuPy, so the GPU is asked for by name."""

from smoke import expect, expect_close, sample

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional


def check_import(request):
    # type: (Dict[str, Any]) -> str
    """Import it, and return its version."""
    import chainer

    return str(chainer.__version__)


def train(device):
    # type: (Optional[int]) -> List[float]
    """Return the losses of three steps of a small convolutional net."""
    import chainer
    import numpy

    net = chainer.ChainList(
        chainer.links.Convolution2D(1, 4, 3, initialW=sample(4, 1, 3, 3)),
        chainer.links.Linear(64, 3, initialW=sample(3, 64) / 8),
    )
    images, labels = sample(5, 1, 6, 6), numpy.arange(5, dtype="int32") % 3
    if device is not None:
        chainer.cuda.get_device_from_id(device).use()
        net.to_gpu(device)
        images, labels = chainer.cuda.to_gpu(images, device), chainer.cuda.to_gpu(labels, device)
    optimizer = chainer.optimizers.SGD(0.1)
    optimizer.setup(net)
    losses = []
    for _ in range(3):
        loss = chainer.functions.softmax_cross_entropy(net[1](chainer.functions.relu(net[0](images))), labels)
        expect(isinstance(loss.data, numpy.ndarray) == (device is None), "the step ran on the CPU")
        net.cleargrads()
        loss.backward()
        optimizer.update()
        losses.append(float(loss.data))
    expect(losses[-1] < losses[0], "training did not lower the loss")
    return losses


def cpu_step(request):
    # type: (Dict[str, Any]) -> None
    """Training works at all, with this NumPy and this Python."""
    train(None)


def gpu_step(request):
    # type: (Dict[str, Any]) -> str
    """Training on the GPU gives the CPU's losses."""
    import chainer

    chainer.cuda.check_cuda_available()  # raises the error that the import of CuPy gave
    expect(chainer.cuda.available, "chainer.cuda.available is false")
    expect_close(train(request["device"]), train(None))
    return "with cuDNN" if chainer.cuda.cudnn_enabled else "without cuDNN"


CHECKS = [
    ("chainer", "import", False, check_import),
    ("chainer", "cpu-training", False, cpu_step),
    ("chainer", "training", True, gpu_step),
]
