"""Machines that cannot share one set of packages, split into the fewest groups that can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NoFitError
from pip_gpu.job import Job
from pip_gpu.locking.offline import offline_question, plan_offline
from pip_gpu.machines.model import Description
from pip_gpu.selection.fit import kind_of
from pip_gpu.selection.fleet import fewest_groups
from pip_gpu.selection.model import Plan
from pip_gpu.selection.no_fit import solve

_MAX_NAMED = 3


class Group(NamedTuple):
    machines: list[Description]
    builds: list[str]  # empty for the machines that nothing fits
    file: str = ""

    def __str__(self) -> str:
        labels = list(dict.fromkeys(one.host.label for one in self.machines))
        more = f" and {len(labels) - _MAX_NAMED} more" if len(labels) > _MAX_NAMED else ""
        written = f", in {self.file}" if self.file else ""
        return f"{', '.join(labels[:_MAX_NAMED])}{more}: {', '.join(self.builds) or 'nothing fits'}{written}"

    def to_json(self) -> dict[str, Any]:
        return {"machines": [one.host.label for one in self.machines], "builds": self.builds, "file": self.file or None}


def plan_fleet(job: Job) -> Plan:
    try:
        return plan_offline(job)
    except NoFitError as error:
        raise with_groups(error, split(job)) from None


def split(job: Job) -> list[Group]:
    """Empty when splitting would not help."""
    systems: dict[object, dict[Any, list[Description]]] = {}
    for one in job.machines if len(job.machines) > 1 else ():
        kind = kind_of(one.host, one.host.wsl or one.platform == "windows-x86_64", job.matrix)
        systems.setdefault((one.platform, str(one.python), *{vendor for vendor, _ in kind.others}), {}).setdefault(
            (kind, one.glibc or ()), []
        ).append(one)

    def builds(kinds: Sequence[list[Description]]) -> list[str] | None:
        part = job.narrowed([machines[0] for machines in kinds], online=False)
        choices = solve(offline_question(part, InstalledState(part, {})))[1]
        return None if choices is None else [choice.build.label for choice in choices] or ["the requirements as given"]

    groups, hopeless = [], []
    for _, kinds in sorted(systems.items(), key=str):
        fitting = []
        for _, machines in sorted(kinds.items()):
            if builds([machines]) is None:
                hopeless += machines
            else:
                fitting.append(machines)
        for group in fewest_groups(fitting, lambda some: builds(some) is not None):
            groups.append(Group(_by_label([one for machines in group for one in machines]), builds(group) or []))
    groups += [Group(_by_label(hopeless), [])] * bool(hopeless)
    return groups if len(groups) > 1 else []


def _by_label(machines: list[Description]) -> list[Description]:
    return sorted(machines, key=lambda one: one.host.label)


def with_groups(error: NoFitError, groups: Sequence[Group]) -> NoFitError:
    if not groups:
        return error
    listed = "".join(f"\n  {group}" for group in groups)
    written = any(group.file for group in groups)
    hint = "" if written else "`pip-gpu requirements -o FILE` writes a file for each group."
    message = f"{error.message}\nThe fewest groups that work:{listed}"
    return NoFitError(message, hint, **error.details, groups=[group.to_json() for group in groups])
