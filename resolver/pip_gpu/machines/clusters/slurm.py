"""--on slurm[:PARTITION]: a short job on each kind of node, or on every node."""

from __future__ import annotations

import argparse
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pip_gpu.errors import UsageError
from pip_gpu.machines import hostlists, probes
from pip_gpu.machines.clusters.node import BOOTSTRAP
from pip_gpu.machines.clusters.routes import NO_PYTHON, NOT_FOUND, Route, find_tool, unreached
from pip_gpu.machines.clusters.sinfo import SlurmNode, list_nodes
from pip_gpu.machines.model import CPU_NODE, Description, Problem
from pip_gpu.machines.system import System
from pip_gpu.process import Result, run

QUEUE_SECONDS = 300
_CANCEL_SECONDS = 10
_ELSEWHERE = "Run it on the cluster's login node, or use --on ssh:HOST."
_LIST_THEM = "`sinfo -N` lists the nodes."
_OF_OUR_JOB = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
# Inside a job, every other such variable describes that job, and would shape ours.
_SETTINGS = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|ACCOUNT|QOS|RESERVATION|CLUSTERS)")
_ASKS_FOR_GPUS = re.compile(r"--gpus|-G|(gres[:/])?gpu(:|$)")  # an option, or an item of --gres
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
    gres: list[str]
    clusters: str
    rest: list[str]

    @classmethod
    def parse(cls, texts: Sequence[str]) -> SrunOptions:
        """From the values of --srun-args."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for flags in (("-p", "--partition"), ("-w", "--nodelist"), ("-x", "--exclude"), ("-M", "--clusters")):
            parser.add_argument(*flags, default="")
        parser.add_argument("--gres", default="")
        try:
            chosen, rest = parser.parse_known_args([word for text in texts for word in shlex.split(text)])
        except (ValueError, argparse.ArgumentError) as error:
            raise UsageError(f"Cannot read --srun-args: {error}.") from None
        if rest and not rest[0].startswith("-"):
            raise UsageError(f"--srun-args takes options, not {rest[0]!r}.", "As in --srun-args '-A lab --qos=short'.")
        partitions, only, excluded = map(hostlists.expand, (chosen.partition, chosen.nodelist, chosen.exclude))
        gres = list(filter(None, chosen.gres.split(",")))
        return cls(partitions, only, excluded, gres, chosen.clusters, rest)

    @property
    def has_reservation(self) -> bool:
        """Whether our jobs run in one."""
        return "SLURM_RESERVATION" in os.environ or any(word.startswith("--reservation") for word in self.rest)


@dataclass(frozen=True)
class SlurmRoute(Route):
    """A job on one of the nodes."""

    job_name: str
    submission: Sequence[str]  # the command, before it is told where to run and what
    other_nodes: frozenset[str]  # of the same partitions
    gpu_count: int  # that Slurm lists for each

    def problem(self, ending: Result) -> Problem:
        """Tell why no node answered. A job that is still in the queue at the limit means that its nodes are busy."""
        lines = ending.stderr.splitlines()
        if ending.returncode is None:
            return Problem("busy", f"The job did not start within {self.timeout:g} s (--node-timeout).")
        if ending.returncode == NOT_FOUND:
            return NO_PYTHON
        if any(map(_REFUSED.search, lines)):
            said = " ".join(re.sub("^srun: (error: )?", "", line) for line in lines[-3:])
            return Problem("job-refused", f"Slurm refused the job: {said.rstrip('.')}.")
        return Problem("down", f"The job ended early: {' '.join(lines[-2:]).rstrip('.') or ending.ending()}.")

    def to_others(self, name: str) -> Route | None:
        """Return the same job, kept off that node."""
        names, other_nodes = [other for other in self.names if other != name], self.other_nodes | {name}
        command = _placed(self.submission, names, other_nodes)
        return replace(self, names=names, other_nodes=other_nodes, command=command) if names else None

    def missing_gpus(self, node: System, timeout: float) -> Problem | None:
        """Slurm's count is of whole GPUs only where it hands out their devices, and they are not cut into slices."""
        allocated = node.environ.get("CUDA_VISIBLE_DEVICES")
        if not allocated or self.gpu_count < 2:
            return None
        gpus = probes.ask_library(node, "nvml", timeout).gpus
        if not gpus or any(gpu.mig for gpu in gpus):
            return None
        if len(gpus) <= len(allocated.split(",")):  # a cgroup may hide the others from NVML, but not from the kernel
            gpus = probes.ask_kernel(node).gpus
        if 0 < len(gpus) < self.gpu_count:
            return Problem("gpu-missing", f"Slurm lists {self.gpu_count} GPUs for it, and it has {len(gpus)}.")
        return None

    def name_of(self, environ: Mapping[str, str]) -> str:
        """Slurm tells a job where it runs."""
        name = environ.get("SLURMD_NODENAME", "")
        return name if name in self.names else self.names[0]

    def without_allocation(self, environ: Mapping[str, str]) -> Mapping[str, str]:
        """Drop the variables that narrow a node to our job's GPUs.

        The job asks for one GPU of each type, and the node may have more.
        """
        return {name: value for name, value in environ.items() if name not in _OF_OUR_JOB}

    def cancel(self) -> None:
        """srun withdraws its job on SIGTERM, but not if that comes while it is submitting."""
        run([shutil.which("scancel") or "scancel", f"--name={self.job_name}"], _CANCEL_SECONDS, self.env)


