"""Lets a package that compiles at first use find nvcc and ninja, with no variable set. Installed by pip-gpu.

Both come as wheels, and such packages look only at CUDA_HOME and PATH. So, when torch or the package is first imported
and not before, this sets those for the process. A CUDA_HOME of the user's own is left to decide.
"""

import os
import re
import sys

_STUBS = os.path.splitext(__file__)[0] + "_lib"  # libcudart.so and the like, which the linker wants and no wheel has
_DRIVER_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/lib64")  # where the linker does not look by itself


def _torchs_toolkit() -> str:
    """Find the folder of the compiler wheels for the installed torch's CUDA; empty if there are none."""
    sites = [site for site in sys.path if site]
    versions = filter(os.path.isfile, (os.path.join(site, "torch", "version.py") for site in sites))
    with open(next(versions, os.devnull), encoding="utf-8") as file:
        major = re.search(r"(?m)^cuda\b.*['\"]([0-9]+)\.", file.read())
    homes = (os.path.join(site, "nvidia", "cu" + major.group(1)) for site in sites) if major else ()
    return next((home for home in homes if os.path.exists(os.path.join(home, "bin", "nvcc"))), "")


def _extend(variable: str, before: "list[str]", after: "list[str]") -> None:
    folders = [*before, *os.environ.get(variable, "").split(os.pathsep), *after]
    os.environ[variable] = os.pathsep.join(dict.fromkeys(filter(None, folders)))


def _set_paths() -> None:
    import sysconfig

    _extend("PATH", [], [sysconfig.get_path("scripts")])
    home = _torchs_toolkit()
    if home and (os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or home) == home:
        os.environ["CUDA_HOME"] = home
        _extend("PATH", [os.path.join(home, "bin")], [])
        drivers = [*os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep), *filter(os.path.isdir, _DRIVER_FOLDERS)]
        _extend("LIBRARY_PATH", [_STUBS, os.path.join(home, "lib")], drivers)


class _Finder:
    """Finds nothing. It is asked about every import, and so learns when the package's begins."""

    def __init__(self, imports: "list[str]") -> None:
        self._imports = imports

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._imports:
            self._imports = []
            _set_paths()


def activate(imports: "list[str]") -> None:
    """Called from a .pth file when the interpreter starts."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(imports))
