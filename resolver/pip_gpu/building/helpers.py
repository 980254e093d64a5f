"""Two small distributions that old frameworks need. Each is a module and a .pth file, and uninstalls as usual."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from pip_gpu import payloads
from pip_gpu.building.tiny_wheels import write_wheel

VERSION = Version("1")  # raise it when a helper's code changes, so that installs replace it


class Helper(NamedTuple):
    """One of them. The matrix's rules name it, and its code is the payload of the same name."""

    name: str
    framework: str
    without_it: str  # what to tell those who install from a file, with plain pip

    @property
    def distribution(self) -> str:
        """The name that it is installed under."""
        return f"pip-gpu-{self.name}"

    def write(self, folder: Path) -> Path:
        """Write its wheel."""
        payload = self.name.replace("-", "_")
        module = f"_pip_gpu_{payload}"
        files = {
            f"{module}.py": Path(payloads.FOLDER, f"{payload}.py").read_bytes(),
            f"{module}.pth": f"import {module}; {module}.activate()\n".encode(),
        }
        return write_wheel(folder, self.distribution, str(VERSION), files=files)


_CUPY_LOADER = Helper(
    "cupy-loader",
    "cupy",
    "CuPy 13 and older do not find the library wheels by themselves. Install with `pip-gpu install -r`, "
    "which adds a loader, or put every site-packages/nvidia/*/lib folder on LD_LIBRARY_PATH.",
)
_CHAINER_SHIM = Helper(
    "chainer-shim",
    "chainer",
    "Chainer needs a stand-in for numpy.distutils on this Python. `pip-gpu install -r` adds it.",
)
HELPERS = {helper.name: helper for helper in (_CUPY_LOADER, _CHAINER_SHIM)}