def routes(source: str, partitions: str, settings: JobSettings) -> tuple[list[Route], list[Description]]:
    """Return the jobs to run, and the nodes that get none: those that are down, and those without GPUs."""
    options = SrunOptions.parse(settings.srun_args)
    sinfo, srun = (find_tool(program, source, _ELSEWHERE) for program in ("sinfo", "srun"))
    listed = list_nodes(sinfo, hostlists.expand(partitions) or options.partitions, _environment(options))
    chosen = _narrowed(listed, options, source)
    has_gres = any(node.gpu_types for node in chosen)
    kinds: dict[object, list[SlurmNode]] = {}
    problems: dict[str, Problem] = {}
    for node in chosen:
        if has_gres and not node.gpu_types:
            problems[node.name] = Problem(CPU_NODE, "Slurm lists no GPU for it.")
        elif why_down := node.why_down(options.has_reservation):
            problems[node.name] = Problem("down", why_down)
        else:
            kinds.setdefault(node.name if settings.every_node else node.kind, []).append(node)
    jobs = [_job(source, srun, kind, listed, options, settings) for kind in kinds.values()]
    reachable = {name for job in jobs for name in job.names}  # a partition that is down may share its nodes
    return jobs, [unreached(name, source, problem) for name, problem in problems.items() if name not in reachable]


def _narrowed(listed: Sequence[SlurmNode], options: SrunOptions, source: str) -> list[SlurmNode]:
    """By the user's -p, -w and -x."""
    nodes = [node for node in listed if not options.partitions or node.partition in options.partitions]
    if unknown := set(options.only).difference(node.name for node in nodes):
        names = hostlists.shown(unknown)
        raise UsageError(f"--srun-args names {names}, which --on {source} does not have.", _LIST_THEM)
    nodes = [node for node in nodes if not options.only or node.name in options.only]
    nodes = [node for node in nodes if node.name not in options.excluded]
    if not nodes:
        raise UsageError(f"--on {source} leaves no node to look at.", _LIST_THEM)
    return nodes


def _environment(options: SrunOptions) -> dict[str, str]:
    """So that ours is a job of its own, its output is not labelled, and sinfo and scancel ask the same cluster."""
    is_in_a_job = "SLURM_JOB_ID" in os.environ or "SLURM_JOBID" in os.environ
    dropped = ("SLURM_", "SRUN_", *_OF_OUR_JOB) if is_in_a_job else ("SLURM_LABELIO",)
    env = {key: value for key, value in os.environ.items() if _SETTINGS.fullmatch(key) or not key.startswith(dropped)}
    return {**env, "SLURM_CLUSTERS": options.clusters} if options.clusters else env


def _job(
    source: str,
    srun: str,
    kind: Sequence[SlurmNode],
    listed: Sequence[SlurmNode],
    options: SrunOptions,
    settings: JobSettings,
) -> Route:
    """Make the job.

    The user's options come after the defaults that they may replace, and before those that they must not.
    """
    names = list(dict.fromkeys(node.name for node in kind))
    partitions = sorted({node.partition for node in kind})
    other_nodes = frozenset(node.name for node in listed if node.partition in partitions).difference(names)
    defaults = [f"--time={min(settings.minutes, *(node.minutes or settings.minutes for node in kind))}"]
    gres = list(options.gres)
    if not any(map(_ASKS_FOR_GPUS.match, (*options.gres, *options.rest))):
        gres += (f"{gpu}:1" for gpu in kind[0].gpu_types)
    if gres:
        defaults.append(f"--gres={','.join(gres)}")
    job_name = f"pip-gpu-{os.urandom(4).hex()}"
    fixed = [f"--job-name={job_name}", f"--partition={','.join(partitions)}", "--nodes=1", "--ntasks=1"]
    submission = [srun, *defaults, *options.rest, *fixed]
    return SlurmRoute(
        source=source,
        names=names,
        command=_placed(submission, names, other_nodes),
        env=_environment(options),
        timeout=settings.timeout or QUEUE_SECONDS,
        job_name=job_name,
        submission=submission,
        other_nodes=other_nodes,
        gpu_count=kind[0].gpu_count,
    )


def _placed(submission: Sequence[str], names: Sequence[str], other_nodes: frozenset[str]) -> list[str]:
    """Return the whole command, for any one of the names.

    `env` finds Python also where --export=NONE leaves no PATH.
    """
    if len(names) == 1:
        place = [f"--nodelist={names[0]}"]
    else:
        place = [f"--exclude={hostlists.compress(other_nodes)}"] if other_nodes else []
    return [*submission, *place, "/usr/bin/env", *BOOTSTRAP]
