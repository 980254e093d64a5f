from types import SimpleNamespace

import numpy
from simulation import CPU, HAS_CUDA, HAS_CUDNN, Array, computed

__version__ = "2.14.1"
version = SimpleNamespace(cuda="13.0" if HAS_CUDA else None)
cuda = SimpleNamespace(init=lambda: None, synchronize=lambda device: None, set_device=lambda number: None)
backends = SimpleNamespace(cudnn=SimpleNamespace(is_acceptable=lambda x: HAS_CUDNN, version=lambda: 91000))
nn = SimpleNamespace(functional=SimpleNamespace(conv2d=Array.convolve))
float32, manual_seed = numpy.float32, numpy.random.seed


def device(kind, index):
    return SimpleNamespace(type=kind, index=index)


class Tensor(Array):
    mm = Array.__matmul__

    @property
    def shape(self):
        return self.values.shape

    @property
    def device(self):
        return device("cpu", None) if self.place == CPU else device("cuda", self.place)

    def to(self, device):
        return Tensor(self.values.copy(), CPU if device == "cpu" else device.index)

    def cpu(self):
        return self.to("cpu")

    def clone(self):
        return Tensor(self.values.copy(), self.place)

    detach = clone

    def requires_grad_(self):
        return self

    def double(self):
        return Tensor(self.values.astype("float64"), self.place)

    def __sub__(self, other):
        return self.result("subtract", self.values - other.values)

    def abs(self):
        return self.result("abs", abs(self.values))

    def max(self):
        return self.result("max", self.values.max())

    def item(self):
        return self.values.item()

    def numpy(self):
        return self.values

    def data_ptr(self):
        return self.values.ctypes.data


def tensor(values, dtype=float32):
    return Tensor(numpy.array(values, dtype))


def randn(*shape):
    return tensor(numpy.random.randn(*shape))


def from_numpy(values):
    return Tensor(computed("from-numpy", values, CPU))
