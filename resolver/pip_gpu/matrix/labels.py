"""What the local label of a wheel's version says about its build. Every publisher spells it in its own way."""

from __future__ import annotations

import re
from typing import NamedTuple

from pip_gpu.model.cuda import Numbers

_CUDA = re.compile(r"cu(?:da)?\.?(1[0-9])(?:\.?([0-9]))?(?![0-9])")
_TORCH = re.compile(r"torch\.?([12])\.([0-9]+)|pt([12])([0-9]{1,2})(?![0-9])")
_CONTAINER = re.compile(r"(?:torch|\bnv)\.?(2[0-9])\.([0-9]{1,2})(?![0-9])")
_CXX11_ABI = re.compile(r"cxx11\.?abi\.?(true|false)")


class Label(NamedTuple):
    """Each part is empty where the label does not say."""

    cuda: Numbers = ()  # (12, 8), or (12,)
    torch: Numbers = ()  # a minor
    cxx11_abi: bool | None = None
    container: Numbers = ()  # the year and the month of NVIDIA's PyTorch image that it is built in
    other_backend: bool = False  # it is for the CPU, or for another vendor's GPUs

    @property
    def names_a_build(self) -> bool:
        """Whether it says anything. `+git1a2b` does not."""
        return self != Label()


def read_label(label: str) -> Label:
    """Read cu126, cu12torch2.8cxx11abiTRUE, pt29cu128 or cu.13.0.torch.2.11."""
    label = label.lower()
    abi = _CXX11_ABI.search(label)
    return Label(
        cuda=_numbers(_CUDA.search(label)),
        torch=_numbers(_TORCH.search(label)),
        cxx11_abi=abi[1] == "true" if abi else None,
        container=_numbers(_CONTAINER.search(label)),
        other_backend=bool(re.search("cpu|rocm|xpu", label)),
    )


def _numbers(match: re.Match[str] | None) -> Numbers:
    return tuple(int(part) for part in match.groups() if part) if match else ()
