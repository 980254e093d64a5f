"""What goes otherwise on Windows. Those that need no Windows run everywhere; scripts/test-wine runs them all."""

import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import tomli

import pip_gpu
from pip_gpu import shell
from pip_gpu.export.header import recorded_command
from support import wheels
from support.running import PIP_GPU, ROOT, Venv, cli, pip

pytestmark = pytest.mark.windows
windows_only = pytest.mark.skipif(os.name != "nt", reason="needs Windows; scripts/test-wine runs it")

H100 = ["--gpu", "h100", "--driver", "580"]
VERSION = "{}.{}".format(*sys.version_info)


def elsewhere(variable, tmp_path):
    """A new folder with one wheel, on the drive or the share that a variable names."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    folder = Path(os.environ[variable], tmp_path.name)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    name, data = wheels.wheel("small", "1.0")
    (folder / name).write_bytes(data)
    return folder


@windows_only
def test_a_failed_install_into_a_new_venv_says_why_and_leaves_nothing(index, tmp_path):
    assert "absent" in cli("install", "absent", "--venv", "new/env", *H100, code=4).text
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("python", ["python", VERSION])
def test_python_by_command_or_by_version(python, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    assert str(pip_gpu.detect(python=python, gpu="t4").python) == VERSION


def test_a_python_version_that_is_not_there():
    assert "No working Python 3.40" in cli("detect", "--venv", "new", "--python-version", "3.40", *H100, code=2).text


@windows_only
def test_a_suggested_command_runs_in_cmd(tmp_path):
    words = ["torch>=2,<3", r"C:\an env\python.exe", "a&b", "folder with\\", "jax[cuda12]"]
    (tmp_path / "echo.py").write_text("import sys; print(*sys.argv[1:], sep='\\n')")
    said = subprocess.check_output(shell.join([sys.executable, "echo.py", *words]), shell=True, text=True)
    assert said.splitlines() == words


@windows_only
def test_doctors_commands_are_for_windows(venv, fake_driver, monkeypatch):
    monkeypatch.setenv("PROMPT", "$P$G")
    fake_driver("NVIDIA H100:9.0")
    venv.put(wheels.torch("2.14.1+cu130", "13.0", "sm_90"))
    causes = cli("doctor", "--python", venv.python, "--json", env={"CUDA_VISIBLE_DEVICES": "-1"}, code=1).json["causes"]
    assert causes[0]["command"] == "set CUDA_VISIBLE_DEVICES="
    fake_driver(nvml=18, cuinit=803)
    assert cli("doctor", "--python", venv.python, "--json", code=1).json["causes"][0]["command"] == "shutdown /r /t 0"


def test_a_crashed_driver_is_not_a_missing_gpu(fake_driver):
    fake_driver("NVIDIA H100:9.0", nvml="crash", cuinit="crash")
    problem = cli("detect", "--json", "--probe-timeout", "60").json["problem"]
    assert problem["code"] == "driver-unresponsive" and "crashed" in problem["message"]


@pytest.mark.slow
def test_a_pip_from_outside_the_environment_replaces_what_is_inside(index, venv):
    index.add(wheels.wheel("tomli", "99.0"))
    venv.put(wheels.wheel("tomli", "1.0", files={"tomli/old.py": ""}))
    (venv.site / "outside.pth").write_text(str(Path(tomli.__file__).parent.parent))
    cli("install", "tomli==99.0", "--python", venv.python, "--installer", "pip", *H100)
    assert [path.name for path in venv.site.glob("tomli-*")] == ["tomli-99.0.dist-info"]


@windows_only
@pytest.mark.parametrize("fails", [False, True])
def test_a_module_that_pip_gpu_has_loaded_is_replaced_or_put_back(index, venv, installer, no_gpu, fails):
    ours = Path(tomli.__file__).parent.parent
    record = next(ours.glob("tomli-*.dist-info/RECORD")).read_text().splitlines()
    for name in (line.split(",")[0] for line in record):
        (venv.site / name).parent.mkdir(exist_ok=True, parents=True)
        shutil.copy(ours / name, venv.site / name)
    assert (loaded := [path.name for path in venv.site.rglob("*.pyd")])
    (venv.site / "rest.pth").write_text(f"{ROOT / 'resolver'}\n{ours}\n")
    index.add(wheels.wheel("tomli", "99.0"), wheels.torch("2.14.1+cpu", None, init="raise OSError('broken')"))
    index.add(wheels.numpy("2.1.0"))
    before, words = venv.versions(), ["torch==2.14.1+cpu", "--backend", "cpu"] if fails else []
    command = [venv.python, "-m", "pip_gpu", "install", "tomli==99.0", *words, *H100]
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.returncode == int(fails), done.stderr
    assert venv.versions() == (before if fails else {"tomli": "99.0"})
    assert [path.name for path in venv.site.rglob("*.pyd")] == (loaded if fails else [])
    cli("doctor", "--python", venv.python, *H100)
    cli("install", "tomli", "--python", venv.python, *H100)
    left = [path.name for pattern in ("pip-gpu-*", "Lib/site-packages/[~.]*") for path in venv.path.glob(pattern)]
    assert left == ([] if fails else [".pip-gpu"])  # a change leaves a record for `undo`


@pytest.mark.skipif(sys.platform == "darwin", reason="macOS cannot end a child with its parent")
def test_a_smoke_test_ends_with_a_killed_pip_gpu(index, venv, tmp_path, no_gpu):
    pulse = tmp_path / "pulse"
    beat = f"import time\nfor _ in range(1200): open({str(pulse)!r}, 'a').write('.'); time.sleep(0.05)"
    index.add(wheels.torch("2.14.1+cpu", None, init=beat), wheels.numpy("2.1.0"))
    command = [*PIP_GPU, "install", "torch==2.14.1+cpu", "--backend", "cpu", "--python", str(venv.python), *H100]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while not pulse.exists():
        assert process.poll() is None
        time.sleep(0.02)
    process.kill()
    process.wait()
    assert "removed torch 2.14.1+cpu" in cli("doctor", "--python", venv.python, *H100).text
    beats = pulse.read_text()
    time.sleep(0.3)
    assert (pulse.read_text(), venv.versions()) == (beats, {})


@windows_only
@pytest.mark.parametrize("share", ["TEST_SHARE", "TEST_OWN_SHARE"])
def test_wheels_on_a_share(venv, installer, tmp_path, share):
    cli("install", "small", "--no-index", "-f", elsewhere(share, tmp_path), "--python", venv.python, *H100)
    assert venv.versions() == {"small": "1.0"}


@windows_only
def test_a_pylock_across_drives(tmp_path):
    folder = elsewhere("TEST_OTHER_DRIVE", tmp_path)
    cli("requirements", "small", "--no-index", "-f", folder, "--format", "pylock", "-o", "pylock.toml", *H100)
    path = tomli.loads((tmp_path / "pylock.toml").read_text())["packages"][0]["wheels"][0]["path"]
    assert Path(path).parent == folder


def test_a_file_with_a_name_beyond_ascii(index, venv, tmp_path):
    index.add(wheels.wheel("small", "1.0"))
    name = "требования Á 依赖.txt"
    cli("requirements", "small>=1,<2", "-o", name, *H100, env={"PYTHONIOENCODING": "utf-8"})
    text = (tmp_path / name).read_text(encoding="utf-8")
    assert text.startswith("# coding: utf-8\n")
    assert {name, "small>=1,<2"} <= set(recorded_command(text, "requirements"))
    assert (shlex.quote(name) in text) == (os.name != "nt")
    pip(venv, "install", "-q", "-r", name)
    assert venv.versions() == {"small": "1.0"}


@pytest.mark.parametrize("arguments", [["plan"], ["plan", "--json"], ["requirements"]])
def test_a_closed_pipe(arguments):
    request = ["cupy==14.2.0", *H100]  # a pin gets no note on the matrix's age
    process = subprocess.Popen([*PIP_GPU, *arguments, *request], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == (b"", 141)


@windows_only
def test_a_new_venv_is_installed_into_and_verified(stocked, tmp_path, no_gpu):
    stocked.add(wheels.torch("2.14.1+cu130", "13.0", "sm_90"), backend="cu130")
    cli("install", "torch==2.14.1", "--venv", "an env é", *H100, env={"PYTHONIOENCODING": "utf-8"})
    assert Venv(tmp_path / "an env é").versions().keys() >= {"torch", "pip"}


def test_an_import_is_proven_and_mended_and_the_users_test_runs(index, venv):
    index.add(wheels.wheel("app", "1.0", files={"app/__init__.py": "import six"}), wheels.wheel("six", "1.0"))
    done = cli("install", "app", "--python", venv.python, "--test", 'python -c "import app"', "--json").json
    assert [(check["package"], check["status"]) for check in done["verification"]["checks"]] == [
        ("app", "passed"),
        ("test", "passed"),
    ]
    assert set(venv.versions()) == {"app", "six"}
