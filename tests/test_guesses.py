"""The guess at an error that no signature and no rule knows."""

import json

import pytest

import train_word_weights as training
from pip_gpu.check.causes import usual
from pip_gpu.check.diagnose.word_weights import HEALTHY, word_weights, words_in
from test_cures import IN_A_LIBRARY, first_cause

UNKNOWN = [
    ("OddError: the nvcc toolchain cannot compile, check CUDA_HOME and gcc", "missing-compiler", "CMake"),
    ("RTX 5090, sm_120\nOddError: this PyTorch has no kernels for Blackwell", "arch-too-new", "'torch>=2.7.1'"),
    ("Tesla T4\nOddError: bf16 attention wants Ampere", "unsupported-feature", "`sdpa`"),
    ("OddError: NVML found zero devices, nvidia-smi lists nothing", "driver-not-loaded", "`nvidia-smi`"),
    (
        IN_A_LIBRARY.format("odd") + "    config = transformers.load()\nTypeError: bad version",
        "companion-mismatch",
        "odd",
    ),
]


@pytest.mark.parametrize(("log", "code", "said"), UNKNOWN)
def test_a_guess_says_that_it_is_one(log, code, said):
    cause = first_cause(log)
    assert (cause.code, said in cause.fix) == (code, True)
    assert cause.evidence.startswith(log.rpartition("\n")[2]) and "a guess" in cause.evidence


def test_a_guess_names_the_one_extension_that_the_log_shows():
    cause = first_cause(
        "Launching with --xformers\nOddError: this torch version has no operator for xformers attention"
    )
    assert "a guess" in cause.evidence and cause.command == "pip-gpu install xformers"


def test_a_guess_goes_by_the_end_of_a_long_log():
    error, code, _ = UNKNOWN[0]
    before = "WARNING: the driver has no memory for this batch\n" * 2 + "step 1 done\n" * 200
    assert first_cause(f"{before}{error}\n" + "step 2 done\n" * 50).code == code


def test_a_known_message_is_never_guessed_at():
    cause = first_cause(f"RuntimeError: CUDA out of memory\n{UNKNOWN[0][0]}")
    assert (cause.code, "a guess" in cause.evidence) == ("not-install", False)


def test_an_unknown_warning_is_not_taken_for_a_failure():
    cause = first_cause("UserWarning: odd.fast is deprecated, and performance may be slower")
    assert (cause.code, "shows no crash" in cause.fix, cause.command) == ("not-install", True, "")


def test_words_are_split_as_code_spells_them():
    assert words_in("CUDAError in cuInit, x_train", (12, 0)) == {"cuda", "error", "in", "cu", "init", "train", "sm12"}


def test_every_cause_that_can_be_guessed_has_advice():
    for code in word_weights().weights.keys() - {HEALTHY}:
        assert usual(code, "fix") and "{" not in usual(code, "guess").format(package="odd")


def test_new_reports_join_the_examples_as_words_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "EXAMPLES", tmp_path / "examples.gz")
    monkeypatch.setattr(training, "FILE", tmp_path / "weights.gz")
    training.write_examples([training.Example("a", ["no-wheel"], ["error", "wheel"])] * 2)
    report = {"url": "b", "log": "Error: odd driver", "cause": "driver-too-old", "also_ok": ["not-install"]}
    (tmp_path / "new.jsonl").write_text(json.dumps(report))
    training.main([tmp_path / "new.jsonl"])
    assert training.read_examples()[2:] == [("b", ["driver-too-old", "not-install"], ["driver", "error", "odd"])]
    assert training.FILE.exists()


def test_the_shipped_weights_are_those_of_the_examples():
    examples = training.read_examples()
    fitted = training.fit(examples)
    for example in examples[::100]:
        assert word_weights().chances(example.words) == pytest.approx(fitted.chances(example.words), abs=0.05)


def test_the_weights_hold_for_examples_that_they_were_not_fitted_to():
    examples = training.read_examples()
    fitted, held_out = training.fit([one for place, one in enumerate(examples) if place % 10]), examples[::10]
    chances = [fitted.chances(one.words) for one in held_out]
    right = [max(some, key=some.get) in one.causes for some, one in zip(chances, held_out)]
    assert sum(right) > 0.75 * len(right)


NO_CUDART = (
    "W tensorflow/stream_executor/platform/default/dso_loader.cc:64] Could not load dynamic library "
    "'libcudart.so.11.0'; dlerror: libcudart.so.11.0: cannot open shared object file\n"
)
IN_THE_PROGRAM = 'Traceback (most recent call last):\n  File "{}", line 3, in <module>\n'


@pytest.mark.parametrize(
    ("file", "error", "code", "said"),
    [
        ("train.py", "FileNotFoundError: [Errno 2] No such file or directory: 'x.npy'", "not-install", "x.npy is not"),
        ("train.py", "KeyError: 'lr'", "not-install", "in the program or its data"),
        ("train.py", "IndexError: list index out of range", "missing-cuda-library", "libcudart"),
        ("/env/site-packages/odd/devices.py", "KeyError: 'gpu'", "missing-cuda-library", "libcudart"),
    ],
)
def test_a_warning_explains_only_a_crash_that_may_follow_from_it(file, error, code, said):
    cause = first_cause(NO_CUDART + IN_THE_PROGRAM.format(file) + error)
    assert cause.code == code
    assert said in cause.fix


def test_xlas_notice_of_an_older_driver_needs_no_install():
    cause = first_cause(
        "W external/xla/xla/service/gpu/nvptx_compiler.cc:742] The NVIDIA driver's CUDA version is 12.2 which is older "
        "than the ptxas CUDA version (12.4.131). XLA is disabling parallel compilation."
    )
    assert (cause.code, cause.command) == ("not-install", "")
