"""Finding the best set of choices that go together.

A backtracking search takes the first set within some limits. The preferences are then laid on as further limits, the
strongest first, and each one stays if a set is left.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from pip_gpu.selection.model import Choice

Domains = Mapping[str, Sequence[Choice]]  # the choices that are left for each package, best first


class Judge(Protocol):
    """Knows what goes together."""

    def obstacle(self, choice: Choice, beside: Sequence[Choice]) -> object:
        """Find what keeps a choice from being taken beside some others; something false if nothing does."""

    def clash(self, choice: Choice, newest: Choice, beside: Sequence[Choice]) -> object:
        """Find the obstacle to a choice that is known to go with all of some others but the `newest`."""

    def doubted(self, one: Choice, other: Choice) -> Collection[str]:
        """Name those of the two that may not work beside the other."""

    def brought_by(self, choice: Choice) -> Collection[str]:
        """Return the packages that a choice brings into play."""


class _Limits(NamedTuple):
    domains: Domains  # in the order in which the packages get to choose
    required: frozenset[str]  # the others come into play when a choice brings them
    undoubted: frozenset[str] = frozenset()


class Search:
    """One search. `found` is the best set so far, and None if there is none at all."""

    def __init__(self, domains: Domains, required: Collection[str], judge: Judge) -> None:
        self._judge = judge
        self._limits = _Limits(domains, frozenset(required))
        self.found = self._first(self._limits)

    def prefer(self, wanted: Callable[[Choice], bool]) -> bool:
        """Allow only the choices that are `wanted`, if a set is left then."""
        domains = {name: list(filter(wanted, domain)) for name, domain in self._limits.domains.items()}
        return self._narrow(self._limits._replace(domains=domains), holds_already=all(map(wanted, self.found or ())))

    def prefer_certain(self, names: Collection[str]) -> bool:
        """Allow only the sets in which nothing speaks against those packages, if one is left then."""
        limits = self._limits._replace(undoubted=self._limits.undoubted | set(names))
        found = self.found or []
        holds = not any(self._is_doubted(choice, found[:place], limits) for place, choice in enumerate(found))
        return self._narrow(limits, holds)

    def settle_release(self, name: str) -> None:
        """Keep the release that a package has now, in any of its builds."""
        version = next(choice.candidate.release for choice in self.found or () if choice.candidate.family == name)
        self.prefer(lambda choice: choice.candidate.family != name or choice.candidate.release == version)

    def reorder(self, order: Sequence[str]) -> None:
        """Let the packages choose in another order. Those that were brought into play are in it from the start."""
        domains = {name: self._limits.domains[name] for name in order}
        in_play = {choice.candidate.family for choice in self.found or () if not choice.candidate.is_extension}
        self._narrow(self._limits._replace(domains=domains, required=self._limits.required | in_play), False)

    def _narrow(self, limits: _Limits, holds_already: bool) -> bool:
        found = self.found if holds_already else self._first(limits)
        if found is not None:
            self._limits, self.found = limits, found
        return found is not None

    def _first(self, limits: _Limits) -> list[Choice] | None:
        pending = {name: self._fitting(limits.domains[name], [], limits) for name in limits.required}
        return self._extend([], pending, limits) if all(pending.values()) else None

    def _extend(self, chosen: list[Choice], pending: Domains, limits: _Limits) -> list[Choice] | None:
        name = next((name for name in limits.domains if name in pending), None)
        if name is None:
            return chosen
        for choice in pending[name]:
            together = [*chosen, choice]
            rest = self._left_beside(together, pending, limits)
            if rest is not None and (found := self._extend(together, rest, limits)) is not None:
                return found
        return None

    def _left_beside(self, chosen: list[Choice], pending: Domains, limits: _Limits) -> Domains | None:
        """Return the choices that the undecided packages have left; None if one has none."""
        decided = {choice.candidate.family for choice in chosen}
        rest = {}
        for name in dict.fromkeys([*self._judge.brought_by(chosen[-1]), *pending]):
            if name in decided:
                continue
            if name in pending:
                rest[name] = self._still_fitting(pending[name], chosen, limits)
            else:
                rest[name] = self._fitting(limits.domains[name], chosen, limits)
            if not rest[name]:
                return None
        return rest

    def _still_fitting(self, domain: Sequence[Choice], chosen: list[Choice], limits: _Limits) -> list[Choice]:
        """Narrow a domain that fits all that was chosen before the last."""
        possible = (choice for choice in domain if not self._judge.clash(choice, chosen[-1], chosen))
        return [choice for choice in possible if not self._is_doubted(choice, chosen[-1:], limits)]

    def _fitting(self, domain: Sequence[Choice], chosen: list[Choice], limits: _Limits) -> list[Choice]:
        possible = (choice for choice in domain if not self._judge.obstacle(choice, chosen))
        return [choice for choice in possible if not self._is_doubted(choice, chosen, limits)]

    def _is_doubted(self, choice: Choice, beside: Sequence[Choice], limits: _Limits) -> bool:
        if not limits.undoubted:
            return False
        if choice.uncertain_reasons and choice.candidate.family in limits.undoubted:
            return True
        return any(name in limits.undoubted for other in beside for name in self._judge.doubted(choice, other))
