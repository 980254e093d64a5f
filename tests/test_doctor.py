import shlex

import pytest

from conftest import MODERN
from support import wheels
from support.running import cli, linux_only, uv

pytestmark = linux_only

NEVER_IMPORTED = "raise SystemExit('doctor imported a framework')"
TORCH = wheels.torch("2.14.1", "13.0", MODERN, init=NEVER_IMPORTED)
CUPY, LIBRARIES = wheels.cupy("cupy-cuda13x", "14.2.0", init=NEVER_IMPORTED), wheels.cuda_libraries("13.0")
NUMPY = wheels.numpy("2.1.0")
H100 = {"gpus": "NVIDIA H100:9.0"}


@pytest.fixture(autouse=True)
def no_toolkit(tmp_path, monkeypatch):
    (tmp_path / "cuda").mkdir()
    (tmp_path / "cuda" / "version.txt").write_text("CUDA Version 7.5")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))


def codes(venv, *options, code=1):
    return [
        cause["code"] for cause in cli("doctor", "--python", venv.python, "--json", *options, code=code).json["causes"]
    ]


def test_a_healthy_environment_gets_no_findings(venv, fake_driver):
    fake_driver(**H100)
    venv.put(TORCH, CUPY, NUMPY, *LIBRARIES)
    assert codes(venv, code=0) == []


BROKEN = {
    "gpu too old": ([TORCH], {"gpus": "Tesla V100:7.0"}, "arch-too-old"),
    "gpu too new": ([wheels.torch("2.7.1", "12.6")], {"gpus": "NVIDIA B200:10.0"}, "arch-too-new"),
    "old driver": ([TORCH], {**H100, "driver": "550.54.14", "cuda": 12040}, "driver-too-old"),
    "cpu build": ([wheels.torch("2.14.1+cpu", None)], H100, "cpu-only-build"),
    "two builds": ([CUPY, wheels.cupy("cupy-cuda12x", "14.2.0"), NUMPY, *LIBRARIES], H100, "duplicate-packages"),
    "no libraries": ([wheels.cupy("cupy-cuda12x", "14.2.0"), NUMPY], H100, "missing-cuda-library"),
    "no headers": ([CUPY, NUMPY, *LIBRARIES[:1], *LIBRARIES[2:-1]], H100, "missing-cuda-library"),
    "mixed majors": ([wheels.torch("2.7.1", "12.6"), CUPY, NUMPY, *LIBRARIES], H100, "library-conflict"),
    "numpy": (
        [wheels.cupy("cupy-cuda13x", "14.2.0", requires=["numpy>=2"]), wheels.numpy("1.26.4"), *LIBRARIES],
        H100,
        "numpy-abi",
    ),
    "companion": ([TORCH, wheels.wheel("torchvision", "0.22.1", ["torch==2.7.1"])], H100, "companion-mismatch"),
}


@pytest.mark.slow_cases
@pytest.mark.parametrize("name", BROKEN)
def test_each_fault_is_named_and_fixed(stocked, venv, fake_driver, name):
    content, machine, code = BROKEN[name]
    stocked.add(wheels.wheel("torchvision", "0.29.1", ["torch>=2.14"]))
    fake_driver(**machine)
    venv.put(*content)
    assert codes(venv)[0] == code
    assert codes(venv, "--fix", "--no-verify", code=0) == []


@pytest.mark.slow
def test_the_fix_keeps_the_version_and_the_printed_command_does_the_same(stocked, venv, fake_driver):
    fake_driver(**H100)
    venv.put(wheels.torch("2.7.1+cpu", None))
    command = cli("doctor", "--python", venv.python, "--json", code=1).json["causes"][0]["command"]
    assert (
        "replace torch 2.7.1+cpu -> 2.7.1" in cli("doctor", "--fix", "--dry-run", "--python", venv.python, code=1).text
    )
    cli(*shlex.split(command)[1:], "--no-verify")
    assert venv.versions()["torch"] == "2.7.1"


@pytest.mark.slow
def test_files_lost_when_an_overlapping_package_was_removed(stocked, venv, fake_driver):
    fake_driver(**H100)
    venv.put(wheels.cupy("cupy-cuda12x", "14.2.0"), CUPY, NUMPY, *LIBRARIES)
    uv("pip", "uninstall", "--python", venv.python, "cupy-cuda12x")
    assert codes(venv) == ["duplicate-packages"]
    assert codes(venv, "--fix", "--no-verify", code=0) == []
    assert venv.run("import cupy; print(cupy.build)") == "cupy-cuda13x"


def test_numpy_2_under_a_torch_that_does_not_declare_its_limit(venv, fake_driver):
    fake_driver(**H100)
    venv.put(wheels.torch("2.2.2", "12.1"), NUMPY)
    assert codes(venv) == ["numpy-abi"]


def test_a_driver_mismatch(venv, fake_driver):
    fake_driver(nvml=18, cuinit=803)
    assert codes(venv) == ["driver-library-mismatch"]


@pytest.mark.parametrize(("version", "found"), [("13.0.0", ["library-conflict"]), ("13.4.0", [])])
def test_only_an_older_library_on_the_path_is_a_shadow(
    venv, fake_driver, tmp_path, monkeypatch, driver_libraries, version, found
):
    fake_driver(**H100)
    venv.put(TORCH, *LIBRARIES)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / f"libcublas.so.{version}").write_text("other")
    (tmp_path / "old" / "libcublas.so.13").symlink_to(f"libcublas.so.{version}")
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{tmp_path / 'old'}:{driver_libraries}")
    causes = cli("doctor", "--python", venv.python, "--json", code=len(found)).json["causes"]
    assert [(cause["code"], cause["command"]) for cause in causes] == [
        (code, f"export LD_LIBRARY_PATH={driver_libraries}") for code in found
    ]


def test_the_report_names_no_one(venv, fake_driver, driver_libraries):
    import platform

    fake_driver(**H100)
    venv.put(wheels.torch("2.14.1+cpu", None))
    paths = (
        f"{driver_libraries}:/home/alice/cuda:/scratch/alice/{platform.node()}:{venv.path}/lib:https://me:s3cr3t@host/x"
    )
    env = {"LOGNAME": "alice", "LD_LIBRARY_PATH": paths, "CUDA_VISIBLE_DEVICES": "GPU-0aaa"}
    report = cli("doctor", "--report", "--python", venv.python, code=1, env=env).out
    assert "`cpu-only-build`" in report
    assert [
        secret for secret in ("alice", "s3cr3t", "0aaa", str(venv.path), f"/{platform.node()}:") if secret in report
    ] == []
