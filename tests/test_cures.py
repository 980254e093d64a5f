"""The command that a diagnosis ends with."""

import re

import pytest

from pip_gpu.check.causes import signatures, usual
from pip_gpu.check.diagnose.guides import guides_by_module
from pip_gpu.check.diagnose.last_resorts import kinds_of_error
from pip_gpu.check.diagnose.situations import situations
from pip_gpu.commands.diagnose import diagnose
from pip_gpu.files import read_data
from pip_gpu.inputs.options import Options
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter
from support import wheels
from support.running import cli

IN_A_LIBRARY = 'Traceback (most recent call last):\n  File "/env/site-packages/{}/core.py", line 3, in <module>\n'


def first_cause(log, index_url="file:///none"):
    options = Options(log_only=True, platform="linux", torch_index="http://127.0.0.1/whl", index_url=index_url)
    return next(iter(diagnose([log], options, Reporter()).causes), None)


@pytest.mark.parametrize(
    ("log", "arguments"),
    [
        (
            IN_A_LIBRARY.format("basicsr") + "No module named 'torchvision.transforms.functional_tensor'",
            "'torchvision<0.17'",
        ),
        (IN_A_LIBRARY.format("bitsandbytes") + "No module named 'triton.ops'", "'bitsandbytes>=0.45.1'"),
        ("whisperx\nCould not locate cudnn_ops_infer64_8.dll.", "'ctranslate2>=4.5'"),
        ("MMCV==2.1.0 is used but incompatible. Please install mmcv>=2.0.0rc4, <2.1.0.", "'mmcv<2.1.0,>=2.0.0rc4'"),
        ("MMCV==2.2.0 is used but incompatible. Please install mmcv>=2.0.0rc4.", "'mmcv<2.2'"),
        ("Python 3.13.1\nImportError: this requires numpy>=2.1", "'numpy>=2.1'"),
        ("RuntimeError: einops 0.3 is too old", "einops -U"),
        ("Error: Unable to import the scipy library", "scipy"),
        ("RTX 3090\nModuleNotFoundError: No module named 'flash_attn'", "flash-attn"),
        ("TypeError: AwqConfig.__init__() got an unexpected keyword argument 'odd'", "transformers -U"),
        ("Python-3.10.12 torch-2.5.1+cpu CPU\nModuleNotFoundError: No module named 'lap'", "lap"),
        ("File \"utils/torch.py\", line 3\nModuleNotFoundError: No module named 'scipy'", "scipy"),
        ("Successfully installed PyInstaller-6.3\nModuleNotFoundError: No module named 'cv2'", "opencv-python"),
        ("if IS_JETSON:\nModuleNotFoundError: No module named 'tensorflow'", "tensorflow"),
        ("ssh from my MacBook\n/home/a/train.py\nTorch not compiled with CUDA enabled", "torch --backend cuda"),
        (IN_A_LIBRARY.format("trl") + "Accelerator.odd() got an unexpected keyword argument 'x'", "trl accelerate -U"),
        ("torch 1.13.1, GTX 1070\nCUDA_ERROR_UNSUPPORTED_PTX_VERSION", "torch==1.13.1 --retarget"),
        (
            "torch, RTX 4090\nRuntimeError: cuFFT error: CUFFT_INTERNAL_ERROR\nno kernel image is available",
            "'torch>=2.0.1'",
        ),
        (">>> import nvidia.dali\nModuleNotFoundError: No module named 'nvidia'", "nvidia-dali-cuda120"),
        ("import cv2.data\nModuleNotFoundError: No module named 'cv2'", "opencv-python"),
        ("roop\nno kernel image is available", "onnxruntime-gpu"),
        ("No module named 'nvidia.dali'", "nvidia-dali-cuda120"),
        ("rtx5070ti\nno kernel image is available", "'torch>=2.7.1'"),
        ("torch, RTX 5090\nRuntimeError: failed in block_diag kernel", "'torch>=2.7.1'"),
        (
            "RTX 5090 is not compatible with the current PyTorch installation\nError(s) in loading state_dict",
            "'torch>=2.7.1'",
        ),
        ("torchvision 0.16.0 requires torch==2.1.0, but you have torch 2.3.0+cu118", "torch==2.3.0 torchvision"),
        (IN_A_LIBRARY.format("trl") + "NameError: name 'LoraConfig' is not defined", "peft -U"),
        ("ImportError: tiktoken==0.7.0 is required for a normal functioning", "tiktoken==0.7.0"),
        ("Error generating token: cannot import name 'cached_download'", "'huggingface-hub<0.26'"),
        ("RTX 5090\nLoading unsloth/Llama-3.2-1B\nno kernel image is available", "'torch>=2.7.1'"),
        ("No module named 'sam2'", "git+https://github.com/facebookresearch/sam2"),
        ("-r requirements/cu118.txt\nNo matching distribution found for torch==2.1.0+cu118", "torch==2.1.0"),
        ("RTX 50-series\nno kernel image is available", "'torch>=2.7.1'"),
        (
            "torch_scatter/_a.so: undefined symbol: _ZN2at\ntorch_sparse/_b.so: undefined symbol: _ZN3c10",
            "torch-sparse torch-scatter",
        ),
        ("No module 'xformers'. Proceeding.\ntorch_sparse/_b.so: undefined symbol: _ZN3c10", "torch-sparse"),
        ("mmcv 2.0.0rc4\nNo module named 'mmcv.runner'", "'mmcv-full<2'"),
        ("MMCV==1.4.3 is used but incompatible. Please install mmcv>=1.2.4, <=1.4.0.", "'mmcv-full<=1.4.0,>=1.2.4'"),
        ("CUDA Setup failed despite GPU being available.", "'bitsandbytes>=0.43.1'"),
        ("A NumPy version >=1.17.3 and <1.25.0 is required for this version of SciPy", "'numpy<1.25.0'"),
        ("incompatible version of einops. Found version 0.3.1, but only version above 0.4.9", "'einops>=0.4.9'"),
        ("numba 0.56.4 has requirement numpy<1.24, but you'll have numpy 1.24.3", "'numpy<1.24'"),
        (
            IN_A_LIBRARY.format("tensorflow")
            + "from tensorflow.python import a\ncannot import name 'a' from 'tensorflow'",
            "tensorflow --force-reinstall",
        ),
        ("Mismatched GPU Architecture: The installed PaddlePaddle package", "paddlepaddle-gpu"),
        ("No solution found: there is no version of torch{sys_platform == 'linux'}==2.2.1+cu118", "torch==2.2.1"),
        ("ImportError: Numba needs NumPy 1.26 or less", "'numpy<=1.26.99'"),
        ("but this version of numpy is 0xb\nImportError: numpy.core.multiarray failed to import", "'numpy>=1.26'"),
        ("ImportError: numpy.core.multiarray failed to import", "'numpy<2'"),
        ("ModuleNotFoundError: No module named 'cv2'", "opencv-python"),
        (
            IN_A_LIBRARY.format("torchaudio") + "AttributeError: module 'torch' has no attribute 'odd'",
            "torch torchaudio",
        ),
        ("ModuleNotFoundError: No module named \u2018ffmpeg\u2019", "ffmpeg-python"),
        ("ModuleNotFoundError: No module named 'clip'", "git+https://github.com/openai/CLIP"),
        ("No module named 'cv2'\nI had run pip install jax==0.4.34", "opencv-python"),
        ("ERROR: No matching distribution found for torch==2.6.0+cu121", "torch==2.6.0"),
        ("torch 2.8.0\nNo GPU/TPU found, falling back to CPU.", "jax --backend cuda"),
        ('ImportError: Install them with `pip install "odd[train,logs]"`.', "'odd[logs,train]'"),
        ("Collecting mmcv<2.1.0\nFailed building wheel for mmcv", "'mmcv<2.1.0'"),
        ("API version 0xe but this version of numpy is 0xd\nnumpy.core.multiarray failed to import", "'numpy>=1.20'"),
        ("A device_map requires Accelerate: `pip install 'accelerate>=0.26.0'`", "'accelerate>=0.26.0'"),
        (
            IN_A_LIBRARY.format("trl") + "site-packages/numpy/__init__.py\nmodule 'numpy' has no attribute 'odd'",
            "trl numpy -U",
        ),
        ("ImportError: `fps` requires `torch-cluster`.", "torch-cluster"),
        ("ImportError: this needs odd. Install it with `pip install odd-extra`.", "odd-extra"),
        (IN_A_LIBRARY.format("trl") + "TypeError: load() got an unexpected keyword argument 'x'", "trl -U"),
        (
            "vllm 0.8\nRTX 5090\nis not compatible with the current PyTorch installation",
            "'torch>=2.7.1' vllm",
        ),
        ("RuntimeError: DGL requires PyTorch >= 1.13.0", "'torch>=1.13.0'"),
        ("ImportError: 4-bit needs the latest bitsandbytes: `pip install -U bitsandbytes`", "bitsandbytes -U"),
        ("XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.", "jax"),
        (
            IN_A_LIBRARY.format("PIL") + "ImportError: cannot import name 'x' from 'PIL._util'",
            "pillow --force-reinstall",
        ),
        ("numba-0.57.1.tar.gz: only versions >=3.8,<3.12 are", "numba==0.57.1 --venv .venv --python-version 3.11"),
        ("torch 2.5.0+cu121\nCUDA Version: 12.1\nRTX 5090\nno kernel image is available", "torch==2.7.1+cu128"),
    ],
)
def test_the_command_holds_the_version_that_cures(log, arguments):
    assert first_cause(log).command == f"pip-gpu install {arguments}"


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("RTX 5090\nbasicsr: No module named 'torchvision.transforms.functional_tensor'", "needs an edit"),
        ("NameError: name 'odd_scan_cuda' is not defined", "compiled module"),
        ("ModuleNotFoundError: No module named 'simple_knn'", "git submodule update"),
        ("ModuleNotFoundError: No module named 'utils'", "program's own modules"),
        ("cannot import name 'unet' from 'modules.shared' (/app/modules/shared.py)", "git pull"),
        (
            IN_A_LIBRARY.format("odd") + "TypeError: load() got an unexpected keyword argument 'x'",
            "odd was written for",
        ),
        ("transformers_modules/x/model.py: 'Cache' object has no attribute 'odd'", "transformers_version"),
        ("<ipython-input-2>\nNameError: name 'model' is not defined", "first cell"),
        ("Tesla V100\nModuleNotFoundError: No module named 'flash_attn'", "needs an Ampere GPU"),
        ("tensorflow 1.12, RTX 3070\nBlas xGEMMBatched launch failed", "nvidia-tensorflow"),
        ("MacBook\nwhl/cu121\nNo matching distribution found for torch==2.2.1", "not exist for a Mac"),
        (
            "RTX 5090, Failed to execute script\nno kernel image is available for execution",
            "packaged with its own Python",
        ),
        ("os.getcwd()\nNameError: name 'os' is not defined", "`import os`"),
        ("File \"cupy.py\", line 2\nAttributeError: module 'cupy' has no attribute 'odd'", "cupy.py hides"),
        ("ModuleNotFoundError: No module named 'kaolin.graphics'", "add `@TAG`"),
        ("GTX 960, correlation_cuda\nno kernel image is available", "TORCH_CUDA_ARCH_LIST=5.2"),
        ("Jetson Nano\nNo matching distribution found for onnxruntime-gpu", "JetPack"),
        ("docker build .\nRuntimeError: Found no NVIDIA driver on your system", "TORCH_CUDA_ARCH_LIST"),
        ("/env/python3.11/site-packages/x.py cannot import name 'triton_key' from 'triton.compiler'", "On Linux"),
        ("No module named 'clip.model'; 'clip' is not a package", "clip.py hides"),
        ("docker run -it image\nRuntimeError: No CUDA GPUs are available", "`--gpus all` before"),
        ("odd 1.0 requires nvidia-nccl-cu12==2.25.1, but you have nvidia-nccl-cu12 2.21.5", "two environments"),
        ("numpy 1.26.4\nValueError: numpy.dtype size changed", "1.26.4 already"),
        ("torch/nn/module.py\nRuntimeError: Not compiled with GPU support", "torch itself can stay"),
        ("RTX 3090\nCUDA kernel failed : no kernel image is available", "TORCH_CUDA_ARCH_LIST=8.6"),
        ("MacBook Air\nRuntimeError: Found no NVIDIA driver on your system", "A Mac has no CUDA"),
        ("Radeon RX 7800\nAssertionError: Torch not compiled with CUDA enabled", "ROCm"),
        ('could not select device driver "" with capabilities: [[gpu]]', "nvidia-container-toolkit"),
        ("ops.so: undefined symbol: _ZN10tensorflow8internal", "get_compile_flags"),
        (
            "ERROR: odd-1.0-cp310-cp310-win_amd64.whl is not a supported wheel on this platform",
            "for Python 3.10 on win_amd64",
        ),
        (
            "odd-1-cp39-abi3-manylinux_2_31_x86_64.whl is not a supported wheel on this platform",
            "glibc 2.31",
        ),
        ("nvcc fatal : Unsupported gpu architecture 'compute_86'", "for CUDA 11.1 to"),
        (
            "The conflict is caused by:\nThe user requested torch==2.7.1\nodd 1.0 depends on torch==2.6",
            "pin torch==2.7.1",
        ),
        ("subprocess-exited-with-error\nsetup.py\", line 8\nNo module named 'packaging'", "imports packaging"),
        (
            IN_A_LIBRARY.format("gptq") + "import odd_cuda\nModuleNotFoundError: No module named 'odd_cuda'",
            "gptq was installed without",
        ),
        (IN_A_LIBRARY.format("torch") + "ModuleNotFoundError: No module named 'odd_cuda'", "never built"),
        ("jax\nNo visible GPU devices", "JAX_PLATFORMS=cpu"),
        ("Jetson Nano\nImportError: libcudart.so.10.0: cannot open shared object file", "JetPack"),
    ],
)
def test_where_no_install_is_known_to_help_there_is_no_command(log, said):
    cause = first_cause(log)
    assert (cause.command, said in cause.fix) == ("", True)


