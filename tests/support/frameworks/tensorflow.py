from contextlib import contextmanager
from types import SimpleNamespace

from simulation import CPU, HAS_CUDA, Array, convolve

__version__ = "2.20.0"
places = [0]


class Tensor(Array):
    @property
    def device(self):
        return "/job:localhost/replica:0/task:0/device:" + ("CPU:0" if self.place == CPU else f"GPU:{self.place}")

    def numpy(self):
        return self.values


@contextmanager
def device(name):
    kind, number = name.split(":")
    places.append(CPU if kind == "CPU" else int(number))
    yield
    places.pop()


def identity(values):
    return Tensor(values, places[-1])


def conv2d(images, filters, strides, padding):
    """TensorFlow has the channels last."""
    values = convolve(images.values.transpose(0, 3, 1, 2), filters.values.transpose(3, 2, 0, 1))
    return images.result("convolution", values.transpose(0, 2, 3, 1))


tanh, reduce_sum, matmul = Array.tanh, Array.sum, Array.__matmul__
nn = SimpleNamespace(conv2d=conv2d)
test = SimpleNamespace(is_built_with_cuda=lambda: HAS_CUDA)
config = SimpleNamespace(
    set_soft_device_placement=lambda enabled: None,
    experimental=SimpleNamespace(enable_tensor_float_32_execution=lambda enabled: None),
)
