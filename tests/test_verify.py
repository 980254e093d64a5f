"""The smoke tests' machinery, with stand-in frameworks. test_gpu.py runs the real ones."""

import pytest

import pip_gpu
from conftest import MODERN
from support import wheels
from support.running import cli, linux_only

pytestmark = linux_only


def statuses(report):
    return {(check["package"], check["check"]): check["status"] for check in report["checks"]}


def test_without_a_gpu_kernels_are_skipped_and_never_passed(venv, no_gpu):
    venv.put(wheels.torch("2.14.1", "13.0", MODERN))
    report = cli("verify", "--python", venv.python, "--gpu", "h100", "--json").json
    passed = {key for key, status in statuses(report).items() if status == "passed"}
    assert (report["ok"], passed) == (True, {("torch", "import"), ("torch", "architectures")})
    assert statuses(report)["torch", "kernel"] == "skipped"
    assert "pip-gpu verify" in report["advice"][0]
    assert not cli("verify", "--python", venv.python, "--require-gpu", "--json", code=1).json["ok"]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("build", "said"),
    [
        (wheels.torch("2.14.1", "13.0", MODERN), "has no code for V100"),
        (wheels.torch("2.14.1+cpu", None), "is a CPU build"),
        (wheels.torch("2.7.1", "12.6", init="import os; os.abort()"), "crashed"),
        (wheels.torch("2.7.1", "12.6", init="import time; time.sleep(600)"), "did not finish in time"),
        (wheels.torch("2.7.1", "12.6", init="import os; os._exit(0)"), "exited with status 0"),
        (wheels.torch("2.7.1", "12.6", init="import atexit, os; atexit.register(os.abort)"), "crashed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_code_a_crash_and_a_hang_are_failures(venv, no_gpu, build, said):
    venv.put(build)
    assert said in cli("verify", "--python", venv.python, "--gpu", "v100", "--verify-timeout", "4", code=1).text


def test_every_gpu_is_tried_and_a_bad_driver_is_blamed(venv, fake_driver):
    fake_driver("NVIDIA H100:9.0,Tesla T4:7.5", cuinit=999)
    report = pip_gpu.verify(python=venv.python)
    assert [(check.device, check.status) for check in report.checks] == [(0, "failed"), (1, "failed")]
    assert report.to_json()["blame"] == "machine"


def test_any_installed_package_can_be_named_and_one_with_nothing_to_check_says_so(venv, no_gpu):
    venv.put(wheels.wheel("six", "1.0", files={}))
    assert "No package was checked" in cli("verify", "six", "--python", venv.python).text
    assert "No package was checked" in cli("verify", "--python", venv.python).text
    assert "pip-gpu install cupy" in cli("verify", "cupy", "--python", venv.python, code=2).text
