"""PyTorch's index as it really is: unlabelled wheels for aarch64, a second host, and 403 for what it lacks."""

import pytest
from packaging.version import Version

import pip_gpu
from pip_gpu.errors import NoFitError
from pip_gpu.matrix.load import load_matrix
from support import wheels
from support.running import cli, linux_only, uv

pytestmark = linux_only

ARM = ["--gpu", "gh200", "--driver", "580", "--python-version", "3.12"]
V100 = ["--gpu", "v100", "--driver", "580"]
OFFLINE = {"python_version": "3.12", "platform": "linux", "torch_index": "http://127.0.0.1/whl"}


def vision(version, torch, cuda):
    files = {
        "torchvision/__init__.py": "",
        "torchvision/version.py": f"cuda = {cuda}\n" if cuda else "__version__ = ''",
    }
    files["torchvision/_C.so"] = wheels.library(*([wheels.fatbin("sm_80", "sm_90")] if cuda else []))
    return wheels.wheel("torchvision", version, [f"torch=={torch}"], files)


@pytest.fixture
def arm(index):
    index.add(wheels.numpy("2.1.0"), wheels.wheel("triton", "3.5.1"), vision("0.24.1", "2.9.1", None))
    index.add(*(wheels.torch(version, None) for version in ("2.5.1", "2.7.1", "2.9.1")))
    index.add(wheels.torch("2.5.1", "12.4", "sm_90"), backend="cu124")
    index.add(wheels.torch("2.7.1+cu128", "12.8", "sm_90", ["triton==3.3.1"]), backend="cu128")
    index.add(wheels.wheel("triton", "3.3.1"), backend="cu128")
    index.add(wheels.torch("2.9.1+cu130", "13.0", "sm_90", ["triton==3.5.1"]), backend="cu130")
    index.add(vision("0.24.1", "2.9.1", 13000), backend="cu130")
    return index


@pytest.mark.slow_cases
@pytest.mark.parametrize("form", [[], ["--lock"]])
@pytest.mark.parametrize(
    ("words", "file", "text"),
    [
        ("torch==2.9.1 torchvision", "torchvision/version.py", "cuda = 13000"),
        ("torch==2.5.1", "torch/version.py", "cuda = '12.4'"),
        ("torch==2.7.1", "triton/__init__.py", "3.3.1"),
    ],
)
def test_a_file_for_aarch64_gives_a_plain_installer_the_cuda_builds(arm, tmp_path, form, words, file, text):
    assert cli("requirements", *words.split(), *ARM, *form, "-o", "r.txt", "--json").json["notes"] == []
    uv("pip", "install", "--target", "site", "-r", "r.txt", "-i", arm.url)
    assert text in (tmp_path / "site" / file).read_text()
    if form:
        cli("requirements", "--check", "-o", "r.txt")


def test_a_file_that_cannot_name_the_address_says_so(arm):
    arm.faults["/whl/"] = 503
    assert "same version as the main index's CPU wheel" in cli("requirements", "torch==2.5.1", *ARM).out


def test_an_unlabelled_build_replaces_the_cpu_build_of_its_version_once(arm, venv, tmp_path):
    """The interpreter says that it is on aarch64, and the wheels suit any machine."""
    (venv.site / "arm.pth").write_text("import platform; platform.machine = lambda: 'aarch64'\n")
    venv.put(wheels.torch("2.9.1", None), vision("0.24.1", "2.9.1", None))
    command = ["install", "torch==2.9.1", "torchvision", "--python", venv.python, *ARM[:4], "--no-verify", "--json"]
    cli(*command)
    assert venv.versions()["torch"] == "2.9.1+cu130"
    assert (venv.site / "torchvision/version.py").read_text() == "cuda = 13000\n"
    assert cli(*command).json["changes"] == []
    cli("doctor", "--python", venv.python, *ARM[:4])


@pytest.mark.parametrize(("fault", "said"), [("files", "did not answer"), ("pages", "403 Forbidden for every page")])
def test_without_the_index_the_best_build_left_is_taken_with_a_warning(stocked, venv, fault, said):
    if fault == "files":
        stocked.close_file_host()
    else:
        stocked.faults["/whl/"] = 403
    done = cli("install", "torch", *V100, "--python", venv.python, "--no-verify", "--json").json
    assert venv.versions()["torch"] == "2.7.1"
    assert any(said in warning for warning in done["warnings"])


def test_a_missing_page_alone_is_no_failure(stocked, venv):
    del stocked.pages["/whl/cu126/torch/"]
    done = cli("install", "torch", *V100, "--python", venv.python, "--dry-run", "--json").json
    assert not [warning for warning in done["warnings"] if "PyTorch's index" in warning]


def test_kepler_gets_a_cudnn_that_has_code_for_it():
    assert pip_gpu.plan("torch", gpu="k80", **OFFLINE).packages[0].version == "2.3.1+cu118"
    with pytest.raises(NoFitError, match="cuDNN 9 has no code for Kepler"):
        pip_gpu.plan("torch==2.7.1+cu118", gpu="k80", **OFFLINE)


@pytest.mark.parametrize(("name", "version"), [("tensorflow", "2.13.1"), ("onnxruntime-gpu", "1.14.1")])
def test_the_cudnn_that_is_supplied_for_kepler_has_code_for_it(name, version, tmp_path):
    """The releases that still serve a K80 are older than the measured rows, so an install reads their wheels."""
    row = f'versions = "{version}", cuda = "11.8", sass = "37 70", evidence = "measured", source = "wheel"'
    (tmp_path / "rows.toml").write_text(f"[builds]\n{name} = [{{ {row} }}]\n")
    for gpu, is_held in (("k80", True), ("v100", False)):
        plan = pip_gpu.plan(f"{name}=={version}", gpu=gpu, driver=470, matrix="rows.toml", **OFFLINE)
        assert ("nvidia-cudnn-cu11<8.8" in plan.constraints) is is_held


@pytest.mark.parametrize("platform", ["linux-x86_64", "linux-aarch64"])
def test_no_measured_torch_has_code_for_a_gpu_that_its_cudnn_lacks(platform):
    floors = [(Version("9.11"), (7, 5)), (Version("8.9"), (5, 0))]
    matrix, seen = load_matrix(), 0
    for build in matrix.builds(matrix.frameworks["torch"], platform):
        for need in (need for need in build.depends if need.name.startswith("nvidia-cudnn") and "*" not in str(need)):
            pinned = Version(next(iter(need.specifier)).version)
            floor = next((capability for since, capability in floors if pinned >= since), ())
            assert min(arch.capability for arch in build.code.sass) >= floor, build.label
            seen += 1
    assert seen


def test_a_backend_has_its_own_glibc():
    assert pip_gpu.plan("torch==2.6.0", gpu="a100", driver=580, glibc="2.17", **OFFLINE).packages[0].version == "2.6.0"
    for backend, gpu in (("cu126", "a100"), ("rocm6.2.4", "mi300x")):
        with pytest.raises(NoFitError, match=r"glibc 2\.28"):
            pip_gpu.plan(["torch==2.6.0", "torchvision"], gpu=gpu, glibc="2.17", backend=backend, **OFFLINE)