def test_a_pin_with_a_label_is_sent_to_the_index_of_that_label():
    fix = first_cause("Python 3.13\nERROR: No matching distribution found for torch==2.2.2+cu121").fix
    assert f"--extra-index-url {load_matrix(()).torch_index}/cu121`" in fix


def test_the_path_in_an_import_error_is_not_taken_for_its_caller():
    error = "cannot import name 'odd' from 'timm' (/env/site-packages/timm/__init__.py)"
    assert first_cause(IN_A_LIBRARY.format("trl") + f"ImportError: {error}\nRuntimeError: {error}").command.endswith(
        "trl timm -U"
    )


@pytest.mark.parametrize(
    ("error", "wrong"),
    [
        ("No module named 'image_slicer'", "pillow"),
        ("Could not find a version that satisfies the requirement pytorch3d", "named torch"),
        ("(ModuleNotFoundError: No module named 'vllm') conda", "compiled"),
        ("module 'torch' has no attribute 'int16'", "2.6"),
        ("'Table' object has no attribute 'iteritems'", "pandas"),
        ("'numpy.ndarray' object has no attribute 'cuda'", "numpy -U"),
        ("DPOTrainer.__init__() got an unexpected keyword argument 'processing_class'", "transformers"),
        ("ImportError: a.so: undefined symbol: pytorch_qnnp_init", "another Python"),
        ("(dgl) me@k2:~$ k2=6\nImportError: my_cuda.so: undefined symbol: _ZN3c10", "wheels"),
        ("/data/taichi-256\nCUDA driver version is insufficient for CUDA runtime", "aichi"),
        ("Namespace(horovod=False)\nError building extension 'fused_bias'", "orovod"),
        ("No module named 'detectron2_utils'", "github"),
        ("No module named 'qiskit_aer'", "qiskit-aer-gpu"),
        ("Cell In[3]\nNameError: name 'AutoTokenizer' is not defined", "transformers"),
        ("torch 2.4.0+cu121\nlibtorch_cuda.so: cannot open shared object file", "for the CPU"),
        ("FileNotFoundError: 'data/train.csv'\n/v/site-packages/torch/cuda/__init__.py:5", "torch itself"),
        ("\ndetectron2 0.6\nImportError: attempted relative import with no known parent package", "detectron2"),
        ("[pip3] nvidia-nccl-cu12==2.21.5\nFailed to find C compiler", "nvidia-*"),
        ("(from versions: 0.16.1)\nNo matching distribution found for nunchaku==1.0.0", "0.16.1"),
        ("torchvision 0.20.1 requires torch==2.5.1, but you have torch 1.13.1 which", "torch==1.13.1"),
        ("No module named 'flash_attn_interface'\nModuleNotFoundError: No module named 'cv2'", "FlashAttention"),
        ("NameError: name 'token' is not defined", "import token"),
        ("No matching distribution found for torch==2.1.0+git1234", "whl/git1234"),
        ("A100, tensorflow 1.15\nFileNotFoundError: 'data/train.csv'", "CUDA 10"),
        ("want to run on CPU\nlibGL.so.1: cannot open shared object file", "CUDA"),
        ("gradio: Audio() got an unexpected keyword argument 'sources'", "gradio<4"),
    ],
)
def test_an_error_is_not_taken_for_one_that_looks_like_it(error, wrong):
    assert wrong not in first_cause(f"Error: {error}").fix


