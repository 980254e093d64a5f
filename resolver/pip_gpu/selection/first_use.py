"""The compiler for the packages that compile their kernels when they are first used."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.requirements import Requirement

from pip_gpu.model.cuda import Numbers
from pip_gpu.rules.source import how_to_get_nvcc
from pip_gpu.selection.compilers import compiler_for, toolkit_for
from pip_gpu.selection.model import Choice, Toolchain
from pip_gpu.selection.search import Selection


def _users(selection: Selection) -> list[Choice]:
    return [choice for choice in selection.choices or () if choice.candidate.runs_nvcc]


def _torchs_cuda(selection: Selection) -> Numbers:
    return next((choice.cuda for choice in selection.choices or () if choice.candidate.family == "torch"), ())


def _is_on_linux(selection: Selection) -> bool:
    return (selection.inputs.target.platform or "").startswith("linux")


def compiler_wheels(selection: Selection) -> tuple[str, ...]:
    """List the requirements that make up an nvcc for torch's CUDA, if one is needed and exists as wheels."""
    cuda, profile = _torchs_cuda(selection), selection.goal.profile
    if not (_users(selection) and cuda and _is_on_linux(selection)):
        return ()
    wheels = compiler_for(cuda, selection.inputs, profile).wheels
    # Kernels that draw random numbers include cuRAND's headers, which not every torch brings.
    return (*wheels, profile.matrix.library_wheel("curand", cuda[0])) if wheels else ()


def toolchains(selection: Selection, wheels: Sequence[str]) -> Iterator[Toolchain]:
    """Describe the tools of each such package."""
    cuda, names = _torchs_cuda(selection), tuple(Requirement(text).name for text in wheels)
    for choice in _users(selection) if cuda and _is_on_linux(selection) else ():
        extension = selection.inputs.matrix.frameworks[choice.candidate.family]
        yield Toolchain(choice.candidate.name, extension.imports, cuda[0], names)


def first_use_notices(selection: Selection) -> Iterator[str]:
    """Warn of those packages, where no wheels bring an nvcc, unless this machine has the one that they need."""
    users, cuda = _users(selection), _torchs_cuda(selection)
    if users and cuda and not toolkit_for(cuda, selection.inputs, selection.goal.profile):
        names = " and ".join(choice.candidate.name for choice in users)
        lack = "which this machine lacks" if selection.inputs.compilers else "on the machine that runs it"
        losses = [rule.without for one in users for rule in one.rules if rule.nvcc_at_first_use and rule.without]
        yield (
            f"The kernels of {names} are compiled at first use. That takes a C++ compiler, and the nvcc "
            f"of CUDA {cuda[0]}, {lack}. {''.join(f'Without it, {loss}. ' for loss in losses)}"
            f"{how_to_get_nvcc(cuda, with_libraries=True)}"
        )
