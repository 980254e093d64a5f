"""Importing a package, and telling what a failure says of the packages and of the machine."""

import importlib
import os
import re
import sys
import traceback

from closed_network import attempts

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional

MISSING_MODULE = re.compile(r"No module named '?([\w.]+)")
MISSING_NAME = re.compile(r"cannot import name '(?P<name>\w+)' from '(?P<module>[\w.]+)'")
MISSING_ATTRIBUTE = re.compile(r"module '(?P<module>[\w.]+)' has no attribute '(?P<name>\w+)'")
OF_THE_GPU_STACK = re.compile(r"\blib(cu(?!da\.so)|nv(?!idia-|cuvid)|nccl|npp|torch|c10)")
OF_THE_SYSTEM = "a library or a program of the system"
OPTIONAL_IN_PYTHON = ("tkinter", "Tkinter", "_tkinter", "_bz2", "_lzma", "_sqlite3", "_ssl", "_curses", "readline")
# What a machine may lack with no fault of the packages, each with the errors that show it.
NO_GPU = (
    "a GPU",
    r"libcuda\.so|libnvidia-|libnvcuvid|nvcuda|\bnvml|\bdrivers?\b|\bgpus?\b|no cuda|cuda.{0,24}available",
)
LACKS = [
    ("the network", r"network is (unreachable|closed)|name resolution|could not resolve host|connection refused"),
    ("a display", r"\bdisplay|nosuchdisplay|\bx ?server|\bx connection|xlib|qt platform plugin"),
    (OF_THE_SYSTEM, r"cannot open shared object|version .(glibc|cxxabi)|dll load failed|library not loaded"),
    (OF_THE_SYSTEM, r"(library|executable|ffmpeg|jvm).{0,40}not (be )?found|no library called|bad git executable"),
    (OF_THE_SYSTEM, r"(not|n't|unable to|failed to) (find|load|locate) .{0,40}(\blib|executable|ffmpeg)"),
    (
        "a setting of its user's",
        r"improperlyconfigured|permissionerror|credentials|api.?key|environment (variable|method)",
    ),
]


def load(target):
    # type: (str) -> None
    """Import `module`, or `module:name.name`, which makes a lazy package load what is behind that name."""
    module, _, names = target.partition(":")
    found = importlib.import_module(module)  # type: Any
    for name in filter(None, names.split(".")):
        found = getattr(found, name)


def _chain(error):
    # type: (Optional[BaseException]) -> List[BaseException]
    """List an error and those behind it, up to the first that names a missing module or name."""
    chain = []  # type: List[BaseException]
    while error is not None and error not in chain:
        chain.append(error)
        stated = getattr(error, "__cause__", None)
        error = stated if stated or _missing(error) else getattr(error, "__context__", None)
    return chain


def _missing(error):
    # type: (BaseException) -> Dict[str, str]
    """Tell which module or name an error misses, and the file of the module that should have it."""
    text = str(error) if isinstance(error, (ImportError, AttributeError)) else ""
    module, name = MISSING_MODULE.match(text), MISSING_NAME.match(text) or MISSING_ATTRIBUTE.match(text)
    if module:
        parent, _, last = module.group(1).rpartition(".")
        return {"missing": module.group(1), "name": last, "provider": _file_of(parent)}
    if name:
        return {"name": name.group("name"), "provider": getattr(error, "path", None) or _file_of(name.group("module"))}
    return {}


def _file_of(module):
    # type: (str) -> str
    return str(getattr(sys.modules.get(module), "__file__", None) or "")


def trace_of(error):
    # type: (BaseException) -> Dict[str, Any]
    """Describe a failed import: what it misses, and the file and the text of each line that led there."""
    chain = _chain(error)
    tracebacks = [getattr(one, "__traceback__", sys.exc_info()[2]) for one in chain]
    frames = [[frame[0], frame[3] or ""] for one in tracebacks for frame in traceback.extract_tb(one)]
    last = chain[-1]
    if isinstance(last, SyntaxError) and last.filename:
        frames.append([last.filename, (last.text or "").strip()])
    return dict(_missing(last), frames=frames)


def lack_behind(error, request):
    # type: (BaseException, Dict[str, Any]) -> str
    """Tell what this machine lacks, if that is why an import has failed."""
    chain = _chain(error)
    text = "\n".join("%s: %s" % (type(one).__name__, one) for one in chain)
    missing = _missing(chain[-1])
    if missing:
        return OF_THE_SYSTEM if missing.get("missing") in OPTIONAL_IN_PYTHON else ""
    if OF_THE_GPU_STACK.search(text):
        return "the CUDA toolkit" if request["missing_toolkits"] else ""
    if attempts and not isinstance(error, (ImportError, AttributeError, NameError, SyntaxError, TypeError)):
        return "the network"
    if isinstance(error, KeyError) and trace_of(error)["frames"][-1][0].endswith((os.sep + "os.py", "<frozen os>")):
        return "the variable %s" % error
    if re.search(NO_GPU[1], text, re.IGNORECASE):
        return "" if request["devices"] else NO_GPU[0]
    return next((lack for lack, pattern in LACKS if re.search(pattern, text, re.IGNORECASE)), "")
