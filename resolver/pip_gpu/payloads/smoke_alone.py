"""The smoke tests as a program of their own, for an image that has no pip-gpu. `--no-gpu` runs what needs none."""

import ctypes
import json
import os
import pkgutil
import sys
import tempfile

from smoke import chosen_checks, outcomes


def count_gpus():
    # type: () -> int
    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return 0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value


def main():
    # type: () -> int
    order = json.loads((pkgutil.get_data("smoke", "order.json") or b"").decode("utf-8"))
    wants_gpu = "--no-gpu" not in sys.argv and not order["cpu"]
    devices = list(range(count_gpus() if order["vendor"] == "nvidia" else 1)) if wants_gpu else []
    if wants_gpu and not devices:
        sys.stderr.write("There is no usable GPU. Start the container with `docker run --gpus all`.\n")
        return 1
    os.environ.update(CUDA_CACHE_DISABLE="1", CUPY_CACHE_DIR=tempfile.mkdtemp())
    failed = False
    for suite in order["suites"]:
        for device in devices or [-1]:
            one = dict(order, suite=suite, device=None if device < 0 else device, host_checks=device <= 0)
            for (package, name, on_gpu, _), outcome in zip(chosen_checks(one), outcomes(one)):
                where = " on GPU %d" % device if on_gpu and devices else ""
                sys.stdout.write("%-8s %s %s%s %s\n" % (outcome["status"], package, name, where, outcome["detail"]))
                failed = failed or outcome["status"] == "failed"
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
