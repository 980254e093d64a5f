"""Importing a package, and telling what a failure says of the packages and of the machine."""

import errno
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
OF_THE_PACKAGES = re.compile(  # CUDA's and torch's libraries, and those that a wheel bundles under a unique name
    r"\blib(cu(blas|dart|dnn|fft|file|pti|rand|solver|sparse|tensor)|nv(rtc|JitLink|jpeg|shmem|Tools)|nccl|npp|torch|c10)"
    r"|-[0-9a-f]{6,8}\.so"
)
OF_THE_CODE = (AttributeError, NameError, SyntaxError, TypeError)  # the errors whose words are names in a program
OF_THE_SYSTEM = "a library or a program of the system"
OPTIONAL_IN_PYTHON = ("tkinter", "Tkinter", "_tkinter", "_bz2", "_lzma", "_sqlite3", "_ssl", "_curses", "readline")
# What a machine may lack with no fault of the packages, each with the errors that show it.
NO_GPU = (
    "a GPU",
    r"libcuda\.so|libnvidia-|libnvcuvid|nvcuda|\bnvml|\bdrivers?\b|\bgpus?\b|no cuda|cuda.{0,24}available",
)
LACKS = [
    ("a backend of its user's choice", r"qt bindings?|requires one of|(no|supported) backends?"),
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
    if names:  # as `from module import name` does, which may load a module of that name
        __import__(module, fromlist=[names.split(".")[0]])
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
    lacks = (_lack_shown_by(one, request) for one in _chain(error))
    return next(iter(filter(None, lacks)), "")


def _lack_shown_by(error, request):
    # type: (BaseException, Dict[str, Any]) -> str
    text = "%s: %s" % (type(error).__name__, error)
    frames = traceback.extract_tb(getattr(error, "__traceback__", sys.exc_info()[2]))
    if _missing(error):
        return OF_THE_SYSTEM if _missing(error).get("missing") in OPTIONAL_IN_PYTHON else ""
    if OF_THE_PACKAGES.search(text):
        return "the CUDA toolkit" if request["missing_toolkits"] else ""
    if isinstance(error, (KeyError, TypeError)) and any(
        re.search("environ|getenv", one[3] or "") for one in frames[-2:]
    ):
        return "a variable that is not set"
    if isinstance(error, OF_THE_CODE):
        return ""
    if attempts and isinstance(error, (EnvironmentError, RuntimeError)):
        return "the network"
    if isinstance(error, EOFError):
        return "its user's input"
    if getattr(error, "errno", None) == errno.ENOENT:
        return _lack_of_a_file(error, frames)
    if re.search(NO_GPU[1], text, re.IGNORECASE):
        return "" if request["devices"] else NO_GPU[0]
    return next((lack for lack, pattern in LACKS if re.search(pattern, text, re.IGNORECASE)), "")


def _lack_of_a_file(error, frames):
    # type: (Any, List[Any]) -> str
    """Tell what a file that was not found is, unless it is one that a package should have."""
    if frames and frames[-1][0].endswith("subprocess.py"):
        return OF_THE_SYSTEM
    path = str(error.filename or "")
    is_of_a_package = "-packages" in path or path.startswith(os.path.join(sys.prefix, "lib"))
    return "a file of its user's" if path and not is_of_a_package else ""
