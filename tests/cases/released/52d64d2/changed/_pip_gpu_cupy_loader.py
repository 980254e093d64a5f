"""Lets CuPy 13 and older use the CUDA libraries from NVIDIA's wheels. Installed by pip-gpu.

Those releases ask the system loader for libraries by name, and it does not look in site-packages. It does accept a
library of that name that is loaded already. So, when `cupy` is first imported and not before, this loads them.
"""

import os
import sys

# Each comes after those that it depends on.
_LIBRARIES = "cudart nvrtc-builtins nvrtc nvJitLink cublasLt cublas cusparse cusolver cufft curand nvToolsExt"
_CUDA_11_AND_12 = "cuda_runtime cuda_nvrtc nvjitlink cublas cusparse cusolver cufft curand nvtx"


def _wheel_roots() -> "list[str]":
    """The folders of the library wheels for the installed CuPy's CUDA major, the runtime's first."""
    import glob

    sites = [glob.escape(entry) for entry in sys.path if entry]
    builds = [path for site in sites for path in glob.glob(os.path.join(site, "cupy_cuda1*.dist-info"))]
    if not builds:
        return []
    major = int(os.path.basename(builds[0])[len("cupy_cuda") :][:2])
    names = ["cu%d" % major] if major >= 13 else _CUDA_11_AND_12.split()
    return [path for name in names for site in sites for path in glob.glob(os.path.join(site, "nvidia", name))]


def _load_libraries(roots: "list[str]") -> None:
    import ctypes
    import glob

    pattern = os.path.join("bin", "**", "%s*64_*.dll") if os.name == "nt" else os.path.join("lib", "lib%s.so.*")
    for library in _LIBRARIES.split():
        for root in roots:
            for path in sorted(glob.glob(os.path.join(glob.escape(root), pattern % library), recursive=True)):
                try:
                    if ".alt." not in os.path.basename(path):
                        ctypes.CDLL(path)
                except OSError:
                    pass  # CuPy names the library if it turns out to need it


class _Finder:
    """Finds nothing. It is asked about every import, and so learns when CuPy's begins."""

    def __init__(self) -> None:
        self._roots = None  # type: list[str] | None

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "cupy" and self._roots is None:
            self._roots = _wheel_roots()
            _load_libraries(self._roots)
        elif name == "cupy._version" and self._roots:
            # Before 13.3, CuPy looks for the runtime's headers only under a toolkit's root.
            environment = sys.modules.get("cupy._environment")
            if environment and hasattr(environment, "_cuda_path"):
                root = environment.get_cuda_path()
                if not root or not os.path.exists(os.path.join(root, "include", "vector_types.h")):
                    vars(environment)["_cuda_path"] = self._roots[0]


def activate() -> None:
    """Called from a .pth file when the interpreter starts."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
