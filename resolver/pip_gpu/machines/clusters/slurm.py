"""--on slurm[:PARTITION]: a short job on each kind of node, or on every node."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pip_gpu.errors import UsageError
from pip_gpu.machines import hostlists
from pip_gpu.machines.clusters.node import BOOTSTRAP
from pip_gpu.machines.clusters.routes import NO_PYTHON, Route, find_tool, unreached
from pip_gpu.machines.clusters.sinfo import SlurmNode, list_nodes
from pip_gpu.machines.model import CPU_NODE, Description, Problem
from pip_gpu.process import Result, run

QUEUE_SECONDS = 300
_CANCEL_SECONDS = 10
_ELSEWHERE = "Run it on the cluster's login node, or use --on ssh:HOST."
_OF_OUR_JOB = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# Inside a job, every other such variable describes that job, and would shape ours.
_SETTINGS = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|ACCOUNT|QOS|RESERVATION|CLUSTERS)")
_ASKS_FOR_GPUS = re.compile(r"--gres|--gpus|-G")
_REFUSED = re.compile(r"(?i)unable to allocate resources|unrecognized option|invalid|requires an argument")


class JobSettings(NamedTuple):
    """How our jobs are submitted."""

    srun_args: Sequence[str]  # each as typed, so it may hold several options
    every_node: bool
    timeout: float  # seconds in the queue; 0 is the usual limit
    minutes: int  # that a job may run


class SrunOptions(NamedTuple):
    """The user's own options. Those that choose nodes are applied to sinfo's list, and the rest go to srun."""

    partitions: list[str]
    only: list[str]
    excluded: list[str]
    rest: list[str]

    @classmethod
    def parse(cls, texts: Sequence[str]) -> SrunOptions:
        """From the values of --srun-args."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flags in (("-p", "--partition"), ("-w", "--nodelist"), ("-x", "--exclude")):
            parser.add_argument(*flags, default="")
        try:
            chosen, rest = parser.parse_known_args([word for text in texts for word in shlex.split(text)])
        except (ValueError, argparse.ArgumentError) as error:
            raise UsageError(f"Cannot read --srun-args: {error}.") from None
        if rest and not rest[0].startswith("-"):
            raise UsageError(f"--srun-args takes options, not {rest[0]!r}.", "As in --srun-args '-A lab --qos=short'.")
        partitions, only, excluded = map(hostlists.expand, (chosen.partition, chosen.nodelist, chosen.exclude))
        return cls(partitions, only, excluded, rest)


@dataclass(frozen=True)
class SlurmRoute(Route):
    """A job on one of the nodes."""

    job_name: str

    def problem(self, ending: Result, has_answered: bool) -> Problem:
        """A job that is still in the queue at the limit means that its nodes are busy."""
        lines = ending.stderr.splitlines()
        if ending.returncode is None and has_answered:
            return Problem("slow", "It stopped answering.")
        if ending.returncode is None:
            return Problem("busy", f"The job did not start within {self.timeout:g} s (--node-timeout).")
        if re.search(r"execve\(\): \S*python3", ending.stderr):
            return NO_PYTHON
        if not has_answered and any(map(_REFUSED.search, lines)):
            said = " ".join(re.sub("^srun: (error: )?", "", line) for line in lines[-3:])
            return Problem("job-refused", f"Slurm refused the job: {said.rstrip('.')}.")
        return Problem("down", f"The job ended early: {' '.join(lines[-2:]).rstrip('.') or ending.ending()}.")

    def name_of(self, environ: Mapping[str, str]) -> str:
        """Slurm tells a job where it runs."""
        name = environ.get("SLURMD_NODENAME", "")
        return name if name in self.names else self.names[0]

    def without_allocation(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """The job asks for one GPU of each type, and the node may have more."""
        return {name: value for name, value in environ.items() if name not in _OF_OUR_JOB}

    def cancel(self) -> None:
        """srun withdraws its job on SIGTERM, but not if that comes while it is submitting."""
        run([shutil.which("scancel") or "scancel", f"--name={self.job_name}"], _CANCEL_SECONDS, self.env)


def routes(source: str, partitions: str, settings: JobSettings) -> tuple[list[Route], list[Description]]:
    """The jobs to run, and the nodes that get none: those that are down, and those without GPUs."""
    options, env = SrunOptions.parse(settings.srun_args), _environment()
    sinfo, srun = (find_tool(program, source, _ELSEWHERE) for program in ("sinfo", "srun"))
    listed = list_nodes(sinfo, hostlists.expand(partitions) or options.partitions, env)
    chosen = [one for one in listed if one.name not in options.excluded and one.name in (options.only or [one.name])]
    if not chosen:
        raise UsageError(f"--on {source} leaves no node to look at.", "`sinfo -N` lists them.")
    has_gres = any(node.gpu_types for node in chosen)
    kinds: dict[object, list[SlurmNode]] = {}
    problems: dict[str, Problem] = {}
    for node in chosen:
        if has_gres and not node.gpu_types:
            problems[node.name] = Problem(CPU_NODE, "Slurm lists no GPU for it.")
        elif node.why_down:
            problems[node.name] = Problem("down", node.why_down)
        else:
            kinds.setdefault(node.name if settings.every_node else node.kind, []).append(node)
    jobs = [_job(source, srun, kind, listed, options, settings) for kind in kinds.values()]
    reachable = {name for job in jobs for name in job.names}  # a partition that is down may share its nodes
    return jobs, [unreached(name, source, problem) for name, problem in problems.items() if name not in reachable]


def _environment() -> dict[str, str]:
    """So that ours is a job of its own, and its output is not labelled."""
    is_in_a_job = "SLURM_JOB_ID" in os.environ or "SLURM_JOBID" in os.environ
    dropped = ("SLURM_", "SRUN_", *_OF_OUR_JOB) if is_in_a_job else ("SLURM_LABELIO",)
    return {key: value for key, value in os.environ.items() if _SETTINGS.fullmatch(key) or not key.startswith(dropped)}


def _job(
    source: str,
    srun: str,
    kind: Sequence[SlurmNode],
    listed: Sequence[SlurmNode],
    options: SrunOptions,
    settings: JobSettings,
) -> Route:
    """The user's options come after the defaults that they may replace, and before those that they must not."""
    names = list(dict.fromkeys(node.name for node in kind))
    partitions = sorted({node.partition for node in kind})
    others = {node.name for node in listed if node.partition in partitions}.difference(names)
    defaults = [f"--time={min(settings.minutes, *(node.minutes or settings.minutes for node in kind))}"]
    if kind[0].gpu_types and not any(map(_ASKS_FOR_GPUS.match, options.rest)):
        defaults.append(f"--gres={','.join(f'{gpu}:1' for gpu in kind[0].gpu_types)}")
    job_name = f"pip-gpu-{os.urandom(4).hex()}"
    fixed = [f"--job-name={job_name}", f"--partition={','.join(partitions)}", "--nodes=1", "--ntasks=1"]
    if len(names) == 1:
        fixed.append(f"--nodelist={names[0]}")
    elif others:
        fixed.append(f"--exclude={hostlists.compress(others)}")
    command = [srun, *defaults, *options.rest, *fixed, *BOOTSTRAP]
    return SlurmRoute(source, names, command, _environment(), settings.timeout or QUEUE_SECONDS, job_name)
