"""Requirements that were frozen on another machine: what is wrong with each line here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from pip_gpu.errors import NoFitError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.model.candidate import library_wheels
from pip_gpu.model.cuda import Code, Library, dotted
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.model.versions import as_version
from pip_gpu.rules.check import check_alone
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.no_fit import Trial, binding_limit
from pip_gpu.selection.requirements import is_planned, pinned_cuda
from pip_gpu.selection.retargeting import retargeted
from pip_gpu.selection.search import Selection, select


def with_lines_explained(error: NoFitError, selection: Selection, trial: Trial) -> NoFitError:
    """Go through a requirements file line by line, where that stands in the way."""
    request = selection.inputs.request
    lines = [line for line in request.lines if line.origin]
    reasons = [(line, reason) for line in lines for reason in _reasons(line, selection)]
    if not reasons and not any(line.pin for line in lines):
        return error
    message, hint = error.message, error.hint
    if reasons:
        message += "\nLines that do not fit here:"
    entries = []
    for line, reason in reasons:
        message += f"\n  {line.origin}: {line.written}: {reason}"
        entries.append({"line": line.origin, "name": line.name, "reason": reason})
    if not request.retargeted and trial(_retargeted(selection.inputs)) is not None:
        hint = "--retarget keeps the versions where it can, and chooses the builds afresh."
    return NoFitError(message, hint, **error.details, lines=entries)


def _retargeted(inputs: SelectionInput) -> SelectionInput:
    """Apply --retarget, which also forgets the backend that a project's sources name."""
    request = inputs.request
    if any(line.backend for line in (*request.lines, *request.constraints)):
        request = replace(request, backend="")
    afresh = replace(inputs, request=request, ruled_out=())
    return replace(afresh, request=retargeted(afresh, inputs.torch_index))


def _reasons(line: RequirementLine, selection: Selection) -> Iterator[str]:
    """Tell why a line ties the set to something that the target cannot run: one reason, or none."""
    inputs, goal = selection.inputs, selection.goal
    if is_planned(line, inputs.matrix):
        libraries = tuple(filter(pinned_cuda, goal.others))
        trials = [(line,), (line, *libraries)] if libraries else [(line,)]
        for lines in trials:
            request = replace(inputs.request, lines=lines, constraints=())
            alone = select(replace(inputs, request=request, installed={}, dependencies=(), installed_constraints=()))
            if alone.choices is None:
                yield binding_limit(alone)
                return
    elif pinned := pinned_cuda(line):
        yield from _library_reasons(pinned[0], goal.cuda_pins.get(pinned[0], pinned[1]), goal.profile)


def _library_reasons(major: int, minors: SpecifierSet, profile: TargetProfile) -> Iterator[str]:
    toolkits = [t for t in profile.matrix.toolkits if t.version[0] == major and as_version(t.version) in minors]
    for toolkit in toolkits[-1:]:
        facts = BinaryFacts("nvidia", cuda=toolkit.version, libraries=(Library("", Code(toolkit.targets)),))
        if first := next(check_alone(library_wheels(toolkit.version)._replace(facts=facts), profile), None):
            yield f"it belongs to CUDA {dotted(toolkit.version) if minors else major}, which {first.evidence}"