def test_a_programs_own_mistake_is_not_blamed_on_a_release():
    log = IN_A_LIBRARY.format("..").replace("site-packages", "work") + "Error: 'Net' object has no attribute 'x'"
    assert (first_cause(log).code, first_cause(log).command) == ("not-install", "")


def test_an_error_with_other_causes_counts_only_beside_its_package():
    error = "TypeError: expected str, bytes or os.PathLike object, not NoneType"
    assert first_cause(error) is None
    assert "nvidia-cuda-nvcc-cu12<12.9" in first_cause(f"jax/_src/lib, in _try_cuda_nvcc_import\n{error}").command


@pytest.mark.parametrize("known", load_matrix(()).breaks, ids=lambda known: known.errors[0][:40])
def test_every_known_break_ends_in_a_command_with_a_bound(known):
    names = " ".join([*known.seen_with[:1], known.old.name if known.old else ""])
    command = first_cause(f"{names}\nError: {known.errors[0]}").command
    assert command.startswith("pip-gpu install '")


@pytest.mark.parametrize(
    ("error", "bounds"),
    [
        ("cannot import name 'Middle' from 'timm.layers'", {">=0.3", "<0.6"}),
        ("No module named 'timm.late'", {">=0.8"}),
        ("Can't get attribute 'Middle' on <module 'timm.layers'", {">=0.3", "<0.6"}),
        ("module 'timm' has no attribute 'early'", {"<0.2"}),
        ("cannot import name 'VitModel' from 'timm'", {">=0.7"}),
        ("module 'timm' has no attribute 'starred'", {">=0.2", "<0.5"}),
        ("cannot import name 'Unet' from 'timm'", {">=0.4"}),
        ("cannot import name 'Never' from 'timm'", None),
    ],
)
def test_the_index_tells_which_releases_have_a_name(index, error, bounds):
    for minor in range(1, 10):
        files = {
            "timm/__init__.py": "early = 1" if minor < 2 else "from .models import *\nfrom .more import *",
            "timm/models/__init__.py": "from .graphs import Unet" if minor >= 4 else "",
            "timm/more.py": "def starred(): ..." if minor < 5 else "",
            "timm/layers.py": "class Middle: ..." if 3 <= minor < 6 else "# Middle has gone\ngone = {'Middle': (0, 0)}",
            **({"timm/models/vit/modeling.py": "class VitModel: ..."} if minor >= 7 else {}),
            **({"timm/late.py": ""} if minor >= 8 else {}),
        }
        index.add(wheels.wheel("timm", f"0.{minor}", files=files))
    command = first_cause(f"Error: {error}", index.url).command
    assert (set(command.removeprefix("pip-gpu install 'timm").rstrip("'").split(",")) if command else None) == bounds


@pytest.mark.parametrize(
    ("module", "said"), [("odd", "may be a stranger's"), ("my_utils", "The index has no my-utils")]
)
def test_the_index_tells_whether_an_unknown_module_may_be_a_package(index, module, said):
    index.add(wheels.wheel("odd", "1.0"))
    cause = first_cause(f"ModuleNotFoundError: No module named '{module}'", index.url)
    assert (cause.command, said in cause.fix) == ("", True)


def test_a_class_that_no_release_has_is_from_a_changed_copy(index):
    index.add(wheels.wheel("diffusers", "1.0"))
    log = "ImportError: cannot import name 'FluxOddPipeline' from 'diffusers'"
    assert ["in no wheel" in first_cause(log, url).fix for url in (index.url, "file:///none")] == [True, False]


def test_a_failed_build_from_a_repository_is_not_sent_to_a_strangers_wheel(index):
    index.add(wheels.wheel("lietorch", "1.0"))
    assert "princeton-vl" in first_cause("Failed building wheel for lietorch", index.url).command


