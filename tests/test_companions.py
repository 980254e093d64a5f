"""What goes around a build: known breaks, GPU extras, loaders, compilers, and packages that overwrite each other."""

import re
import shutil
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from pip_gpu.building.scripts import read_scripts
from pip_gpu.errors import NoFitError
from pip_gpu.machines.system import System
from pip_gpu.matrix.load import load_matrix
from support import sources, wheels
from support.extensions import TAG, compiled, extension, for_gpus, kernels, library_wheel
from support.running import cli, linux_only
from test_conflicts import lock, pins
from test_imports import install, package
from test_plan import chosen, plan

pytestmark = [linux_only, pytest.mark.usefixtures("no_gpu")]
H100 = ["--gpu", "h100", "--driver", "580"]
T4 = ["--gpu", "t4", "--driver", "550"]


@pytest.fixture
def broken_pair(index, tmp_path):
    row = 'old = "app<2", new = "lib>=3", errors = ["it is gone"], evidence = "measured", source = "trial"'
    (tmp_path / "overlay.toml").write_text(f"breaks = [{{ {row} }}]")
    index.add(
        *(package("app", f"{n}.0", requires=["lib"]) for n in (1, 2)), *(package("lib", f"{n}.0") for n in (1, 2, 3))
    )
    return ["--matrix", tmp_path / "overlay.toml", *H100]


@pytest.mark.parametrize(
    ("words", "wanted", "said"),
    [
        (["app"], ("2.0", "3.0"), None),
        (["app==1.0"], ("1.0", "2.0"), "lib is held to <3"),
        (["app==1.0", "lib==3.0"], ("1.0", "3.0"), "no other release of either fits"),
    ],
)
def test_a_lock_avoids_a_known_break_where_it_can(broken_pair, words, wanted, said):
    done = lock(*words, *broken_pair)
    assert (pins(done)["app"], pins(done)["lib"]) == wanted
    assert said in done.text if said else "it is gone" not in done.text


def test_what_a_package_is_known_to_need_is_added(stocked):
    stocked.add(package("coqui-tts", "1.0"), package("app", "1.0", requires=["coqui-tts"]))
    assert "Name that too" in lock("app", *H100).text
    stocked.add(wheels.wheel("torchaudio", "2.7.1", ["torch==2.7.1"]))
    assert pins(lock("app", *H100)).keys() >= {"torch", "torchaudio"}


def test_a_package_with_an_extra_under_a_marker_is_locked_once(index):
    index.add(package("lib", "1.0", requires=["part; extra == 'x'"]), package("part", "1.0"))
    index.add(
        package("one", "1.0", requires=["lib", "two; sys_platform != 'win32'"]),
        package("two", "1.0", requires=["lib[x]"]),
    )
    assert re.findall(r"(?m)^lib\S*", lock("one", *H100).out) == ["lib[x]==1.0"]


@given(st.data())
def test_each_way_out_of_a_break_leaves_it(data):
    known = data.draw(st.sampled_from(load_matrix().breaks))
    versions = st.tuples(st.integers(0, 13), st.integers(0, 60)).map(lambda pair: Version(f"{pair[0]}.{pair[1]}"))
    way, version = data.draw(st.sampled_from(known.ways_out())), data.draw(versions)
    [side] = [side for side in known.sides if side.name == way.name]
    assert not (version in way.specifier and version in side.specifier)


@pytest.fixture
def openmm(index):
    for version, majors in (("8.3.1", [12]), ("8.4.0", [12, 13])):
        index.add(package("openmm", version, requires=[f"openmm-cuda-{n}; extra == 'cuda{n}'" for n in majors]))
    index.add(wheels.wheel("openmm-cuda-12", "1", ["nvidia-cuda-nvrtc-cu12"]), wheels.wheel("openmm-cuda-13", "1"))
    index.add(*(wheels.wheel("nvidia-cuda-nvrtc-cu12", version) for version in ("12.4.1", "12.9.1")))


