"""Choosing and installing, with real pip and real uv against a loopback index."""

import subprocess
import sys

import pytest

import pip_gpu
from conftest import MODERN
from support import wheels
from support.running import Venv, cli, linux_only, other_python, pip

pytestmark = linux_only

H100, PASCAL = ["--gpu", "h100", "--driver", "580"], ["--gpu", "gtx1080", "--driver", "580"]


def install(venv, *arguments, **more):
    return cli("install", "--python", venv.python, "--no-verify", *arguments, **more)


@pytest.mark.slow_cases
def test_cupy_comes_with_its_libraries_and_a_repeat_changes_nothing(stocked, venv, installer):
    done = install(venv, "cupy", *H100, "--json").json
    assert (
        venv.versions().items() >= {"cupy-cuda13x": "14.2.0", "nvidia-cuda-nvrtc": "13.0.1", "numpy": "2.1.0"}.items()
    )
    assert done["download_size"] == sum(len(stocked.files[name]) for name in stocked.downloaded())
    assert "@" not in pip(venv, "freeze")
    before, stocked.log[:] = venv.contents(), []
    assert install(venv, "cupy", *H100, "--json").json["changes"] == []
    assert (venv.contents(), stocked.log) == (before, [])


def test_a_dry_run_lists_changes_and_size_and_touches_nothing(stocked, tmp_path):
    done = cli("install", "torch", *H100, "--venv", "new", "--dry-run", "--json").json
    assert {"action": "install", "name": "torch", "version": "2.14.1"}.items() <= done["changes"][-1].items()
    assert done["download_size"] > 0
    assert not stocked.downloaded()
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_venv_is_made_with_pip_and_removed_again_on_failure(stocked, tmp_path):
    cli("install", "torch", "absent", *H100, "--venv", "a/b", code=4)
    assert not (tmp_path / "a").exists()
    done = pip_gpu.install("torch", gpu="h100", driver=580, venv="a/b", no_verify=True)
    assert "torch==2.14.1" in subprocess.check_output([done.python, "-m", "pip", "freeze"], text=True)


def test_only_torch_comes_from_pytorchs_index(stocked, venv, installer):
    stocked.add(wheels.wheel("nvidia-cudnn-cu12", "99.0"), wheels.wheel("numpy", "99.0"), backend="cu126")
    install(venv, "torch", *PASCAL)
    assert venv.versions().items() >= {"torch": "2.14.1+cu126", "numpy": "2.1.0", "nvidia-cudnn-cu12": "9.10.0"}.items()
    assert not [path for path, _, _ in stocked.log if path.startswith("/whl/cu126/n")]


@pytest.mark.slow_cases
@pytest.mark.parametrize("fault", ["hang", 503])
def test_without_pytorchs_index_the_best_that_is_left_is_taken(stocked, venv, fault):
    stocked.faults["/whl/"] = fault
    run = install(venv, "torch", *PASCAL, env={"PIP_TIMEOUT": "2"})
    assert "PyTorch's index did not answer" in run.text
    assert venv.versions()["torch"] == "2.7.1"


def test_a_folder_decides_what_there_is(tmp_path, venv):
    folder = tmp_path / "wheel, house"
    folder.mkdir()
    libraries = wheels.cuda_libraries("12.9")[:-1]  # later than the driver, and without cuda-toolkit
    offered = [wheels.numpy("2.1.0"), wheels.cupy("cupy-cuda12x", "14.0.1"), *libraries]
    offered += [wheels.torch("2.8.0+cu129", "12.9"), wheels.torch("2.9.0+cpu", None)]
    for name, data in offered:
        (folder / name).write_bytes(data)
    install(venv, "cupy", "torch", "--gpu", "a100", "--driver", "535", "--no-index", "-f", folder)
    assert (
        venv.versions().items()
        >= {"torch": "2.8.0+cu129", "cupy-cuda12x": "14.0.1", "nvidia-cublas-cu12": "12.9.1"}.items()
    )


