"""What ssh and Slurm have in common: a command that leads to a node."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pip_gpu.errors import UsageError
from pip_gpu.machines.model import Description, Host, Problem
from pip_gpu.machines.system import System
from pip_gpu.process import Result

NOT_FOUND = 127  # the status of a shell, or of `env`, that has no such program
NO_PYTHON = Problem("no-python", "It has no python3 on its PATH.")


@dataclass(frozen=True)
class Route(ABC):
    """The way to one node, or to any one of several that are alike."""

    source: str  # the --on value
    names: Sequence[str]
    command: Sequence[str]
    env: Mapping[str, str]
    timeout: float  # seconds, until the node must have answered

    @abstractmethod
    def problem(self, ending: Result) -> Problem:
        """Tell why no node answered."""

    def to_others(self, name: str) -> Route | None:
        """Return the way to the rest of its nodes; None if that one was the last."""
        return None

    def missing_gpus(self, node: System, timeout: float) -> Problem | None:
        """Report that a node has fewer GPUs than its scheduler lists, where that can be told."""
        return None

    def name_of(self, environ: Mapping[str, str]) -> str:
        """Return the node that has answered with these variables."""
        return self.names[0]

    def without_allocation(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """Return a node's variables, less those that only narrow it to the GPUs of our own job."""
        return environ

    def is_worth_retrying(self, ending: Result) -> bool:
        """Tell whether the connection was turned away only because too many came at once."""
        return False

    def cancel(self) -> None:  # noqa: B027 (only a scheduler has anything to cancel)
        """Withdraw whatever may outlive a command that had to be ended."""


def unreached(name: str, source: str, problem: Problem) -> Description:
    """Return a node of which only the name is known."""
    return Description(Host(problem=problem).as_node(name, source))


def find_tool(program: str, source: str, hint: str) -> str:
    """Return the path of the user's own program."""
    path = shutil.which(program)
    if not path:
        raise UsageError(f"--on {source} needs `{program}`, which is not on PATH.", hint)
    return path
