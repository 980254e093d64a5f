import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from support import sources, wheels
from support.killing import start
from support.running import Venv, cli, linux_only, pip

pytestmark = linux_only

OLD, H100 = ["--gpu", "gtx1080", "--driver", "580"], ["--gpu", "h100", "--driver", "580"]
TORCH = "torch-2.14.1+cu126-py2.py3-none-any.whl"


def test_both_installers_work_from_the_folder_once_it_is_moved_and_the_index_is_gone(stocked, venv, no_gpu, tmp_path):
    stocked.add(
        wheels.wheel("app", "1.0", ["cupy<14", "plain"]),
        wheels.sdist("plain", "1.0", wheels.project_files("plain", [])),
    )
    local = wheels.project(tmp_path / "mine", "mine", ["app"])
    done = cli("download", "torch", local, "-d", "made", *H100, "--json").json
    assert sorted(one["name"] for one in done["files"]) == sorted(set(os.listdir("made")) - {"requirements.txt"})
    stocked.close()
    shutil.rmtree(local)
    os.rename("made", "wheel house")

    pip(venv, "install", "--no-index", "-f", "wheel house", "-r", "wheel house/requirements.txt")
    by_pip, other = venv.versions(), Venv(tmp_path / "other")
    assert {"mine", "plain", "torch", "cupy-cuda13x", "pip-gpu-cupy-loader"} <= set(by_pip)
    assert cli("doctor", "--python", venv.python, *H100, "--json").json["ok"]
    cli("install", "--no-index", "-f", "wheel house", "--python", other.python, *H100, "--no-verify")
    assert {**other.versions(), "cupy": "13.6.0"} == by_pip


def test_it_resumes_skips_what_it_has_and_mends_what_is_damaged(stocked):
    command, size = ["download", "torch", "-d", "w", *OLD], len(stocked.files[TORCH])
    Path("w").mkdir()
    Path("w", f"{TORCH}.part").write_bytes(stocked.files[TORCH][:100])
    Path("w/numpy-2.1.0-py2.py3-none-any.whl.part").write_bytes(b"not its start")
    cli(*command)
    assert (f"/files/{TORCH}", "bytes=100-", size - 100) in stocked.log and TORCH not in stocked.downloaded()
    assert not list(Path("w").glob("*.part"))
    lock = Path("w/requirements.txt").read_text()

    stocked.add(wheels.numpy("2.2.0"))
    Path("w", TORCH).write_bytes(b"x" * size)
    stocked.log.clear()
    assert cli(*command, "--json").json["download_size"] == size
    assert stocked.downloaded() == {TORCH} and Path("w", TORCH).read_bytes() == stocked.files[TORCH]
    assert Path("w/requirements.txt").read_text() == lock


def test_a_file_with_another_hash_never_enters_the_folder(stocked):
    stocked.hashes[TORCH] = "0" * 64
    assert "does not have the hash" in cli("download", "torch", "-d", "w", *OLD, code=4).text
    assert not [name for name in os.listdir("w") if name.startswith(("torch", "requirements"))]


def test_it_fills_a_folder_for_another_platform_and_python(stocked):
    for tag in ("cp312-cp312-win_amd64", "cp311-cp311-manylinux_2_17_x86_64"):
        stocked.add(wheels.wheel("fast", "1.0", ["only-there; sys_platform == 'win32'"], tag=tag))
    stocked.add(wheels.wheel("only-there", "1.0"))
    cli("download", "fast", "-d", "w", *OLD, "--platform", "windows", "--python-version", "3.12")
    assert sorted(os.listdir("w"))[:2] == ["fast-1.0-cp312-cp312-win_amd64.whl", "only_there-1.0-py2.py3-none-any.whl"]


@pytest.mark.slow
def test_an_extension_is_compiled_here_or_else_comes_with_its_compiler(stocked, builds):
    stocked.add(sources.release())
    cli("download", "ext", "-d", "here", *H100)
    assert len(list(Path("here").glob("ext-*.whl"))) == 1 and not list(Path("here").glob("*nvcc*"))
    assert "comes as source" in cli("download", "ext", "-d", "there", *H100, "--python-version", "3.14").text
    assert Path("there/ext-1.0.tar.gz").exists() and list(Path("there").glob("nvidia_cuda_nvcc-13.0*"))


