"""All or nothing."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import pip_gpu
from conftest import MODERN
from pip_gpu.environment.journal import FOLDER, Journal
from pip_gpu.errors import VerificationError
from support import wheels
from support.running import PIP_GPU, ROOT, Venv, cli, linux_only

pytestmark = linux_only

H100 = ["--gpu", "h100", "--driver", "580"]
BROKEN = "raise RuntimeError('no kernel image is available')"


def bulky(version, files=250):
    content = {f"bulky/{version[0]}{n % 10}/m{n}.py": f"value = {version, n}\n" for n in range(files)}
    content |= {
        "bulky/__init__.py": version,
        "shared.txt": version,
        f"bulky-{version}.data/data/share/bulky/{version}": "x",
    }
    return wheels.wheel("bulky", version, files=content, scripts=["bulky", f"bulky{version[0]}"])


@pytest.fixture
def lived_in(stocked, venv):
    """An environment with things to replace, to overwrite and to leave alone."""
    stocked.add(bulky("2.0"))
    venv.put(bulky("1.0"), wheels.torch("2.14.1+cpu", None), wheels.wheel("bystander", "1.0"))
    venv.put(wheels.wheel("nvidia-cudnn-cu12", "9.10.0", files={"nvidia/cudnn/lib/libcudnn.so.9": "12"}))
    (venv.site / "bulky" / "notes.txt").write_text("the user's own")
    subprocess.run([venv.python, "-m", "compileall", "-q", venv.site], check=True)
    return venv


def upgrade(venv):
    return ["install", "--python", str(venv.python), "torch==2.14.1", "bulky==2.0", *H100]


def with_torch(index, init):
    index.pages["/simple/torch/"].remove("torch-2.14.1-py2.py3-none-any.whl")
    index.add(wheels.torch("2.14.1", "13.0", MODERN, ["nvidia-cudnn-cu13"], init))
    del index.pages["/whl/cu126/torch/"]


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def start(arguments):
    def as_in_a_terminal():  # a background job would inherit an ignored SIGINT
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.setsid()

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen([*PIP_GPU, *arguments], preexec_fn=as_in_a_terminal, **quiet)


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


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_restores_identical_contents(lived_in, stocked, installer, tmp_path, no_gpu, number):
    with_torch(stocked, f"open({str(tmp_path / 'reached')!r}, 'w').close(); import time; time.sleep(300)")
    before = lived_in.contents()
    process = start(upgrade(lived_in))
    wait_until((tmp_path / "reached").exists, process)
    process.send_signal(number)
    assert process.wait(60) == 130
    assert lived_in.contents() == before


def test_a_kill_at_20_random_moments_loses_nothing(lived_in, stocked, installer, tmp_path):
    before, journal = lived_in.contents(), lived_in.site / FOLDER
    saved = shutil.copytree(lived_in.path, tmp_path / "saved", symlinks=True)

    def begun():
        process = start([*upgrade(lived_in), "--no-verify"])
        wait_until(journal.exists, process)
        return process, time.monotonic()

    def reset():
        shutil.rmtree(lived_in.path)
        shutil.copytree(saved, lived_in.path, symlinks=True)

    process, began = begun()
    assert process.wait() == 0
    span, after = time.monotonic() - began, lived_in.versions()
    reset()
    chance, undone = random.Random(1), 0
    for _ in range(20):
        process, _ = begun()
        time.sleep(chance.uniform(0, span))
        # Half of the time the installer outlives pip-gpu, and the next run must wait for it.
        (os.killpg if chance.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()
        pip_gpu.install("bystander", python=lived_in.python, gpu="h100")
        if lived_in.versions() == after:  # it had finished
            assert not journal.exists()
            reset()
        else:
            undone += 1
        assert lived_in.contents() == before
    assert undone >= 5


def test_recovery_removes_a_data_folder_that_uv_had_not_yet_spread(tmp_path):
    site = tmp_path.resolve() / "site"
    site.mkdir()
    journal = Journal(str(site))
    journal.begin(str(site.parent), [str(site)], [], [str(site / "bulky-2.0.dist-info" / "RECORD")], "")
    for name in ("bulky-2.0.data", "other-1.0.data"):
        (site / name / "data").mkdir(parents=True)
    assert journal.roll_back(after_crash=True)
    assert os.listdir(site) == ["other-1.0.data"]


def kill_during_the_smoke_test(venv, stocked, tmp_path):
    with_torch(stocked, f"open({str(tmp_path / 'reached')!r}, 'w').close(); import time; time.sleep(300)")
    process = start(upgrade(venv))
    wait_until((tmp_path / "reached").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def test_recovery_spares_what_was_installed_since(lived_in, stocked, tmp_path, no_gpu):
    before = lived_in.versions()
    kill_during_the_smoke_test(lived_in, stocked, tmp_path)
    lived_in.put(wheels.wheel("later", "1.0", scripts=["later"]))
    assert "cut short" in cli("verify", "--python", lived_in.python).text
    assert lived_in.versions() == {**before, "later": "1.0"}
    assert (lived_in.path / "bin" / "later").exists()


def test_pip_gpu_recovers_its_own_half_removed_dependency(venv):
    import packaging

    shutil.copytree(Path(packaging.__file__).parent, venv.site / "packaging")
    (venv.site / "rest.pth").write_text(f"{ROOT / 'resolver'}\n{Path(packaging.__file__).parent.parent}\n")
    victim, site = venv.site / "packaging" / "version.py", str(venv.site.resolve())
    Journal(site).begin(str(venv.path.resolve()), [site], [str(victim.resolve())], [], str(venv.path / "bin"))
    victim.unlink()
    done = subprocess.run([venv.python, "-m", "pip_gpu", "plan", "cupy", *H100], capture_output=True, text=True)
    assert (done.returncode, "cut short" in done.stderr, victim.exists()) == (0, True, True)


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


@pytest.mark.parametrize(
    ("limits", "said"), [("size=600k", "Not enough disk space"), ("size=50m,nr_inodes=200", "Rolled back")]
)
def test_a_full_disk(stocked, tmp_path, installer, limits, said):
    """The first is foreseen. The second has room for the bytes but not for the files, so it strikes in mid-install."""
    if subprocess.run(["sh", "-c", "unshare -rm mount -t tmpfs none /mnt"], capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    stocked.add(bulky("2.0"), wheels.wheel("heavy", "1.0", files={"heavy.bin": b"x" * 2_000_000}))
    Venv(tmp_path / "model").put(bulky("1.0", 20))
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


def test_recovery_leaves_one_version_of_a_package_that_was_changed_since(lived_in, stocked, tmp_path, no_gpu):
    before = lived_in.contents()
    kill_during_the_smoke_test(lived_in, stocked, tmp_path)
    lived_in.put(wheels.wheel("bulky", "3.0"))
    cli("verify", "--python", lived_in.python)
    assert lived_in.contents() == before
