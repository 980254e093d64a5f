"""A project's overrides, as uv and PDM have them: each replaces whatever any package asks of that name."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.model import Markers, holds
from pip_gpu.inputs.request import Request
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library


def with_overrides(
    request: Request, overrides: Sequence[RequirementLine], markers: Markers, matrix: Matrix, may_override: bool
) -> Request:
    """Apply a project's overrides.

    One of a GPU package becomes a constraint, since what another package asks of that is seldom safe to overrule.
    """
    bounds, followed, left_out = [], [], []
    for line in overrides:
        is_gpu_package = matrix.owner(line.name) or is_library(line.name)
        applies = holds(line.marker, markers) and not line.url
        if applies and is_gpu_package:
            bounds.append(replace(line, marker=None))
        elif applies and may_override:
            followed.append(replace(line, marker=None))
        elif line.url or not is_gpu_package:
            left_out.append(f"The override {line.written} ({line.origin}) is left out.")
    specifiers = {line.name: line.specifier for line in (*bounds, *followed)}
    lines = (
        replace(line, specifier=specifiers[line.name]) if line.name in specifiers and not line.url else line
        for line in request.lines
    )
    return replace(
        request,
        lines=tuple(lines),
        constraints=(*request.constraints, *bounds),
        overrides=tuple(followed),
        notes=(*request.notes, *left_out),
    )
