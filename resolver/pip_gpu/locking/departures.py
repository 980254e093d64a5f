"""Why a lock differs from the plan that the matrix alone gives."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pip_gpu.compat.incompatibility import OtherCuda, Unavailable
from pip_gpu.model.cuda import dotted
from pip_gpu.selection.model import Choice, Plan
from pip_gpu.selection.offline import select_offline
from pip_gpu.selection.search import Selection


def departures(plan: Plan, selection: Selection, torch_index: bool) -> list[str]:
    """A line for each build that `plan` would have chosen and the lock has not, and for the best that conflicted."""
    given = selection.given
    # `plan` knows neither the other packages' needs nor the constraints in pip's configuration.
    request = replace(given.request, constraints=())
    unlearned = replace(given, request=request, dependencies=(), installed_constraints=(), ruled_out=())
    planned = select_offline(unlearned, torch_index).choices or []
    in_play = selection.goal.required
    labels = {
        choice.candidate.label for choice in planned if not choice.leader and choice.candidate.family in in_play
    } | _best_conflicting(plan, selection)
    lines = [str(rejection) for rejection in plan.rejected if f"{rejection.name} {rejection.version}" in labels]
    lines += [str(one) for one in plan.why_not_newest if given.matrix.is_extension(one.name) and str(one) not in lines]
    return [
        *lines,
        *(
            line
            for choice in planned
            if not choice.leader and not choice.candidate.is_extension
            for line in _other_libraries(choice, selection)
        ),
    ]


def _best_conflicting(plan: Plan, selection: Selection) -> set[str]:
    conflicts = (one for one in selection.given.ruled_out if not isinstance(one.evidence, Unavailable))
    conflicting = {str(candidate) for one in conflicts for candidate in one.candidates}
    best: dict[str, str] = {}
    for name, version, _ in plan.rejected:
        if f"{name} {version}" in conflicting:
            best.setdefault(selection.given.matrix.family(name), f"{name} {version}")
    return set(best.values())


def _other_libraries(planned: Choice, selection: Selection) -> Iterator[str]:
    """Where the build is the planned one, and the CUDA under it is not."""
    chosen = selection.choices or []
    if any(choice.candidate.label == planned.candidate.label and choice.cuda != planned.cuda for choice in chosen):
        others = [choice for choice in chosen if choice.candidate.family != planned.candidate.family]
        obstacle = selection.obstacle(planned, others)
        if obstacle and not isinstance(obstacle, OtherCuda):  # then it follows another build, which has its own line
            yield f"{planned.candidate.label} on CUDA {dotted(planned.cuda)} {obstacle}"
