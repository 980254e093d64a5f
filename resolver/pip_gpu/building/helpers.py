"""Small distributions that other packages need. Each is a module and a .pth file, and uninstalls as usual."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from pip_gpu import payloads
from pip_gpu.model.libraries import OWN_FOLDER_FROM, file_name_of

_VERSION = Version("1")  # raise a helper's when its code changes, so that installs replace it
_LIBRARY_LOADER_VERSION = Version("2")
LOADER_PREFIX = "pip-gpu-libraries-for-"
COMPILER_PREFIX = "pip-gpu-compiler-for-"
_LINKED = ("cublas", "cublasLt", "cudart", "cufft", "curand", "cusolver", "cusparse", "nvrtc")


class Helper(NamedTuple):
    """One of them."""

    name: str
    framework: str  # the package that it helps
    payload: str  # the module that is its code
    without_it: str  # what to tell those who install from a file, with plain pip. {lock} is that file
    version: Version = _VERSION
    arguments: str = ""  # of the payload's `activate`
    requires: tuple[str, ...] = ()
    links_to: tuple[str, ...] = ()  # the libraries that it lets the linker find by their bare names

    @property
    def distribution(self) -> str:
        """The name that it is installed under."""
        return f"pip-gpu-{self.name}"

    def advice(self, lock_file: str = "") -> str:
        """Tell those who install from a file what they will lack."""
        return self.without_it.format(lock=f" {lock_file}".rstrip())

    def write(self, folder: Path) -> Path:
        """Write its wheel."""
        from pip_gpu.building.tiny_wheels import write_wheel

        module = f"_pip_gpu_{self.name.replace('-', '_')}"
        files = {
            f"{module}.py": Path(payloads.FOLDER, f"{self.payload}.py").read_bytes(),
            f"{module}.pth": f"import {module}; {module}.activate({self.arguments})\n".encode(),
        }
        for library in self.links_to:  # a wheel can hold no symbolic link, and a linker script does as well
            files[f"{module}_lib/{library.partition('.')[0]}.so"] = f"INPUT({library})\n".encode()
        return write_wheel(folder, self.distribution, str(self.version), self.requires, files)


_CUPY_LOADER = Helper(
    "cupy-loader",
    "cupy",
    "cupy_loader",
    "CuPy 13 and older do not find the library wheels by themselves. Install with `pip-gpu install -r{lock}`, "
    "which adds a loader, or put every site-packages/nvidia/*/lib folder on LD_LIBRARY_PATH.",
)
_CHAINER_SHIM = Helper(
    "chainer-shim",
    "chainer",
    "chainer_shim",
    "Chainer needs a stand-in for numpy.distutils on this Python. `pip-gpu install -r{lock}` adds it.",
)
HELPERS = {helper.name: helper for helper in (_CUPY_LOADER, _CHAINER_SHIM)}  # those that the matrix's rules name


def library_loader(package: str, imports: Sequence[str], cuda_major: int, libraries: Sequence[str]) -> Helper:
    """Return the helper that loads some library wheels when a package is imported. Its version tells which."""
    return Helper(
        name=f"{LOADER_PREFIX}{package}".removeprefix("pip-gpu-"),
        framework=package,
        payload="library_loader",
        without_it=f"{package} does not find the wheels of {', '.join(libraries)} by itself. Install with "
        "`pip-gpu install -r{lock}`, which adds a loader, or put site-packages/nvidia/*/lib on LD_LIBRARY_PATH.",
        version=Version(f"{_LIBRARY_LOADER_VERSION}+cu{cuda_major}.{'.'.join(libraries)}"),
        arguments=f"{list(imports)!a}, {cuda_major}, {list(libraries)!a}",
    )


def compiler_paths(package: str, imports: Sequence[str], cuda_major: int, wheels: Sequence[str]) -> Helper:
    """Return the helper that lets a package find ninja, and the nvcc in some `wheels`."""
    libraries = (*(file_name_of(library, cuda_major) for library in _LINKED), "libcuda.so.1")
    nvcc = f", and set CUDA_HOME to site-packages/nvidia/cu{cuda_major}" if wheels else ""
    return Helper(
        name=f"{COMPILER_PREFIX}{package}".removeprefix("pip-gpu-"),
        framework=package,
        payload="compiler_paths",
        without_it=f"{package} does not find its build tools by itself. Install with `pip-gpu install -r{{lock}}`, "
        f"which adds a helper; or else activate the environment{nvcc}.",
        version=Version(f"{_VERSION}+cu{cuda_major}.{len(wheels)}"),
        arguments=ascii(["torch", *imports]),
        requires=tuple(wheels),
        links_to=libraries if cuda_major >= OWN_FOLDER_FROM else (),
    )


def helpers_for(package: str) -> list[str]:
    """Name the helpers that are made for one package."""
    return [f"{LOADER_PREFIX}{package}", f"{COMPILER_PREFIX}{package}"]


def is_helper(name: str) -> bool:
    """Tell whether a distribution is one of these."""
    is_fixed = any(name == helper.distribution for helper in HELPERS.values())
    return is_fixed or name.startswith((LOADER_PREFIX, COMPILER_PREFIX))
