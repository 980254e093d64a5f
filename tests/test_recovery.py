"""After a killed run: what is undone, and what is left alone."""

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
from pip_gpu.environment import recovery
from pip_gpu.environment.journal import FOLDER, FileChanges, Journal
from pip_gpu.scratch import scratch_folder
from support import wheels
from support.killing import H100, start, upgrade, wait_until, with_torch
from support.running import ROOT, cli, linux_only, pip, uv

pytestmark = linux_only


@pytest.mark.slow_cases
@pytest.mark.parametrize("kills", [6, 20])
def test_a_kill_at_random_moments_loses_nothing(lived_in, stocked, installer, tmp_path, kills):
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
    for _ in range(kills):
        process, _ = begun()
        delay = chance.uniform(0, span)
        time.sleep(delay)
        # Half of the time only pip-gpu is killed, and has to take its installer with it.
        (os.killpg if chance.random() < 0.5 else os.kill)(process.pid, signal.SIGKILL)
        process.wait()
        pip_gpu.install("bystander", python=lived_in.python, gpu="h100")
        if lived_in.versions() == after:  # it had finished
            assert not journal.exists()
            span = delay  # the first run may have been slowed by other work
            reset()
        else:
            undone += 1
        assert lived_in.contents() == before
    assert undone >= kills // 4


