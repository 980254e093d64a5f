"""Reading a source package without running it, and the rules for compiling one."""

# ruff: noqa: E501 (a case a line)
import io
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import pip_gpu
from pip_gpu.building.backend import progress_in
from pip_gpu.building.cuda_home import cuda_variables
from pip_gpu.building.failures import build_error, first_error
from pip_gpu.building.scripts import read_scripts
from pip_gpu.building.static_metadata import declared_by
from pip_gpu.building.trees import Folder
from pip_gpu.building.unpacking import unpack
from pip_gpu.errors import InstallerError, NoFitError
from pip_gpu.machines import compilers
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model.cuda import Support
from pip_gpu.rules.source import Compiler, cmake_architectures, code_for, torch_arch_list
from support.running import linux_only
from support.sources import write

CUDA_EXTENSION = "from torch.utils.cpp_extension import CUDAExtension, CppExtension\n"
CMAKE_BELOW = {"csrc/CMakeLists.txt": "project(a LANGUAGES CXX CUDA)", "csrc/k.cu": ""}
H100 = {"gpu": "h100", "driver": "580", "platform": "linux-x86_64", "python_version": "3.12"}


@pytest.mark.parametrize(
    ("files", "uses_torch", "has_kernels"),
    [
        ({"setup.py": f"{CUDA_EXTENSION}CUDAExtension('a', [])", "a/k.cu": ""}, True, True),
        ({"setup.py": f"{CUDA_EXTENSION}CppExtension('a', [])", "examples/k.cu": ""}, True, False),
        ({"setup.py": "from tools.b import x", "tools/b.py": f"{CUDA_EXTENSION}x = CUDAExtension", "k.cu": ""}, True, True),
        ({"setup.py": "def f():\n  from torch.utils import cpp_extension as c\n  c.CUDAExtension", "k.cu": ""}, True, True),
        ({"setup.py": "try:\n  import torch\nexcept ImportError:\n  pass"}, False, False),
        ({"setup.py": "# import torch, nvcc\nx = 'import torch'", "k.cu": ""}, False, False),
        ({"setup.py": "print 'Python 2'"}, False, False),
        ({"pyproject.toml": "[build-system]\nrequires = ['Torch>=2']"}, True, False),
        ({"pyproject.toml": "[build-system]\nrequires = ['torchtools']\n[project]\ndependencies = ['torch']"}, False, False),
        ({"CMakeLists.txt": "project(a LANGUAGES CXX CUDA)", "k.cu": ""}, False, True),
        ({"CMakeLists.txt": "project(a)\nif(USE_CUDA)\n  enable_language(CUDA)\nendif()", "k.cu": ""}, False, False),
        ({"CMakeLists.txt": "find_package(Torch REQUIRED)\nif(X)\n  enable_language(CUDA)", "k.cu": ""}, True, True),
        ({"setup.py": "import torch\nrun(['cmake', 'csrc'])", **CMAKE_BELOW}, True, True),
        ({"setup.py": "import torch\nrun(['cmake', f'{here}/csrc'])", **CMAKE_BELOW}, True, True),
        ({"setup.py": "import torch\nrun(['cmake', 'other'])", **CMAKE_BELOW}, True, False),
        ({"setup.py": "import torch\nCppExtension('a', ['csrc/a.cpp'])", **CMAKE_BELOW}, True, False),
        ({"setup.py": "if USE_CUDA: run(['cmake', 'csrc'])", **CMAKE_BELOW}, False, False),
        ({"setup.py": "run(['nvcc'])", ".venv/k.cu": "", "env/pyvenv.cfg": "", "env/k.cu": ""}, False, False),
    ],
)  # fmt: skip
def test_what_a_build_takes_is_read_from_its_scripts(files, uses_torch, has_kernels):
    scripts = read_scripts(write("p", files))
    assert (scripts.uses_torch, scripts.has_kernels) == (uses_torch, has_kernels)


