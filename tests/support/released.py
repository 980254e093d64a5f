"""The wheels from which the files in cases/released were written. They are stored, so that their hashes never vary."""

from zipfile import ZIP_STORED

from support import wheels


def offered():
    modern = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120"
    deflated = [
        wheels.torch("2.14.1", "13.0", modern),
        wheels.cupy("cupy-cuda13x", "13.6.0"),
        wheels.numpy("2.1.0"),
        wheels.wheel("app", "1.0", ["torch"]),
        *wheels.cuda_libraries("13.0"),
    ]
    return [(name, wheels.recompressed(data, ZIP_STORED)) for name, data in deflated]
