"""What gives way when requirements clash, what is said about it, and what is no clash at all."""

import re

import pytest

from conftest import MODERN
from pip_gpu.errors import NoFitError
from support import wheels
from support.running import cli, linux_only
from test_plan import plan

pytestmark = [linux_only, pytest.mark.usefixtures("venv")]

TARGET = ["--platform", "linux", "--python-version", "3.12", "--torch-index", "none"]
H100, T4 = ["--gpu", "h100", "--driver", "580", *TARGET], ["--gpu", "t4", "--driver", "535", *TARGET]
LOGIN_PAGES = [
    b"<html><body>Please sign in to the network.</body></html>",
    b'<html><form action="/in?next=/simple/torch/"><input type="password"></form><a href="/help">torch</a></html>',
]


def lock(*words, **more):
    return cli("requirements", "--lock", *words, **more)


def pins(run):
    return dict(re.findall(r"(?m)^([\w-]+)(?:\[.*\])?===?(\S+)", run.out))


def add_tensorflow(index, version, cublas):
    index.add(wheels.wheel("tensorflow", version, [f"nvidia-cublas-cu12{cublas}; extra == 'and-cuda'"]))


@pytest.mark.slow
@pytest.mark.parametrize("machine", [T4, ["--gpu", "a100", "--driver", "550", *TARGET]])
def test_tensorflow_is_locked_as_it_is_planned(index, machine):
    libraries = [wheels.wheel("nvidia-cuda-nvcc-cu12", "12.5.1"), wheels.wheel("nvidia-cublas-cu12", "12.5.3.2")]
    index.add(*wheels.cuda_libraries("12.5"), *wheels.cuda_libraries("12.3"), *libraries)
    add_tensorflow(index, "2.22.1", ">=12.5.3.2")
    add_tensorflow(index, "2.17.1", "==12.3.1")
    assert pins(lock("tensorflow", *machine))["tensorflow"] == "2.22.1"
    planned = cli("plan", "tensorflow", *machine, "--json").json["requirements"]
    assert pins(lock(*planned, *machine))["tensorflow"] == "2.22.1"


def test_the_library_pins_that_we_add_give_way_before_a_framework_does(stocked):
    stocked.add(wheels.wheel("nvidia-cublas-cu12", "12.9.1"), wheels.cupy("cupy-cuda12x", "13.6.0"))
    stocked.add(wheels.cupy("cupy-cuda12x", "14.3.0", requires=["nvidia-cublas-cu12>=12.9"]))
    run = lock("cupy", *T4)
    assert pins(run).items() >= {"cupy-cuda12x": "14.3.0", "nvidia-cuda-nvrtc-cu12": "12.6.1"}.items()
    assert "cupy-cuda12x 14.3.0 needs nvidia-cublas-cu12>=12.9" in run.text


def test_another_cuda_minor_is_taken_before_an_older_framework(stocked):
    stocked.add(*wheels.cuda_libraries("12.9"), wheels.cupy("cupy-cuda12x", "13.6.0"))
    stocked.add(wheels.cupy("cupy-cuda12x", "14.3.0", requires=["nvidia-cuda-nvrtc-cu12>=12.9"]))
    assert pins(lock("cupy", *T4)).items() >= {"cupy-cuda12x": "14.3.0", "nvidia-cublas-cu12": "12.9.1"}.items()


@pytest.fixture
def sympy_clash(index):
    index.add(wheels.numpy("2.1.0"), wheels.wheel("sympy", "1.0"), wheels.wheel("sympy", "2.0"))
    for torch, cuda, vision, sympy in [("2.9.1", "12.8", "0.24.1", ">=2"), ("2.8.0", "12.8", "0.23.0", "")]:
        index.add(wheels.torch(torch, cuda, MODERN, [f"sympy{sympy}"]))
        index.add(wheels.wheel("torchvision", vision, [f"torch=={torch}"]))
    index.add(wheels.wheel("app", "1.0", [f"sympy<2; extra == '{extra}'" for extra in ("vision", "torchvision")]))
    return index


@pytest.mark.slow
@pytest.mark.parametrize("extra", ["vision", "torchvision"])
def test_the_name_of_an_extra_changes_nothing_and_the_clash_is_named(sympy_clash, extra):
    run = lock("torch", "torchvision", f"app[{extra}]", *H100)
    assert pins(run).items() >= {"torch": "2.8.0", "torchvision": "0.23.0", "sympy": "1.0"}.items()
    assert "torch 2.9.1 needs sympy>=2, and app 1.0 needs sympy<2" in run.text


def test_a_lock_that_differs_from_the_plan_says_why(stocked):
    assert "torch 2.16.0 is not on the index" in lock("torch", *H100).text


