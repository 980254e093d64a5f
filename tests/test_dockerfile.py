import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from conftest import MODERN
from support import wheels
from support.running import cli, linux_only

pytestmark = linux_only

H100 = ["--gpu", "h100", "--driver", "580", "--python-version", "3.11"]
ROOTFS = os.environ.get("TEST_ROOTFS")  # a Debian tree with python3 and pip, as .ci/run makes it


def instructions(text):
    joined = re.sub(r"\\\n", " ", text)
    return [line.split()[0] for line in joined.splitlines() if line.strip() and not line.startswith("#")]


@pytest.mark.parametrize(
    "words", [["torch", "cupy"], ["cupy<14"], ["cupy", "--toolkit", "13.0"], ["torch", "--base", "ubuntu:24.04"]]
)
def test_hadolint_passes_it(stocked, words):
    hadolint = shutil.which("hadolint", path=os.path.dirname(sys.executable))
    if not hadolint:
        pytest.skip("hadolint is not installed")
    cli("dockerfile", *words, *H100, "-o", "Dockerfile")
    done = subprocess.run([hadolint, "Dockerfile"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_base_follows_where_the_libraries_come_from(stocked):
    text = cli("dockerfile", "cupy", *H100).out
    assert "FROM python:3.11-slim-bookworm\n" in text
    assert 'LABEL pip-gpu.min-driver="580"' in text
    assert "NVIDIA_DRIVER_CAPABILITIES=compute,utility" in text
    assert "FROM nvidia/cuda:13.0.3-devel-ubuntu24.04" in cli("dockerfile", "cupy", "--toolkit", "13.0", *H100).out
    assert "FROM" not in instructions(cli("dockerfile", "cupy", "--step", *H100).out)
    old = ["chainer==4.2.0", "--toolkit", "8.0", "--gpu", "k80", "--python-version", "2.7"]
    assert "--base" in cli("dockerfile", *old, code=3).text


@pytest.mark.parametrize(
    "words",
    [
        ["six\nRUN evil"],
        ["six; $(evil)"],
        ["--base", "python\nRUN evil"],
        ["--base", "a$(evil)"],
        ["--gpu", "t4\nRUN evil"],
        ["--gpu", "t4;evil"],
    ],
)
def test_hostile_arguments_are_refused(words):
    assert cli("dockerfile", "cupy", *H100, *words, code=2).out == ""


def test_a_hostile_machine_file_stays_a_comment(stocked, tmp_path):
    gpu = {"name": "T4\nRUN evil \\", "compute_capability": "7.5"}
    (tmp_path / "a $(b).json").write_text(json.dumps({"driver": "580", "gpus": [gpu]}))
    text = cli("dockerfile", "cupy", "--machine", "a $(b).json", "--python-version", "3.11").out
    assert "evil" in text
    assert all(line.startswith("#") for line in text.splitlines() if "evil " in line or "$(b)" in line)


def test_a_build_with_no_gpu_and_no_target_says_what_to_set(no_gpu, venv):
    assert "ARG PIP_GPU_GPU" in cli("install", "cupy", "--python", venv.python, code=3, env={"PIP_GPU_GPU": ""}).text


@pytest.mark.skipif(not (ROOTFS and shutil.which("buildah")), reason="needs buildah, and TEST_ROOTFS")
def test_it_is_really_built(stocked, tmp_path):
    storage = ["--storage-driver", "vfs", "--root", tmp_path / "storage", "--runroot", tmp_path / "run"]

    def buildah(*arguments, ok=True):
        done = subprocess.run(["buildah", *storage, *arguments], capture_output=True, text=True)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr
        return (done.stdout + done.stderr).strip()

    def build(**more):
        mirror = f"PIP_INDEX_URL={stocked.url}"
        return buildah("bud", "--isolation", "chroot", "--build-arg", mirror, "-t", "made", "context", **more)

    base = buildah("from", "scratch")
    shutil.copytree(
        ROOTFS,
        buildah("mount", base),
        symlinks=True,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("dev", "doc", "*.deb"),
    )
    buildah("commit", "-q", "--rm", base, "localhost/base:1")
    (tmp_path / "context").mkdir()
    name, data = wheels.wheel("odd", "1.0")
    stocked.add((name, data))
    stocked.files["it's $(odd)/" + name] = data
    odd = f"odd @ {stocked.root}/files/it's%20$(odd)/{name}"
    words = [
        "dockerfile",
        odd,
        "--gpu",
        "gtx1080",
        "--base",
        "localhost/base:1",
        "--python-version",
        "3.11",
        "-o",
        "context/Dockerfile",
    ]
    cli(*words, "torch")
    assert "passed   torch import 2.14.1+cu126" in build()
    container = buildah("from", "made")
    smoke = ["run", "--isolation", "chroot", container, "python3", "/opt/pip-gpu/smoke-test.pyz"]
    assert "--gpus all" in buildah(*smoke, ok=False)

    stocked.add(wheels.torch("2.6.0", "12.4", MODERN, init="raise ImportError('libcudnn.so.9')"))
    cli(*words, "torch==2.6.0")
    assert "failed   torch import" in build(ok=False)


def test_regenerating_keeps_the_pins(stocked, tmp_path):
    words = ["dockerfile", "torch", "--gpu", "gtx1080", "--python-version", "3.11", "-o", "Dockerfile"]
    cli(*words)
    before = (tmp_path / "Dockerfile").read_text()
    stocked.add(wheels.numpy("2.2.0"))
    cli(*words)
    assert (tmp_path / "Dockerfile").read_text() == before