@pytest.mark.parametrize(
    ("files", "requires", "is_final"),
    [
        ({"setup.py": "N = 'A_b'\nR = ['x']\nsetup(name=N, version='1', install_requires=R)"}, ["x"], True),
        ({"setup.py": "R = ['x']\nR.append('y')\nsetup(name='a-b', version='1', install_requires=R)"}, [], False),
        ({"setup.py": "setup(name='a-b', version=find(), install_requires=['x'])"}, ["x"], False),
        ({"setup.py": "setup(name='a-b', version='1', **more)"}, [], False),
        ({"setup.py": "setup(name='a-b', version='1')", "setup.cfg": "[options]\ninstall_requires = x"}, [], False),
        ({"setup.py": "setup(name='a-b', version='1', extras_require={'E': ['y']})"}, ['y; extra == "e"'], True),
        ({"pyproject.toml": "[project]\nname = 'a-b'\nversion = '1'\ndependencies = ['x']"}, ["x"], True),
        ({"pyproject.toml": "[project]\nname = 'a-b'\nversion = '1'\ndynamic = ['dependencies']"}, [], False),
        ({"PKG-INFO": "Metadata-Version: 2.4\nName: a_b\nVersion: 1\nRequires-Dist: x\n"}, ["x"], True),
        ({"PKG-INFO": "Metadata-Version: 2.4\nName: a_b\nVersion: 1\nDynamic: requires-dist\n"}, [], False),
        ({"PKG-INFO": "Metadata-Version: 1.1\nName: a_b\nVersion: 1\n", "a.egg-info/PKG-INFO": "Name: a_b\n", "a.egg-info/requires.txt": "x\n"}, ["x"], False),
    ],
)  # fmt: skip
def test_metadata_is_final_only_where_running_could_not_change_it(files, requires, is_final):
    declared = declared_by(write("p", files), is_release=True)
    assert (declared.name, declared.requires, declared.is_final) == ("a-b", requires, is_final)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252"])
def test_a_script_as_windows_saves_it_reads_the_same(encoding):
    text = f"# coding: {encoding.removesuffix('-sig')}\n# café\n{CUDA_EXTENSION}setup(name='a', version='1', e=CUDAExtension)"
    folder = write("p", {"k.cu": ""})
    (folder / "setup.py").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert read_scripts(folder).has_kernels and declared_by(folder, is_release=False).is_final


def test_a_folders_identity_follows_its_sources_and_not_what_builds_leave():
    def identity(files):
        return Folder("", write("p", files)).identity()

    first = identity({"setup.py": "", "a/k.cu": "1"})
    assert (
        identity({"build/k.o": "", "a.egg-info/x": "", "a/_C.so": "", "a/__pycache__/x": "", "v/pyvenv.cfg": ""})
        == first
    )
    assert len({first, identity({"a/k.cu": "2"}), identity({"a/build/k.h": ""})}) == 3


@pytest.mark.parametrize(
    "members", [[("../out", "")], [("p/link", ".."), ("p/link/link", ".."), ("p/link/link/../../out", "")]]
)
def test_an_archive_cannot_write_outside_its_folder(members, tmp_path):
    with tarfile.open("a.tar", "w") as archive:
        for name, target in members:
            info = tarfile.TarInfo(name)
            info.type, info.linkname = (tarfile.SYMTYPE if target else tarfile.REGTYPE), target
            archive.addfile(info, io.BytesIO())
    with pytest.raises(InstallerError, match="outside"):
        unpack(Path("a.tar"), write("into", {}))
    assert not (tmp_path / "out").exists()


def test_a_zip_is_unpacked_to_its_one_folder():
    with zipfile.ZipFile("main", "w") as archive:
        archive.writestr("repo-main/setup.py", "x")
    assert (unpack(Path("main"), write("into", {})) / "setup.py").read_text() == "x"


