from contextlib import nullcontext
from types import SimpleNamespace

import simulation

__version__ = "0.8.0"
default_matmul_precision = nullcontext
numpy = SimpleNamespace(tanh=simulation.Array.tanh)
lax = SimpleNamespace(conv=lambda images, filters, strides, padding: images.convolve(filters))


class Array(simulation.Array):
    def devices(self):
        return {self.place}


def devices(kind):
    return {"cpu": [simulation.CPU], "gpu": [0, 1]}[kind]


def device_put(inputs, place):
    return [Array(values, place) for values in inputs]


def jit(function):
    return function


def grad(function):
    def gradient(first, *others):
        function(first, *others).backward()
        return first.grad

    return gradient
