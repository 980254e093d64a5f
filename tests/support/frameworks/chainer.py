from types import SimpleNamespace

import cupy
import numpy
from simulation import CPU, HAS_CUDA, Array, computed

__version__ = "7.8.1"


class Variable(Array):
    @property
    def data(self):
        return self.values if self.place == CPU else self

    def __float__(self):
        return float(self.values)


class Convolution2D:
    def __init__(self, *sizes, initialW):
        self.W = Variable(initialW)

    def __call__(self, images):
        return Variable(images, self.W.place).convolve(self.W)


class Linear:
    def __init__(self, *sizes, initialW):
        self.W = Variable(initialW)

    def __call__(self, x):
        rows, w = x.values.reshape(len(x.values), -1), self.W.values
        sources = (x, lambda g: (g @ w).reshape(x.values.shape)), (self.W, lambda g: g.T @ rows)
        return x.result("linear", rows @ w.T, *sources)


class ChainList(list):
    def __init__(self, *links):
        super().__init__(links)

    def to_gpu(self, device):
        for link in self:
            link.W = Variable(link.W.values, device)

    def cleargrads(self):
        for link in self:
            link.W.grad = None


class SGD:
    def __init__(self, rate):
        self.rate = rate

    def setup(self, net):
        self.net = net

    def update(self):
        for link in self.net:
            link.W.values = link.W.values - computed("update", self.rate * link.W.grad.values, link.W.place)


def relu(x):
    return x.result("relu", x.values.clip(0), (x, lambda g: g * (x.values > 0)))


def softmax_cross_entropy(scores, labels):
    chances = numpy.exp(scores.values) / numpy.exp(scores.values).sum(axis=1, keepdims=True)
    wanted = numpy.eye(chances.shape[1])[numpy.asarray(labels)]
    loss = -(wanted * numpy.log(chances)).sum() / len(wanted)
    return scores.result("loss", loss, (scores, lambda g: g * (chances - wanted) / len(wanted)))


links = SimpleNamespace(Convolution2D=Convolution2D, Linear=Linear)
functions = SimpleNamespace(relu=relu, softmax_cross_entropy=softmax_cross_entropy)
optimizers = SimpleNamespace(SGD=SGD)
cuda = SimpleNamespace(
    available=HAS_CUDA,
    cudnn_enabled=HAS_CUDA,
    check_cuda_available=lambda: None,
    get_device_from_id=cupy.Device,
    to_gpu=cupy.Array,
)
