"""Whether two choices go together."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.compat.check import check_pair
from pip_gpu.compat.incompatibility import (
    Evidence,
    Incompatibility,
    OtherBackend,
    OtherCuda,
    Stated,
    WrongPartner,
    root_fault,
)
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.model import Choice


class _Verdict(NamedTuple):
    clash: Evidence | None = None
    doubts: tuple[Incompatibility, ...] = ()


class Pairs:
    """A search asks about one pair many times, so the answers are kept."""

    def __init__(self, matrix: Matrix) -> None:
        self._matrix = matrix
        self._verdicts: dict[tuple[int, int], tuple[_Verdict, Choice, Choice]] = {}

    def clash(self, one: Choice, other: Choice) -> Evidence | None:
        """Why `one` is not installed beside `other`: they cannot run together, or would not share their libraries."""
        return self._verdict(one, other).clash

    def doubts(self, one: Choice, other: Choice) -> tuple[Incompatibility, ...]:
        """What speaks against two choices that do not clash."""
        return self._verdict(one, other).doubts

    def _verdict(self, one: Choice, other: Choice) -> _Verdict:
        key = id(one), id(other)
        if key not in self._verdicts:
            self._verdicts[key] = _judge(one, other, self._matrix), one, other  # alive, they keep their ids
        return self._verdicts[key][0]


def seen_from(choice: Choice, incompatibility: Incompatibility) -> Evidence:
    """The evidence about a pair, in words that continue a sentence about the one or the other."""
    needer, evidence = incompatibility.candidates[0], root_fault(incompatibility.evidence)
    if needer is choice.candidate:
        return evidence
    if isinstance(evidence, WrongPartner):
        return Stated(f"is not the {evidence.needed} that {needer} needs")
    return Stated(f"does not suit {needer}, which {evidence}")


def _judge(one: Choice, other: Choice, matrix: Matrix) -> _Verdict:
    doubts = []
    for incompatibility in check_pair(one.candidate, other.candidate):
        if incompatibility.certain:
            return _Verdict(seen_from(one, incompatibility))
        doubts.append(incompatibility)
    if doubts or one.candidate.is_extension or other.candidate.is_extension:
        return _Verdict(doubts=tuple(doubts))
    is_companion = one.leader == other.candidate.family or other.leader == one.candidate.family
    if is_companion and one.candidate.backend != other.candidate.backend:
        return _Verdict(OtherBackend(other.candidate))
    if one.cuda and other.cuda and not _share_libraries(one, other, matrix):
        return _Verdict(OtherCuda(one.cuda, other.candidate))
    return _Verdict()


def _share_libraries(one: Choice, other: Choice, matrix: Matrix) -> bool:
    """An environment has one version of each library wheel."""
    if one.cuda == other.cuda or one.cuda[0] != other.cuda[0]:
        return one.cuda == other.cuda
    sources = (one.libraries, other.libraries)
    if "wheels" not in sources or "system" in sources:
        return True
    # A companion takes whatever its leader brings, and a minor without a set of wheels makes do with the next.
    return any(c.leader or not matrix.toolkit(c.cuda).wheels for c in (one, other))
