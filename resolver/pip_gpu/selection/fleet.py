"""Many machines: which one holds the rest back, and the fewest groups that can each share a set."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from pip_gpu.machines.model import Host
from pip_gpu.selection.fit import Kind, kind_of
from pip_gpu.selection.model import Choice, Plan, SelectionInput
from pip_gpu.selection.no_fit import solve

T = TypeVar("T")

_MAX_TRIALS = 400  # plans tried in the search for fewer groups than the greedy answer has


def with_holdback(plan: Plan, question: SelectionInput) -> Plan:
    """Name the machines that keep the others from a newer set."""
    hosts = question.target.hosts
    if len(hosts) < 2 or not plan.rejected:
        return plan
    kinds: dict[Kind, list[Host]] = {}
    for host in hosts:
        kinds.setdefault(kind_of(host, question.target.windows_numbering(host), question.matrix), []).append(host)

    def best_for(groups: Sequence[list[Host]]) -> list[str]:
        target = replace(question.target, hosts=tuple(group[0] for group in groups))
        return _labels(solve(replace(question, target=target))[1] or [])

    # Oldest GPU first, then oldest driver: drop machines until the answer improves.
    groups = [kinds[kind] for kind in sorted(kinds)]
    now = _labels(plan.choices)
    by_driver = sorted(groups, key=lambda group: group[0].cuda or ())
    found = [cut for order in (groups, by_driver, groups[::-1]) if (cut := _smallest_cut(order, best_for, now))]
    if not found:
        return plan
    slow, better = min(found, key=lambda cut: sum(map(len, cut[0])))
    culprits = sorted((host for group in slow for host in group), key=lambda host: host.label)
    more = f" and {len(culprits) - 1} more hold" if len(culprits) > 1 else " holds"
    text = f"{culprits[0].label} ({culprits[0]}){more} the rest back; they could have {', '.join(better)}."
    return replace(plan, warnings=(*plan.warnings, text), held_back_by=tuple(host.label for host in culprits))


def _labels(choices: Sequence[Choice]) -> list[str]:
    return [choice.build.label for choice in choices]


def _smallest_cut(
    order: list[T], best_for: Callable[[Sequence[T]], list[str]], now: list[str]
) -> tuple[list[T], list[str]] | None:
    """The shortest start of `order` without which the answer changes, by bisection."""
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
