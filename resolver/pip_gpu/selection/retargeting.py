"""--retarget, and the ranges that a file gives for its GPU packages."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from pip_gpu.inputs.request import Request, retarget
from pip_gpu.model.versions import ANY
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.offline import select_offline


def retargeted(inputs: SelectionInput, torch_index: bool) -> Request:
    """Retarget a request. Its ranges stay if they fit, and else as few as possible give way to the nearest release."""
    request, matrix = retarget(inputs.request, inputs.matrix), inputs.matrix
    ranged = [
        line for line in request.lines if matrix.owner(line.name) and line.origin and line.specifier and not line.url
    ]

    def fits(loose: Collection[str]) -> bool:
        return select_offline(replace(inputs, request=_loosened(request, loose)), torch_index).choices is not None

    loose = list(dict.fromkeys(line.name for line in ranged))
    if not loose or fits(()):
        return request
    for name in list(loose):
        fewer = [other for other in loose if other != name]
        loose = fewer if fits(fewer) else loose
    return _loosened(request, loose)


def _loosened(request: Request, names: Collection[str]) -> Request:
    lines, nearest_to = [], dict(request.nearest_to)
    for line in request.lines:
        if line.name in names and line.origin and not line.url:
            nearest_to[line.name] = line.specifier & nearest_to.get(line.name, ANY)
            line = replace(line, specifier=ANY)
        lines.append(line)
    return replace(request, lines=tuple(lines), nearest_to=nearest_to)
