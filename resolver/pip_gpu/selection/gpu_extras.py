"""Giving a plain name its GPU build, where the package has that as an extra."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from pip_gpu.errors import NoFitError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import vendor_of
from pip_gpu.matrix.packages import GpuExtra
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.selection.compilers import cuda_to_build_with
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.offline import select_offline


def with_gpu_extras(inputs: SelectionInput) -> Request:
    """Add the extra that fits to each line that has none. Raises NoFitError for one that was named and cannot run."""
    request = inputs.request
    lines, notes = [], []
    for line in request.lines:
        extras = inputs.matrix.package(line.name).gpu_extras
        named = [extra for extra in extras if extra.name in line.extras]
        fitting = _fitting(line, inputs) if extras else []
        better = replace(line, extras=tuple(sorted({*line.extras, fitting[0].name}))) if fitting else line
        if named:
            _refuse_unfit(line, named, fitting, inputs)
        elif fitting and (request.hashed or (request.is_frozen and len(request.lines) > 1)):
            notes += _about_frozen(line, better, fitting[0])
        elif fitting:
            notes.append(
                f"{line.name} is taken as {line.name}[{fitting[0].name}], which is its build for this machine."
            )
            line = better if line.url or line.pin else replace(better, specifier=line.specifier & fitting[0].releases)
        elif extras and _vendor(inputs):
            notes.append(f"{line.name} has no extra for this GPU and driver, so it gets no GPU code.")
        lines.append(line)
    return replace(request, lines=tuple(lines), notes=(*request.notes, *notes))


def _about_frozen(line: RequirementLine, better: RequirementLine, extra: GpuExtra) -> list[str]:
    """Advise on a lock or a freeze, which is taken as it is. It may well list what the extra would bring."""
    advice = f"{line.name} has its GPU code in an extra. Unless the file lists what that brings, ask for {better}."
    return [advice] if extra.vendor else []


def _vendor(inputs: SelectionInput) -> str:
    backend = inputs.request.backend
    return "" if backend == "cpu" else vendor_of(backend) or inputs.target.vendor


def _fitting(line: RequirementLine, inputs: SelectionInput) -> list[GpuExtra]:
    """List a package's extras that can run on the target, the best first."""
    vendor, majors = _vendor(inputs), _cuda_majors(inputs)
    asked = {inputs.matrix.family(other.name) for other in inputs.request.lines}
    fitting = [
        extra
        for extra in inputs.matrix.package(line.name).gpu_extras
        if extra.vendor == vendor and extra.cuda in (0, *majors)
        if extra.glibc <= (inputs.target.glibc or extra.glibc)
        if not (line.specifier & extra.releases).is_unsatisfiable()
    ]
    return sorted(fitting, key=lambda extra: (extra.beside not in asked, (0, *majors).index(extra.cuda)))


def _cuda_majors(inputs: SelectionInput) -> list[int]:
    """List those that the GPUs and the drivers can run: that of the request's frameworks, and then the newest."""
    profile = TargetProfile.of(inputs.target, inputs.matrix)
    majors = [cuda[0] for cuda in cuda_to_build_with(profile) if not profile.shortfall((cuda[0], 0), full=False)]
    taken: set[int] = set()
    with suppress(NoFitError):
        taken = {choice.cuda[0] for choice in select_offline(inputs, inputs.torch_index).choices or () if choice.cuda}
    return sorted(majors, key=lambda major: major not in taken)


def _refuse_unfit(
    line: RequirementLine, named: list[GpuExtra], fitting: list[GpuExtra], inputs: SelectionInput
) -> None:
    vendor, majors = _vendor(inputs), _cuda_majors(inputs)
    if not vendor or line.name in inputs.request.accepted:
        return
    for extra in named:
        if extra.vendor not in ("", vendor):
            fault = "is for another vendor's GPUs"
        elif extra.vendor and extra.cuda not in (0, *majors):
            fault = f"needs CUDA {extra.cuda}, which this GPU or its driver cannot run"
        else:
            continue
        hint = f"Ask for {line.name}[{fitting[0].name}]." if fitting else f"--accept {line.name} takes it anyway."
        raise NoFitError(f"{line.name}[{extra.name}] {fault}.", hint)
