"""The one answer to "can this run?": asked directly, and through each command that gives it."""

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import pip_gpu
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model import evidence as evidence
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import Arch, Code, Library
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.rules.check import check
from pip_gpu.rules.profile import TargetProfile, on_target
from support import wheels
from support.running import cli, linux_only


def profile(gpu, driver):
    target = pip_gpu.detect(gpu=gpu, driver=driver, platform="linux", python_version="3.12", glibc="2.28")
    return TargetProfile.of(target, load_matrix())


def compiled(cuda, sass=(), ptx=(), **more):
    code = Code(tuple(Arch(divmod(n, 10)) for n in sass), tuple(Arch(divmod(n, 10)) for n in ptx))
    return BinaryFacts("nvidia", cuda=cuda, libraries=(Library("kernels.so", code),), **more)


@pytest.mark.parametrize(
    ("facts", "gpu", "driver", "expected"),
    [
        (compiled((12, 1), [80]), "8.6", "535", []),
        (compiled((12, 8), [80]), "8.6", "535", []),  # minor-version compatibility
        (compiled((12, 1), [86]), "8.0", "535", [("arch-too-old", True)]),
        (compiled((12, 1), [80]), "9.0", "535", [("arch-too-new", True)]),
        (compiled((12, 1), [80]), ["8.6", "7.5"], "535", [("arch-too-old", True)]),
        (compiled((12, 1), [80], sampled=True), "9.0", "535", [("arch-too-new", False)]),
        (compiled((12, 1), [80], [80]), "9.0", "535", [("arch-too-new", False)]),  # PTX runs, with a warning
        (compiled((12, 8), [80], [80]), "9.0", "535", [("driver-too-old", True)]),  # but only on its own driver
        (compiled((13, 0), [80]), "8.0", "535", [("driver-too-old", True)]),
        (compiled((12, 1), [80], glibc=(2, 34)), "8.0", "535", [("no-wheel", True)]),
        (compiled((12, 1), [80], pythons=("3.11",)), "8.0", "535", [("no-wheel", True)]),
        (BinaryFacts(cpu_only=True), "8.0", "535", [("cpu-only-build", True)]),
        (BinaryFacts(), "8.0", "535", []),
    ],
)
def test_a_package_against_a_machine(facts, gpu, driver, expected):
    found = check([Candidate("kernels", Version("1.0"), facts)], profile(gpu, driver))
    assert [(one.cause, one.certain) for one in found] == expected


@pytest.mark.parametrize("order", [list, reversed])
def test_packages_against_each_other_in_either_order(order):
    t4 = profile("t4", "580")

    def torch(version, cuda):
        return on_target(Candidate("torch", Version(version), compiled(cuda, [75])), t4)

    def found(*candidates):
        return [type(one.evidence) for one in check(list(order(candidates)), t4)]

    def needing(name, requirement):
        return Candidate(name, Version("1"), requirements=(Requirement(requirement),))

    extension = Candidate("ops", Version("1"), compiled((12, 6), [75], tied_to=Requirement("torch==2.9.*")))
    assert found(torch("2.9.1", (12, 8)), extension) == []
    assert found(torch("2.10.0", (12, 8)), extension) == [evidence.WrongPartner]
    assert found(torch("2.9.1", (13, 0)), extension) == [evidence.OtherCuda]
    assert found(needing("a", "numpy<2"), needing("b", "numpy>=1.26")) == []
    assert found(needing("a", "numpy<2"), needing("b", "numpy>=2")) == [evidence.DependencyClash]


@pytest.mark.slow_cases
@linux_only
@pytest.mark.parametrize(
    ("gpu", "driver", "cause"),
    [("a100", "550", None), ("b200", "580", "arch-too-new"), ("a100", "470", "driver-too-old")],
)
def test_the_commands_agree(venv, tmp_path, no_gpu, gpu, driver, cause):
    filename, data = wheels.torch("2.7.1", "12.6")
    venv.put((filename, data))
    (tmp_path / filename).write_bytes(data)
    machine = ["--gpu", gpu, "--driver", driver, "--json"]
    inside = ["--python", venv.python, *machine]

    cli("plan", "torch==2.7.1", *inside, code=3 if cause else 0)
    assert cli("inspect", filename, *machine).json["verdict"] == ("none" if cause else "native")
    doctor = cli("doctor", *inside, code=1 if cause else 0).json
    assert [one["code"] for one in doctor["causes"]] == ([cause] if cause else [])
    checks = pip_gpu.verify(python=str(venv.python), gpu=gpu, driver=driver).to_json()["checks"]
    assert [one["status"] for one in checks if one["check"] == "architectures"] == ["failed" if cause else "passed"]


def test_two_builds_of_one_framework_are_no_library_conflict():
    t4, version = profile("t4", "580"), Version("14.2.0")
    builds = [on_target(Candidate(f"cupy-cuda{major}x", version, compiled((major, 0), [75])), t4) for major in (12, 13)]
    assert check(builds, t4) == []


@linux_only
def test_a_cause_gives_what_was_read_from_the_files(venv, no_gpu):
    venv.put(wheels.torch("2.7.1", "12.6", flags="sm_80 sm_86"))
    report = pip_gpu.verify(python=str(venv.python), gpu="b200", driver="580")
    assert "sm_80 sm_86" in report.causes[0].evidence
    assert "sm_90" not in report.causes[0].evidence
