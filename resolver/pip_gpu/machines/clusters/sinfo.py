"""What Slurm knows of its nodes without a job."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.process import run
from pip_gpu.shell import printable

_SECONDS = 60
_FORMAT = "%N|%R|%a|%l|%T|%c|%G|%f|%E"  # the reason comes last, since it may hold a bar
_OUT_OF_SERVICE = re.compile(r"down|drain|fail|future|inval|maint|unknown|.*\*")  # a star: it does not respond
_TIME_LIMIT = re.compile(r"(?:(?:([0-9]+)-)?([0-9]+):)?([0-9]+):[0-9]+")
_GPUS = re.compile(r"(?:^|,)(gpu(?::[^:,(]+)??)(?::no_consume)?:([0-9]+)(?=[,(]|$)")


class SlurmNode(NamedTuple):
    """A line of sinfo: one node in one partition."""

    name: str
    partition: str
    availability: str  # the partition's
    time_limit: str
    state: str
    processors: str
    gres: str
    features: str
    reason: str

    @property
    def gpu_types(self) -> tuple[str, ...]:
        """As a job asks for them: `gpu:a100`, or plain `gpu`."""
        return tuple(dict.fromkeys(name for name, _ in _GPUS.findall(self.gres)))

    @property
    def gpu_count(self) -> int:
        """Of all types."""
        return sum(int(count) for _, count in _GPUS.findall(self.gres))

    @property
    def kind(self) -> tuple[str, ...]:
        """Nodes with the same GPUs, features and processors are taken to be alike."""
        return re.sub(r"\(.*?\)", "", self.gres), self.processors, *sorted(self.features.split(","))

    @property
    def minutes(self) -> int | None:
        """The longest job that the partition takes; None if there is no limit."""
        match = _TIME_LIMIT.fullmatch(self.time_limit)
        if not match:
            return None
        days, hours, minutes = (int(part or 0) for part in match.groups())
        return max(1, (days * 24 + hours) * 60 + minutes)

    def why_down(self, has_reservation: bool) -> str:
        """Empty if it takes jobs. During maintenance it takes those of the reservation."""
        if self.availability != "up":
            return f"Partition {self.partition} is {self.availability}."
        if not _OUT_OF_SERVICE.match(self.state) or (has_reservation and self.state == "maint"):
            return ""
        reason = "" if self.reason.lower() == "none" else f" ({self.reason})"
        return f"Slurm has it as {self.state.rstrip('*')}{reason}."


def list_nodes(sinfo: str, partitions: Sequence[str], env: Mapping[str, str]) -> list[SlurmNode]:
    """List those of the partitions, or with none of all that the user can see."""
    result = run([sinfo, "--noheader", "--Node", *(["--all"] if partitions else []), "-o", _FORMAT], _SECONDS, env)
    if not result.ok:
        said = printable(result.stderr.strip().rpartition("\n")[2]) or result.ending()
        raise NetworkError(f"Slurm does not answer: {said}", "Check that `sinfo` works.")
    count = len(SlurmNode._fields)
    rows = (line.split("|", count - 1) for line in result.stdout.split("\n"))
    nodes = [SlurmNode(*map(printable, row)) for row in rows if len(row) == count]
    known = sorted({node.partition for node in nodes})
    for partition in partitions:
        if partition not in known:
            raise UsageError(f"Slurm has no partition {partition!r} with nodes.", f"It has: {', '.join(known)}.")
    return [node for node in nodes if node.partition in partitions or not partitions]
