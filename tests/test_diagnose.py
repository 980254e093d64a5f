import json
import textwrap
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from conftest import MODERN
from pip_gpu.checks.causes import signatures, usual
from pip_gpu.commands.diagnose import diagnose
from pip_gpu.inputs.options import Options
from pip_gpu.reporter import Reporter
from support import wheels
from support.running import cli, linux_only

CASES = {
    case["id"]: case
    for case in map(
        json.loads, (Path(__file__).parent / "cases" / "logs.jsonl").read_text(encoding="utf-8").splitlines()
    )
}
FORMS = {
    "plain": lambda log: log,
    "flattened": lambda log: " ".join(log.split()),
    "wrapped": lambda log: "\n".join(line[at : at + 60] for line in log.splitlines() for at in range(0, len(line), 60)),
    "prefixed": lambda log: "".join(
        f"2026-01-01T10:00:00.123Z [rank0]: \x1b[31m{part}\x1b[0m\r\n"
        for line in log.splitlines()
        for part in textwrap.wrap(line, 70)
    ),
    "in a page": lambda log: (
        "### Describe the bug\nIt worked before.\n" + textwrap.indent(f"```\n{log}\n```", "> ") + "\nThanks!"
    ),
}


def causes(*pieces):
    options = Options(log_only=True, platform="linux", torch_index="http://127.0.0.1/whl")
    return diagnose(pieces, options, Reporter()).causes


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", CASES)
def test_the_first_cause(name, form):
    case = CASES[name]
    assert causes(FORMS[form](case["log"]))[0].code in (case["cause"], *case["also_ok"])


@pytest.mark.parametrize(
    ("number", "said"),
    [
        *enumerate(
            [
                ["cupy-cuda80 4.5.0", "pip-gpu install chainer==4.2.0 --toolkit 8.0"],
                ["libnvrtc-builtins"],
                ["NVRTC or nvcc does not know the GPU"],
                ["reinstall will not help", "cupy.cuda.Device"],
                ["reinstall will not help", "multiple of 4", "Maxwell"],
            ]
        )
    ],
)
def test_the_five_founding_reports_get_specific_answers(number, said):
    fix = causes(list(CASES.values())[number]["log"])[0].fix
    assert [text for text in said if text not in fix] == []


NO_IMAGE = "torch 2.8.0\nRuntimeError: CUDA error: no kernel image is available for execution on the device\n"


def test_one_message_has_opposite_causes_and_the_facts_decide():
    assert (causes(NO_IMAGE)[0].code, "Which GPU" in causes(NO_IMAGE)[0].question) == ("arch-mismatch", True)
    old = causes(NO_IMAGE + "I have a GTX 1080 Ti and Python 3.12")[0]
    assert (old.code, old.question, "torch 2.14.1+cu126" in old.fix) == ("arch-too-old", "", True)
    assert causes(NO_IMAGE.replace("2.8.0", "2.6.0") + "on an RTX 5090")[0].code == "arch-too-new"


def test_a_warning_explains_a_vague_failure_and_yields_to_a_clear_one():
    warning = "UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 11040).\n"
    assert causes(warning + "Traceback:\nRuntimeError: No CUDA GPUs are available")[0].code == "driver-too-old"
    assert causes(warning + "Traceback:\ntorch.OutOfMemoryError: tried to allocate")[0].code == "not-install"


def test_an_unknown_error_is_not_guessed_at():
    log = "Traceback (most recent call last):\n  File 'torch/nn.py'\nKeyError: 'cuda'"
    assert "no known cause" in cli("diagnose", input=log).out
    assert cli("diagnose", "-", "--json", input=log).json == {"schema": 1, "causes": []}


def test_utf_16_and_binary_files(tmp_path):
    (tmp_path / "log").write_text(NO_IMAGE, encoding="utf-16")
    assert cli("diagnose", "log", "--log-only", "--json").json["causes"][0]["code"] == "arch-mismatch"
    (tmp_path / "log").write_bytes(bytes(range(256)) * 9)
    assert "not a text file" in cli("diagnose", "log", code=2).text


@linux_only
def test_this_machine_decides_unless_log_only(venv, fake_driver):
    fake_driver("Tesla V100:7.0")
    venv.put(wheels.torch("2.14.1", "13.0", MODERN))
    log = NO_IMAGE.replace(" 2.8.0", "")
    here = cli("diagnose", "--python", venv.python, "--json", input=log).json["causes"][0]
    assert (here["code"], "torch 2.14.1 has no code for Tesla V100" in here["evidence"]) == ("arch-too-old", True)
    assert (
        cli("diagnose", "--python", venv.python, "--json", "--log-only", input=log).json["causes"][0]["code"]
        == "arch-mismatch"
    )


def test_a_large_log_takes_constant_memory_and_a_message_may_straddle_pieces():
    filler = "step 100 loss 0.25 on cuda:0\n" * 36_000

    def peak(count):
        pieces = [*[filler] * count, "RuntimeError: no kernel ima", "ge is available\n", *[filler] * count]
        tracemalloc.start()
        assert causes(*pieces)[0].code == "arch-mismatch"
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(10) < 1.5 * peak(1)


@pytest.mark.parametrize("signature", signatures(), ids=lambda signature: signature.phrases[0].pieces[0].decode())
def test_every_phrase_finds_its_own_cause(signature):
    assert all(usual(code, "meaning") for code in signature.causes)
    for phrase in signature.phrases:
        assert len(b"".join(phrase.pieces)) >= 9
        log = b"\n".join([*signature.needs[:1], b" x ".join(phrase.pieces)]).decode()
        assert set(signature.causes) & {cause.code for cause in causes(log)}, log


@settings(max_examples=100)
@given(st.sampled_from(sorted(CASES)), st.integers(0, 400), st.text(max_size=20))
def test_any_text_can_be_diagnosed(name, at, insert):
    log = CASES[name]["log"]
    found = causes(f"{log[:at]}{insert}{log[at:]}\n{log}")
    assert found
    assert all(cause.evidence and cause.fix for cause in found)


@pytest.mark.parametrize(
    ("gpu", "said"), [("k40c", "multiples of 4"), ("gtx1080", "discontinued"), ("a100", "cannot be built")]
)
def test_a_request_for_neon_is_warned_for_its_gpu(gpu, said):
    assert said in cli("plan", "nervananeon", "--gpu", gpu).text


def test_neon_is_warned_of_even_where_the_index_lacks_it(index):
    assert "multiples of 4" in cli("install", "nervananeon", "--gpu", "k40c", "--venv", "v", code=4).text