@pytest.mark.usefixtures("openmm")
def test_a_plain_name_gets_the_extra_that_fits_with_an_nvrtc_that_the_driver_can_follow():
    assert "openmm-cuda-13" in pins(lock("openmm", *H100, "--glibc", "2.35"))
    assert "openmm-cuda-12" in pins(lock("openmm", "--gpu", "v100", "--driver", "580", "--glibc", "2.35"))
    done = lock("openmm", *T4)
    assert pins(done)["nvidia-cuda-nvrtc-cu12"] == "12.4.1"
    assert "driver: 550.54.14" in done.out
    assert set(pins(lock("openmm", *T4, "--backend", "cpu"))) == {"openmm"}


@pytest.mark.usefixtures("openmm")
def test_an_extra_that_cannot_run_is_refused_with_the_right_one():
    assert "Ask for openmm[cuda12]" in lock("openmm[cuda13]", *T4, code=3).text
    lock("openmm[cuda13]", *T4, "--accept", "openmm")


@pytest.mark.usefixtures("openmm")
def test_a_lock_file_is_installed_as_it_is(venv, tmp_path):
    (tmp_path / "lock.txt").write_text(lock("openmm", *T4).out)
    install(venv, "-r", "lock.txt", *H100)
    assert "openmm-cuda-13" not in venv.versions()


def test_the_extra_follows_the_frameworks():
    assert "transformer-engine[jax]>=1" in plan("transformer-engine jax", gpu="h100", driver=580).requirements
    assert "transformer-engine[pytorch]>=1" in plan("transformer-engine", gpu="h100", driver=580).requirements
    assert "openmm[cuda12]>=8.2" in plan("openmm torch==2.7.1", gpu="h100", driver=580, glibc="2.35").requirements


@pytest.mark.parametrize(
    ("request_", "options", "said"),
    [
        ("onnxruntime", {}, "pip-gpu install onnxruntime-gpu"),
        ("numba", {}, "pip-gpu install numba-cuda"),
        ("lightgbm", {}, "USE_CUDA=ON"),
        ("nunchaku", {"backend": "cpu"}, "not the GPU library"),
        ("numba numba-cuda", {}, None),
        ("lightgbm", {"backend": "cpu"}, None),
    ],
)
def test_a_name_that_leads_to_no_gpu_build_says_what_does(request_, options, said):
    warnings = " ".join(plan(request_, gpu="h100", driver=580, **options).warnings)
    assert said in warnings if said else "pip-gpu install" not in warnings


def opencv(kind, version="4.10"):
    return wheels.wheel(f"opencv-{kind}", version, files={"cv2/__init__.py": f"kind = {kind!r}"})


@pytest.fixture
def opencvs(index):
    index.add(
        *(
            opencv(kind, version)
            for kind in ("python", "python-headless", "contrib-python")
            for version in ("4.9", "4.10")
        )
    )
    index.add(
        package("gui", "1.0", "import cv2", ["opencv-python"]),
        package("ocr", "1.0", "import cv2", ["opencv-python-headless<4.10"]),
    )
    index.add(package("extra", "1.0", "import cv2", ["opencv-contrib-python"]))


@pytest.mark.parametrize(
    ("commands", "stays"),
    [
        (
            ["gui ocr"],
            ("opencv-python" if "libGL" in System().registered_libraries else "opencv-python-headless", "4.9"),
        ),
        (["extra", "opencv-python"], ("opencv-contrib-python", "4.10")),
        (["gui opencv-python-headless"], ("opencv-python-headless", "4.10")),
        (["ocr", "gui"], ("opencv-python-headless", "4.9")),
        (["gui", "extra"], ("opencv-contrib-python", "4.10")),
        (["gui", "opencv-python-headless"], ("opencv-python-headless", "4.10")),
    ],
)
@pytest.mark.usefixtures("opencvs")
def test_one_opencv_serves_all(venv, commands, stays):
    for words in commands:
        assert "no longer be met" not in install(venv, *words.split()).text
    assert [pair for pair in venv.versions().items() if "opencv" in pair[0]] == [stays]
    assert venv.run("import cv2; print('opencv-' + cv2.kind)") == stays[0]
    assert "nothing to do" in install(venv, *commands[-1].split()).text
    cli("doctor", "--python", venv.python)


