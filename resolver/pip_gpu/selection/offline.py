"""Planning from the matrix alone."""

from __future__ import annotations

from dataclasses import replace

from packaging.version import Version

from pip_gpu.selection.model import Plan, SelectionInput
from pip_gpu.selection.plan import make_plan
from pip_gpu.selection.search import Selection, select
from pip_gpu.selection.slides import slide_warnings


def select_offline(inputs: SelectionInput, torch_index: bool) -> Selection:
    """Select among the builds that the matrix vouches for. `torch_index` tells whether PyTorch's index is on."""
    return select(replace(inputs, offline=True, torch_index=torch_index))


def plan_offline(inputs: SelectionInput, torch_index: bool) -> Plan:
    """Return the plan for that selection. Raises NoFitError, with the binding limit and the changes that would fit."""
    selection = select_offline(inputs, torch_index)
    if selection.choices is None:
        from pip_gpu.selection.freeze import with_lines_explained
        from pip_gpu.selection.no_fit import by_the_matrix, no_fit_error

        raise with_lines_explained(no_fit_error(selection, by_the_matrix), selection, by_the_matrix)
    plan = make_plan(selection)
    return replace(plan, warnings=(*plan.warnings, *slide_warnings(plan, selection.inputs, _versions)))


def _versions(inputs: SelectionInput) -> dict[str, Version]:
    return {choice.candidate.family: choice.candidate.release for choice in select(inputs).choices or ()}
