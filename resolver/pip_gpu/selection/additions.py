"""What chosen builds need and do not declare: the requirements that their rules add, and the CUDA library wheels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from pip_gpu.cuda import Numbers, dotted
from pip_gpu.matrix.libraries import TOOLKIT_PACKAGE
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.goal import Goal
from pip_gpu.selection.model import Choice

_VERSIONED_AS_CUDA = ("cudart", "nvrtc")  # NVRTC compiles with the runtime's headers, so these two must share a minor


class LibraryPins(NamedTuple):
    """The CUDA library wheels to ask a resolver for."""

    cuda: Numbers = ()
    requirements: tuple[str, ...] = ()
    ceilings: tuple[str, ...] = ()


def filled_in(template: str, choice: Choice) -> str:
    """A requirement from a rule, for one choice."""
    return template.replace("{version}", str(choice.build.version)).replace("{major}", dotted(choice.cuda[:1]))


def from_rules(choices: Sequence[Choice], effect: str) -> tuple[str, ...]:
    """All that the choices' rules list under one effect, such as `constraints`."""
    texts = (filled_in(text, choice) for choice in choices for rule in choice.rules for text in getattr(rule, effect))
    return tuple(dict.fromkeys(texts))


def library_pins(choices: Sequence[Choice], goal: Goal, as_a_set: bool = True) -> LibraryPins:
    """The libraries under the choices. Those that a framework pins are left to it.

    The others come `as_a_set`, through cuda-toolkit, or else one by one, in any version that a resolver finds.
    """
    supplied = [choice for choice in choices if choice.libraries == "wheels"]
    if not supplied:
        return LibraryPins()
    matrix, cuda = goal.profile.matrix, supplied[0].cuda
    brought, brought_cuda = _brought(choices)
    requested = {line.name for line in goal.others}
    requirements, in_the_set = [], []
    for name in _needed(supplied, matrix):
        wheel = matrix.library_wheel(name, cuda[0])
        if name in brought or not as_a_set:
            requirements.append(wheel + _same_minor(name, brought_cuda or cuda))
        elif wheel not in requested:
            in_the_set.append(name)
    if in_the_set:
        requirements.insert(0, f"{TOOLKIT_PACKAGE}[{','.join(in_the_set)}]=={dotted(cuda)}.*")
    return LibraryPins(cuda, tuple(requirements), _ceilings(cuda, brought, matrix))


def _needed(choices: Sequence[Choice], matrix: Matrix) -> list[str]:
    return sorted({name for choice in choices for name in matrix.frameworks[choice.build.framework].libraries})


def _ceilings(cuda: Numbers, brought: set[str], matrix: Matrix) -> tuple[str, ...]:
    """cuSOLVER and cuSPARSE ask for any nvJitLink, which would be the newest."""
    if cuda < (12,) or "nvjitlink" in brought:
        return ()
    return (f"{matrix.library_wheel('nvjitlink', cuda[0])}=={dotted(cuda)}.*",)


def _brought(choices: Sequence[Choice]) -> tuple[set[str], Numbers]:
    """The libraries that the choices' own requirements name, and the CUDA of the first choice that names any."""
    names: set[str] = set()
    cuda: Numbers = ()
    for choice in choices:
        names.update(choice.build.brings if choice.libraries == "own" else (), from_rules([choice], "brings"))
        cuda = cuda or (choice.cuda if names else ())
    return names, cuda


def _same_minor(library: str, cuda: Numbers) -> str:
    return f"=={dotted(cuda)}.*" if library in _VERSIONED_AS_CUDA else ""
