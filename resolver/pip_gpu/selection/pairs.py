"""Whether two choices go together."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.matrix.model import Matrix
from pip_gpu.model.evidence import (
    Evidence,
    OtherBackend,
    OtherCuda,
    Unsuited,
    Unwanted,
    WrongPartner,
    root_fault,
)
from pip_gpu.model.reason import Reason
from pip_gpu.rules.check import check_pair
from pip_gpu.selection.model import Choice, Memo


class Verdict(NamedTuple):
    """What speaks against two choices."""

    clash: Evidence | None = None
    uncertain_reasons: tuple[Reason, ...] = ()


class Pairs:
    """A search asks about one pair many times, so the answers are kept."""

    def __init__(self, matrix: Matrix, memo: Memo) -> None:
        self._matrix, self._verdicts = matrix, memo.pairs

    def clash(self, one: Choice, other: Choice) -> Evidence | None:
        """Tell why `one` is not installed beside `other`: they cannot run together, or share their libraries."""
        return self._verdict(one, other).clash

    def uncertain_reasons(self, one: Choice, other: Choice) -> tuple[Reason, ...]:
        """Tell what speaks against two choices that do not clash."""
        return self._verdict(one, other).uncertain_reasons

    def _verdict(self, one: Choice, other: Choice) -> Verdict:
        key = id(one), id(other)
        if key not in self._verdicts:
            self._verdicts[key] = _judge(one, other, self._matrix), one, other  # alive, they keep their ids
        return self._verdicts[key][0]


def seen_from(choice: Choice, reason: Reason) -> Evidence:
    """Turn the evidence about a pair so that it is about one of the two."""
    needer, evidence = reason.candidates[0], root_fault(reason.evidence)
    if needer is choice.candidate:
        return evidence
    if isinstance(evidence, WrongPartner):
        return Unwanted(evidence.needed, needer)
    return Unsuited(needer, evidence)


def _judge(one: Choice, other: Choice, matrix: Matrix) -> Verdict:
    uncertain_reasons = []
    for reason in check_pair(one.candidate, other.candidate):
        if reason.certain:
            return Verdict(seen_from(one, reason))
        uncertain_reasons.append(reason)
    if uncertain_reasons or one.candidate.is_extension or other.candidate.is_extension:
        return Verdict(uncertain_reasons=tuple(uncertain_reasons))
    is_companion = one.leader == other.candidate.family or other.leader == one.candidate.family
    if is_companion and one.candidate.backend != other.candidate.backend:
        return Verdict(OtherBackend(other.candidate))
    if one.cuda and other.cuda and not _share_libraries(one, other, matrix):
        return Verdict(OtherCuda(one.cuda, other.candidate))
    return Verdict()


def _share_libraries(one: Choice, other: Choice, matrix: Matrix) -> bool:
    """Tell whether two choices can share their library wheels, of which an environment has one version each."""
    if one.cuda == other.cuda or one.cuda[0] != other.cuda[0]:
        return one.cuda == other.cuda
    sources = (one.libraries, other.libraries)
    if "wheels" not in sources or "system" in sources:
        return True
    # A companion takes whatever its leader brings, and a minor without a set of wheels makes do with the next.
    return any(c.leader or not matrix.toolkit(c.cuda).wheels for c in (one, other))
