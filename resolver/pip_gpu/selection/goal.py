"""What a selection must find: which frameworks, for which kind of processor."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pip_gpu.errors import NoFitError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import VENDORS, Target, vendor_of
from pip_gpu.machines.target import by_problem
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import Numbers
from pip_gpu.model.libraries import SECOND_MAJOR, is_library, without_cuda_suffix
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.requirements import (
    FrameworkRequirement,
    cuda_pins,
    framework_requirements,
    is_planned,
    pinned_cuda,
)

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

    required: frozenset[str] = frozenset()  # the other frameworks are in play only if a chosen extension needs them
    named: tuple[str, ...] = ()  # the extensions that the user asked for, in that order
    accepted: frozenset[str] = frozenset()
    allow_cpu: bool = False

    @property
    def cpu(self) -> bool:
        """Whether CPU builds are wanted."""
        return not self.profile.vendor

    def terms_for(self, name: str) -> Hashable:
        """Return all of it that bears on the builds of one package, but for the target."""
        forced = (
            self.backend,
            self.toolkit,
            tuple(self.cuda_pins.items()),
            bool(self.cuda_pins) and self.pins_only_second_major,
        )
        asked = self.frameworks[name], name in self.named, name in self.accepted
        return *forced, *asked, self.profile.vendor, self.profile.needs, self.allow_cpu

    @property
    def pins_only_second_major(self) -> bool:
        """Whether the requested CUDA libraries are all such as can stand beside those of another major."""
        names = {without_cuda_suffix(line.name) for line in self.others if pinned_cuda(line)}
        return names <= {self.profile.matrix.library_names[library] for library in SECOND_MAJOR}


def read_goal(inputs: SelectionInput, joining: Sequence[RequirementLine] = ()) -> Goal:
    """Interpret a request, with any `joining` frameworks. Raises NoFitError where there is no GPU to plan for."""
    request, matrix = inputs.request, inputs.matrix
    lines = [*request.lines, *inputs.dependencies, *joining]
    constraints = [*request.constraints, *inputs.installed_constraints]
    wanted = framework_requirements(lines, constraints, matrix)
    wanted = {name: one for name, one in wanted.items() if _has_builds(name, one, inputs)}
    brought = framework_requirements(map(RequirementLine, _brought_by(wanted, inputs)), constraints, matrix)
    needs_gpu = any(map(matrix.is_framework, (*wanted, *brought)))
    vendor = _vendor(request, inputs.target, needs_gpu)
    frameworks = {name: one._replace(preferred=inputs.nearest_to(name)) for name, one in {**brought, **wanted}.items()}
    if not vendor:
        frameworks = _for_cpu(frameworks, lines, matrix)
    if vendor != "nvidia" or not (inputs.target.gpus or needs_gpu or request.backend):
        frameworks = {name: one for name, one in frameworks.items() if _matters_without_cuda(name, inputs)}
    required = frozenset(wanted.keys() & frameworks.keys())
    planned = [line for line in request.lines if is_planned(line, matrix) and matrix.family(line.name) in required]
    others = tuple(line for line in request.lines if line not in planned)
    extensions = (line.name for line in planned if matrix.is_extension(line.name))
    leading = (name for name in extensions if not (is_library(name) and "torch" in frameworks))  # Triton follows torch
    named = tuple(dict.fromkeys(map(matrix.family, leading)))
    is_exact = re.search("[0-9]", request.backend) or not vendor
    return Goal(
        profile=replace(TargetProfile.of(inputs.target, matrix, vendor), needs=request.needs),
        frameworks=frameworks,
        others=others,
        cuda_pins=cuda_pins(others),
        backend=request.backend if is_exact else "",
        toolkit=request.toolkit,
        required=required,
        named=named,
        accepted=frozenset(map(matrix.family, request.accepted)),
        allow_cpu=request.allow_cpu,
    )


def _builds(name: str, inputs: SelectionInput) -> list[Candidate]:
    return inputs.matrix.builds(inputs.matrix.frameworks[name], inputs.target.platform or "")


def _has_builds(name: str, asked: FrameworkRequirement, inputs: SelectionInput) -> bool:
    """Tell whether a package has builds to choose from.

    An extension passes through, as any other package does, where none of the releases asked for has a row.
    """
    if not inputs.matrix.is_extension(name):
        return True
    return any(not asked.mismatch(build) and (build.url or not asked.url) for build in _builds(name, inputs))


def _brought_by(wanted: Mapping[str, FrameworkRequirement], inputs: SelectionInput) -> set[str]:
    """Return the further packages of the matrix that any release of the wanted extensions needs."""
    matrix, found = inputs.matrix, set(wanted)
    pending = list(filter(matrix.is_extension, wanted))
    while pending:
        name = pending.pop()
        asked = wanted.get(name, FrameworkRequirement())
        needs = (need for build in _builds(name, inputs) if not asked.mismatch(build) for need in build.partners)
        new = {matrix.family(need.name) for need in needs if matrix.owner(need.name)} - found
        found |= new
        pending += filter(matrix.is_extension, new)
    return found - set(wanted)


def _matters_without_cuda(name: str, inputs: SelectionInput) -> bool:
    """Tell whether a package has a say without an NVIDIA GPU. An extension does only if it needs the right torch."""
    framework = inputs.matrix.frameworks[name]
    if not framework.extension:
        return True
    return not framework.is_optional and any(build.facts.tied_to for build in _builds(name, inputs))


def _why_no_gpu(target: Target) -> str:
    if nodes := by_problem((*target.hosts, *target.left_out)):
        return "\n".join(f"{names}: {problem.message}" for problem, names in nodes.items())
    problem = target.hosts[0].problem
    return problem.message if problem else "No GPU was found."


def _vendor(request: Request, target: Target, needs_gpu: bool) -> str:
    """Tell whose GPUs to choose builds for; empty for the CPU. That is never taken unless the user says so."""
    if request.backend == "cpu":
        return ""
    if not request.backend and not _has_usable_gpu(target):
        if request.allow_cpu:
            return ""
        if needs_gpu and not request.toolkit_is_named:
            raise NoFitError(_why_no_gpu(target), _NO_GPU_ADVICE)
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
    """Return the frameworks that still have a build to choose."""
    named = {matrix.family(line.name) for line in lines}
    kept = {}
    for name, requirement in frameworks.items():
        framework = matrix.frameworks[name]
        plain_package_will_do = framework.runs_on_cpu and framework.libraries  # we would only add its GPU parts
        only_for_a_gpu = not framework.runs_on_cpu and name not in named  # as CuPy is under Chainer
        if framework.extension or not (plain_package_will_do or only_for_a_gpu):
            kept[name] = requirement
    return kept
