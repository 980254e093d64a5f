"""Many machines: their kinds, which of them hold the rest back, and the fewest groups that can each share a set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from pip_gpu.machines.model import Host, Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, driver_at_least
from pip_gpu.selection.model import Choice
from pip_gpu.selection.search import Selection, select

T = TypeVar("T")

_MAX_TRIALS = 400  # plans tried in the search for fewer groups than the greedy answer has


class Kind(NamedTuple):
    """Machines of one kind get the same plan. Within a CUDA level, drivers differ only in reaching a floor."""

    capabilities: tuple[Numbers, ...]
    others: tuple[tuple[str, str], ...]  # each vendor and gfx target
    cuda: Numbers
    floors_reached: int
    windows: bool


class Holdback(NamedTuple):
    """The machines that keep the others from a newer set."""

    hosts: list[Host]
    better: list[str]  # the builds that the others could have

    def __str__(self) -> str:
        first, more = self.hosts[0], len(self.hosts) - 1
        verb = f"and {more} more hold" if more else "holds"
        return f"{first.label} ({first}) {verb} the rest back; they could have {', '.join(self.better)}."

    @property
    def labels(self) -> tuple[str, ...]:
        """The files or --gpu values that described them."""
        return tuple(host.label for host in self.hosts)


def kind_of(host: Host, windows: bool, matrix: Matrix) -> Kind:
    """Classify a machine. `windows` tells the numbering of its driver."""
    reached = sum(driver_at_least(host.driver, floor.pick(windows)) for floor in matrix.floors) if host.driver else -1
    others = tuple(sorted({(gpu.vendor, gpu.gfx) for gpu in host.gpus}))
    return Kind(tuple(sorted({gpu.capability or () for gpu in host.gpus})), others, host.cuda or (), reached, windows)


def hosts_by_kind(target: Target, matrix: Matrix) -> list[list[Host]]:
    """Return a target's machines, with the oldest GPUs first, and then the oldest drivers."""
    kinds: dict[Kind, list[Host]] = {}
    for host in target.hosts:
        kinds.setdefault(kind_of(host, target.windows_numbering(host), matrix), []).append(host)
    return [kinds[kind] for kind in sorted(kinds)]


def holdback(selection: Selection) -> Holdback | None:
    """Leave out machines, from the oldest or from the newest on, until the answer changes."""
    inputs = selection.inputs

    def best_for(groups: Sequence[list[Host]]) -> list[str]:
        target = replace(inputs.target, hosts=tuple(group[0] for group in groups))
        return labels_of(select(replace(inputs, target=target)).choices or [])

    groups, now = hosts_by_kind(inputs.target, inputs.matrix), labels_of(selection.choices or [])
    orders = (groups, sorted(groups, key=lambda group: group[0].cuda or ()), groups[::-1])
    cuts = [cut for order in orders if (cut := _smallest_cut(order, best_for, now))]
    if not cuts:
        return None
    slow, better = min(cuts, key=lambda cut: sum(map(len, cut[0])))
    return Holdback(sorted((host for group in slow for host in group), key=lambda host: host.label), better)


def labels_of(choices: Sequence[Choice]) -> list[str]:
    """Return the name and the version of each choice."""
    return [choice.candidate.label for choice in choices]


def _smallest_cut(
    order: list[T], best_for: Callable[[Sequence[T]], list[str]], now: list[str]
) -> tuple[list[T], list[str]] | None:
    """Return the shortest start of `order` without which the answer changes, by bisection."""
    low, high = 1, len(order) - 1
    if high < low or best_for(order[high:]) == now:
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if best_for(order[middle:]) == now else (low, middle)
    return order[:low], best_for(order[low:])


def fewest_groups(kinds: Sequence[T], fits: Callable[[Sequence[T]], bool]) -> list[list[T]]:
    """Split kinds that each fit alone. Sorted by age, the greedy split is nearly always the least; a search checks."""
    trials = iter(range(_MAX_TRIALS))

    def splits(groups: list[list[T]], rest: Sequence[T], limit: int, bounded: bool) -> Iterator[list[list[T]]]:
        if not rest:
            yield groups
            return
        for index, group in enumerate(groups):
            if bounded and next(trials, None) is None:
                return
            if fits([*group, rest[0]]):
                yield from splits([*groups[:index], [*group, rest[0]], *groups[index + 1 :]], rest[1:], limit, bounded)
        if len(groups) < limit:
            yield from splits([*groups, [rest[0]]], rest[1:], limit, bounded)

    best = next(splits([], kinds, len(kinds), bounded=False))
    while len(best) > 2 and (fewer := next(splits([], kinds, len(best) - 1, bounded=True), None)):
        best = fewer
    return best
