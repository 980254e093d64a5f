"""Machines that cannot share one set of packages, split into the fewest groups that can."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from pip_gpu.errors import NoFitError
from pip_gpu.machines.model import Description
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.fleet import fewest_groups, kind_of, labels_of
from pip_gpu.selection.search import Selection

_MAX_NAMED = 3


class Group(NamedTuple):
    """Machines that can share one set of packages."""

    machines: list[Description]
    builds: list[str]  # empty for the machines that nothing fits
    file: str = ""

    def __str__(self) -> str:
        labels = list(dict.fromkeys(one.host.label for one in self.machines))
        more = f" and {len(labels) - _MAX_NAMED} more" if len(labels) > _MAX_NAMED else ""
        written = f", in {self.file}" if self.file else ""
        why_none = "left out, as no GPU of it is known" if self.machines[0].host.is_left_out else "nothing fits"
        return f"{', '.join(labels[:_MAX_NAMED])}{more}: {', '.join(self.builds) or why_none}{written}"

    def to_json(self) -> dict[str, Any]:
        """Return its entry among an error's `groups`."""
        return {"machines": [one.host.label for one in self.machines], "builds": self.builds, "file": self.file or None}


def split(
    machines: Sequence[Description], matrix: Matrix, select_for: Callable[[list[Description]], Selection]
) -> list[Group]:
    """Find the fewest groups that work, and last the machines that nothing fits; none if splitting would not help."""

    def builds(kinds: Sequence[list[Description]]) -> list[str]:
        choices = select_for([kind[0] for kind in kinds]).choices
        return [] if choices is None else labels_of(choices) or ["the requirements as given"]

    left_out = [one for one in machines if one.host.is_left_out]
    machines = [one for one in machines if not one.host.is_left_out]
    if len(machines) < 2:
        return []
    groups, hopeless = [], []
    for kinds in _kinds_by_system(machines, matrix):
        fitting = []
        for kind in kinds:
            if builds([kind]):
                fitting.append(kind)
            else:
                hopeless += kind
        for group in fewest_groups(fitting, lambda some: bool(builds(some))):
            groups.append(Group(_by_label([one for kind in group for one in kind]), builds(group)))
    if hopeless:
        groups.append(Group(_by_label(hopeless), []))
    if len(groups) < 2:
        return []
    return [*groups, Group(left_out, [])] if left_out else groups


def _kinds_by_system(machines: Sequence[Description], matrix: Matrix) -> list[list[list[Description]]]:
    """Sort machines by platform, Python and vendor, which decide what wheels they can share, and then by kind."""
    systems: dict[str, dict[Any, list[Description]]] = {}
    for machine in machines:
        system = f"{machine.platform} {machine.python} {sorted({gpu.vendor for gpu in machine.host.gpus})}"
        kind = kind_of(machine.host, machine.windows_numbering, matrix), machine.glibc or ()
        systems.setdefault(system, {}).setdefault(kind, []).append(machine)
    return [[kinds[kind] for kind in sorted(kinds)] for _, kinds in sorted(systems.items())]


def _by_label(machines: list[Description]) -> list[Description]:
    return sorted(machines, key=lambda one: one.host.label)


def with_groups(error: NoFitError, groups: Sequence[Group]) -> NoFitError:
    """Return the error, followed by the groups that would work."""
    if not groups:
        return error
    listed = "".join(f"\n  {group}" for group in groups)
    written = any(group.file for group in groups)
    hint = "" if written else "`pip-gpu requirements -o FILE` writes a file for each group."
    message = f"{error.message}\nThe fewest groups that work:{listed}"
    return NoFitError(message, hint, **error.details, groups=[group.to_json() for group in groups])
