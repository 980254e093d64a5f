"""The smoke tests as a program of their own, for an image that has no pip-gpu. `--no-gpu` runs what needs none."""

import ctypes
import json
import pkgutil
import sys
import tempfile

from smoke import chosen_checks, outcomes, use_fresh_caches

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional


def count_gpus():
    # type: () -> int
    """Zero where the container has no driver."""
    count = ctypes.c_int()
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return 0
    return 0 if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) else count.value


def run_suite(request):
    # type: (Dict[str, Any]) -> bool
    """Print the outcome of each check. False if any failed."""
    passed = True
    for (package, name, on_gpu, _), outcome in zip(chosen_checks(request), outcomes(request)):
        where = " on GPU %d" % request["device"] if on_gpu and request["device"] is not None else ""
        sys.stdout.write("%-8s %s %s%s %s\n" % (outcome["status"], package, name, where, outcome["detail"]))
        passed = passed and outcome["status"] != "failed"
    return passed


def main():
    # type: () -> int
    """Run every suite on every GPU, and return the exit code."""
    request = json.loads((pkgutil.get_data("smoke", "request.json") or b"").decode("utf-8"))
    use_fresh_caches(tempfile.mkdtemp())
    devices = [None]  # type: List[Optional[int]]
    if "--no-gpu" not in sys.argv and not request["cpu"]:
        devices = list(range(count_gpus() if request["vendor"] == "nvidia" else 1))
    if not devices:
        sys.stderr.write("There is no usable GPU. Start the container with `docker run --gpus all`.\n")
        return 1
    runs = [
        dict(request, suite=s, device=device, host_checks=not device) for s in request["suites"] for device in devices
    ]
    return 0 if all(list(map(run_suite, runs))) else 1


if __name__ == "__main__":
    sys.exit(main())