@pytest.mark.parametrize(
    ("version", "loaded"), [("2.16.1", "cublas"), ("2.21.0", "cusolver"), ("2.16.2", ""), ("2.22.0", "")]
)
def test_a_tensorflow_gets_a_loader_if_its_search_path_has_a_gap(version, loaded):
    loaders = plan(f"tensorflow=={version}", gpu="a100", driver=550, python_version="3.11").loaders
    assert [loaded in loader.libraries for loader in loaders] == ([True] if loaded else [])


@pytest.mark.parametrize(("lacking", "helpers"), [("cufft", ["libraries-for-tensorflow"]), ("", [])])
def test_the_search_path_of_a_new_tensorflow_is_read(stocked, venv, lacking, helpers):
    folders = {"cublas", "cuda_runtime", "cudnn", "cufft", "cusolver", "cusparse"} - {lacking}
    runpath = "-Wl,-rpath," + ":".join(f"$ORIGIN/../nvidia/{folder}/lib" for folder in folders)
    files = {
        "tensorflow/libtensorflow_framework.so.2": compiled(flags=(runpath,)),
        "tensorflow/libtensorflow_cc.so.2": wheels.library(
            wheels.fatbin("sm_80", "sm_90", isa=(8, 5)), needs=["libcublas.so.12"]
        ),
    }
    stocked.add(wheels.wheel("tensorflow", "2.40.0", ["nvidia-cublas-cu12; extra == 'and-cuda'"], files, TAG))
    assert install(venv, "tensorflow==2.40.0", *H100, "--dry-run", "--json").json["helpers"] == helpers


def test_nccl_and_nvtx_are_supplied_like_any_library(index, venv):
    index.add(for_gpus("net", "1.0", "sm_75"), library_wheel("nvidia-nccl-cu11", "2.21", "nccl", "libnccl.so.2"))
    index.add(
        extension(
            "net", "2.0", kernels("sm_75", ["libnccl.so.2", "libnvToolsExt.so.1", "libcudart.so.11.0"], isa=(7, 2))
        )
    )
    index.add(library_wheel("nvidia-nvtx-cu11", "11.8", "nvtx", "libnvToolsExt.so.1"))
    index.add(library_wheel("nvidia-cuda-runtime-cu11", "11.8", "cuda_runtime", "libcudart.so.11.0"))
    install(venv, "net", *T4)
    assert venv.versions().keys() >= {"nvidia-nccl-cu11", "nvidia-nvtx-cu11"}
    assert venv.run("import net; print(net.__name__)") == "net"


# It compiles a C file in place of the kernel, which needs the runtime as a real one does.
NVCC = '#!/bin/sh\necho "int cudaFree(); int f() { return cudaFree(); }" | cc -c -fPIC -xc - -o probe.o\n'
FINDS_ITS_TOOLS = """
import os, shutil, gsplat
print(os.environ.get("CUDA_HOME", "").endswith("nvidia/cu13"), shutil.which("ninja").startswith(os.sys.prefix))
"""


@pytest.fixture
def gsplat(stocked, monkeypatch, tmp_path):
    for tool in ("cc", "c++", "as", "ld", "sh", "nvidia-smi"):
        sources.program(tmp_path / "tools" / tool, f'#!/bin/sh\nexec {shutil.which(tool)} "$@"\n')
    monkeypatch.setenv("PATH", str(tmp_path / "tools"))
    stocked.add(
        package("gsplat", "1.5.3", requires=["torch", "ninja"]), wheels.wheel("ninja", "1.0", scripts=["ninja"])
    )


