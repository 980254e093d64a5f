"""The names of the library wheels that frameworks bring along."""

from __future__ import annotations

import re

TOOLKIT_PACKAGE = "cuda-toolkit"  # NVIDIA's distribution that pins a matching set of them

# Their versions belong to a framework's build. nvidia-ml-py and the like are ordinary packages.
_LIBRARY = re.compile(
    r"nvidia-(cublas|cuda-[a-z]+|cudnn|cufft|cufile|curand|cusolver|cusparse(lt)?|nccl|nvjitlink|nvshmem|nvtx|nvvm)"
    r"(-cu[0-9]+)?|cuda-(toolkit|bindings)|(pytorch-)?triton(-rocm|-xpu)?"
)


def is_library(name: str) -> bool:
    """Whether a canonical name is that of a CUDA library wheel, or of Triton."""
    return bool(_LIBRARY.fullmatch(name))


def without_cuda_suffix(name: str) -> str:
    """nvidia-cudnn, for nvidia-cudnn-cu12."""
    return re.sub(r"-cu[0-9]+$", "", name)
