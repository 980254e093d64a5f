"""What a stack can do, and --need. test_gpu.py proves each feature on a real GPU."""

import os

import pytest

import pip_gpu
from conftest import MODERN
from pip_gpu.errors import NoFitError, UsageError
from support import wheels
from support.running import cli, linux_only

LINUX = {"platform": "linux-x86_64", "python_version": "3.12"}


@pytest.mark.parametrize(
    ("requirement", "need", "options", "limit"),
    [
        ("torch", "bf16", {"gpu": "t4"}, "T4 (7.5) has no bf16"),
        ("jax", "bf16", {"gpu": "v100"}, "V100 (7.0) has no bf16"),
        ("torch", "fp8", {"gpu": ["h100", "a100"]}, "A100 (8.0) has no fp8"),
        ("torch", "flash-attention", {"gpu": "t4"}, "needs Ampere"),
        ("torch", "compile", {"gpu": "p100"}, "needs Volta"),
        ("torch==2.3.1", "compile", {"gpu": "a100"}, "has no torch.compile for this Python"),
        ("torch", "nccl", {"gpu": "a100", "platform": "windows"}, "has no NCCL"),
    ],
)
def test_a_need_is_a_hard_rule(requirement, need, options, limit):
    options = {**LINUX, "torch_index": "http://127.0.0.1:1", **options}
    assert pip_gpu.plan(requirement, **options).packages
    with pytest.raises(NoFitError, match=f"without --need {need}") as refusal:
        pip_gpu.plan(requirement, need=need, **options)
    assert limit in refusal.value.details["limit"]


def test_a_need_that_can_be_met_changes_nothing_and_an_unknown_one_is_an_error():
    plain = pip_gpu.plan("torch", gpu="h100", **LINUX)
    assert pip_gpu.plan("torch", gpu="h100", need=["bf16", "FP8"], **LINUX).packages == plain.packages
    with pytest.raises(UsageError, match="Choose from compile"):
        pip_gpu.plan("torch", gpu="h100", need="tf32")


@pytest.fixture
def with_torch(venv, no_gpu):
    venv.put(wheels.torch("2.14.1", "13.0", MODERN), wheels.wheel("triton", "3.8.0"))
    return "--python", venv.python


@pytest.fixture
def no_compiler(monkeypatch, tmp_path, no_gpu):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", os.environ["PATH"].partition(os.pathsep)[0])


@linux_only
@pytest.mark.parametrize("command", ["verify", "doctor"])
def test_both_say_what_can_be_done_and_why_not(with_torch, command):
    features = cli(command, *with_torch, "--gpu", "a100", "--json").json["features"]
    assert {name for name, one in features.items() if one["available"]} >= {"bf16", "flash-attention", "nccl"}
    assert features["fp8"] == {"available": False, "reason": "A100 (8.0) has no fp8: FP8 needs Ada (8.9) or later"}
    assert cli(command, *with_torch, "--json").json["features"]["bf16"]["available"] is None


@pytest.mark.slow
@linux_only
def test_with_no_compiler_compile_is_not_available_and_fails_what_needs_it(with_torch, no_compiler, venv):
    options = (*with_torch, "--gpu", "a100")
    assert "no compile: Triton needs a C compiler" in cli("verify", *options).text
    [cause] = cli("verify", *options, "--need", "compile", "--json", code=1).json["causes"]
    assert (cause["code"], "apt-get install gcc" in cause["fix"]) == ("missing-compiler", True)
    assert "C compiler" in cli("install", "torch", *options, "--need", "compile", code=3).text
    venv.put(wheels.wheel("unsloth", "1.0"))
    for command in ("verify", "doctor"):
        assert cli(command, *options, "--json", code=1).json["causes"][0]["code"] == "missing-compiler"


@linux_only
def test_a_need_that_was_not_proven_is_skipped_and_never_passed(with_torch):
    checks = cli("verify", *with_torch, "--gpu", "a100", "--need", "bf16", "--json").json["checks"]
    assert [check["status"] for check in checks if check["check"] == "bf16"] == ["skipped"]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("arguments", "has", "lacks"),
    [
        (["torch"], "# torch.compile and Triton need a C compiler", "apt-get"),
        (["torch", "--need", "compile"], "--no-install-recommends gcc libc6-dev \\", "python3-dev"),
        (["vllm", "--base", "ubuntu:24.04"], "recommends g++ gcc libc6-dev python3-dev", "not installed here"),
        (["vllm", "--step"], "# The image must have these", "apt-get"),
        (["torchcodec"], "--no-install-recommends ffmpeg", "recommends gcc"),
        (["cupy"], "FROM", "compiler"),
    ],
)
def test_a_dockerfile_gets_a_compiler_when_its_stack_needs_one(index, arguments, has, lacks):
    index.faults["/"] = 500  # so that the matrix alone answers
    text = cli("dockerfile", *arguments, "--gpu", "h100", "--driver", "580", "--python-version", "3.12").out
    assert (has in text, lacks in text) == (True, False)
