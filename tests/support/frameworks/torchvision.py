from types import SimpleNamespace

import numpy

__version__ = "0.29.1"


def overlap(a, b):
    """The intersection of two boxes over their union."""
    shared = (numpy.minimum(a[2:], b[2:]) - numpy.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / ((a[2:] - a[:2]).prod() + (b[2:] - b[:2]).prod() - shared)


def nms(boxes, scores, threshold):
    kept = []
    for index in numpy.argsort(-scores.values):
        if all(overlap(boxes.values[index], boxes.values[other]) <= threshold for other in kept):
            kept.append(index)
    return boxes.result("nms", kept)


ops = SimpleNamespace(nms=nms)