def test_a_missing_optional_module_does_not_hide_a_warning_that_names_the_cause():
    log = "UserWarning: The NVIDIA driver on your system is too old\n[WARNING] No module named 'bitsandbytes'"
    assert first_cause(log).code == "driver-too-old"
    assert first_cause(f"{log}\nModuleNotFoundError: No module named 'cv2'").code == "missing-package"


def test_a_module_that_every_release_has_is_reinstalled(index):
    index.add(*(wheels.wheel("timm", version, files={"timm/layers.py": ""}) for version in ("1.0", "2.0")))
    assert first_cause("No module named 'timm.layers'", index.url).command == "pip-gpu install timm --force-reinstall"


def test_a_name_that_every_wheel_has_may_be_later_than_the_logs_release(index):
    index.add(wheels.wheel("timm", "2.0", files={"timm/layers.py": "class Mlp: ..."}))
    assert first_cause("cannot import name 'Mlp' from 'timm.layers'", index.url).command == "pip-gpu install timm -U"


def test_a_module_that_the_logs_release_has_is_reinstalled(index):
    index.add(wheels.wheel("timm", "1.0"), wheels.wheel("timm", "2.0", files={"timm/layers.py": ""}))
    index.add(wheels.wheel("timm", "3.0", files={"timm/layers.py": ""}))
    assert first_cause("timm 3.0\nNo module named 'timm.layers'", index.url).command.endswith("timm --force-reinstall")


def test_earlier_missing_modules_are_named_and_not_installed():
    cause = first_cause("No module named 'basicsr'\nNo module named 'odd'\nNo module named 'cv2'")
    assert ("misses basicsr too" in cause.fix, cause.command) == (True, "pip-gpu install opencv-python")


def test_without_an_index_nothing_is_said_of_what_it_has():
    causes = diagnose(["No matching distribution found for einops"], Options(log_only=True, no_index=True), Reporter())
    assert "The index has no" not in causes.causes[0].fix


@pytest.mark.parametrize(
    ("log", "said", "unsaid"),
    [
        ("DGLError: Device API gpu is not enabled. Please install the cuda version of dgl.", "dgl -f", "build folder"),
        ("ERROR: Failed building wheel for pycuda", "CUDA toolkit", "an earlier Python"),
        ("ModuleNotFoundError: No module named 'dask_cudf'", "dask-cudf-cu12", "stranger"),
        ("gpu4pyscf, GTX 1080\nno kernel image is available", "Volta", "torch"),
        ("TensorRT: Unsupported SM: 0x601", "tensorrt==8.6.1", "install guide"),
        ("pycuda, dgl\nImportError: a.so: undefined symbol: _ZN2at", "build folder", "on PATH"),
        (
            "Unsloth: Fast Mistral patching\nLLVM ERROR: Cannot select: intrinsic %llvm.nvvm.shfl",
            "peft alone",
            "xformers",
        ),
        (
            "import tensorflow\nIgnore it if you do not have a GPU\nlibcudart.so.11.0: cannot open shared",
            "wheel",
            "CPU",
        ),
        ("import mxnet\nOSError: libcudart.so.9.2: cannot open shared object file", "cudatoolkit=9.2", "doctor"),
        ("torch 2.9.0+cu130\nlibnvrtc.so.12: cannot open shared object file", "nvidia-cuda-nvrtc-cu12", "reinstall"),
        ("torch/_ops.py\nAttributeError: '_OpNamespace' 'fbgemm' object has no attribute 'odd'", "fbgemm-gpu", "-U"),
        ("k2 compiled without CUDA support", "k2/cuda.html", "NAME"),
        ("torch 2.7, CUDA 12.8, RTX 5070\nodd kernel launch failed!", "itself serves", "Run:"),
        ("mmcv 2.1\nModuleNotFoundError: No module named 'cv2'", "opencv-python", "OpenMMLab"),
    ],
)
def test_what_is_known_of_the_package_at_fault_takes_the_place_of_a_guess(log, said, unsaid):
    fix = first_cause(log).fix
    assert (said in fix, unsaid in fix) == (True, False)


def test_no_module_has_two_guides():
    rows = read_data("guides.toml")
    modules = [one for name, row in rows.items() for one in (name.replace("-", "_"), *row.get("modules", "").split())]
    assert len(modules) == len(guides_by_module())


def test_a_pin_without_wheels_gets_the_python_that_has_them(index):
    index.add(*(wheels.wheel("odd", "1.0", tag=f"cp{n}-cp{n}-manylinux2014_x86_64") for n in (39, 310)))
    log = "Python 3.13.2\nERROR: No matching distribution found for odd==1.0"
    assert first_cause(log, index.url).command == "pip-gpu install odd==1.0 --venv .venv --python-version 3.10"


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("Python 3.8.2\nNo matching distribution found for odd", "odd --venv .venv --python-version 3.10"),
        ("C:\\app> pip install odd\nNo matching distribution found for odd", "none for windows-x86_64"),
        ("No matching distribution found for odd", "Python 3.9 to 3.10, on linux-x86_64"),
        (
            "Python 3.10.1\n(from versions: 0.8, 0.9)\nNo matching distribution found for odd==1.0",
            "install odd==0.9",
        ),
        ("(from versions: 0.5.post2, 1.0)\nNo matching distribution found for odd==0.5", "install odd==0.5.post2"),
        ("No matching distribution found for absent", "The index has no absent"),
        ("Python 3.10.1\nFailed building wheel for odd", "install odd --only-binary odd"),
    ],
)
def test_the_index_tells_why_there_is_no_wheel(index, log, said):
    index.add(*(wheels.wheel("odd", "1.0", tag=f"cp{n}-cp{n}-manylinux2014_x86_64") for n in (39, 310)))
    assert said in first_cause(log, index.url).fix


