"""All or nothing."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import pip_gpu
from pip_gpu.environment.journal import FOLDER
from pip_gpu.errors import VerificationError
from support import wheels
from support.killing import BROKEN, H100, start, upgrade, wait_until, with_torch
from support.running import Venv, cli, linux_only

pytestmark = linux_only


@pytest.mark.slow_cases
def test_a_failed_smoke_test_restores_identical_contents(lived_in, stocked, installer, no_gpu):
    with_torch(stocked, BROKEN)
    before = lived_in.contents()
    error = cli(*upgrade(lived_in), "--json", code=1, env={"UV_LINK_MODE": "copy"}).json["error"]
    assert "no kernel image" in error["message"]
    assert lived_in.contents() == before
    cli(*upgrade(lived_in), "--keep-failed", code=1)
    assert lived_in.versions()["bulky"] == "2.0"
    assert not (lived_in.site / FOLDER).exists()


def test_a_failed_installer_restores_identical_contents(lived_in, stocked, installer):
    stocked.add(wheels.wheel("zz-late", "1.0", files={"bystander/__init__.py/x.py": "a folder where a file is"}))
    before = lived_in.contents()
    assert "Rolled back" in cli(*upgrade(lived_in), "zz-late", "--no-verify", code=4).text
    assert lived_in.contents() == before


@pytest.mark.slow_cases
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])  # by name, since Windows lacks the last
def test_ctrl_c_restores_identical_contents(lived_in, stocked, installer, tmp_path, no_gpu, name):
    with_torch(stocked, f"open({str(tmp_path / 'reached')!r}, 'w').close(); import time; time.sleep(300)")
    before = lived_in.contents()
    process = start(upgrade(lived_in))
    wait_until((tmp_path / "reached").exists, process)
    process.send_signal(signal.Signals[name])
    assert process.wait(60) == 130
    assert lived_in.contents() == before


def test_a_second_run_waits_for_the_first(stocked, tmp_path):
    runs = [start(["install", name, "--venv", "shared", "--no-verify", *H100]) for name in ("torch", "cupy")]
    assert [run.wait(300) for run in runs] == [0, 0]
    assert {"torch", "cupy-cuda13x", "pip"} <= set(Venv(tmp_path / "shared").versions())


def test_the_next_build_is_tried_when_the_build_is_at_fault(stocked, venv, no_gpu):
    with_torch(stocked, BROKEN)
    run = cli("install", "torch", "--python", venv.python, *H100)
    assert "torch 2.14.1 failed its smoke test" in run.text
    assert venv.versions()["torch"] == "2.7.1"
    assert "nvidia-cudnn-cu13" not in venv.versions()


def test_no_other_build_is_tried_when_the_machine_is_at_fault(stocked, venv, fake_driver):
    fake_driver("NVIDIA H100:9.0", cuinit=999)
    run = cli("install", "torch", "--python", venv.python, code=1)
    assert "The cause is the machine" in run.text
    assert "Trying the next" not in run.text
    assert venv.versions() == {}


@pytest.mark.slow
def test_rollback_without_hard_links_and_never_outside(lived_in, stocked, tmp_path, monkeypatch, no_gpu):
    def refuse(*args, **kwargs):
        raise OSError("no hard links here")

    outside = tmp_path / "outside"
    outside.mkdir()
    (lived_in.site / "bulky" / "data").symlink_to(outside)
    (outside / "old").write_text("old")
    with_torch(stocked, f"open({str(outside / 'new')!r}, 'w').close(); {BROKEN}")
    before = lived_in.contents()
    monkeypatch.setattr(os, "link", refuse)
    with pytest.raises(VerificationError):
        pip_gpu.install(["torch==2.14.1", "bulky==2.0"], python=lived_in.python, gpu="h100", driver=580)
    assert lived_in.contents() == before
    assert sorted(os.listdir(outside)) == ["new", "old"]


def test_a_wheel_that_would_escape_is_refused(index, venv):
    index.add(wheels.wheel("escape", "1.0", files={"../../../../escaped": "x"}))
    assert "outside the environment" in cli("install", "escape", "--python", venv.python, *H100, code=4).text


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("limits", "said"), [("size=600k", "Not enough disk space"), ("size=50m,nr_inodes=200", "No space left")]
)
def test_a_full_disk(stocked, tmp_path, installer, limits, said):
    """The first is foreseen. The second has room for the bytes, and not for the number of files."""
    if subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs none /mnt"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    stocked.add(wheels.bulky("2.0"), wheels.wheel("heavy", "1.0", files={"heavy.bin": b"x" * 2_000_000}))
    Venv(tmp_path / "model").put(wheels.bulky("1.0", 20))
    (tmp_path / "disk").mkdir()
    script = f'mount -t tmpfs -o {limits} none disk && cp -a model disk/v && "$@"; code=$?; '
    script += "diff -r --no-dereference model disk/v && exit $code"
    run = cli(
        "install",
        "bulky==2.0",
        "heavy",
        "--venv",
        "disk/v",
        *H100,
        prefix=["unshare", "-rm", "sh", "-c", script, sys.executable],
        code=4,
    )
    assert said in run.text


@pytest.mark.slow
def test_rollback_restores_what_no_record_of_the_one_installed_version_names(
    lived_in, stocked, installer, tmp_path, no_gpu
):
    with_torch(stocked, BROKEN)
    stocked.add(wheels.wheel("linked", "2.0"))
    source = tmp_path / "source" / "linked.egg-info"
    source.mkdir(parents=True)
    (source / "PKG-INFO").write_text("Metadata-Version: 1.0\nName: linked\nVersion: 1.0\n")
    (lived_in.site / "linked.egg-link").write_text(f"{source.parent}\n.")
    (lived_in.site / "easy-install.pth").write_text(f"{source.parent}\n")
    (tmp_path / "older.zip").write_bytes(wheels.wheel("bulky", "0.5", files={"bulky_old.py": ""})[1])
    shutil.unpack_archive(tmp_path / "older.zip", lived_in.site)
    (lived_in.path / "top.cfg").write_text("the user's own")
    name, data = wheels.wheel(
        "dd", "1", files={f"dd-1.data/{path}": "new" for path in ("data/top.cfg", "data/opt/x", "headers/dd.h")}
    )
    (tmp_path / name).write_bytes(data)
    before = lived_in.contents()
    cli(*upgrade(lived_in), "linked", name, code=1)
    assert lived_in.contents() == before
