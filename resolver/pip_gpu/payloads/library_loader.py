"""Lets a package use CUDA libraries from NVIDIA's wheels, with no LD_LIBRARY_PATH. Installed by pip-gpu.

The package asks the system loader for libraries by name, and that does not look in site-packages. It does accept a
library of that name that is loaded already. So, when the package is first imported and not before, this loads them.
"""

import os
import sys

_IN_ONE_FOLDER_FROM = 13  # the CUDA major from which most wheels share nvidia/cu13
_ALWAYS_IN_OWN_FOLDER = ("cudnn", "nccl")


def _files_of(library: str, cuda_major: int) -> "list[str]":
    """Find the files of a library, such as libcublas.so.12 and libcublasLt.so.12."""
    import glob

    shared = cuda_major >= _IN_ONE_FOLDER_FROM and library not in _ALWAYS_IN_OWN_FOLDER
    folder = "cu%d" % cuda_major if shared else {"cudart": "cuda_runtime"}.get(library, "*" + library)
    files = os.path.join("bin", "**", "*.dll") if os.name == "nt" else os.path.join("lib", "lib*.so.*")
    stem = {"nvtx": "nvtoolsext"}.get(library, library)
    for site in filter(None, sys.path):
        paths = glob.glob(os.path.join(glob.escape(site), "nvidia", folder, files), recursive=True)
        names = ((path, os.path.basename(path).lower()) for path in sorted(paths))
        found = [path for path, name in names if name.startswith((stem, "lib" + stem)) and ".alt." not in name]
        if found:
            return [_preferring_torchs(path, site) for path in found]
    return []


def _preferring_torchs(path: str, site: str) -> str:
    """Take torch's own copy of a file, if it bundles one: a process can load only one library of a name."""
    bundled = os.path.join(site, "torch", "lib", os.path.basename(path))
    return bundled if os.path.exists(bundled) else path


def _load(paths: "list[str]") -> None:
    """Load some libraries. One may need another that comes later, so go round for as long as that helps."""
    import ctypes

    failed = []
    for path in paths:
        try:
            ctypes.CDLL(path)
        except OSError:  # the package names the library if it turns out to need it
            failed.append(path)
    if 0 < len(failed) < len(paths):
        _load(failed)


class _Finder:
    """Finds nothing. It is asked about every import, and so learns when the package's begins."""

    def __init__(self, imports: "list[str]", cuda_major: int, libraries: "list[str]") -> None:
        self._imports, self._cuda_major, self._libraries = imports, cuda_major, libraries

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self._imports:
            self._imports = []
            _load([path for library in self._libraries for path in _files_of(library, self._cuda_major)])


def activate(imports: "list[str]", cuda_major: int, libraries: "list[str]") -> None:
    """Called from a .pth file when the interpreter starts."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder(imports, cuda_major, libraries))