@pytest.mark.parametrize(
    ("error", "code", "said"),
    [
        ("FileNotFoundError: [Errno 2] No such file or directory: 'ckpt/a.pth'", "not-install", "ckpt/a.pth is not"),
        ("run.sh: line 3: 812 Killed python train.py", "not-install", "swap"),
        ("ImportError: a.so: undefined symbol: _PyGen_Send", "extension-abi", "another Python"),
        ("RTX 4090\nINFO: running in CPU mode", "cpu-only-build", "pip-gpu install"),
        ("GTX 1070\nRuntimeError: can't query kernel attributes", "arch-too-old", "earlier release"),
        ("FileNotFoundError: '/env/site-packages/odd/lib/bin'", "broken-import", "odd itself"),
        ("RTX 3070\ndevice: 0, cuDNN Version: 7.6", "arch-too-new", "CUDA 11.2"),
        ("Could NOT find ZLIB (missing: ZLIB_LIBRARY)", "source-build", "needs ZLIB"),
        ("Could not resolve host: x\nFailed building wheel for odd", "not-install", "download failed"),
        ("Could NOT find ZLIB\nFailed building wheel for odd", "source-build", "needs ZLIB"),
        ("Please compile with -DUSE_GPU=ON", "cpu-only-build", "-DUSE_GPU=ON"),
        ("eglInitialize() failed\nSegmentation fault (core dumped)", "system-library", "EGL"),
        ("WARNING: No GPU found, use CPU instead", "cpu-only-build", "doctor --fix"),
        ("ImportError: libodd.so.1: cannot open shared object file", "system-library", "usually libodd1;"),
        ("ImportError: libbz2.so.1.0: cannot open shared object file", "system-library", "usually libbz2-1.0;"),
        ("Exception: No encoder models found in saved/", "not-install", "Download all"),
        ("RuntimeError: Unable to open ./landmarks.dat", "not-install", "Download all"),
        ("RuntimeError: this build of Odd does not support CUDA", "cpu-only-build", "GPU build"),
        ("OddError: GPU Device not found.", "cpu-only-build", "finds no GPU"),
        ("Error: Failed to load libcuda.so. Check your paths", "driver-not-loaded", "nvidia-smi"),
        ("ERROR You do not have enough GPU memory for this", "not-install", "batch size"),
        ("gcc: error: /usr/local/cuda-9.0/lib64/libcudart.so: No such file", "missing-cuda-library", "CUDA_HOME"),
        ("RuntimeError: the checkpoint was\nnot found", "not-install", "Download all"),
        ("YOLOv5 Python-3.8.13 torch-1.12.1+cpu CPU", "cpu-only-build", "--backend cuda"),
        ("HTTP error 404 while getting odd-1.0-py3-none-any.whl", "no-wheel", "not on its server"),
        ("FileNotFoundError: 'a.pth'\nRuntimeError: CUDA out of memory", "not-install", "memory ran out"),
    ],
)
def test_an_unknown_error_is_read_by_its_kind_unless_a_known_one_is_there(error, code, said):
    cause = first_cause(error)
    assert (cause.code, said in cause.fix) == (code, True)


@pytest.mark.parametrize(
    "log",
    [
        "Found 0 corrupt images",
        "tensor 'a' cannot be used with preferred buffer type CUDA_Host, using CPU instead\noffloaded 33/33 layers",
        "Downloading exceptiongroup-1.2.2-py3-none-any.whl (16 kB)",
        "Downloaded 5000 images, 0 failed",
        "gcc -Wall -Werror=format-security -c a.c",
        "NCCL INFO NET/Plugin: Failed to find ncclNetPlugin_v8 symbol.",
        "E cusparse: fatal things\nZeroDivisionError: division by zero",
        IN_A_LIBRARY.format("pandas") + "KeyError: 'lable'",
        "/v/site-packages/odd/a.py:2: UserWarning: old\nTraceback\nFile \"train.py\", line 1\nKeyError: 'lr'",
        "Cell In[3], line 2\nAttributeError: 'NoneType' object has no attribute 'shape'",
        "gcc version 12.2, cuDNN version 9.1, 0 errors",
        'File "/work/train.py", line 3\nAttributeError: odd',
        "RTX 5090\nNCCL version 2.26.2+cuda12.2",
        "INFO no module named apex, skipping it",
        "----> 1 from config import settings\nKeyError: 'API_KEY'",
        "INFO:wheel-stub:Testing wheel odd.whl\nSuccessfully installed odd-1.0",
        "RTX 4070, torch 2.6.0+cu124\nUsing CPU threads: 16\nThe encoder is running in CPU mode",
        "RTX 5090\nChecking for CUDA errors... none",
        "GTX 1080\nkernel launch overhead: 5us, max error 0",
        "[OK] ninja is required for building ops, found 1.11",
        "Building wheel for flash-attn (setup.py) ... done",
        "-- Build with CUDA : ON",
        "A100, torch 2.4.0+cpu\nCreated device GPU:0",
        "RTX 5090: kernel launch took 3 us",
        "GPU: 0 loss 0.2",
        "torch.cuda.is_available(): True\ncudnn.benchmark: False",
        "batch size 8 to avoid OOM",
        "Checkpoint last.ckpt not found, training from scratch",
        "It supports Python 3.10 and up",
        "Loaded 2 checkpoints on 1 CUDA device, with 20 GB of memory; driver 550",
        "Using default config.\nLoading model from model.pth\nmissing keys: 0",
        "Using default config. No checkpoint found, training from scratch.",
        "Using default settings. flash-attn is not installed, using sdpa.\nTrain error 0.1",
        "Using CUDA device 0: NVIDIA A100\nMissing logger folder: logs",
        "GPU memory: 12.1 GB / 80 GB. Token indices sequence length exceeds 512",
        "Downloading odd-1.0-py3-none-any.whl (403 kB)\nno errors",
        "RuntimeWarning: greenlet.greenlet size changed, may indicate binary incompatibility",
        "KeyError: 'Task foo is not in the task registry'",
        "ValueError: Login refused. Check that HF_TOKEN=hf_secret is right.",
        "train error 0.1, test error 0.2; model saved",
        "flash-attn is not installed, using sdpa\ntrain error 0.1",
        "SyntaxError: '(' was never closed",
    ],
)
def test_a_healthy_log_or_a_typing_mistake_has_no_cause(log):
    assert first_cause(log) is None


@pytest.mark.parametrize("machine", ["RTX A4000, Intel UHD Graphics", "H200, Radeon Graphics", "my MacBook, an L40S"])
def test_a_machine_with_an_nvidia_gpu_keeps_its_command(machine):
    assert "torch" in first_cause(f"{machine}\nAssertionError: Torch not compiled with CUDA enabled").command


@pytest.mark.parametrize(
    "log",
    [
        IN_A_LIBRARY.format("apex") + "ImportError: cannot import name 'Odd' from 'apex.amp'",
        "ImportError: Please run `pip install apex`",
        "ImportError: first run pip install requirements.txt",
        "ImportError: get it via pip install from source",
        "RuntimeError: oddity is too old",
        "Error: ffmpeg is not installed. Please install ffmpeg to use this package.",
        "Failed building wheel for odd_",
        "No matching distribution found for caf\u00e9",
    ],
)
def test_a_word_that_may_be_a_strangers_package_gets_no_command(log):
    assert first_cause(log).command == ""


@pytest.mark.parametrize(
    "form",
    [
        "https://me:{}@pkgs.invalid/simple",
        "HF_TOKEN={}",
        "'api_key': '{}'",
        "--hf_token {}",
        "WANDB_KEY={}",
        "PGPASSWORD={}",
        "accessToken={}",
        'password="a {} b"',
        "token: {}",
        "Authorization: token {}",
        "Bearer {}",
        "curl -u me:{}",
        "Cookie: id={}",
        "hf_{}",
        "sk-{}",
    ],
)
@pytest.mark.parametrize("error", ["ImportError:", "OSError: 401 Client Error"])
def test_a_secret_is_hidden_wherever_the_evidence_is_cut(error, form):
    secret = form.format("qz9" * 8)
    for padding in ("x" * length for length in range(0, 130, 13)):
        cause = first_cause(f"{secret} {padding} {error} {padding} {secret}")
        assert "qz" not in cause.evidence + cause.fix


def test_a_setting_that_is_named_like_a_secret_is_shown():
    error = "ImportError: use_auth_token=True, pad_token='<pad>', hf_hub_download_with_retries"
    assert first_cause(error).evidence == error


