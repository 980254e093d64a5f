"""A build from source, as a plan lays it down: against which torch, with which compiler, and for which GPUs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.credentials import strip_credentials
from pip_gpu.inputs.lines import RequirementLine, parse_requirements
from pip_gpu.model.cuda import Arch, Code, Numbers, Support, dotted
from pip_gpu.model.facts import Recipe

NVCC_WHEEL = "nvidia-cuda-nvcc"
NVCC_WHEELS_FROM = 13  # the CUDA major. The wheel of that name for CUDA 12 has no nvcc in it


class Compiler(NamedTuple):
    """The nvcc for a build."""

    cuda: Numbers
    is_in_wheels: bool = False
    home: str = ""  # the toolkit's folder, where it is on this machine
    is_lacking: bool = False  # this machine has none that suits, or CUDA_HOME names one that does not

    def __str__(self) -> str:
        place = "NVIDIA's wheels" if self.is_in_wheels else self.home or "a CUDA toolkit"
        return f"nvcc {dotted(self.cuda)} from {place}"

    @property
    def wheels(self) -> list[str]:
        """Its parts must be of one minor, and do not say so themselves. The headers' numbers may lag behind."""
        if not self.is_in_wheels:
            return []
        parts = (NVCC_WHEEL, "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime")
        headers = ("nvidia-cuda-cccl", "nvidia-cuda-profiler-api", "nvidia-nvml-dev")  # as any toolkit has
        major, minor = self.cuda
        of_this_minor = (f"{name}=={major}.{minor}.*" for name in parts)
        return [*of_this_minor, *(f"{name}>={major},<{major}.{minor + 1}" for name in headers)]


class SourceBuild(NamedTuple):
    """One package to compile."""

    name: str
    version: Version
    recipe: Recipe
    line: RequirementLine  # as it was asked for; or else its name and version
    why: str  # there is no wheel
    torch: str  # the version with its backend; empty if it is not built against torch
    compiler: Compiler | None  # None where no code for NVIDIA's GPUs is compiled
    code: Code  # to compile
    variables: Mapping[str, str]
    requires: tuple[str, ...]  # to build it
    job_memory: int  # gigabytes
    gcc: range  # the majors that can compile it
    cuda: Numbers  # that an nvcc for it should have: its torch's, if it has one
    accepted: bool = False  # it is taken even if the result cannot run

    def __str__(self) -> str:
        against = f" against torch {self.torch}" if self.torch else ""
        how = f" for {self.code}, with {self.compiler}" if self.compiler else ""
        return f"{self.name} {self.version} from source{against}{how}"

    @property
    def must_have_gpu_code(self) -> bool:
        """Whether a result without any is a failure."""
        return bool(self.compiler) and self.recipe.has_kernels and not self.accepted

    @property
    def tools(self) -> list[str]:
        """Its `requires`, less torch, which is there already, and less a bare name that also stands with bounds."""
        needs = [need for need in parse_requirements(self.requires) if canonicalize_name(need.name) != "torch"]
        bounded = {need.name for need in needs if str(need) != need.name and not need.marker}
        return [str(need) for need in needs if str(need) not in bounded]

    def to_json(self) -> dict[str, Any]:
        """Return its entry among a plan's `builds`."""
        compiler = self.compiler
        return {
            "name": self.name,
            "version": str(self.version),
            "url": strip_credentials(self.line.url) or None,
            "editable": self.line.editable,
            "reason": self.why,
            "torch": self.torch or None,
            "cuda": dotted(compiler.cuda) if compiler else None,
            "compiler": compiler and ("wheels" if compiler.is_in_wheels else compiler.home or "toolkit"),
            "architectures": str(self.code).split(),
            "variables": dict(self.variables),
            "build_requires": self.tools,
        }


def code_for(gpus: Iterable[Numbers], targets: Collection[Arch], cuda: Numbers) -> Code:
    """Choose the fewest of a compiler's `targets` that serve some GPUs. One that is newer than all gets PTX."""
    sass, ptx = set(), set()
    for gpu in gpus:
        native = [arch for arch in targets if Code((arch,)).support(gpu, cuda) is Support.NATIVE]
        older = [arch for arch in targets if arch.capability < gpu]
        if native:
            sass.add(max(native))
        elif older:
            ptx.add(max(older))
    return Code(tuple(sorted(sass | ptx)), tuple(sorted(ptx)))


def torch_arch_list(code: Code) -> str:
    """Spell some code as TORCH_CUDA_ARCH_LIST does: 8.6;9.0+PTX."""
    return ";".join(f"{dotted(arch.capability)}{'+PTX' if arch in code.ptx else ''}" for arch in code.sass)


def cmake_architectures(code: Code) -> str:
    """Spell some code as CMake does: 86-real;90."""
    return ";".join(str(arch) if arch in code.ptx else f"{arch}-real" for arch in code.sass)


def how_to_get_nvcc(cuda: Numbers, with_libraries: bool) -> str:
    """Return the commands that install a toolkit.

    An extension of torch finds the libraries' headers in torch's wheels.
    """
    version = dotted(cuda)
    if cuda < (11, 3):
        return f"Get CUDA {version} from https://developer.nvidia.com/cuda-toolkit-archive, and set CUDA_HOME to it."
    parts = ["cuda-cudart-dev", "cuda-cccl", *(["cuda-libraries-dev"] if with_libraries else [])]
    if cuda < (12,):
        conda = f"-c nvidia/label/cuda-{version}.0 cuda-nvcc {' '.join(parts)}"
    else:
        conda = f"-c conda-forge cuda-version={version} cuda-nvcc-impl {' '.join(parts)}"
    apt = f"cuda-{'toolkit' if with_libraries else 'minimal-build'}-{cuda[0]}-{cuda[1]}"
    return (
        f"Get it with conda or mamba, which need no root:\n"
        f"conda create -y -p ~/cuda-{version} {conda} && export CUDA_HOME=~/cuda-{version}\n"
        f"Or, from NVIDIA's apt repository: apt-get install {apt}"
    )
