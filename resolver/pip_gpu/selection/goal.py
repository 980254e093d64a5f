"""What a selection must find: which frameworks, for which kind of processor."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pip_gpu.compat.profile import TargetProfile
from pip_gpu.cuda import Numbers
from pip_gpu.errors import NoFitError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import VENDORS, Target, vendor_of
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.requirements import FrameworkRequirement, cuda_pins, framework_requirements, is_planned

_NO_GPU_ADVICE = (
    "Name the GPU to install for with --gpu (as in --gpu t4; in a Dockerfile, ARG PIP_GPU_GPU), "
    "or accept CPU builds with --allow-cpu."
)


class Goal(NamedTuple):
    """A request, sorted and interpreted."""

    profile: TargetProfile
    frameworks: Mapping[str, FrameworkRequirement]
    others: tuple[RequirementLine, ...]  # the requirements that pass through
    cuda_pins: Mapping[int, SpecifierSet]  # the CUDA that those allow, by major
    backend: str  # the exact one that is forced
    toolkit: Numbers  # the system toolkit that is forced

    @property
    def cpu(self) -> bool:
        """Whether CPU builds are wanted."""
        return not self.profile.vendor


def read_goal(given: SelectionInput, joining: Sequence[RequirementLine] = ()) -> Goal:
    """`joining` are further frameworks to plan. Raises NoFitError where there is no GPU to plan for."""
    request, matrix = given.request, given.matrix
    lines = [*request.lines, *given.dependencies, *joining]
    wanted = framework_requirements(lines, [*request.constraints, *given.installed_constraints], matrix)
    frameworks = {name: one._replace(preferred=request.preferred.get(name)) for name, one in wanted.items()}
    vendor = _vendor(request, given.target, needs_gpu=bool(frameworks))
    if not vendor:
        frameworks = _for_cpu(frameworks, lines, matrix)
    others = tuple(
        line for line in request.lines if not is_planned(line, matrix) or matrix.family(line.name) not in frameworks
    )
    is_exact = re.search("[0-9]", request.backend) or not vendor
    profile = TargetProfile.of(given.target, matrix, vendor)
    return Goal(profile, frameworks, others, cuda_pins(others), request.backend if is_exact else "", request.toolkit)


def _vendor(request: Request, target: Target, needs_gpu: bool) -> str:
    """Whose GPUs to choose builds for; empty for the CPU. That is never taken unless the user says so."""
    if request.backend == "cpu":
        return ""
    if not request.backend and not _has_usable_gpu(target):
        if request.allow_cpu:
            return ""
        if needs_gpu and not request.toolkit_is_named:
            problem = target.hosts[0].problem
            raise NoFitError(problem.message if problem else "No GPU was found.", _NO_GPU_ADVICE)
    vendor = vendor_of(request.backend) or target.vendor or "nvidia"
    if target.vendor not in ("", vendor):
        name = VENDORS[vendor].name
        raise NoFitError(f"--backend {request.backend} is for {name} GPUs, and the target has {target.gpus[0]}.")
    return vendor


def _has_usable_gpu(target: Target) -> bool:
    return bool(target.gpus) and not any(h.problem and h.problem.code == "no-gpu-access" for h in target.hosts)


def _for_cpu(
    frameworks: Mapping[str, FrameworkRequirement], lines: Sequence[RequirementLine], matrix: Matrix
) -> dict[str, FrameworkRequirement]:
    """The frameworks that still have a build to choose."""
    named = {matrix.family(line.name) for line in lines}
    kept = {}
    for name, requirement in frameworks.items():
        framework = matrix.frameworks[name]
        plain_package_will_do = framework.runs_on_cpu and framework.libraries  # we would only add its GPU parts
        only_for_a_gpu = not framework.runs_on_cpu and name not in named  # as CuPy is under Chainer
        if not plain_package_will_do and not only_for_a_gpu:
            kept[name] = requirement
    return kept