@pytest.mark.slow_cases
@pytest.mark.parametrize(("bound", "expected"), [("", "2.14.1+cu126"), ("<2.10", "2.7.1")])
def test_a_framework_two_levels_down_gets_the_right_build(stocked, venv, installer, bound, expected):
    stocked.add(
        wheels.wheel("app", "2.0", ["middle"]),
        wheels.wheel("app", "1.0"),
        wheels.wheel("middle", "1.0", [f"torch{bound}"]),
    )
    install(venv, "app", *PASCAL)
    assert (venv.versions()["app"], venv.versions()["torch"]) == ("2.0", expected)
    assert [name for name in stocked.downloaded() if name.startswith("torch")] == [
        f"torch-{expected}-py2.py3-none-any.whl"
    ]


def test_a_dependency_whose_bounds_cannot_run_is_explained(stocked, venv):
    stocked.add(wheels.wheel("app", "1.0", ["torch>=2.15"]), wheels.torch("2.16.0", "13.2", MODERN))
    run = install(venv, "app", *PASCAL, code=3)
    assert "has no code for GTX 1080" in run.text
    assert venv.versions() == {}


@pytest.mark.slow_cases
def test_plain_cupy_is_met_by_a_wheel_and_never_built(stocked, venv, installer):
    stocked.add(
        wheels.wheel("app", "1.0", ["cupy<14"]), wheels.sdist("cupy", "13.6.0", {"setup.py": "raise SystemExit(1)"})
    )
    install(venv, "app", *H100)
    assert venv.versions()["cupy-cuda13x"] == "13.6.0"
    assert "cupy" not in venv.versions()
    assert not [path for path, _, _ in stocked.log if path.endswith(".tar.gz")]
    assert "nothing to do" in install(venv, "app", *H100).text


def test_a_conflict_moves_to_the_next_build_without_downloading(stocked, venv):
    install(venv, "cupy", "numpy<2", *H100)
    assert venv.versions()["cupy-cuda13x"] == "13.6.0"
    assert not [name for name in stocked.downloaded() if "14.2.0" in name]


@pytest.mark.slow
@pytest.mark.parametrize("words", [["."], ["-e", ".[gpu]"]])
def test_a_local_project(stocked, venv, installer, tmp_path, words):
    folder = wheels.project(tmp_path / "my project", "mine", ["torch", "cupy; extra == 'gpu'"])
    install(venv, *words, *PASCAL, cwd=folder)
    assert venv.versions()["torch"] == "2.14.1+cu126"
    assert ("cupy-cuda12x" in venv.versions()) == ("-e" in words)
    assert "nothing to do" in install(venv, *words, *PASCAL, cwd=folder).text
    (folder / "mine.py").write_text("answer = 43\n")
    install(venv, *words, *PASCAL, cwd=folder)
    assert venv.run("import mine; print(mine.answer)") == "43"


@pytest.mark.slow
def test_source_archives_and_urls(stocked, venv, installer):
    stocked.add(
        wheels.sdist("built", "1.0", wheels.project_files("built", [])), linked := wheels.wheel("linked", "1.0")
    )
    install(venv, "built", stocked.link(linked[0]), *H100)
    assert pip(venv, "freeze").split("#")[0].split() == ["built==1.0", "linked", "@", stocked.link(linked[0])]
    assert "nothing to do" in install(venv, "built", stocked.link(linked[0]), *H100).text


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "old", [wheels.torch("2.14.1+cpu", None), wheels.torch("2.14.1+cu126", "12.6"), wheels.torch("2.14.1", None)]
)
def test_a_wrong_torch_is_replaced_at_the_same_version(stocked, venv, installer, old):
    venv.put(old)
    install(venv, "torch==2.14.1", "--gpu", "b200", "--driver", "580")
    assert venv.run("import torch; print(torch.__version__, torch.version.cuda)") == "2.14.1 13.0"


