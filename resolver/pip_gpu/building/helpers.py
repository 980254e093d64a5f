"""Two small distributions that old frameworks need. Each is a module and a .pth file, and uninstalls as usual."""

from __future__ import annotations

from pathlib import Path

from pip_gpu import payloads
from pip_gpu.building.tiny_wheels import write_wheel

VERSION = "1"  # raise it when a helper's code changes, so that installs replace it
HELPS = {"cupy-loader": "cupy", "chainer-shim": "chainer"}


def distribution(helper: str) -> str:
    return f"pip-gpu-{helper}"


def files(helper: str) -> dict[str, bytes]:
    module = "_pip_gpu_" + helper.replace("-", "_")
    source = Path(payloads.FOLDER, helper.replace("-", "_") + ".py").read_bytes()
    return {f"{module}.py": source, f"{module}.pth": f"import {module}; {module}.activate()\n".encode()}


def write_helper(helper: str, folder: Path) -> Path:
    return write_wheel(folder, distribution(helper), VERSION, files=files(helper))
