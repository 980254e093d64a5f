import ctypes
import re
from types import SimpleNamespace

import numpy
import simulation

uint64, asnumpy = int, numpy.asarray


class Device:
    current = 0

    def __init__(self, number):
        self.number = number

    def use(self):
        Device.current = self.number

    def synchronize(self):
        pass

    def __enter__(self):
        self.previous, Device.current = Device.current, self.number
        return self

    def __exit__(self, *error):
        Device.current = self.previous


class Array(simulation.Array):
    def get(self):
        return self.values


def asarray(values):
    return Array(values, Device.current)


def ElementwiseKernel(takes, gives, operation, name):
    """For an operation that reads the same in Python as in C."""

    def launch(x):
        names = {"float": numpy.float32, takes.split()[1]: x.values}
        exec(operation, names)
        return x.result("elementwise", names[gives.split()[1]])

    return launch


def RawKernel(source, name):
    """For a kernel in which each thread multiplies one float."""
    factor = float(re.search(r"\[threadIdx\.x\] \*= (\d+);", source)[1])

    def launch(grid, block, arguments):
        memory = numpy.ctypeslib.as_array((ctypes.c_float * block[0]).from_address(arguments[0]))
        memory[:] = simulation.computed("raw-kernel", memory * factor, Device.current)

    return launch


class RandomState:
    def __init__(self, seed):
        self.state = numpy.random.RandomState(seed)

    def uniform(self, size):
        return asarray(simulation.computed("random", self.state.uniform(size=size), Device.current))


matmul = Array.__matmul__
cuda = SimpleNamespace(Device=Device)
fft = SimpleNamespace(fft=lambda x: x.result("fft", numpy.fft.fft(x.values)))
linalg = SimpleNamespace(solve=lambda a, b: a.result("solve", numpy.linalg.solve(a.values, b.values)))
random = SimpleNamespace(RandomState=RandomState)
