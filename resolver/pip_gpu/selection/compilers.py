"""Which CUDA a source package can be compiled with, and where its nvcc comes from."""

from __future__ import annotations

from pip_gpu.machines.model import SystemToolkit
from pip_gpu.model.cuda import Code, Numbers, Support
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.rules.source import NVCC_WHEELS_FROM, Compiler
from pip_gpu.selection.model import Choice, SelectionInput

_OLDEST_MAJOR = 9  # that any torch is built for


def cuda_to_build_with(profile: TargetProfile) -> list[Numbers]:
    """List each CUDA major that can serve the GPUs, newest first, in its oldest release that serves them best.

    What is compiled with that runs on the libraries of any later release.
    """
    found = []
    for major in range(profile.matrix.toolkits[-1].version[0], _OLDEST_MAJOR - 1, -1):
        releases = [toolkit.version for toolkit in profile.matrix.toolkits if toolkit.version[0] == major]
        best = max(releases, key=lambda cuda: _support(cuda, profile))
        if _support(best, profile):
            found.append(best)
    return found


def _support(cuda: Numbers, profile: TargetProfile) -> Support:
    targets = profile.matrix.toolkit(cuda).targets
    return min((Code(targets, targets).support(gpu, cuda) for gpu in profile.gpus), default=Support.NATIVE)


def compiler_for(cuda: Numbers, inputs: SelectionInput, profile: TargetProfile) -> Compiler:
    """Take the user's CUDA_HOME; else NVIDIA's wheels, which match torch exactly; else a toolkit of that major."""
    found = inputs.compilers
    toolkit = toolkit_for(cuda, inputs, profile)
    if found and found.cuda_home:
        version = next((one.version for one in found.toolkits()), cuda)
        return Compiler(version, home=found.cuda_home, is_lacking=not toolkit)
    if cuda[0] >= NVCC_WHEELS_FROM and (not found or found.wheels) and not (toolkit and inputs.request.toolkit):
        return Compiler(cuda, is_in_wheels=True)
    if toolkit:
        return Compiler(toolkit.version, home=toolkit.path or "")
    return Compiler(cuda, is_lacking=bool(found))


def toolkit_for(cuda: Numbers, inputs: SelectionInput, profile: TargetProfile) -> SystemToolkit | None:
    """Return the best of this machine's that have the same major."""
    toolkits = [one for one in (inputs.compilers.toolkits() if inputs.compilers else ()) if one.version[0] == cuda[0]]
    return max(toolkits, key=lambda one: (_support(one.version, profile), one.version == cuda), default=None)


def lacks_compiler(choice: Choice, inputs: SelectionInput, profile: TargetProfile) -> bool:
    """Tell whether it is to be compiled with an nvcc that cannot be had."""
    return bool(choice.candidate.recipe and choice.cuda and compiler_for(choice.cuda, inputs, profile).is_lacking)