@pytest.mark.slow_cases
def test_overlapping_packages_are_removed_and_the_survivor_repaired(stocked, venv, installer):
    install(venv, "torch", "cupy", *H100)
    stray = wheels.wheel("nvidia-cudnn-cu12", "9.10.0", files={"nvidia/cudnn/lib/libcudnn.so.9": "12"})
    venv.put(wheels.cupy("cupy-cuda12x", "14.2.0"), stray)
    run = install(venv, "cupy", *H100)
    assert "Will remove cupy-cuda12x 14.2.0" in run.text
    assert not {"cupy-cuda12x", "nvidia-cudnn-cu12"} & set(venv.versions())
    assert venv.run("import cupy; print(cupy.build)") == "cupy-cuda13x"
    assert (venv.site / "nvidia/cudnn/lib/libcudnn.so.9").read_text() == "13"


@pytest.mark.slow
def test_adding_cupy_follows_the_torch_that_works_and_upgrade_moves_both(stocked, venv):
    install(venv, "torch==2.7.1", *H100)
    install(venv, "cupy", *H100)
    assert (
        venv.versions().items()
        >= {"torch": "2.7.1", "cupy-cuda12x": "14.2.0", "nvidia-cuda-nvrtc-cu12": "12.6.1"}.items()
    )
    assert "nothing to do" in install(venv, "torch", "cupy", *H100).text
    install(venv, "-U", "torch", "cupy", *H100)
    assert venv.versions().items() >= {"torch": "2.14.1", "cupy-cuda13x": "14.2.0"}.items()
    assert "cupy-cuda12x" not in venv.versions()


def test_other_installed_packages_keep_what_they_need(stocked, venv):
    venv.put(wheels.wheel("private", "1.0", ["numpy<2"]), wheels.numpy("1.25.0"))  # neither is on the index
    install(venv, "cupy", *H100)
    assert venv.versions().items() >= {"cupy-cuda13x": "13.6.0", "numpy": "1.25.0"}.items()
    assert "private 1.0 needs numpy<2, which will no longer be met" in install(venv, "cupy>=14", *H100).text


FREEZE = "cupy-cuda11x==13.6.0\nnumpy==1.26.4\nnvidia-cublas-cu11==11.11.3.6\nnvidia-ml-py==1.0\ntorch==2.14.1+cu118\n"


@pytest.mark.slow
def test_a_freeze_from_elsewhere_is_explained_and_retargeted(stocked, venv, tmp_path):
    (tmp_path / "frozen.txt").write_text(FREEZE)
    stocked.add(wheels.wheel("nvidia-ml-py", "1.0"), wheels.wheel("nvidia-ml-py", "2.0"))
    target = ["-r", "frozen.txt", "--gpu", "b200", "--driver", "580"]
    error = install(venv, *target, "--json", code=3).json["error"]
    assert [line["line"] for line in error["lines"]] == ["frozen.txt:1", "frozen.txt:3", "frozen.txt:5"]
    assert "--retarget" in error["hint"]
    install(venv, *target, "--retarget")
    kept = {"torch": "2.14.1", "cupy-cuda13x": "13.6.0", "numpy": "1.26.4", "nvidia-ml-py": "1.0"}
    assert venv.versions().items() >= kept.items()


def test_the_loader_waits_for_cupy_and_uninstalls_cleanly(stocked, venv, driver_libraries):
    install(venv, "cupy<14", *H100)
    (venv.site / "nvidia/cu13/lib/libnvrtc.so.13").unlink()
    (venv.site / "nvidia/cu13/lib/libnvrtc.so.13").write_bytes((driver_libraries / "libcuda.so.1").read_bytes())
    loaded = "print('libnvrtc' in open('/proc/self/maps').read(), 'ctypes' in sys.modules)"
    assert venv.run(f"import sys, json; {loaded}; import cupy; {loaded}").split() == ["False", "False", "True", "True"]
    pip(venv, "uninstall", "-y", "pip-gpu-cupy-loader")
    assert not list(venv.site.glob("*pip_gpu*"))


def test_an_externally_managed_python_is_refused(stocked, tmp_path):
    python = "/usr/bin/python3"
    probe = "import os, sysconfig; assert os.path.exists(sysconfig.get_path('stdlib') + '/EXTERNALLY-MANAGED')"
    if subprocess.run(f'{python} -c "{probe}"', shell=True, capture_output=True).returncode:
        pytest.skip("the system's Python is not externally managed")
    run = cli("install", "torch<3", "--python", python, *H100, "--dry-run", code=2)
    assert "pip-gpu install 'torch<3' --venv .venv" in run.err


