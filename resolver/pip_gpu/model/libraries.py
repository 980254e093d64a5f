"""The names of the library wheels that frameworks bring along."""

from __future__ import annotations

import re
from typing import NamedTuple

TOOLKIT_PACKAGE = "cuda-toolkit"  # NVIDIA's distribution that pins a matching set of them

# Their versions belong to a framework's build. nvidia-ml-py and the like are ordinary packages.
_LIBRARY = re.compile(
    r"nvidia-(cublas|cuda-[a-z]+|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx|nvvm|npp|nvjpeg)"
    r"(-cu[0-9]+)?|cuda-(toolkit|bindings)|(pytorch-)?triton(-rocm|-xpu)?"
)


_SHARED_LIBRARY = re.compile(
    r"(?:lib)?(cudart|cublas|cudnn|cufft|cupti|curand|cusolver|cusparse(?!Lt)|nccl|npp|nvJitLink|nvjpeg|nvrtc|nvToolsExt)"
    r"[A-Za-z_-]*(?:\.so\.|64_)([0-9]{1,2})"
)
# Their wheels for all CUDA majors have a suffix, and own the same files.
ONE_PER_ENVIRONMENT = frozenset({"cudnn", "nccl"})
# A package that needs only these can have them from a second CUDA major, beside a framework's own.
SECOND_MAJOR = frozenset({"cudart", "cublas"})
NOT_IN_TORCH = frozenset({"npp", "nvjpeg"})  # it brings the others, and loads them for its extensions
_FOLDERS = {"cudart": "cuda_runtime", "cupti": "cuda_cupti", "nvrtc": "cuda_nvrtc"}
_OWN_MAJORS = {"cufft": 12, "curand": 10, "cusolver": 12, "cusparse": 12}
OWN_FOLDER_FROM = 13  # the wheels of earlier CUDA majors overwrite each other's files


class SharedLibrary(NamedTuple):
    """A CUDA library that comes as a wheel."""

    name: str  # as in the matrix's `library_names`
    major: int  # its own, which need not be CUDA's


def shared_library(file_name: str) -> SharedLibrary | None:
    """Return the library that a file such as libcublasLt.so.12 or cudnn_ops64_9.dll belongs to."""
    match = _SHARED_LIBRARY.match(file_name)
    return SharedLibrary(match[1].replace("ToolsExt", "tx").lower(), int(match[2])) if match else None


def file_name_of(library: str, cuda_major: int) -> str:
    """Name a library's file on Linux. Some libraries have majors of their own, which matter from CUDA 13 on."""
    return f"lib{library}.so.{_OWN_MAJORS.get(library, cuda_major) if cuda_major >= OWN_FOLDER_FROM else cuda_major}"


def wheel_folder(library: str) -> str:
    """Name a library's folder under `nvidia`, in the wheels before CUDA 13."""
    return _FOLDERS.get(library, library)


def is_library(name: str) -> bool:
    """Tell whether a canonical name is that of a CUDA library wheel, or of Triton."""
    return bool(_LIBRARY.fullmatch(name))


def without_cuda_suffix(name: str) -> str:
    """Drop the suffix: nvidia-cudnn, for nvidia-cudnn-cu12."""
    return re.sub(r"-cu[0-9]+$", "", name)
