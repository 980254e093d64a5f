"""Runs smoke tests, and writes each step to a file as it goes, so that a crash or a hang can be placed."""

import importlib
import json
import os
import re
import sys
import traceback
import warnings

from closed_network import close_network
from import_failures import trace_of

MYPY = False
if MYPY:
    from typing import Any, Dict, Iterator, List, Tuple

CUDA_LIBRARY = re.compile(
    r"(lib)?(cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse|nvrtc|nvrtc-builtins|nvJitLink|nvcuda|nccl)(64)?[-_0-9a-f]*\.(so|dll)"
)

# Ultralytics would store the folder of its first import among the user's settings.
IN_SCRATCH = (
    "CUPY_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "YOLO_CONFIG_DIR",
)


class Skip(Exception):
    """The check cannot run here; the text says why."""


class Fault(Exception):
    """The check fails, for a cause that is known: one of the codes in docs/diagnose.md."""

    def __init__(self, cause, message):
        # type: (str, str) -> None
        Exception.__init__(self, message)
        self.cause = cause


def expect(condition, message):
    # type: (Any, str) -> None
    """Fail the check with `message` unless the condition holds."""
    if not condition:
        raise AssertionError(message)


def expect_close(actual, wanted, tolerance=1e-3):
    # type: (Any, Any, float) -> None
    """Compare the GPU's numbers with the CPU's."""
    import numpy

    actual, wanted = numpy.asarray(actual), numpy.asarray(wanted)
    expect(actual.shape == wanted.shape, "the GPU's result has shape %s, the CPU's %s" % (actual.shape, wanted.shape))
    error = numpy.abs(actual - wanted).max()
    expect(
        error <= tolerance * max(1.0, numpy.abs(wanted).max()), "the GPU's result differs from the CPU's by %g" % error
    )


def sample(*shape):
    # type: (int) -> Any
    """Make an array of floats between -1 and 1, the same on every run."""
    import numpy

    return numpy.random.RandomState(sum(shape)).uniform(-1, 1, shape).astype("float32")


def loaded_libraries():
    # type: () -> List[str]
    """List the paths of the CUDA libraries that this process has loaded."""
    return sorted(path for path in loaded_files("") if CUDA_LIBRARY.match(os.path.basename(path)))


def loaded_files(ending):
    # type: (str) -> List[str]
    """List the paths with that ending among the files that this process has loaded."""
    paths = []  # type: List[str]
    if sys.platform == "win32":
        import ctypes

        kernel32, handles, size = ctypes.windll.kernel32, (ctypes.c_void_p * 4096)(), ctypes.c_ulong()
        kernel32.K32EnumProcessModules(ctypes.c_void_p(-1), handles, ctypes.sizeof(handles), ctypes.byref(size))
        name = ctypes.create_unicode_buffer(1024)
        for handle in handles:
            if handle and kernel32.GetModuleFileNameW(ctypes.c_void_p(handle), name, len(name)):
                paths.append(name.value)
    elif os.path.exists("/proc/self/maps"):
        with open("/proc/self/maps", "rb") as maps:
            paths = [line[line.find(b"/") :].strip().decode("utf-8", "replace") for line in maps if b"/" in line]
    return [path for path in set(paths) if path.endswith(ending)]


def chosen_checks(request):
    # type: (Dict[str, Any]) -> List[Tuple[str, str, bool, Any]]
    """List the checks that the request asks of the suite: package, name, whether it needs a GPU, and function."""
    suite = importlib.import_module("smoke_" + request["suite"])
    return [
        (package, name, on_gpu, function)
        for package, name, on_gpu, function in getattr(suite, "CHECKS", None) or suite.checks(request)
        if set(package.split("+")) <= set(request["packages"]) and (on_gpu or request["host_checks"])
    ]


def outcomes(request):
    # type: (Dict[str, Any]) -> Iterator[Dict[str, Any]]
    """Run the chosen checks, and yield the outcome of each."""
    warnings.simplefilter("ignore")
    blocked = {}  # type: Dict[str, str]
    for package, name, on_gpu, function in chosen_checks(request):
        try:
            if package in blocked:
                raise Skip(blocked[package])
            if on_gpu and request["device"] is None:
                raise Skip(request["no_gpu"])
            outcome = {"status": "passed", "detail": function(request) or ""}  # type: Dict[str, Any]
        except Skip as reason:
            outcome = {"status": "skipped", "detail": str(reason)}
        except Fault as fault:
            outcome = {"status": "failed", "detail": str(fault), "cause": fault.cause}
        except (Exception, SystemExit) as error:
            said = "".join(traceback.format_exception_only(type(error), error)).strip()
            outcome = {"status": "failed", "detail": said[-4000:], "log": traceback.format_exc()[-8000:]}
            if name == "import":
                outcome["trace"] = trace_of(error)
        if name == "import" and outcome["status"] != "passed" and not request["extension"]:
            blocked[package] = outcome["detail"] if outcome["status"] == "skipped" else "it cannot be imported"
        yield outcome


def isolate(request, folder):
    # type: (Dict[str, Any], str) -> None
    """Keep what the checks write in a scratch folder, so that every kernel is really compiled.

    Packages that are not frameworks get no network, since some reach for it when they are imported.
    """
    os.chdir(folder)
    os.environ.update(dict.fromkeys(IN_SCRATCH, folder), CUDA_CACHE_DISABLE="1")
    del sys.argv[1:]  # some packages read it when they are imported
    if request["imported"] or request["extension"]:
        close_network()


def main(request, folder):
    # type: (Dict[str, Any], str) -> None
    """Run a request, and write each event to a file in the scratch `folder`."""
    isolate(request, folder)
    with open(os.path.join(folder, "events"), "w") as log:

        def emit(event):
            # type: (Dict[str, Any]) -> None
            log.write(json.dumps(event) + "\n")
            log.flush()

        emit({"planned": [check[:3] for check in chosen_checks(request)]})
        for outcome in outcomes(request):
            emit(outcome)
        emit({"libraries": loaded_libraries()})
    if request["imported"]:
        os._exit(0)  # whatever threads the package has started


if __name__ == "__main__":
    sys.modules["smoke"] = sys.modules["__main__"]  # the suites import their helpers from here
    main(json.loads(sys.stdin.read()), sys.argv[1])