@pytest.mark.parametrize(("file", "cuda"), [("cudart64_101.dll", "10.1"), ("libcublas.so.9.0", "9.0")])
def test_a_library_from_before_the_wheels_is_traced_to_its_toolkit(file, cuda):
    fix = first_cause(f"Error: Could not load dynamic library '{file}'; dlerror: {file} not found").fix
    assert (f"cudatoolkit={cuda}`" in fix, "cupy" in fix) == (True, False)


def test_every_kind_of_error_has_a_cause_and_only_its_own_groups():
    for kind in kinds_of_error():
        assert usual(kind.cause, "meaning") and kind.fix.format(**re.compile(kind.text).groupindex)
        assert re.compile(kind.near) and (kind.install is None or "(?P<name>" in kind.text)


def test_every_situation_has_known_causes_and_a_condition():
    for one in situations():
        assert all(usual(code, "meaning") for code in f"{one.causes} {one.becomes}".split())
        assert (
            one.on
            or one.installing
            or one.building
            or one.has_a_prefix
            or one.pythons
            or not re.search(one.text, "Traceback: an error")
        )
        assert sum(map(bool, (one.fix, one.before_a_command, one.remark))) == 1
        assert re.compile(one.unless) and re.compile(one.installing)


def test_a_bound_without_wheels_for_the_logs_python_names_the_python_that_has_them(index):
    index.add(*(wheels.wheel("numpy", "1.26.4", tag=f"cp{n}-cp{n}-manylinux2014_x86_64") for n in (311, 312)))
    late, early = (first_cause(f"Python 3.{n}.1\nAttributeError: _ARRAY_API not found", index.url) for n in (13, 12))
    assert (late.command, "--python-version 3.12" in late.fix) == ("", True)
    assert early.command == "pip-gpu install 'numpy<2'"


def test_a_command_for_a_notebook_comes_with_its_restart():
    cause = first_cause("<ipython-input-1>\nModuleNotFoundError: No module named 'cv2'")
    assert (cause.command, "restart the runtime" in cause.fix) == ("pip-gpu install opencv-python", True)


@pytest.mark.parametrize(("installed", "command"), [("2.1.0", "pip-gpu install 'numpy<2'"), ("1.26.4", "")])
def test_a_command_that_would_change_nothing_here_is_left_out(venv, tmp_path, installed, command):
    venv.put(wheels.numpy(installed))
    log = tmp_path / "log.txt"
    log.write_text("ValueError: numpy.dtype size changed, may indicate binary incompatibility")
    cause = cli("diagnose", log, "--python", venv.python, "--gpu", "RTX 4090", "--json").json["causes"][0]
    assert (cause["command"] or "") == command


@pytest.mark.parametrize(("installed", "command"), [("0.1", "pip-gpu install einops -U"), ("0.2", "")])
def test_an_upgrade_is_left_out_where_the_newest_release_is_installed(index, venv, tmp_path, installed, command):
    index.add(wheels.wheel("einops", "0.1"), wheels.wheel("einops", "0.2"))
    venv.put(wheels.wheel("einops", installed))
    log = tmp_path / "log.txt"
    log.write_text("RuntimeError: einops is too old")
    cause = cli("diagnose", log, "--python", venv.python, "--gpu", "RTX 4090", "--json").json["causes"][0]
    assert (cause["command"] or "") == command


@pytest.mark.parametrize(
    ("frame", "prefix"),
    [
        ('File "/home/a/my envs/x/lib/python3.11/site-packages/odd/a.py"', "/home/a/my envs/x"),
        (r'File "D:\GPT SoVITS\runtime\lib\site-packages\odd\a.py"', r"D:\GPT SoVITS\runtime"),
        (r"'C:\\app\\venv\\Lib\\site-packages\\odd\\a.py'", r"C:\app\venv"),
        ("G:/Data/venv/lib/site-packages/odd/a.py", "G:/Data/venv"),
        ("python /work/train.py ~/.conda/envs/x/lib64/python3.13t/site-packages/odd/a.py", "~/.conda/envs/x"),
        ('File "/usr/local/lib/python3.11/site-packages/odd/a.py"', None),
        ('File "/home/a/.local/lib/python3.11/site-packages/odd/a.py"', None),
        ('File "/tmp/pip-build-env-x/overlay/lib/python3.11/site-packages/odd/a.py"', None),
        ("Requirement already satisfied: odd in /opt/conda/lib/python3.11/site-packages (1.0)", None),
        ("/opt/run.sh -p secret venv/lib/python3.11/site-packages/odd/a.py", None),
        ("/opt/x/lib/python3.11/site-packages/a.py\n/usr/lib/python3/dist-packages/odd/a.py", None),
        ('File "/home/a/.cache/uv/archive-v0/x/lib/python3.11/site-packages/odd/a.py"', None),
        ('File ".../x/lib/python3.11/site-packages/odd/a.py"', None),
    ],
)
def test_a_command_comes_with_the_environment_that_the_program_ran_in(frame, prefix):
    fix = first_cause(f"{frame}\nModuleNotFoundError: No module named 'cv2'").fix
    assert re.findall(r"Python is in (.*)\. Unless.*\nRun: ", fix) == ([prefix] if prefix else [])


@pytest.mark.parametrize(("folder", "is_named"), [("", False), ("-other", True)])
def test_the_environment_at_hand_is_not_named(venv, tmp_path, folder, is_named):
    log = tmp_path / "log.txt"
    prefix = venv.python.parent.parent
    log.write_text(f"File \"{prefix}{folder}/lib/python3.11/site-packages/odd/a.py\"\nNo module named 'cv2'")
    cause = cli("diagnose", log, "--python", venv.python, "--gpu", "RTX 4090", "--json").json["causes"][0]
    assert ("Python is in" in cause["fix"]) == is_named


@pytest.mark.parametrize(
    ("machine", "code"),
    [
        ("RTX 5000 series", "arch-too-new"),
        ("5090, cuda 12.8", "arch-too-new"),
        ("vLLM on Blackwell", "arch-too-new"),
        ("5090GPU", "arch-too-new"),
        ("5090\u663e\u5361", "arch-too-new"),
        ("\u663e\u5361rtx5070ti", "arch-too-new"),
        ("windows\n3080", "arch-too-new"),
        ("p4d.24xlarge", "arch-too-new"),
        ("NVIDIA 50 series", "arch-too-new"),
        ("faiss, Hopper GPUs", "arch-too-new"),
        ("works on my 3090, but not on V100", "arch-too-old"),
        ("shape (1, 3080, 3080)", "arch-mismatch"),
        ("FP4 is for Blackwell", "arch-mismatch"),
        ("Iteration 4090, CUDA memory 3GB", "arch-mismatch"),
    ],
)
def test_a_gpu_is_known_as_people_name_it(machine, code):
    assert first_cause(f"{machine}\nRuntimeError: CUDA error: no kernel image is available").code == code


