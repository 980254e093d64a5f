"""Describe the running interpreter and its folders."""

import json
import os
import platform
import site
import sys
import sysconfig

MYPY = False
if MYPY:
    from typing import Any, Dict, List

CS_GNU_LIBC_VERSION = 2  # Python 2.7 does not know the name


def glibc_version():
    # type: () -> str
    """Empty with another C library."""
    try:
        libc = os.confstr(CS_GNU_LIBC_VERSION) or ""
    except (AttributeError, OSError, ValueError):
        return ""
    return libc.partition("glibc ")[2]


def abi_flags():
    # type: () -> str
    """Return the letters after the version in its ABI tag. Python 2.7 does not tell them, nor does Windows."""
    flags = getattr(sys, "abiflags", None)
    if flags is not None:
        return str(flags)
    if sys.version_info < (3, 8):
        return "mu" if sys.version_info < (3,) and sys.maxunicode > 0xFFFF else "m"
    return "t" if sysconfig.get_config_var("Py_GIL_DISABLED") else ""


def user_folders():
    # type: () -> List[str]
    """Return the folders of `pip install --user`: for packages, for scripts, and the base.

    None in a virtual environment.
    """
    if not getattr(site, "ENABLE_USER_SITE", False):
        return []
    library, base = site.getusersitepackages(), site.getuserbase()
    scripts = os.path.join(os.path.dirname(library), "Scripts") if os.name == "nt" else os.path.join(base, "bin")
    return [library, scripts, base]


def describe():
    # type: () -> Dict[str, Any]
    """Report what decides which wheels it can use, and where they go."""
    paths = sysconfig.get_paths()
    base = getattr(sys, "real_prefix", getattr(sys, "base_prefix", sys.prefix))
    bundled = [os.path.join(paths["stdlib"], "ensurepip", "_bundled"), sysconfig.get_config_var("WHEEL_PKG_DIR")]
    return {
        "executable": sys.executable,
        "version": list(sys.version_info[:3]),
        "implementation": platform.python_implementation(),
        "abi_flags": abi_flags(),
        "system": sys.platform,
        "machine": platform.machine() if sys.maxsize > 2**32 else "32-bit",
        "glibc": glibc_version(),
        "prefix": sys.prefix,
        "virtual": base != sys.prefix,
        "purelib": paths["purelib"],
        "platlib": paths["platlib"],
        "scripts": paths["scripts"],
        "data": paths["data"],
        "headers": paths["include"],
        "managed": os.path.exists(os.path.join(paths["stdlib"], "EXTERNALLY-MANAGED")),
        "bundled_wheels": [folder for folder in bundled if folder and os.path.isdir(folder)],
        "user_folders": user_folders(),
        "site": [entry for entry in sys.path if os.path.basename(entry) in ("site-packages", "dist-packages")],
    }


def as_bytes(value):
    # type: (Any) -> Any
    """Paths travel as their bytes, one to a character: the reader may have another locale."""
    if isinstance(value, list):
        return [as_bytes(item) for item in value]
    if not isinstance(value, str):
        return value
    data = value if isinstance(value, bytes) else os.fsencode(value)  # type: Any
    return data.decode("latin-1")


if __name__ == "__main__":
    sys.stdout.write("\n" + json.dumps({key: as_bytes(value) for key, value in describe().items()}) + "\n")
