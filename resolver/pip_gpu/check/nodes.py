"""How each node of a cluster fared, and whether it has the environment at all."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu.check.causes import Cause
from pip_gpu.environment.interpreter import Environment
from pip_gpu.machines.model import CPU_NODE, LOST, Host
from pip_gpu.machines.system import System
from pip_gpu.shell import printable

NO_ENVIRONMENT = "no-environment"
NOT_TESTED = "not-tested"
_START_SECONDS = 60
_SHARE_IT = "It must be on a file system that the nodes share, under the same path."


class NodeOutcome(NamedTuple):
    """One node's result, in short."""

    machine: str
    status: str  # passed, failed or skipped
    hardware: str = ""
    cause: str = ""  # a cause code; or the node's problem, NO_ENVIRONMENT or NOT_TESTED
    detail: str = ""

    @classmethod
    def of(cls, host: Host, status: str, cause: str = "", detail: str = "") -> NodeOutcome:
        """Make the outcome of a node that was looked at."""
        return cls(host.node, status, str(host), cause, printable(detail))

    @classmethod
    def failed_by(cls, host: Host, cause: Cause) -> NodeOutcome:
        """Make the outcome of a node with a known fault."""
        return cls.of(host, "failed", cause.code, cause.evidence)

    @classmethod
    def unvisited(cls, host: Host, require_gpu: bool) -> NodeOutcome:
        """Make the outcome of a node that could not be reached, or for which another of its kind stood in."""
        if host.like:
            detail = f"Slurm lists it as it does {host.like}, which was tested. --every-node tests each."
            return cls(host.node, "skipped", cause=NOT_TESTED, detail=detail)
        return cls.absent(host, require_gpu)

    @classmethod
    def absent(cls, host: Host, require_gpu: bool) -> NodeOutcome:
        """Make the outcome of a node that has a reason not to have been looked at."""
        code, message = host.why_left_out
        has_failed = code == LOST or (require_gpu and code != CPU_NODE)  # our own test may have brought it down
        return cls(host.node, "failed" if has_failed else "skipped", "", code, message)


def outcomes_to_json(outcomes: Iterable[NodeOutcome]) -> list[dict[str, Any]]:
    """Return the `machines` of a result."""
    return [{field: value or None for field, value in outcome._asdict().items()} for outcome in outcomes]


def lack_of_environment(environment: Environment, node: System) -> str:
    """Tell why a node cannot use the environment as this machine sees it; empty if it can."""
    there = _packages(environment, node)
    if there != _packages(environment, System()) or not node.file(environment.root):
        fault = "holds other packages there than here" if there else "is not there"
        return f"{environment.root} {fault}. {_SHARE_IT}"
    if not node.file(environment.executable):
        return f"Its Python, {environment.executable.resolve()}, is not there. {_SHARE_IT}"
    started = node.run([str(environment.executable), "-SBc", "pass"], _START_SECONDS)
    if not started.ok:
        return f"{environment.executable} does not start there: {started.stderr.strip()[-300:] or started.ending()}."
    return ""


def _packages(environment: Environment, system: System) -> set[str]:
    return {Path(path).name for folder in environment.libraries for path in system.find(folder, "*-info")}
