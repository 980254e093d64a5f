"""Loading one library of an extension, and saying why it does not load."""

import ctypes
import os
import re

from smoke import Fault, loaded_files

MYPY = False
if MYPY:
    from typing import Dict, Optional

DRIVER = ("libcuda.so", "libnvidia-", "libnvcuvid")
CUDA = ("libcu", "libnv", "libnccl", "libnpp")
NOT_FOUND = re.compile(r"([^\s:/]+): cannot open shared object file")


def is_mapped(path):
    # type: (str) -> bool
    """Tell whether this process has a file in its memory."""
    return os.path.realpath(path) in map(os.path.realpath, loaded_files(os.path.basename(os.path.realpath(path))))


def try_loading(path, siblings):
    # type: (str, Dict[str, str]) -> Optional[Fault]
    """Return the loader's error for a library; None if it loads.

    Where there is fork, a copy of this process takes the risk, and the library is not left loaded. `siblings` are the
    paths of the package's other libraries, by their file names.
    """
    if not hasattr(os, "fork"):
        return fault_in(_load(path, siblings), path)
    reading, writing = os.pipe()
    child = os.fork()
    if not child:
        try:
            os.write(writing, _load(path, siblings).encode("utf-8", "replace")[:4000])
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        error = pipe.read().decode("utf-8", "replace")
    status = os.waitpid(child, 0)[1]
    return fault_in("it crashed the process (signal %d)" % (status & 0x7F) if status else error, path)


def _load(path, siblings):
    # type: (str, Dict[str, str]) -> str
    """Return the loader's error, or none.

    A package may load its own libraries in an order that their files do not tell.
    """
    try:
        ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)
    except OSError as error:
        missing = NOT_FOUND.search(str(error))
        if not missing or missing.group(1) not in siblings:
            return str(error).replace(path + ": ", "")
        others = {name: place for name, place in siblings.items() if name != missing.group(1)}
        return _load(siblings[missing.group(1)], others) or _load(path, others)
    return "" if is_mapped(path) else "it is not mapped"


def fault_in(error, path):
    # type: (str, str) -> Optional[Fault]
    """Tell what the loader's error about a library means; None for no error."""
    if not error:
        return None
    missing = NOT_FOUND.search(error)
    name = missing.group(1) if missing else ""
    if name.startswith(DRIVER):
        cause = "driver-not-loaded"
    elif name.startswith(CUDA):
        cause = "missing-cuda-library"
    elif name.startswith(("libtorch", "libc10")) or not (name or re.search("version .(GLIBC|CXXABI)", error)):
        cause = "extension-abi"
    else:
        cause = "system-library"
    return Fault(cause, "%s does not load: %s" % (os.path.basename(path), error))