@pytest.fixture
def nvcc_wheels(stocked):
    stocked.add(wheels.wheel("nvidia-cuda-nvcc", "13.0.2", files={"nvidia/cu13/bin/nvcc": NVCC}))
    stocked.add(
        *sources.compiler_wheels("13.0"),
        *sources.compiler_wheels("13.5"),
        wheels.wheel("nvidia-cuda-profiler-api", "13.0"),
    )
    runtime = compiled("int cudaFree(void) { return 0; }", "libcudart.so.13")
    stocked.add(wheels.wheel("nvidia-cuda-runtime", "13.0.2", files={"nvidia/cu13/lib/libcudart.so.13": runtime}))


def compiler_check(done):
    return next(check for check in done.json["verification"]["checks"] if check["check"] == "compiler")


@pytest.mark.usefixtures("gsplat", "nvcc_wheels")
def test_a_package_that_compiles_at_first_use_gets_an_nvcc_that_it_finds(venv, monkeypatch):
    done = install(venv, "gsplat", *H100, "--json")
    assert (compiler_check(done)["status"], venv.versions()["nvidia-cuda-nvcc"]) == ("passed", "13.0.2")
    assert "first use" not in done.text
    assert venv.run(FINDS_ITS_TOOLS) == "True True"
    assert venv.run("import os; print('CUDA_HOME' in os.environ)") == "False"
    with monkeypatch.context() as users:
        users.setenv("CUDA_HOME", "/their/own")
        assert venv.run(FINDS_ITS_TOOLS) == "False True"
    assert "g++" in cli("dockerfile", "gsplat", *H100).out
    cli("uninstall", "gsplat", "--python", venv.python)
    assert not {"nvidia-cuda-nvcc", "pip-gpu-compiler-for-gsplat"} & venv.versions().keys()


@pytest.mark.usefixtures("gsplat")
def test_no_build_gives_way_where_the_sources_lack_an_nvcc(venv):
    done = install(venv, "gsplat", *H100, "--json")
    assert (venv.versions()["torch"], compiler_check(done)["status"] == "passed") == ("2.14.1", False)
    assert venv.run(FINDS_ITS_TOOLS) == "False True"


def test_a_release_with_a_pure_wheel_too_is_taken_without_the_code_that_cannot_run(stocked, venv):
    compiled_wheel = extension("kitchen", "1.0", kernels("sm_75", ["libcudart.so.13"]))
    stocked.add(compiled_wheel, package("kitchen", "1.0"))
    done = install(venv, "kitchen", "torch", *T4)
    assert "with no compiled code is taken" in done.text and "driver 580 or newer Not" not in done.text
    assert not (venv.site / "kitchen" / "_C.so").exists()
    assert "nvidia-cuda-runtime" not in venv.versions()
    cli("doctor", "--python", venv.python, *T4)


def zstd(target):
    code = bytearray(wheels.fatbin(target))
    struct.pack_into("<Q", code, 16 + 40, 0x8000)
    return bytes(code)


@pytest.mark.parametrize(("gpu", "driver", "code"), [("a100", 535, 3), ("a100", 550, 0), ("t4", 535, 0)])
def test_code_that_is_compressed_with_zstd_needs_driver_550(index, gpu, driver, code):
    index.add(extension("packed", "1.0", wheels.library(wheels.fatbin("sm_75"), zstd("sm_80"))))
    done = lock("packed", "--gpu", gpu, "--driver", driver, code=code)
    assert ("550.54.14" in done.text) == (gpu == "a100")


@pytest.mark.parametrize(("glibc", "code"), [("2.31", 3), ("2.35", 0)])
def test_a_wheel_whose_tag_names_no_glibc_is_held_to_that_of_its_symbols(index, tmp_path, glibc, code):
    (tmp_path / "versions").write_text("GLIBC_2.32 { global: *; };")
    source = f"const unsigned char code[] = {{{','.join(map(str, wheels.fatbin('sm_90')))}}};"
    library = compiled(source, flags=(f"-Wl,--version-script={tmp_path / 'versions'}",))
    index.add(extension("own", "1.0", library, tag="py3-none-linux_x86_64"))
    assert ("needs glibc 2.32" in lock("own", *H100, "--glibc", glibc, code=code).text) == bool(code)


