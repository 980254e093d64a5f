"""The program as a newcomer meets it."""

import importlib
import os
import shlex
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest

from pip_gpu.cli import COMMANDS, arguments
from pip_gpu.cli.console import Console
from pip_gpu.errors import UsageError
from support.running import PIP_GPU, ROOT, Venv, cli, linux_only, other_python

T4 = ["--gpu", "t4", "--platform", "linux", "--python-version", "3.12"]


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_fits_80_columns(command):
    text = cli(command, "--help").out
    assert f"pip-gpu {command}" in text.partition("examples:")[2]
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "No command"),
        (["instal", "cupy"], "pip-gpu install"),
        (["plan"], "Nothing to plan"),
        (["plan", "--gpus", "t4"], "--gpus"),
        (["plan", "cupy", "--machine"], "--machine"),
    ],
)
def test_bad_usage_exits_2_in_json_too(words, said):
    error = cli(*words, "--json", code=2).json
    assert (error["schema"], error["error"]["code"]) == (1, "bad-input")
    assert said in error["error"]["message"]


@pytest.mark.parametrize("flag", ["--machine", "--matrix", "-r", "-c"])
@pytest.mark.parametrize("kind", ["folder", "junk", "absent"])
def test_every_file_option_refuses_what_is_not_its_file(tmp_path, flag, kind):
    (tmp_path / "folder").mkdir()
    (tmp_path / "junk").write_bytes(bytes(range(256)) * 4)
    assert kind in cli("plan", "cupy", *T4, flag, kind, code=2).err


@linux_only
@pytest.mark.parametrize("command", [["plan", "--explain"], ["install", "--dry-run", "--venv", "v"]])
def test_a_closed_pipe_is_quiet(stocked, command):
    reader, writer = os.pipe()
    os.close(reader)
    request = ["torch==2.14.1", "--gpu", "t4"]  # a pin gets no note on the matrix's age
    done = subprocess.run([*PIP_GPU, *command, *request], stdout=writer, stderr=subprocess.PIPE)
    assert done.returncode == 141
    assert all(line.endswith(b"...") for line in done.stderr.splitlines())  # progress, and no complaint


@linux_only
def test_an_ascii_locale_accents_and_a_home_that_cannot_be_written(stocked, venv, tmp_path, monkeypatch):
    (tmp_path / "liste é.txt").write_text("torch  # é\n", encoding="utf-8")
    (tmp_path / "home").write_text("a file, so that nothing can be made below it, even by root")
    for key in ("PIP_CACHE_DIR", "UV_CACHE_DIR", "PIP_GPU_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(key, raising=False)
    env = {"HOME": str(tmp_path / "home"), "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    cli(
        "install",
        "-r",
        "liste é.txt",
        "--gpu",
        "h100",
        "--driver",
        "580",
        "--python",
        venv.python,
        "--no-verify",
        env=env,
    )
    assert venv.versions()["torch"] == "2.14.1"


@linux_only
@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_only_on_a_terminal_that_wants_it(env, coloured, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    screen, terminal = os.openpty()
    subprocess.run(
        [*PIP_GPU, "plan", "cupy", *T4], stdout=terminal, env={**os.environ, "TERM": "xterm", **env}, check=True
    )
    assert (b"\x1b[" in os.read(screen, 10_000)) == coloured


@linux_only
def test_bash_completes_commands_and_flags():
    script = cli("completion", "bash").out + "\ncompleter=$(complete -p pip-gpu | sed 's/.*-F //; s/ .*//'); "

    def complete(line):
        words = shlex.split(line)
        ask = f'COMP_WORDS=({line}); COMP_CWORD={len(words) - 1}; $completer; echo "${{COMPREPLY[@]}}"'
        return subprocess.run(["bash", "-c", script + ask], capture_output=True, text=True, check=True).stdout.split()

    assert complete("pip-gpu ins") == ["install", "inspect"]
    assert complete("pip-gpu install --torch") == ["--torch-index"]
    assert complete("pip-gpu plan cup") == ["cupy"]
    assert complete("pip-gpu plan torch cup") == ["cupy"]
    Path("mine.txt").touch()
    assert complete("pip-gpu plan -r min") == ["mine.txt"]


@pytest.mark.parametrize("shell", ["zsh", "fish"])
def test_the_other_shells_get_the_flags_too(shell):
    assert "torch-index" in cli("completion", shell).out


@linux_only
@pytest.mark.parametrize(("version", "source"), [("3.9", "wheel"), ("3.13", "wheel"), ("3.9", "git"), ("3.13", "git")])
def test_it_installs_and_runs_outside_the_checkout(outside, tmp_path, version, source):
    venv = Venv(tmp_path / "tool", other_python(version))
    what = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "build", "-nw", "-o", tmp_path, ROOT], check=True, capture_output=True)
        what = next(tmp_path.glob("*.whl"))
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "-p", venv.python, what], check=True, env=outside
    )
    for words in (["plan", "cupy", *T4], ["diagnose", "--log-only"], ["doctor"], ["install", "six", "--venv", "made"]):
        done = subprocess.run([venv.path / "bin" / "pip-gpu", *words], input="out of memory", text=True, env=outside)
        assert done.returncode == 0
    assert "six" in Venv(tmp_path / "made").versions()


