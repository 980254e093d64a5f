from simulation import CPU, HAS_CUDA, computed, convolve, really

__version__ = "1.23.0"
ON_CPU, ON_GPU = "CPUExecutionProvider", "CUDAExecutionProvider"
OPERATORS = {b"Conv": convolve}


def get_available_providers():
    return [ON_GPU, ON_CPU] if HAS_CUDA else [ON_CPU]


def fields(message, number):
    """The fields of that number in a protobuf message whose integers and lengths are of one byte."""
    found = []
    while message:
        end = 2 + (message[1] if message[0] & 7 == 2 else 0)
        if message[0] >> 3 == number:
            found.append(message[2:end])
        message = message[end:]
    return found


class SessionOptions:
    def add_session_config_entry(self, key, value):
        pass


class InferenceSession:
    """For a graph of one node."""

    def __init__(self, model, options=None, providers=()):
        [graph] = fields(model, 7)
        [self.node] = fields(graph, 1)
        self.place = CPU if providers[0] == ON_CPU else really(providers[0][1]["device_id"])

    def get_providers(self):
        return [ON_CPU] if self.place == CPU else [ON_GPU, ON_CPU]

    def disable_fallback(self):
        pass

    def run(self, outputs, inputs):
        [operator] = fields(self.node, 4)
        values = OPERATORS[operator](*(inputs[name.decode()] for name in fields(self.node, 1)))
        return [computed("convolution", values, self.place)]
