"""The two ways in which the loop can end."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.locking.known import Known
from pip_gpu.locking.resolution import Resolution
from pip_gpu.locking.solvers import Unsolved
from pip_gpu.selection.search import Selection


class Answer(NamedTuple):
    """A set of builds that resolves, and in which every compiled wheel has been checked."""

    known: Known
    selection: Selection
    resolution: Resolution


class DeadEnd(Exception):
    """No set of builds is left to try; or the requirements are `unsolved` whichever is chosen."""

    def __init__(self, selection: Selection, unsolved: Unsolved | None = None) -> None:
        self.selection, self.unsolved = selection, unsolved