@linux_only
@pytest.mark.parametrize("words", ["plan cupy --gpu t4 --json", "plan absent==== --json", "requirements cupy --gpu t4"])
def test_output_that_cannot_be_written(words):
    run = cli(*words.split(), prefix=["sh", "-c", '"$@" >/dev/full', "sh"], code=4)
    assert "Cannot write the output: No space left on device" in run.text


@pytest.mark.parametrize(
    "flags",
    [
        "--gpu t4 --driver 535 --gpu a100 --driver 580",
        "--driver 535 --gpu t4 --driver 580 --gpu a100",
        "--gpu t4@535 --gpu a100 --driver 580",
    ],
)
def test_each_gpu_gets_its_own_driver_also_when_the_file_is_checked(flags):
    machines = cli("detect", *flags.split(), "--json").json["machines"]
    assert {machine["gpus"][0]["name"]: machine["driver"] for machine in machines} == {"T4": "535", "A100": "580"}
    cli("requirements", "cupy", *flags.split(), "--platform", "linux", "-o", "gpu.txt")
    assert "cupy-cuda12x" in Path("gpu.txt").read_text()
    cli("requirements", "--check", "gpu.txt")


@pytest.mark.parametrize(
    "flags",
    [
        "--gpu t4 --gpu a100 --driver 535 --driver 580",
        "--gpu t4 --driver 535 --gpu a100 --driver 580 --gpu h100",
        "--driver 535 --driver 580",
    ],
)
def test_drivers_that_cannot_be_paired_are_refused(flags):
    assert "which machine has driver 535" in cli("plan", "cupy", *flags.split(), code=2).text


@pytest.mark.parametrize("name", COMMANDS)
def test_no_flag_forgets_the_first_of_two_values(name):
    command = importlib.import_module(f"pip_gpu.cli.{name}")
    actions = arguments.build(name, command)._actions
    for flag in (action.option_strings[-1] for action in actions if action.option_strings and action.nargs is None):
        with suppress(UsageError):
            assert "first" in str(arguments.parse(name, command, [f"{flag}=first", f"{flag}=second"])), flag


@pytest.mark.parametrize(("size", "shown"), [(None, "Working...\n"), (10**9, "")])
def test_in_a_pipe_a_slow_step_gets_a_line_unless_its_size_was_announced(monkeypatch, capsys, size, shown):
    monkeypatch.setattr(threading.Timer, "run", lambda timer: timer.function())
    with Console().step("Working", size):
        pass
    assert capsys.readouterr().err == shown
