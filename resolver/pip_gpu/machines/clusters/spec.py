"""Reading a value of --on."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.errors import UsageError


class Cluster(NamedTuple):
    """Some live machines."""

    source: str  # as it was typed
    scheduler: str  # ssh, slurm or k8s
    selection: str  # the hosts, the partitions or the label selector

    @classmethod
    def parse(cls, text: str) -> Cluster:
        """Raises UsageError for any other scheduler."""
        word, _, selection = text.partition(":")
        scheduler = word.strip().lower().replace("kubernetes", "k8s")
        if scheduler not in ("ssh", "slurm", "k8s"):
            hint = "Write --on ssh:HOST[,HOST], --on slurm[:PARTITION] or --on k8s[:SELECTOR]."
            raise UsageError(f"--on {text} does not say how to reach the machines.", hint)
        return cls(text, scheduler, selection.strip().removeprefix("//"))