def test_plan_refuses_frameworks_whose_cudnn_clashes():
    with pytest.raises(NoFitError, match="nvidia-cudnn-cu12") as caught:
        plan("torch==2.3.1 onnxruntime-gpu==1.26.0", gpu="t4", driver=535, torch_index="none")
    offered = [{p["name"]: p["version"] for p in one["packages"]} for one in caught.value.details["alternatives"]]
    assert offered
    assert "2.3.1" not in [one["torch"] for one in offered]


def test_what_would_fit_is_checked_as_an_install_is(sympy_clash):
    error = lock("torch==2.7.1", "app[vision]", *H100, "--json", code=3).json["error"]
    checked = [one["packages"] for one in error["alternatives"] if one["checked"]]
    assert checked == [[{"name": "torch", "version": "2.8.0"}]]


@pytest.mark.slow
def test_an_older_python_is_offered_first_where_it_keeps_the_pins(index):
    tag = "cp37-cp37m-manylinux1_x86_64"
    index.add(wheels.numpy("1.21.6"), wheels.torch("1.1.0", "9.0", tag=tag), wheels.torch("2.8.0", "12.8", MODERN))
    index.add(wheels.wheel("torchvision", "0.3.0", ["torch>=1.1.0"], tag=tag))
    for command in (["plan"], ["requirements", "--lock"]):
        run = cli(*command, "torch==1.1.0", "torchvision==0.3.0", *T4, code=3)
        assert "What would fit: with Python 3.7: torch 1.1.0, torchvision 0.3.0" in run.text


@pytest.mark.slow
def test_a_bound_names_who_set_it(stocked, venv, tmp_path):
    def reasons(*words):
        here = ["--gpu", "h100", "--driver", "580", "--python", venv.python, "--dry-run", "--json"]
        return cli("install", *words, *here).json["rejected"][0]["reason"]

    stocked.add(wheels.wheel("app", "1.0", ["torch<2.10"]))
    (tmp_path / "c.txt").write_text("# site policy\ntorch<2.9\n")
    assert reasons("app") == "does not match torch<2.10, which app 1.0 needs"
    assert reasons("torch", "-c", "c.txt") == "does not match the constraint torch<2.9 (c.txt:2)"
    venv.put(wheels.wheel("private", "1.0", ["torch<2.8"]), wheels.torch("2.7.1+cpu", None))
    assert reasons("torch") == "does not match torch<2.8, which private 1.0 needs"


@pytest.mark.slow_cases
@pytest.mark.parametrize("fault", [LOGIN_PAGES[0], "loop", 404], ids=["html", "loop", "404"])
@pytest.mark.parametrize("file", ["numpy-2.1.0-", "torch-2.14.1-", "nvidia_cudnn_cu13-"])
def test_a_wheel_that_cannot_be_read_is_a_network_fault(stocked, file, fault):
    stocked.faults[file] = fault
    error = lock("torch", *H100, "--json", code=4).json["error"]
    assert (error["code"], file in error["message"]) == ("network-failed", True)


@pytest.mark.slow_cases
@pytest.mark.parametrize("page", LOGIN_PAGES, ids=["text", "form"])
@pytest.mark.parametrize("where", ["/simple/", "/simple/nvidia-cudnn-cu13/"])
def test_a_login_page_is_a_network_fault(stocked, where, page):
    stocked.faults[where] = page
    error = lock("torch", *H100, "--json", code=4).json["error"]
    assert (error["code"], "not a package index page" in error["message"]) == ("network-failed", True)


def test_a_page_that_lists_no_files_is_no_fault(stocked):
    stocked.faults["/simple/cupy-cuda13x/"] = b"<html><body><h1>Links for cupy_cuda13x</h1></body></html>"
    assert "cupy-cuda12x" in pins(lock("cupy", *H100))


@pytest.mark.slow_cases
@pytest.mark.parametrize("needed", ["torch", "helper"])
@pytest.mark.parametrize("kind", ["sdist", "folder"])
def test_a_build_environment_gets_real_packages(stocked, venv, tmp_path, kind, needed):
    """torch is a stub while it is being chosen, and `helper` because it is installed."""
    stocked.add(helper := wheels.wheel("helper", "1.0"))
    venv.put(helper)
    build = {"build_requires": [needed], "prelude": f"import {needed}\n"}
    stocked.add(wheels.sdist("ext", "1.0", wheels.project_files("ext", ["torch"], **build)))
    what = "ext" if kind == "sdist" else wheels.project(tmp_path / "ext", "ext", ["torch"], **build)
    cli("install", what, "--gpu", "gtx1080", "--driver", "580", "--python", venv.python, "--no-verify")
    assert venv.versions().items() >= {"ext": "1.0", "torch": "2.14.1+cu126"}.items()