@pytest.mark.parametrize(
    ("log", "first"),
    [
        ("[1/2] nvcc -Werror\nk.cu(9): warning: x\nk.cu(12): error: y is undefined\nRuntimeError: Error compiling", "k.cu(12)"),
        ("\x1b[01m/a/b.h:4:2: \x1b[31merror: #error C++20\nerror: command failed", "/a/b.h:4:2: error: #error C++20"),
        ("nvcc fatal   : Unsupported gpu architecture 'compute_60'\nninja: stopped", "nvcc fatal"),
        ("c++: fatal error: Killed signal terminated program cc1plus", "c++: fatal error: Killed"),
        ("Traceback\n  File x\nKeyError: 1\nDuring\nModuleNotFoundError: No module named 'x'\nexited", "ModuleNotFoundError"),
        ("CMake Error at CMakeLists.txt:3 (message):\n  CUDA not found\n", "CMake Error at CMakeLists.txt:3 (message):\n  CUDA"),
    ],
)  # fmt: skip
def test_the_first_real_error_is_found(log, first):
    assert first_error(write("logs", {"log": log}) / "log").strip().startswith(first)


TOOLKITS = [toolkit for toolkit in load_matrix().toolkits if toolkit.version >= (11,)]


@given(st.sampled_from(TOOLKITS), st.sets(st.sampled_from([(7, 5), (8, 0), (8, 6), (8, 9), (9, 0), (10, 3), (12, 1)])))
def test_the_code_to_compile_serves_each_gpu_and_has_nothing_to_spare(toolkit, gpus):
    code = code_for(gpus, toolkit.targets, toolkit.version)
    assert set(code.sass) <= set(toolkit.targets) and len(code.sass) <= len(gpus)
    assert all(code.support(gpu, toolkit.version) is not Support.NONE for gpu in gpus)


def test_a_gpu_that_is_newer_than_the_compiler_gets_ptx():
    code = code_for([(8, 6), (12, 0)], load_matrix().toolkit((12, 4)).targets, (12, 4))
    assert (torch_arch_list(code), cmake_architectures(code)) == ("8.6;9.0+PTX", "86-real;90")


def test_the_free_memory_is_the_least_under_any_limit(monkeypatch):
    files = {
        "/proc/meminfo": "MemAvailable:   67108864 kB",
        "/proc/self/cgroup": "0::/slurm/job/step",
        "/sys/fs/cgroup/slurm/job/step/memory.max": "max",
        "/sys/fs/cgroup/slurm/job/memory.max": str(8 << 30),
        "/sys/fs/cgroup/slurm/job/memory.stat": f"anon {1 << 30}\nfile {6 << 30}",
    }
    monkeypatch.setattr(compilers, "read_if_present", lambda path: files.get(path.as_posix(), ""))
    assert compilers.free_memory() == 7 << 30


def test_rows_steer_a_plan_with_no_network():
    plan = pip_gpu.plan("flash-attn", **H100)
    assert plan.builds[0].torch.startswith("2.13.")
    assert plan.builds[0].variables["FLASH_ATTN_CUDA_ARCHS"] == "90"
    assert pip_gpu.plan("torch-scatter", **H100).builds[0].torch == pip_gpu.plan("torch", **H100).packages[0].version
    with pytest.raises(NoFitError, match="Ampere"):
        pip_gpu.plan("flash-attn", **{**H100, "gpu": "t4"})
    with pytest.raises(NoFitError, match=r"forces C\+\+17"):
        pip_gpu.plan(["mmcv", "torch>=2.14"], **H100)


@pytest.mark.parametrize("name", ["deepspeed", "flashinfer-python"])
def test_a_package_that_compiles_at_first_use_gets_nvcc_or_the_command_for_it(name):
    assert "nvidia-cuda-nvcc" in " ".join(pip_gpu.plan(name, **H100).requirements)
    plan = pip_gpu.plan(name, **{**H100, "python_version": "3.10", "driver": 570})
    assert any("compiled at first use" in text and "conda create" in text for text in plan.warnings)
    assert not any(build.compiler for build in plan.builds)
    assert not any("Without it" in text for text in plan.warnings)


def test_deepspeed_is_told_all_that_its_script_would_ask_nvcc(no_gpu):
    [build] = pip_gpu.plan("deepspeed", **H100).builds
    assert build.variables.items() >= {"DS_IGNORE_CUDA_DETECTION": "1", "TORCH_CUDA_ARCH_LIST": "9.0"}.items()
    assert not build.code
    [for_the_cpu] = pip_gpu.plan("deepspeed", allow_cpu=True, python_version="3.12").builds
    assert "TORCH_CUDA_ARCH_LIST" not in for_the_cpu.variables