def test_the_users_own_requirements_file_is_not_overwritten():
    Path("requirements.txt").write_text("torch\n")
    assert "would be overwritten" in cli("download", "torch", "-d", ".", *OLD, code=2).text


@pytest.mark.slow_cases
@pytest.mark.parametrize(("asked", "absent"), [("jax", "nvidia-cuda-nvcc"), ("cupy", "nvidia-cuda-nvrtc")])
def test_what_a_wheelhouse_lacks_is_named(venv, asked, absent):
    plugin = wheels.wheel("jax-cuda13-plugin", "0.10.2", ["nvidia-cuda-nvcc; extra == 'with-cuda'"])
    jax = wheels.wheel("jax", "0.10.2", ["jax-cuda13-plugin[with-cuda]==0.10.2; extra == 'cuda13'"])
    present = [plugin, jax, wheels.numpy("2.1.0"), *wheels.cuda_libraries("13.0")]
    Path("w").mkdir()
    for name, data in (*present, wheels.cupy("cupy-cuda13x", "13.6.0")):
        if not name.startswith(absent.replace("-", "_")):
            Path("w", name).write_bytes(data)
    command = ["install", asked, "--no-index", "-f", "w", "--python", venv.python, *H100, "--json"]
    limit = cli(*command, code=3).json["error"]["limit"]
    assert absent in limit and "is not in the --find-links" not in limit


@pytest.mark.slow
def test_a_missing_library_is_named_also_where_a_newer_cuda_would_have_been_taken(stocked, venv):
    target = ["--gpu", "gtx1080", "--driver", "580"]
    cli("download", "cupy", "-d", "w", *target)
    next(Path("w").glob("nvidia_cufft*")).unlink()
    command = ["install", "cupy", "--no-index", "-f", "w", "--python", venv.python, *target, "--json"]
    assert "nvidia-cufft-cu12" in cli(*command, code=3).json["error"]["limit"]


def test_a_patched_wheel_is_replaced_only_with_overwrite(index):
    name, _ = original = wheels.wheel("app", "1.0")
    index.add(original)
    cli("download", "app", "-d", "w", *H100)
    patched = wheels.wheel("app", "1.0", files={"app/__init__.py": "patched"})[1]
    Path("w", name).write_bytes(patched)
    assert "would be overwritten" in cli("download", "app", "-d", "w", *H100, code=2).text
    assert Path("w", name).read_bytes() == patched
    cli("download", "app", "-d", "w", *H100, "--overwrite")
    assert Path("w", name).read_bytes() == original[1]


def pinned_in(folder):
    return set(re.findall(r"(?m)^[\w-]+==+\S+", Path(folder, "requirements.txt").read_text()))


def test_a_further_request_joins_the_earlier_ones(index):
    index.add(*(wheels.wheel(name, version) for name in "abc" for version in ("1", "2")))
    Path("more.txt").write_text("b==1")
    cli("download", "a==1", "-d", "w", *H100)
    cli("download", "-r", "more.txt", "-d", "w", *H100)
    cli("download", "c", "a==2", "-d", "w", *H100)
    assert pinned_in("w") == {"a==2", "b==1", "c==2"}
    Path("more.txt").unlink()
    assert "more.txt does not exist" in cli("download", "c", "-d", "w", *H100, code=2).text
    cli("download", "c", "-d", "w", *H100, "--overwrite")
    assert pinned_in("w") == {"c==2"}


def test_a_lock_for_other_machines_does_not_displace_the_folders(stocked):
    cli("download", "torch", "-d", "w", *H100)
    before = pinned_in("w")
    assert "was filled for H100" in cli("download", "torch", "-d", "w", *OLD, code=2).text
    cli("download", "torch", "-d", "w", *H100, "--gpu", "t4")
    assert pinned_in("w") == before


def test_two_runs_that_share_a_folder_take_turns(index):
    big = wheels.wheel("big", "1", files={"big.bin": os.urandom(20_000_000)}, compression=zipfile.ZIP_STORED)
    index.add(big, *(wheels.wheel(name, "1", ["big"]) for name in "abc"))
    runs = [start(["download", name, "-d", "w", *H100]) for name in "abc"]
    assert [run.wait(120) for run in runs] == [0, 0, 0]
    assert Path("w", big[0]).read_bytes() == big[1] and pinned_in("w") == {"a==1", "b==1", "c==1", "big==1"}
