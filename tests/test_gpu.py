"""Real frameworks on a real GPU. TEST_WHEELHOUSE names a folder with wheels of torch, CuPy and their dependencies."""

import os
import shutil

import pytest

from support.running import Venv, cli

WHEELHOUSE = os.environ.get("TEST_WHEELHOUSE")
pytestmark = [
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no NVIDIA GPU"),
    pytest.mark.skipif(not WHEELHOUSE, reason="TEST_WHEELHOUSE is not set"),
]
SOURCE = ["--no-index", "-f", WHEELHOUSE]


def test_detect_finds_the_gpu():
    found = cli("detect", "--json").json
    assert found["gpus"][0]["compute_capability"]
    assert found["problem"] is None


def test_torch_and_cupy_pass_every_check_and_a_lost_library_is_named(tmp_path):
    report = cli("install", "cupy", "torch", "torchvision", "--venv", "v", *SOURCE, "--json").json["verification"]
    assert {check["status"] for check in report["checks"]} == {"passed"}
    assert {"nvrtc", "cudnn", "nms", "interop", "ptx-kernel"} <= {check["check"] for check in report["checks"]}
    venv = Venv(tmp_path / "v")
    assert all(str(venv.path) in path for path in report["libraries"] if "libcuda.so" not in path)
    assert venv.run("import cupy; print(int((cupy.arange(5) ** 2).sum()))") == "30"
    for path in venv.site.glob("nvidia/*/lib/libnvrtc-builtins*"):
        path.unlink()
    assert "libnvrtc-builtins" in cli("verify", "cupy", "--venv", "v", code=1).text