@pytest.mark.parametrize(
    ("log", "package"),
    [
        ("Failed building wheel for numba", "numba"),
        ("pip install torch\nerror: Failed to download and build: odd==0.4.0", "odd"),
        ("Couldn't install sd-webui-plug requirement: odd.\nCommand: pip install git+https://a.invalid/b", "odd"),
        ("Collecting numpy\nCollecting odd==0.12.1\nerror: subprocess-exited-with-error", "odd"),
        ("pip install odd>=1.2\npython setup.py bdist_wheel did not run successfully", "odd"),
    ],
)
def test_a_failed_build_is_traced_to_its_package(log, package):
    assert f"was building {package}." in first_cause(log).fix


@pytest.mark.parametrize(
    ("log", "code", "said"),
    [
        ("File \"/src/odd/odd/__init__.py\"\nNo module named 'odd.ops'", "broken-import", "off PYTHONPATH"),
        ("cannot import name 'flux' from 'odd' (/app/odd/__init__.py)", "companion-mismatch", "revision or branch"),
        ("AttributeError: module 'mmcv' has no attribute '__version__'", "broken-import", "bare folder"),
        ("ModuleNotFoundError: No module named 'odd.cli'", "broken-import", "found something named odd"),
        ("ImportError: No module named odd.cli", "missing-package", "own module"),
        ("Mac M1\nFailed building wheel for xformers", "no-wheel", "no build for a Mac"),
        ("win11\nFailed building wheel for mamba-ssm", "no-wheel", "WSL 2"),
        ("RTX 5090\nFlashAttention only supports Ampere GPUs or newer", "arch-too-new", "CUDA 12.8"),
        ("RTX 2080\nFlashAttention only supports Ampere GPUs or newer", "unsupported-feature", "sdpa"),
        ("RTX 5090\nUnknown CUDA arch (10.1) or GPU not supported", "source-build", "TORCH_CUDA_ARCH_LIST"),
        ("----> 2 import odd\nValueError: numpy.dtype size changed", "numpy-abi", "Restart the runtime first"),
        ("apptainer exec a.sif\nAssertionError: CUDA is not available", "driver-not-loaded", "`--nv`"),
        ("Python 3.14.0\nFailed building wheel for odd", "source-build", "so recent a Python"),
        ("import tensorflow.compat.v1 as tf\nImportError: No module named v1", "companion-mismatch", "of tensorflow"),
        (
            "cannot import name 'core' from partially initialized module 'cupy._core' (/src/cupy/_core/__init__.py)",
            "broken-import",
            "from its source folder",
        ),
        ("Vega 64\nTorch is not able to use GPU", "driver-not-loaded", "another maker's"),
        ("AMD 5950X\nTorch is not able to use GPU", "cpu-only-build", "--backend cuda"),
        ("ZLUDA\n[WinError 126] Error loading caffe2_nvrtc.dll", "missing-cuda-library", "HIP SDK"),
        ("RTX 2070\nno kernel image is available", "arch-too-old", "TORCH_CUDA_ARCH_LIST=7.5"),
        ("podman run app\nCUDA is not available", "driver-not-loaded", "nvidia.com/gpu=all"),
        ("conda: command not found\nImportError: No module named torch", "missing-package", "has not activated"),
        ("pip install odd\nNo module named 'torch'", "source-build", "--no-build-isolation"),
        ("import cv2\nno module named 'cv2'", "missing-package", "opencv-python"),
        ("No module named 'azure.storage'", "missing-package", "azure-storage"),
        (
            "INFO: Unable to initialize backend 'rocm': module 'jaxlib.a' has no attribute 'B'",
            "not-install",
            "harmless",
        ),
        ("No module named 'faiss.swigfaiss_avx2'\nCUDA error: invalid device function", "arch-mismatch", "GPU"),
        ("RTX 5090\nRuntimeError: Kernel size can't be greater than actual input size", "not-install", "sizes"),
        ("WARNING: variable name 'lr' is not defined, using default", "not-install", "shows no crash"),
        ("name \u2018PeftModel\u2019 is not defined", "missing-package", "`try`"),
        ("'jax.odd' has no attribute 'Odd'", "companion-mismatch", "release of jax"),
        ("ERROR: THESE PACKAGES DO NOT MATCH THE HASHES", "not-install", "a download failed"),
        ("cannot import name 'Odd' from partially initialized module 'unsloth'", "broken-import", "unsloth.py hides"),
        ("ModuleNotFoundError: No module named 'urllib'", "broken-import", "this Python is incomplete"),
        ("torch 2.1.0+cu118\nTorch is not able to use GPU", "driver-not-loaded", "This torch is a CUDA build"),
        (
            "but torch.cuda.is_available() is False. If you are running on a CPU-only machine, please use torch.load",
            "cpu-only-build",
            "--backend cuda",
        ),
        (
            "/a/site-packages/odd/v/lib/site-packages/torchaudio/lib/a.so: undefined symbol: _ZNK5torch8autograd",
            "companion-mismatch",
            "It fails in torchaudio",
        ),
        (
            "/e/site-packages/xformers/a.py:2: FutureWarning: old\ncannot import name 'odd' from 'diffusers'",
            "companion-mismatch",
            "The code was written for",
        ),
        (
            "Failed to initialize NumPy: No module named 'numpy'\nerror: subprocess-exited-with-error",
            "source-build",
            "wheel",
        ),
        (
            "pip's dependency resolver does not currently take into account all\na 1 requires einops<2, but you have",
            "companion-mismatch",
            "only a warning",
        ),
    ],
)
def test_the_rest_of_a_log_decides_what_its_error_means(log, code, said):
    cause = first_cause(log)
    assert (cause.code, said in cause.fix) == (code, True)


@pytest.mark.parametrize(("tag", "blames_the_mirror"), [("py3-none-any", True), ("cp39-cp39-win_amd64", False)])
def test_a_mirror_is_blamed_for_a_wheel_that_fits_everywhere(index, tag, blames_the_mirror):
    index.add(wheels.wheel("odd", "1.0", tag=tag))
    fix = first_cause("(from versions: none)\nNo matching distribution found for odd", index.url).fix
    assert ("mirror" in fix) == blames_the_mirror


def test_the_python_for_an_unknown_system_has_wheels_on_all(index):
    tags = ("cp310-cp310-manylinux2014_x86_64", "cp311-cp311-manylinux2014_x86_64", "cp310-cp310-win_amd64")
    index.add(*(wheels.wheel("odd", "1.0", tag=tag) for tag in tags))
    assert first_cause("No matching distribution found for odd==1.0", index.url).command.endswith("version 3.10")