def test_a_wheel_for_nvidias_own_image_is_refused_beside_an_ordinary_torch(stocked):
    stocked.add(extension("attn", "1.0+cu13torch25.04cxx11abitrue", kernels("sm_90", ["libtorch_cpu.so"]), ["torch"]))
    assert "NVIDIA's image 25.04" in lock("attn", *H100, code=3).text


def test_libraries_that_are_named_for_releases_of_torch_tie_it(stocked):
    more = {f"graph/libgraph_pytorch_{one}.so": kernels(links=["libtorch_cpu.so"]) for one in ("2.6.0", "2.7.1")}
    stocked.add(extension("graph", "1.0", kernels(), more=more))
    assert pins(lock("graph", "torch", *H100))["torch"] == "2.7.1"


@pytest.mark.parametrize(("gpu", "code"), [("a100", 0), ("h100", 0), ("RTX 5090", 3)])
def test_cuequivariances_own_kernels_are_needed_only_from_hopper_on(index, gpu, code):
    files = {"cuequivariance_ops_torch/_ext/ext.so": wheels.library(wheels.fatbin("sm_90a", "sm_100a"))}
    index.add(wheels.wheel("cuequivariance-ops-torch-cu13", "0.14.0", files=files, tag=TAG))
    lock("cuequivariance-ops-torch-cu13", "--gpu", gpu, "--driver", "580", code=code)


def test_verdicts_from_public_reports():
    windows = {"platform": "windows-x86_64", "driver": 581}
    assert chosen("torch", gpu=["RTX 5090", "GTX 1080 Ti"], **windows) == "torch==2.8.0+cu128"
    assert chosen("torch", gpu="gfx1103").endswith("+rocm7.2")
    assert "setuptools" in plan("paddlepaddle-gpu==2.6.2", gpu="t4", driver=550, python_version="3.11").requirements
    assert "nvidia-cudnn-cu12==8.*" in plan("torch ctranslate2<4.5", gpu="RTX 3080", **windows).requirements
    for request, options, said in [
        ("torch>=2.5.1 ctranslate2==4.4.0", {"gpu": "RTX 3080", "backend": "cu126"}, "cudnn"),
        ("torch==2.9.1", {"gpu": "gb10", "need": "compile"}, "cannot compile for a GB10"),
        ("ctranslate2==4.5.0", {"gpu": "t4", "glibc": "2.41"}, "executable stack"),
    ]:
        with pytest.raises(NoFitError, match=said):
            plan(request, **{"driver": 580, "python_version": "3.11", **options})


OPT_IN = """
import os
def kernel(name):
    return CUDAExtension(name, ["k.cu"])
if __name__ == "__main__":
    wanted = {}
    if wanted == "True":
        from torch.utils.cpp_extension import CUDAExtension
        modules = [kernel("k")]
    else:
        modules = []
"""


@pytest.mark.parametrize(
    ("switch", "variables", "uses_cuda"),
    [
        ("os.getenv('TOY_EXT')", {}, False),
        ("os.environ.get('TOY_EXT', 'False')", {}, False),
        ("os.getenv('TOY_EXT')", {"TOY_EXT": "True"}, True),
        ("os.getenv('TOY_EXT', 'True')", {}, True),
        ("os.getenv('FORCE_CUDA')", {}, True),
        ("ask()", {}, True),
    ],
)
def test_kernels_that_wait_for_a_variable_need_no_nvcc_without_it(tmp_path, monkeypatch, switch, variables, uses_cuda):
    project = sources.write(tmp_path / "project", {"setup.py": OPT_IN.format(switch), "k.cu": ""})
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    scripts = read_scripts(project)
    assert (scripts.uses_cuda, scripts.has_kernels, scripts.compiles) == (uses_cuda,) * 3
