"""Planning from the matrix alone, and the errors that planning ends in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from packaging.version import Version

from pip_gpu.environment.distributions import installed
from pip_gpu.environment.state import InstalledState, presence_in
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.job import Job
from pip_gpu.selection.fleet import with_holdback
from pip_gpu.selection.freeze import explain_lines
from pip_gpu.selection.model import Choice, Plan, SelectionInput
from pip_gpu.selection.planner import make_plan

NO_TORCH_INDEX = "is on PyTorch's index only, which is switched off"


def plan_offline(job: Job, pins: Mapping[str, Version] | None = None) -> Plan:
    """What is installed counts, unless the plan is for other machines or another Python. `pins` count in its place."""
    if not (job.written_request.lines or job.options.requirement):
        raise UsageError("Nothing to plan.", "Name a package, as in `pip-gpu plan cupy`, or use -r FILE.")
    here = job.for_this_environment and not (job.options.machine or job.exporting)
    question = offline_question(job, InstalledState(job, installed(job.environment) if here else {}))
    return answer(job, replace(question, present=presence_in(pins, job.matrix)) if pins else question)


def offline_question(job: Job, history: InstalledState) -> SelectionInput:
    question = history.question(history.matrix)

    def veto(choice: Choice) -> str | None:
        if (choice.kept and history.installed) or question.wishes[choice.build.framework].url:
            return None
        if choice.build.backend and not job.torch_index:
            return NO_TORCH_INDEX
        return (
            "is not confirmed to exist; an install asks its index"
            if choice.build.evidence == "assumed" and not choice.kept
            else None
        )

    return replace(question, veto=veto, without_vetoes="" if job.torch_index else "with PyTorch's index")


def answer(job: Job, question: SelectionInput) -> Plan:
    """The plan. Where a requirements file stands in its way, the error goes through the file line by line."""
    try:
        plan = with_holdback(make_plan(question), question)
    except NoFitError as error:
        lines = [line for line in job.loosened.lines if line.origin]
        reasons = list(explain_lines(lines, question))
        if not reasons and not any(line.pin for line in lines):
            raise
        listed = "".join(f"\n  {line.origin}: {line.written}: {reason}" for line, reason in reasons)
        raise NoFitError(
            f"{error.message}\nLines that do not fit here:{listed}" if reasons else error.message,
            error.hint
            if job.options.retarget
            else "--retarget keeps the versions where it can, and chooses the builds afresh.",
            **error.details,
            lines=[{"line": line.origin, "name": line.name, "reason": reason} for line, reason in reasons],
        ) from None
    moved = [
        f"{choice.build.framework} {wanted} does not fit, so it moves to {choice.build.version}."
        for choice in plan.choices
        if (wanted := question.wishes[choice.build.framework].preferred) not in (None, choice.build.version)
    ]
    if dropped := sorted({line.name for line in job.loosened.dropped}):
        moved.append(f"The pins of {', '.join(dropped)} belonged to the old builds; the new ones bring what they need.")
    return replace(plan, warnings=(*plan.warnings, *moved))
