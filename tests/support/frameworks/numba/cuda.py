from types import SimpleNamespace

from simulation import computed

current = SimpleNamespace(device=0, thread=None)


def select_device(number):
    current.device = number


def grid(dimensions):
    return current.thread


def to_device(values):
    memory = values.copy()
    return SimpleNamespace(memory=memory, copy_to_host=memory.copy)


class jit:
    """Runs the function once for each thread."""

    def __init__(self, function):
        self.function = function

    def __getitem__(self, shape):
        def launch(array):
            for thread in range(shape[0] * shape[1]):
                current.thread = thread
                self.function(array.memory)
            array.memory[:] = computed("kernel", array.memory, current.device)

        return launch
