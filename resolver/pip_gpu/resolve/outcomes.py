"""The two ways in which the loop can end."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.resolve.known import Known
from pip_gpu.resolve.resolution import Resolution
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import Unsolved


class Answer(NamedTuple):
    """A set of builds that resolves, and in which every compiled wheel has been checked."""

    known: Known
    selection: Selection
    resolution: Resolution


class DeadEnd(Exception):
    """No set of builds is left to try; or the requirements are `unsolved` whichever is chosen."""

    def __init__(self, selection: Selection, unsolved: Unsolved | None = None) -> None:
        self.selection, self.unsolved = selection, unsolved
