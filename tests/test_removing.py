"""Library wheels that nothing needs, `uninstall` and `undo`."""

import json
import shutil
from pathlib import Path

import pytest

import pip_gpu
from pip_gpu.errors import VerificationError
from support import wheels
from support.running import cli, linux_only, pip

pytestmark = [linux_only, pytest.mark.usefixtures("no_gpu")]

NVRTC, CUBLAS = "nvidia-cuda-nvrtc-cu12", "nvidia-cublas-cu12"


@pytest.fixture
def install(stocked, venv):
    def run(*words, gpu="gtx1080", no_verify=True, **more):
        return pip_gpu.install(words, python=venv.python, gpu=gpu, driver="580", no_verify=no_verify, **more)

    return run


@pytest.fixture
def run(venv):
    return lambda *words, **more: cli(*words, "--python", venv.python, **more)


def packages(venv):
    """Every file but for pip-gpu's record, and what an installer notes of itself."""
    notes = (".pip-gpu", ".dist-info/", ".pyc")
    files = {name: one for name, one in venv.contents().items() if not (venv.path / name).is_dir()}
    return {name: one for name, one in files.items() if not any(part in name for part in notes)}


@pytest.mark.slow
def test_moving_to_another_cuda_leaves_none_of_the_old_libraries_and_undo_brings_all_back(
    install, run, venv, stocked, installer
):
    install("torch", "cupy")
    before = packages(venv)
    done = install("torch", "cupy", gpu="rtx5090")
    assert not [name for name in venv.versions() if name.endswith("-cu12")]
    assert {NVRTC, CUBLAS} <= {change.name for change in done.changes if change.action == "remove"}
    after = packages(venv)

    stocked.close()
    assert "replace torch 2.14.1 -> 2.14.1+cu126" in run("undo", "--dry-run").text and packages(venv) == after
    run("undo")
    assert packages(venv) == before
    run("undo")
    assert packages(venv) == after


def test_a_failed_install_gives_the_orphans_back_and_is_not_the_change_to_undo(install, venv, stocked):
    install("torch")
    before = venv.contents()
    stocked.add(wheels.torch("2.11.0", "13.0", "sm_120", init="raise ImportError('libcudnn.so.9')"))
    with pytest.raises(VerificationError):
        install("torch==2.11.0", gpu="rtx5090", no_verify=False)
    assert venv.contents() == before


@pytest.mark.slow_cases
@pytest.mark.parametrize("why", ["named", "named to pip", "there before", "loaded", "editable", "declared"])
def test_a_library_that_is_still_wanted_stays(install, venv, why):
    if why == "named to pip":
        pip(venv, "install", NVRTC)
    if why == "there before":
        venv.put(next(one for one in wheels.cuda_libraries("12.6") if "nvrtc" in one[0]))
    install("torch", *([NVRTC] if why == "named" else []))
    if why == "loaded":
        venv.put(wheels.wheel("other", "1.0", files={"other/x.so": wheels.library(needs=["libnvrtc.so.12"])}))
    if why == "editable":
        Path("project/other").mkdir(parents=True)
        Path("project/other/x.so").write_bytes(wheels.library(needs=["libnvrtc.so.12"]))
        origin = json.dumps({"url": Path("project").absolute().as_uri(), "dir_info": {"editable": True}})
        venv.put(wheels.wheel("other", "1.0"))
        (venv.site / "other-1.0.dist-info" / "direct_url.json").write_text(origin)
    if why == "declared":
        venv.put(wheels.wheel("other", "1.0", [f"{NVRTC}; extra == 'gpu'"]))
    install("torch", gpu="rtx5090")
    assert NVRTC in venv.versions()


def test_uninstall_takes_the_helper_and_the_libraries_that_no_other_framework_uses(install, run, venv):
    install("torch", "cupy<14", gpu="h100")
    before = packages(venv)
    listed = run("uninstall", "cupy", "--dry-run", "--json").json["changes"]
    assert packages(venv) == before
    assert "nope is not installed" in run("uninstall", "-y", "cupy", "nope").text
    assert set(venv.versions()) == {"torch", "numpy", "nvidia-cuda-nvrtc", "nvidia-cudnn-cu13"}
    assert {"cupy-cuda13x", "pip-gpu-cupy-loader", "nvidia-cublas"} <= {change["name"] for change in listed}
    run("undo")
    assert packages(venv) == before


def test_the_libraries_of_a_lock_are_not_taken_for_the_users_own_wish(install, run, venv):
    cli("requirements", "torch", "--lock", "--gpu", "gtx1080", "--driver", "580", "-o", "gpu.lock")
    install(requirement="gpu.lock")
    assert NVRTC in venv.versions()
    run("uninstall", "torch")
    assert NVRTC not in venv.versions()


def test_taking_a_library_from_a_framework_that_does_not_declare_it_is_warned_of(install, run):
    install("cupy")
    assert f"uses {CUBLAS}, and may no longer run" in run("uninstall", CUBLAS).text