NO_NVCC = [
    "op_builder.builder.MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)",
    "FileNotFoundError: [Errno 2] No such file or directory: '/usr/local/cuda/bin/nvcc'",
    "/bin/sh: 1: /usr/local/cuda/bin/nvcc: not found",
    "OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.",
    "op_builder.builder.CUDAMismatchException: >- DeepSpeed Op Builder: Installed CUDA version 11.8 does not match",
]


@pytest.mark.parametrize("error", NO_NVCC)
def test_the_advice_on_a_missing_nvcc_blames_cuda_home_only_where_it_is_at_fault(error):
    log = write("logs", {"log": error}) / "log"
    [thin], [compiled] = (pip_gpu.plan(name, **H100).builds for name in ("deepspeed", "torch-scatter"))
    for build in (thin, compiled):
        hint = build_error(build.name, build.line, build, log).hint
        assert "the nvcc of CUDA 13" in hint and "conda create" in hint and "unset" not in hint
    misled = compiled._replace(compiler=Compiler((11, 8), home="/opt/old", is_lacking=True), cuda=(13, 0))
    assert "CUDA 13, and CUDA_HOME names /opt/old" in build_error(misled.name, misled.line, misled, log).hint
    assert "this build has none" in build_error(thin.name, thin.line, thin._replace(cuda=()), log).hint


@pytest.mark.parametrize(
    ("output", "progress"),
    [
        ("[1/9] c++ -c a.cpp -o a.o\n[2/9] nvcc -c b.cu -o b.o\nb.cu: warning", "2 of 9 steps"),
        ("[  5%] Building CUDA object a.cu.o\n[ 12%] Linking CXX shared library\n", "12%"),
        ("g++ -O3 -c csrc/cpu/a.cpp -o a.o\nnvcc -Icsrc -c csrc/cuda/b.cu -o b.o\n", "compiling b.cu"),
        ("running build_ext\npython -c import.cu\nnote: [1/2]\n", ""),
    ],
)
def test_progress_is_read_from_ninja_make_and_setuptools(output, progress):
    assert progress_in(output) == progress


@linux_only
@pytest.mark.parametrize("libraries", ["site/nvidia/cu13/lib", "toolkit/targets/x86_64-linux/lib"])
def test_a_program_links_and_runs_with_a_library_that_needs_cublas(libraries, tmp_path):
    """As in llama.cpp. The linker does not look along LIBRARY_PATH for what a library needs in turn."""
    code = {
        "blas.c": "int gemm(void) { return 7; }",
        "kernels.c": "int gemm(void); int run(void) { return gemm(); }",
        "main.c": "int run(void); int main(void) { return run(); }",
    }
    write(".", code)
    Path(libraries).mkdir(parents=True)
    cublas = f"{libraries}/libcublas.so.13"
    subprocess.run(["cc", "-shared", "-fPIC", "-Wl,-soname,libcublas.so.13", "blas.c", "-o", cublas], check=True)
    compiler = Compiler((13, 0), home=str(tmp_path / "toolkit"))
    env = {**os.environ, **cuda_variables(compiler, tmp_path / "site")}
    subprocess.run(["cc", "-shared", "-fPIC", "kernels.c", "-l:libcublas.so.13", "-o", "k.so"], check=True, env=env)
    subprocess.run(["cc", "main.c", "./k.so", "-o", "main"], check=True, env=env)
    assert subprocess.run(["./main"], env=env).returncode == 7


def test_a_build_loads_torchs_own_libraries_before_those_of_a_toolkit(tmp_path):
    folders = [tmp_path / "site/nvidia/cuda_runtime/lib", tmp_path / "toolkit/targets/x86_64-linux/lib"]
    for folder in folders:
        folder.mkdir(parents=True)
    variables = cuda_variables(Compiler((12, 1), home=str(tmp_path / "toolkit")), tmp_path / "site")
    assert variables["LD_LIBRARY_PATH"].split(os.pathsep)[:2] == list(map(str, folders))
