"""Arrays on make-believe GPUs, for the NumPy-backed frameworks in this folder. Variables break one device:

FAKE_FAULT      "stray" (the last number of a result is off by 5% of the largest), "nan" (it is not a number),
                "skewed" (all are 5% too large), "negated", "nested" (right, but with an axis too many),
                "fallback" (the work is done on the CPU), "cpu-build" or "no-cudnn"
FAKE_FAULT_ON   the number of the GPU, or "cpu"
FAKE_FAULT_IN   the one operation that has the fault; without it, all do
"""

import os

import numpy
from numpy.lib.stride_tricks import sliding_window_view

CPU = "cpu"
FAULT = os.environ.get("FAKE_FAULT")
HAS_CUDA, HAS_CUDNN = FAULT != "cpu-build", FAULT != "no-cudnn"


def is_broken(place):
    return str(place) == os.environ.get("FAKE_FAULT_ON")


def really(place):
    """Where work that is sent to `place` is done."""
    return CPU if FAULT == "fallback" and is_broken(place) else place


def computed(operation, values, place):
    """What the device makes of a result whose right numbers are `values`."""
    values = numpy.array(values)
    if not is_broken(place) or os.environ.get("FAKE_FAULT_IN", operation) != operation:
        return values
    if FAULT in ("stray", "nan") and values.dtype.kind == "i":
        values.flat[-1] += 1
    elif FAULT == "stray":
        values.flat[-1] += 0.05 * max(1, abs(values).max())
    elif FAULT == "nan":
        values.flat[-1] = numpy.nan
    return {"skewed": 1.05 * values, "negated": -values, "nested": values[None]}.get(FAULT, values)


def convolve(images, filters):
    """Both are in the order: number, channel, height, width."""
    return numpy.einsum("nchwij,fcij->nfhw", sliding_window_view(images, filters.shape[2:], (2, 3)), filters)


class Array:
    """`sources` are the arrays that it came from, each with the function that takes a gradient back to it."""

    def __init__(self, values, place=CPU, sources=()):
        self.values, self.place, self.sources, self.grad = numpy.asarray(values), really(place), sources, None

    def __array__(self, dtype=None, copy=None):
        return self.values

    def result(self, operation, values, *sources):
        return type(self)(computed(operation, values, self.place), self.place, sources)

    def backward(self, gradient=1.0):
        self.grad = type(self)(gradient if self.grad is None else gradient + self.grad.values, self.place)
        for source, chain in self.sources:
            source.backward(chain(gradient))

    def __mul__(self, other):
        other = other if isinstance(other, Array) else Array(other)
        a, b = self.values, other.values
        return self.result("multiply", a * b, (self, lambda g: g * b), (other, lambda g: g * a))

    __rmul__ = __mul__

    def __pow__(self, n):
        return self.result("power", self.values**n, (self, lambda g: g * n * self.values ** (n - 1)))

    def __matmul__(self, other):
        return self.result("matmul", self.values @ other.values)

    def tanh(self):
        return self.result("tanh", numpy.tanh(self.values))

    def sum(self, axis=None):
        return self.result("sum", self.values.sum(axis), (self, lambda g: g * numpy.ones_like(self.values)))

    def convolve(self, filters):
        x, w = self.values, filters.values

        def to_images(g):
            padded = numpy.pad(g, [(0, 0), (0, 0), *((size - 1, size - 1) for size in w.shape[2:])])
            return computed("image-gradient", convolve(padded, w.swapaxes(0, 1)[:, :, ::-1, ::-1]), self.place)

        def to_filters(g):
            return computed("filter-gradient", convolve(x.swapaxes(0, 1), g.swapaxes(0, 1)).swapaxes(0, 1), self.place)

        return self.result("convolution", convolve(x, w), (self, to_images), (filters, to_filters))
