"""Why a lock differs from the plan that the matrix alone gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pip_gpu.model.candidate import Key
from pip_gpu.model.cuda import dotted
from pip_gpu.model.evidence import OtherCuda, Unavailable
from pip_gpu.selection.model import Choice, Plan
from pip_gpu.selection.offline import select_offline
from pip_gpu.selection.search import Selection


def differences_from_plan(plan: Plan, selection: Selection, torch_index: bool) -> list[str]:
    """Write a line for each build of the plan that the lock lacks, and for the best that has conflicted."""
    inputs = selection.inputs
    # `plan` knows neither the other packages' needs nor the constraints in pip's configuration.
    request = replace(inputs.request, constraints=())
    unlearned = replace(inputs, request=request, dependencies=(), installed_constraints=(), ruled_out=())
    planned = select_offline(unlearned, torch_index).choices or []
    in_play = selection.goal.required
    leading = [choice for choice in planned if not choice.leader]
    keys = {choice.candidate.key for choice in leading if choice.candidate.family in in_play}
    keys |= _best_conflicting(plan, selection)
    rejections = [one for one in plan.rejected if one.candidate.key in keys]
    rejections += [one for one in plan.why_not_newest if not inputs.matrix.is_framework(one.name)]
    frameworks = (choice for choice in leading if not choice.candidate.is_extension)
    libraries = (line for choice in frameworks for line in _other_libraries(choice, selection))
    return list(dict.fromkeys([*map(str, rejections), *libraries]))


def _best_conflicting(plan: Plan, selection: Selection) -> set[Key]:
    conflicts = (one for one in selection.inputs.ruled_out if not isinstance(one.evidence, Unavailable))
    conflicting = {candidate.key for one in conflicts for candidate in one.candidates}
    best = {
        one.candidate.family: one.candidate.key for one in reversed(plan.rejected) if one.candidate.key in conflicting
    }
    return set(best.values())


def _other_libraries(planned: Choice, selection: Selection) -> Iterator[str]:
    """Explain a build that is the planned one, on another CUDA than was planned."""
    chosen = selection.choices or []
    if any(choice.candidate.label == planned.candidate.label and choice.cuda != planned.cuda for choice in chosen):
        others = [choice for choice in chosen if choice.candidate.family != planned.candidate.family]
        ways = (
            way
            for way in selection.rankings[planned.candidate.family].ways_of(planned.candidate)
            if way.cuda == planned.cuda
        )
        obstacle = next(filter(None, (selection.obstacle(way, others) for way in ways)), None)
        if obstacle and not isinstance(obstacle, OtherCuda):  # then it follows another build, which has its own line
            yield f"{planned.candidate.label} on CUDA {dotted(planned.cuda)} {obstacle}"
