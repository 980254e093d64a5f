"""Requirements that were frozen on another machine: what is wrong with each line here, and how to loosen them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pip_gpu.cuda import Code, dotted
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import ANY
from pip_gpu.selection.fit import Hardware, Unfit
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.no_fit import binding_limit, solve
from pip_gpu.selection.requirements import gather_wishes, is_planned, pinned_cuda


class Retargeted(NamedTuple):
    lines: list[RequirementLine]
    versions: dict[str, Version]  # what was pinned, by framework or distribution
    dropped: list[RequirementLine]


def retarget(lines: Sequence[RequirementLine], matrix: Matrix) -> Retargeted:
    """Forget the builds and the CUDA libraries, and turn pinned versions into preferences."""
    loosened = Retargeted([], {}, [])
    for line in lines:
        framework = matrix.owner(line.name)
        if is_library(line.name):
            loosened.dropped.append(line)
            continue
        if framework:
            line = replace(line, name=framework.name, url="", editable=False, written=framework.name)
        if line.pin and not line.url:
            try:
                loosened.versions[line.name] = Version(line.pin.partition("+")[0])
            except InvalidVersion:
                pass
            else:
                line = replace(line, specifier=ANY, hashes=())
        loosened.lines.append(line)
    return loosened


def explain_lines(lines: Sequence[RequirementLine], question: SelectionInput) -> Iterator[tuple[RequirementLine, str]]:
    """Each line that ties the set to a build that the target cannot run, with the reason."""
    matrix = question.matrix
    hardware = Hardware(question.target, matrix)
    for line in lines:
        if is_planned(line, matrix):
            alone = replace(question, wishes=gather_wishes([line], [], matrix), present={})
            search, choices = solve(replace(alone, library_pins={}))
            if choices is not None and question.library_pins:
                search, choices = solve(alone)
            if choices is None:
                yield line, binding_limit(search)
        elif pinned := pinned_cuda(line):
            minors = question.library_pins.get(pinned[0], pinned[1])
            if reason := _library_trouble(pinned[0], minors, matrix, hardware):
                yield line, reason


def _library_trouble(major: int, minors: SpecifierSet, matrix: Matrix, hardware: Hardware) -> str | None:
    toolkits = [t for t in matrix.toolkits if t.version[0] == major and minors.contains(dotted(t.version))]
    if not toolkits:
        return None
    toolkit = toolkits[-1]
    name = f"CUDA {dotted(toolkit.version) if minors else major}"
    for capability, gpu in hardware.gpus.items():
        if not Code(toolkit.targets).support(capability, toolkit.version):
            return f"it belongs to {name}, which has no code for {gpu}"
    try:
        hardware.check_driver(toolkit.version, full=False)
    except Unfit as reason:
        return f"it {reason}"
    return None