@pytest.mark.slow_cases
@pytest.mark.parametrize("version", ["2.7", "3.6"])
def test_old_pythons_get_old_builds_and_run_the_smoke_test(index, tmp_path, version, no_gpu):
    python, folder = other_python(version), tmp_path / "old"
    if version == "2.7":
        subprocess.run(
            [sys.executable, "-m", "virtualenv", "-q", "--no-periodic-update", "-p", python, folder], check=True
        )
    index.add(wheels.numpy("1.16.6"), wheels.torch("1.4.0", "10.1", "sm_37 sm_50 sm_60 sm_70 sm_75"))
    done = cli("install", "torch", "--gpu", "t4", "--python", python, "--venv", folder, "--json").json
    assert Venv(folder).versions()["torch"] == "1.4.0"
    assert {"package": "torch", "check": "import", "status": "passed"}.items() <= done["verification"]["checks"][
        1
    ].items()


def test_a_framework_that_a_dependency_links_to_is_checked(stocked, venv, tmp_path):
    link = stocked.link("torch-2.14.1-py2.py3-none-any.whl")
    folder = wheels.project(tmp_path / "linking", "mine", [f"torch @ {link}"])
    assert "has no code for GTX 1080" in install(venv, folder, *PASCAL, code=3).text
    assert install(venv, folder, *H100, "--json").json["packages"][0]["version"] == "2.14.1"


def test_a_dependency_may_pin_a_labelled_build(stocked, venv):
    stocked.add(wheels.wheel("app", "1.0", ["torch==2.14.1+cu126"]))
    install(venv, "app", *H100)
    assert venv.versions()["torch"] == "2.14.1+cu126"


def test_an_ordinary_package_does_not_break_an_installed_framework(stocked, venv):
    stocked.add(wheels.wheel("lib", "2.0", ["numpy<2"]), wheels.wheel("lib", "1.0", ["numpy"]))
    install(venv, "cupy", *H100)
    install(venv, "lib", *H100)
    assert venv.versions().items() >= {"lib": "1.0", "numpy": "2.1.0"}.items()


@pytest.mark.slow
def test_constraints_on_one_cupy_distribution_and_our_own_constraints_file(stocked, venv, tmp_path):
    (tmp_path / "c.txt").write_text("cupy-cuda13x<14\n")
    cli("requirements", "cupy", "-c", "c.txt", *H100, "--format", "constraints", "-o", "ours.txt")
    stocked.add(wheels.wheel("app", "1.0", ["cupy"]))
    install(venv, "app", "-c", "ours.txt", *H100)
    assert venv.versions()["cupy-cuda13x"] == "13.6.0"


def test_a_named_wheel_replaces_another_build_of_its_version(stocked, venv, tmp_path):
    install(venv, "torch", *H100)
    name, data = wheels.torch("2.14.1", "13.0", MODERN, init="mine = True")
    (tmp_path / name).write_bytes(data)
    install(venv, name, *H100)
    assert venv.run("import torch; print(torch.mine)") == "True"
    assert "nothing to do" in install(venv, name, *H100).text


def test_retarget_prefers_the_files_version_to_the_installed_one(stocked, venv, tmp_path):
    install(venv, "torch", *H100)
    (tmp_path / "frozen.txt").write_text("torch==2.7.1+cu118\ntriton==3.3.1\n")
    assert "The pins of triton" in install(venv, "-r", "frozen.txt", "--retarget", *H100).text
    assert venv.versions()["torch"] == "2.7.1"


def test_a_conda_environment_is_used_when_it_is_active(stocked, venv):
    (venv.path / "conda-meta").mkdir()
    cli("install", "torch", "--no-verify", *H100, env={"CONDA_PREFIX": str(venv.path), "CONDA_DEFAULT_ENV": "work"})
    assert venv.versions()["torch"] == "2.14.1"