@pytest.fixture
def killed(lived_in, stocked, tmp_path, no_gpu):
    """Killed in the smoke test, with torch 2.14.1, its cuDNN and bulky 2.0 in place."""
    lived_in.put(wheels.wheel("hooked", "1.0", files={"hooked.pth": "# 1.0"}))
    lived_in.put(wheels.wheel("unhooked", "1.0", files={"unhooked.pth": "# 1.0"}))
    lived_in.before = lived_in.versions()
    with_torch(stocked, f"open({str(tmp_path / 'reached')!r}, 'w').close(); import time; time.sleep(300)")
    process = start(upgrade(lived_in))
    wait_until((tmp_path / "reached").exists, process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    return lived_in


def recovered(venv):
    return " ".join(recovery.recover(Journal(str(venv.site))).split())


@pytest.mark.slow
def test_what_plain_pip_did_since_is_kept_and_named(killed, stocked):
    stocked.add(wheels.wheel("nvidia-later", "1.0", files={"nvidia/later/lib.so": "x"}, scripts=["later"]))
    stocked.add(wheels.wheel("hooked", "2.0", files={"hooked.pth": "# 2.0"}), wheels.wheel("bulky", "3.0"))
    pip(killed, "install", "nvidia-later", "hooked==2.0", "bulky==3.0")
    pip(killed, "uninstall", "-y", "unhooked")
    said = cli("doctor", "--python", killed.python).text
    del killed.before["unhooked"]
    assert killed.versions() == {**killed.before, "nvidia-later": "1.0", "hooked": "2.0", "bulky": "3.0"}
    assert (killed.site / "nvidia/later/lib.so").exists() and (killed.path / "bin/later").exists()
    assert {path.name: path.read_text() for path in killed.site.glob("*.pth")} == {"hooked.pth": "# 2.0"}
    assert {path.name for path in killed.site.glob("bulky/*")} == {"__init__.py", "__pycache__", "notes.txt"}
    assert (killed.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "12"
    for line in ("removed torch 2.14.1", "put back torch 2.14.1+cpu", "kept bulky 3.0", "kept nvidia-later 1.0"):
        assert line in said


@pytest.mark.slow
def test_a_stack_that_later_work_rests_on_stays_whole(killed):
    killed.put(wheels.wheel("app", "1.0", ["torch"]))
    said = recovered(killed)
    versions = killed.versions()
    assert (versions["app"], versions["torch"], versions["bulky"]) == ("1.0", "2.14.1", "1.0")
    assert "nvidia-cudnn-cu12" not in versions
    assert (killed.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "13"
    assert "kept torch 2.14.1, which app needs" in said and "has not been tested" in said


def cut_short(venv, removed, *incoming):
    """Make a change by hand, a minute ago, and leave its journal."""
    staging, site = venv.path.parent / "staging", str(venv.site)
    for name, data in incoming:
        (venv.path.parent / name).write_bytes(data)
        uv("pip", "install", "--python", venv.python, "--target", staging, "--no-index", "--link-mode=copy", name)
    staged = {str(venv.site / path.relative_to(staging)): str(path) for path in staging.glob("*/*")}
    removed = [str(path) for pattern in removed for path in venv.site.glob(pattern)]
    changes, journal = FileChanges([site], [site], removed, staged), Journal(site)
    journal.apply(changes, journal.begin(changes))
    then = time.time() - 60
    for path in venv.site.rglob("*"):
        os.utime(path, (then, then))


def test_the_same_version_installed_again_since_is_the_users(venv):
    one = wheels.wheel("one", "1.0")
    cut_short(venv, [], one, wheels.wheel("other", "1.0"))
    pip(venv, "install", "--force-reinstall", one[0])
    assert "kept one 1.0, which was installed since" in recovered(venv)
    assert venv.versions() == {"one": "1.0"}


def test_edits_new_files_and_removals_since_are_kept(venv):
    names = ("edited", "joined", "dropped")
    venv.put(*(wheels.wheel(name, "1.0") for name in names))
    cut_short(venv, ["*/*"], *(wheels.wheel(name, "2.0") for name in names))
    (venv.site / "edited/__init__.py").write_text("patched")
    (venv.site / "joined/weights.bin").write_text("a week of training")
    pip(venv, "uninstall", "-y", "dropped")
    said = recovered(venv)
    assert venv.versions() == {"edited": "2.0", "joined": "1.0"}
    assert (venv.site / "edited/__init__.py").read_text() == "patched"
    assert (venv.site / "joined/weights.bin").exists() and not (venv.site / "dropped").exists()
    assert "the removal of dropped 2.0" in said


def test_a_half_installed_package_goes_and_the_need_for_it_is_named(venv):
    cut_short(venv, [], wheels.wheel("half", "1.0"))
    (venv.site / "half/__init__.py").unlink()
    venv.put(wheels.wheel("app", "1.0", ["half"]))
    assert "app needs half, which was never completely installed" in recovered(venv)
    assert sorted(os.listdir(venv.site)) == ["app", "app-1.0.dist-info"]


def test_pip_gpu_recovers_its_own_half_removed_dependency(venv):
    import packaging

    shutil.copytree(Path(packaging.__file__).parent, venv.site / "packaging")
    (venv.site / "rest.pth").write_text(f"{ROOT / 'resolver'}\n{Path(packaging.__file__).parent.parent}\n")
    cut_short(venv, ["packaging/version.py"])
    victim = venv.site / "packaging" / "version.py"
    assert not victim.exists()
    done = subprocess.run([venv.python, "-m", "pip_gpu", "plan", "cupy", *H100], capture_output=True, text=True)
    assert (done.returncode, "cut short" in done.stderr, victim.exists()) == (0, True, True)


def test_the_journal_is_on_the_disk_before_the_first_change(venv, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda number: synced.append(os.readlink(f"/proc/self/fd/{number}")))
    cut_short(venv, [])
    names = [os.path.relpath(path, venv.site.resolve()) for path in synced]
    assert names == [f"{FOLDER}/draft", FOLDER, "."]


@pytest.mark.slow_cases
@pytest.mark.parametrize("closed", ["bulky/10", "bulky/__pycache__"])
def test_a_package_of_roots_is_refused_before_the_first_change(lived_in, closed):
    """Without the capability to ignore permissions, root is an ordinary user who does not own that folder."""
    ordinary = ["setpriv", "--bounding-set=-all"] if os.getuid() == 0 else []
    (lived_in.site / closed).chmod(0o555)
    before = lived_in.contents()
    run = cli("install", "bulky==2.0", "--python", lived_in.python, *H100, prefix=ordinary, code=2)
    assert f"{closed}, which this user cannot write in" in run.text
    assert lived_in.contents() == before


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["pyvenv.cfg", "bin/python", "lib/*/site-packages/pip"])
def test_a_kill_while_the_venv_is_made_is_made_good(index, tmp_path, recent_python, moment):
    index.add(wheels.wheel("small", "1.0"))
    arguments = ["install", "small", "--venv", "new", *H100]
    process = start(arguments)
    wait_until(lambda: any(tmp_path.glob(f"new/{moment}")), process)
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    cli(*arguments)
    assert "small" in subprocess.check_output([tmp_path / "new/bin/pip", "list"], text=True)
    assert (tmp_path / "new/bin/activate").exists() and not list(tmp_path.glob("new/.pip-gpu*"))


def test_an_interrupt_after_the_commit_is_too_late(index, venv):
    index.add(wheels.wheel("small", "1.0"))
    program = """if True:
        import os, signal, sys
        from pip_gpu.__main__ import main
        from pip_gpu.environment.journal import Journal
        from pip_gpu.cli.console import Console
        for owner, name in ((Journal, "discard"), (Console, "result")):
            def interrupted(*args, real=getattr(owner, name)):
                real(*args)
                os.kill(os.getpid(), signal.SIGTERM)
            setattr(owner, name, interrupted)
        sys.exit(main())
    """
    assert subprocess.call([sys.executable, "-c", program, "install", "small", "--python", venv.python, *H100]) == 0
    assert venv.versions() == {"small": "1.0"}


def test_the_library_gives_interrupts_back_to_its_caller(index, venv):
    index.add(wheels.wheel("small", "1.0"))
    before = signal.getsignal(signal.SIGTERM)
    pip_gpu.install("small", python=venv.python, gpu="h100")
    assert signal.getsignal(signal.SIGTERM) == before


@pytest.mark.slow
def test_the_next_run_clears_the_temporary_files_of_a_killed_one(index, venv, tmp_path, monkeypatch):
    temporary, cache = tmp_path / "tmp", Path(os.environ["PIP_GPU_CACHE_DIR"], "wheels")
    (temporary / "pip-gpu-checkout").mkdir(parents=True)
    monkeypatch.setenv("TMPDIR", str(temporary))
    index.add(wheels.wheel("small", "1.0"))
    index.metadata, index.faults[".whl"] = True, ["hang"]
    index.faults = {".metadata": None, **index.faults}
    arguments = ["install", "small", "--python", str(venv.python), *H100, "--installer", "pip"]
    process = start(arguments)
    wait_until(lambda: any(cache.glob("pip-gpu-*/.scratch")) and not index.faults[".whl"], process)
    process.kill()
    process.wait()
    assert len(list(temporary.glob("pip-gpu-*"))) == 2
    with scratch_folder(temporary) as in_use:
        cli(*arguments)
        assert set(temporary.glob("pip-gpu-*")) == {temporary / "pip-gpu-checkout", in_use}
    assert not list(cache.glob("pip-gpu-*"))
