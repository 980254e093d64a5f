"""pip's everyday flags."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pip_gpu
from conftest import MODERN
from pip_gpu.cli import arguments
from pip_gpu.cli import install as install_command
from pip_gpu.cli.pip_flags import advice_for
from pip_gpu.errors import UsageError, VerificationError
from support import sources, wheels
from support.running import cli, linux_only

pytestmark = [linux_only, pytest.mark.usefixtures("no_gpu")]

H100 = {"gpu": "h100", "driver": "580"}
BROKEN = wheels.torch("2.11.0", "13.0", MODERN, init="raise ImportError('libcudnn.so.9')")


@pytest.fixture
def install(stocked, venv):
    return lambda *words, **more: pip_gpu.install(words, **{"python": venv.python, **H100, **more})


def test_no_deps_installs_only_what_is_named_and_still_verifies(install, stocked, venv):
    stocked.add(wheels.wheel("app", "1.0", ["torch", "nowhere"]), BROKEN)
    done = install("app", "torch==2.7.1", no_deps=True)
    assert venv.versions() == {"app": "1.0", "torch": "2.7.1"} and done.verification.ok
    before = venv.contents()
    with pytest.raises(VerificationError):
        install("torch==2.11.0", no_deps=True)
    assert venv.contents() == before


@pytest.mark.slow
def test_no_deps_builds_against_the_torch_that_is_there(install, builds, venv):
    install("torch", no_verify=True)
    done = install(str(sources.project(requires=["torch", "nowhere"])), no_deps=True)
    assert [change.name for change in done.changes] == ["ext"] and sources.seen(venv)["torch"] == "2.14.1"


def test_force_reinstall_replaces_every_package_or_with_no_deps_the_named(install, venv):
    install("torch", no_verify=True)
    edited = venv.site / "numpy/__init__.py"
    edited.unlink()
    edited.write_text("edited")
    done = install("torch", force_reinstall=True, no_deps=True, no_verify=True)
    assert list(map(str, done.changes)) == ["repair torch 2.14.1"] and edited.read_text() == "edited"
    assert len(install("torch", force_reinstall=True).changes) == 4 and "stand-in" in edited.read_text()


def test_require_hashes(install, venv):
    with pytest.raises(UsageError, match="--require-hashes demands hashes"):
        install("torch", require_hashes=True)
    cli("requirements", "torch", "--lock", "--gpu", "h100", "--driver", "580", "-o", "gpu.lock")
    install(requirement="gpu.lock", require_hashes=True, no_verify=True)
    assert "torch" in venv.versions()


def listing(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*"))


@pytest.mark.slow
@pytest.mark.parametrize("place", ["target", "user"])
def test_a_target_folder_and_the_users_own_are_verified_rolled_back_and_undone(
    stocked, venv, tmp_path, monkeypatch, place
):
    stocked.add(BROKEN, wheels.bulky("1.0", 3))
    venv.put(wheels.numpy("2.1.0"))  # before any that the base interpreter has
    folder = tmp_path / "a place"
    monkeypatch.setenv("PYTHONUSERBASE", str(folder))
    (venv.path / "pyvenv.cfg").write_text((venv.path / "pyvenv.cfg").read_text().replace("= false", "= true"))
    where = {"target": {"target": folder}, "user": {"user": True}}[place]
    options, untouched = {"python": venv.python, **where, **H100}, venv.contents()
    pip_gpu.install("torch", **options, dry_run=True)
    with pytest.raises(VerificationError):
        pip_gpu.install("torch==2.11.0", **options)
    assert not folder.exists()

    assert pip_gpu.install(["torch", "bulky"], **options).verification.ok
    assert list(folder.rglob("torch/version.py")) and (folder / "bin/bulky").exists() and venv.contents() == untouched
    before = listing(folder)
    with pytest.raises(VerificationError):
        pip_gpu.install("torch==2.11.0", **options)
    assert listing(folder) == before
    cli("undo", "--python", venv.python, *{"target": ["-t", folder], "user": ["--user"]}[place])
    assert not list(folder.rglob("*.dist-info"))


def test_user_is_refused_where_python_would_not_look_there(install):
    with pytest.raises(UsageError, match="leave out --user"):
        install("torch", user=True)


def test_every_other_flag_of_pips_gets_advice():
    env = {**os.environ, "COLUMNS": "200", "NO_COLOR": "1"}
    helped = subprocess.run([sys.executable, "-m", "pip", "install", "--help"], capture_output=True, text=True, env=env)
    flags = set(re.findall(r"(?m)^  (?:-\w, )?(--[\w-]+)", helped.stdout)) - {"--version"}
    ours = arguments.build("install", install_command).format_help()
    assert len(flags) > 40
    assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", ours) and not advice_for([flag])] == []
    assert "Use --venv DIR, --target DIR or --user" in cli("install", "torch", "--prefix", "x", code=2).text


@pytest.mark.slow
def test_only_an_upgrade_replaces_the_users_own_file_in_a_target_folder(index):
    index.add(wheels.wheel("tool", "1.0"), wheels.wheel("tool", "2.0"))
    mine = Path("folder/tool/__init__.py")
    mine.parent.mkdir(parents=True)
    mine.write_text("mine")
    command = ["install", "--target", "folder", "--gpu", "t4"]
    assert "which no package owns" in cli(*command, "tool", code=2).text and mine.read_text() == "mine"
    cli(*command, "-U", "tool==1.0")
    cli(*command, "tool==2.0")
    assert "2.0" in mine.read_text()