@pytest.mark.parametrize(
    ("log", "code", "said"),
    [
        ("No module named 'omnipose'", "missing-package", "install omnipose"),
        ("module 'lib' has no attribute 'X509_V_FLAG_NOTIFY_POLICY'", "companion-mismatch", "-U pyopenssl"),
        ("paddlepaddle-gpu==2.6.0\nPlease use PaddlePaddle with GPU version", "cpu-only-build", "fits your GPU"),
        ("No Module Named 'einops'", "missing-package", "install einops"),
        ("Failed to build odd\nModuleNotFoundError: No module named 'torch'", "source-build", "--no-build-isolation"),
        ("AttributeError: 'NoneType' object has no attribute 'int4WeightExtractionHalf'", "missing-package", "cpm_"),
        ("'NoneType' object has no attribute 'create_execution_context'", "companion-mismatch", "Build the engine"),
        ("No module named 'omni.isaac.core'", "missing-package", "Isaac Sim"),
        ("No module named 'langchain'", "missing-package", "lacks langchain"),
        (
            "Attention mode: xformers is not available\nError occurred when executing Node: name 'odd' is not defined",
            "missing-package",
            "try",
        ),
        ("partially initialized module 'jax' has no attribute 'version'", "broken-import", "jax --force-reinstall"),
        (
            "ImportError: cannot import name 'Odd' from 'timm'\nInstall it with `pip install einops`",
            "companion-mismatch",
            "timm",
        ),
        ("PackageNotFoundError: einops\nError: run `pip install einops>=0.4`", "missing-package", "einops>=0.4"),
        (
            "Failed to import diffusers.models because of this:\n'Odd' object has no attribute 'x'",
            "companion-mismatch",
            "diffusers -U",
        ),
        ("Python 3.7.4\nImportError: numpy.core.multiarray failed to import", "numpy-abi", "no NumPy 2"),
        ("libcusolver.so.9.0: cannot open shared object file", "missing-cuda-library", "cudatoolkit=9.0"),
        ("Cannot load cudnn shared library\n(at ../paddle/phi/cudnn.cc:60)", "missing-cuda-library", "Paddle 2"),
        ("[KeOps] This object was compiled without cuda support", "cpu-only-build", "CUDA_PATH"),
        ("File /env/site-packages/odd/__init__.py:5\n----> 5 a\nKeyError: 1", "broken-import", "odd fails as it is"),
        (
            'File "/env/site-packages/odd/__init__.py", line 1, in <module>\nKeyError: 1',
            "broken-import",
            "odd fails as it is imported",
        ),
    ],
)
def test_a_message_is_read_with_the_names_around_it(log, code, said):
    cause = first_cause(log)
    assert (cause.code, said in cause.fix) == (code, True)


@pytest.mark.parametrize(
    "ending", ["Killed", "slurmstepd: error: Detected 1 oom_kill event", "Abort trap: 6", "webui exited with code 139"]
)
@pytest.mark.parametrize("warning", ["TypedStorage is deprecated", "Only slow 8-bit matmul is supported for your GPU!"])
def test_a_warning_is_harmless_only_where_nothing_has_failed(warning, ending):
    harmless, after_a_failure = first_cause(warning), first_cause(f"{warning}\n{ending}")
    assert harmless.evidence == warning
    assert not after_a_failure or after_a_failure.fix != harmless.fix


@pytest.mark.parametrize(
    "signature",
    [one for one in signatures() if re.match("This \\w+ is harmless|This is only|The install has", one.fix)],
    ids=lambda signature: signature.phrases[0].pieces[0].decode(),
)
def test_no_message_is_called_harmless_before_a_crash(signature):
    message = b" x ".join(signature.phrases[0].pieces).decode()
    assert "crashed" in first_cause(f"{message}\nSegmentation fault (core dumped)").fix


def test_a_secret_in_a_list_of_arguments_is_hidden():
    log = "RuntimeError: CUDA out of memory in ['train', '--password', 'qz9qz9', '--api-key', '--verbose']"
    assert ["qz" in first_cause(log).evidence, "'--verbose'" in first_cause(log).evidence] == [False, True]


@pytest.mark.parametrize(
    "before",
    [
        "Collecting environment information...",
        "Collecting einops\nCollecting git+https://example.invalid/odd.git",
        "Collecting einops\nSuccessfully installed einops-0.8",
        "pip install einops odd",
    ],
)
def test_a_failed_build_is_not_laid_on_a_package_that_came_before(before):
    log = f"{before}\nerror: metadata-generation-failed\npip install pip"
    assert "was building" not in first_cause(log).fix


def test_the_next_line_is_not_taken_for_the_name_of_a_missing_file():
    log = "fatal error: cuda_runtime.h: No such file or directory\nninja: build stopped: subcommand failed."
    assert "It needs nvcc" in first_cause(log).fix


@pytest.mark.parametrize(
    ("log", "said"),
    [
        ("ImportError: libcusparse.so.12: cannot open shared object file", "wheel nvidia-cusparse, with the suffix"),
        ("vllm 0.9\ntorch.OutOfMemoryError: CUDA out of memory", "--max-model-len"),
        ("Python 3.8.10\nRuntimeError: einops is too old", "need Python 3.10"),
        ("No module named 'deepspeed'", "may ignore it"),
        ("Getting requirements to build wheel ... error\nNo module named 'numpy'", "which has no numpy"),
        ("NotImplementedError: TIMM Version must be >= 0.9.10 and < 1.0.0 (breaking)", "'timm<1.0.0'"),
        ("Expected `transformers==4.40.1` but got `transformers==4.46.3`", "install transformers==4.40.1"),
        (
            "Model was trained with torch 1.10.0+cu102, yours is 2.1.2+cu121.\n"
            "libcudnn_ops_infer.so.8: cannot open shared object file",
            "install torch==2.1.2",
        ),
        ("RTX-5090D\nCUDA error: no kernel image is available for execution on the device", "torch>=2.7"),
        ("/home/u/.local/bin/torchrun\nModuleNotFoundError: No module named 'peft'", "starts another Python"),
        ("NixOS\nRuntimeError: CUDA unknown error", "nvidia_uvm"),
        ("RTX 4090\nUsing device: cpu", "runs on the CPU beside a GPU"),
        ("CUDA driver version is insufficient for CUDA runtime version /lmdeploy/src/a.h:1", "update the driver"),
    ],
)
def test_advice_takes_in_what_else_the_log_shows(log, said):
    assert said in first_cause(log).fix


def test_a_harmless_line_is_not_read_by_its_subject():
    line = "E0000 cuda_dnn.cc:8579] Unable to register cuDNN factory: Attempting to register factory"
    assert "harmless" in first_cause(line).fix
    assert first_cause(f"{line}\nOddError: no") is None


@pytest.mark.parametrize(
    ("log", "unsaid"),
    [
        (
            "Failed to build installable wheels for some pyproject.toml based projects\nNo module named 'torch._utils'",
            "has no torch",
        ),
        ("ModuleNotFoundError: No module named 'triton_kernels'", "triton-windows"),
        ("Unable to load any of {libcudnn_engines_precompiled.so.9}", "ctranslate2"),
        ("APEX normalization not installed\nDLL load failed while importing _C: not found", "apex"),
        ("entry point ?Error@c10@@ could not be located in the dynamic link library python_embeded\\a.pyd", "headers"),
        ('[WinError 126] Error loading "C:\\local-packages\\Python311\\site-packages\\odd\\a.dll"', "Python311"),
        (
            "RTX 4090\nvoid sum_kernel(Op r)\nnvrtc: error: invalid value for --gpu-architecture",
            "`pip-gpu install PATH`",
        ),
    ],
)
def test_words_that_only_look_like_a_clue_do_not_steer_the_advice(log, unsaid):
    cause = first_cause(log)
    assert not cause or unsaid not in cause.fix