def test_an_undo_that_takes_another_packages_files_gives_the_command_that_mends_it(install, run, stocked, venv):
    stocked.add(*(wheels.wheel(name, "1.0", files={"cv2/__init__.py": ""}) for name in ("cv", "cv-headless")))
    install("cv")
    install("cv-headless")
    said = run("undo").text
    assert "cv shares files with cv-headless" in said and "--force-reinstall --no-deps cv==1.0" in said


def test_doctor_lists_older_leftovers_without_calling_them_a_problem(install, run, venv):
    install("torch", gpu="h100")
    venv.put(*(one for one in wheels.cuda_libraries("12.6") if "cublas" in one[0]))
    done = run("doctor", "--gpu", "h100", "--driver", "580", "--json").json
    assert [one["name"] for one in done["leftovers"]] == [CUBLAS] and done["ok"]


def test_undo_refuses_once_another_tool_has_changed_one_of_the_packages(install, run, venv):
    assert "nothing to undo" in run("undo", code=2).text
    install("torch")
    venv.put(wheels.numpy("1.26.4"), wheels.wheel("bystander", "1.0"))
    before = venv.contents()
    said = run("undo", code=2).text
    assert "numpy 2.1.0 has been replaced by numpy 1.26.4" in said and "bystander" not in said
    assert venv.contents() == before
    venv.put(wheels.numpy("2.1.0"))
    run("undo")
    assert venv.versions() == {"bystander": "1.0"}


@pytest.mark.slow
def test_undo_restores_what_no_source_has_and_fetches_what_the_caches_lack(install, run, venv, stocked, tmp_path):
    stocked.add(wheels.bulky("2.0", 3), wheels.wheel("six", "1.0"), wheels.wheel("six", "2.0"))
    venv.put(wheels.bulky("1.0", 3))
    install("six==1.0")
    before = packages(venv)
    install("bulky", "six", upgrade=True)
    shutil.rmtree(tmp_path / "caches")
    stocked.faults["six"] = 404
    assert "six 1.0 is neither in the caches nor in the sources" in run("undo", code=4).text
    stocked.faults.clear()
    run("undo")
    assert packages(venv) == before


def test_a_record_of_a_later_format_is_refused(install, run, venv):
    install("numpy")
    record = Path(venv.site, ".pip-gpu/undo/record.json")
    record.write_text(json.dumps({**json.loads(record.read_text()), "format": 2}))
    assert "has format 2" in run("undo", code=2).text


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    "files",
    [
        {"user/__init__.py": "import ctypes\nctypes.CDLL('libnvrtc.so.12')"},
        {"user/__init__.py": "import ctypes\nNAME = 'nvrtc'\nctypes.CDLL(f'lib{NAME}.so')"},
        {"user/settings.json": '{"library": "libnvrtc.so.12"}'},
        {"user/__init__.py": "import ctypes.util\nctypes.CDLL(ctypes.util.find_library('nvrtc'))"},
        {"user/__init__.py": "import ctypes\nctypes.CDLL(f'libnvrtc.so.{major}')"},
        {"user/__init__.py": "import nvidia.cuda_nvrtc"},
        {"user/x.so": wheels.library(needs=["libnvrtc.so"])},
        {"user/bin/server": wheels.library(needs=["libnvrtc.so.12"])},
        {"user-1.0.data/scripts/server": wheels.library(needs=["libnvrtc.so.12"])},
    ],
)
def test_a_library_that_may_still_be_loaded_stays(install, run, venv, files):
    install("cupy")
    venv.put(wheels.wheel("user", "1.0", files={**files, "user/talk.py": "torch.backends.cublas, 'libcublas.so.11'"}))
    run("uninstall", "cupy")
    assert NVRTC in venv.versions() and CUBLAS not in venv.versions()


@pytest.mark.parametrize("name", ["pyproject.toml", "requirements.txt"])
def test_a_library_that_a_fully_pinned_list_names_stays(install, run, venv, name):
    pins = ["torch==2.7.1", f"{NVRTC}==12.6.1"]
    whole = [*pins, "numpy==2.1.0", "nvidia-cudnn-cu12==9.10.0"]
    Path(name).write_text(f"[project]\nname = 'a'\ndependencies = {whole}" if "toml" in name else "\n".join(pins))
    install(requirement=name)
    run("uninstall", "torch")
    assert NVRTC in venv.versions()


def test_the_record_holds_no_token(install, run, venv, stocked):
    stocked.add(wheel := wheels.wheel("private", "1.0"))
    venv.put(wheel)
    origin = {"url": f"{stocked.link(wheel[0])}?token=s3cr3t", "archive_info": {}}
    (venv.site / "private-1.0.dist-info" / "direct_url.json").write_text(json.dumps(origin))
    run("uninstall", "private")
    assert not [path for path in venv.site.rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]
    run("undo")
    assert venv.versions() == {"private": "1.0"}
