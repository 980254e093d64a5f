"""From --on to the nodes: looking at them, and doing a command's work on each."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from pip_gpu.errors import NetworkError, UsageError, VerificationError
from pip_gpu.inputs.options import MachineOptions, Options
from pip_gpu.machines import spellings
from pip_gpu.machines.clusters import kubernetes, slurm, ssh
from pip_gpu.machines.clusters.node import Greeting, Node
from pip_gpu.machines.clusters.routes import Route
from pip_gpu.machines.clusters.spec import Cluster
from pip_gpu.machines.clusters.visits import Visit, visit_all
from pip_gpu.machines.local import probe_machine
from pip_gpu.machines.model import CPU_NODE, Description, Host, Problem
from pip_gpu.machines.target import by_problem
from pip_gpu.machines.toolkit import find_toolkit
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import numbers
from pip_gpu.reporter import Reporter
from pip_gpu.shell import printable

T = TypeVar("T")

SHORT_JOB = 3  # minutes, for a look that runs no framework
_HINTS = {
    "refused": "ssh must log in without asking anything. Try it by hand, which also records a new host's key.",
    "job-refused": "Give the account, the QOS or whatever the site needs, as in --srun-args '--account=lab'.",
}


def clusters_of(options: MachineOptions) -> list[Cluster]:
    """Return the values of --on, each once."""
    return [Cluster.parse(text) for text in dict.fromkeys(options.on)]


def reachable_sources(options: MachineOptions) -> list[str]:
    """Return the values of --on whose nodes can run our checks."""
    return [cluster.source for cluster in clusters_of(options) if cluster.scheduler != "k8s"]


def kubernetes_nodes(options: MachineOptions) -> Iterator[kubernetes.KubernetesNode]:
    """List the Kubernetes nodes that --on names."""
    for source, scheduler, selector in clusters_of(options):
        if scheduler == "k8s":
            yield from kubernetes.list_nodes(source, selector, options.node_timeout)


def describe_nodes(options: Options, matrix: Matrix, reporter: Reporter) -> list[Description]:
    """List every node that --on names, with all of its GPUs; or with why it could not be looked at."""

    def describe(route: Route, node: Node, greeting: Greeting) -> tuple[Description, None]:
        missing = route.missing_gpus(node, options.probe_timeout)
        node.environ = route.without_allocation(node.environ)
        return _describe(node, greeting, missing, options, matrix), None

    with reporter.step("Looking at the nodes"):
        labelled = [node.describe(matrix) for node in kubernetes_nodes(options)]
        routes, spared = _routes(options, SHORT_JOB)
        visited = [visit.machine for visit in visit_all(routes, describe, reporter)]
    return [*visited, *spared, *labelled]


def work_on_nodes(
    work: Callable[[Node, Description], T], minutes: int, options: Options, matrix: Matrix, reporter: Reporter
) -> list[Visit[T]]:
    """Call `work` for each node of ssh and Slurm, with the GPUs that it may use there, for at most `minutes`."""

    def describe_and_work(route: Route, node: Node, greeting: Greeting) -> tuple[Description, T]:
        machine = _describe(node, greeting, route.missing_gpus(node, options.probe_timeout), options, matrix)
        machine = replace(machine, host=machine.host.as_node(route.name_of(node.environ), route.source))
        return machine, work(node, machine)

    routes, spared = _routes(options, minutes)
    return [*visit_all(routes, describe_and_work, reporter), *map(Visit, spared)]


def _routes(options: Options, minutes: int) -> tuple[list[Route], list[Description]]:
    """Return the ways to the nodes, and the nodes to which there is none."""
    logins: dict[str, Route] = {}  # by host, since two values of --on may name the same
    all_jobs, spared = [], []
    for source, scheduler, selection in clusters_of(options):
        if scheduler == "ssh":
            logins |= {route.names[0]: route for route in ssh.routes(source, selection, options.node_timeout)}
        elif scheduler == "slurm":
            settings = slurm.JobSettings(options.srun_args, options.every_node, options.node_timeout, minutes)
            jobs, without_a_job = slurm.routes(source, selection, settings)
            all_jobs += jobs
            spared += without_a_job
    return [*logins.values(), *all_jobs], spared


def _describe(node: Node, greeting: Greeting, missing: Problem | None, options: Options, matrix: Matrix) -> Description:
    """Describe a node. Its Python is left open: the environment's is the one that will run there."""
    platform = printable(greeting.platform)
    with suppress(UsageError):
        platform = spellings.platform(platform.replace("darwin", "macos"))
    host = probe_machine(matrix, options.probe_timeout, options.backend, platform, node)
    host = replace(host, problem=host.problem or missing)
    glibc = numbers(greeting.glibc)[:2] if greeting.glibc else ()
    return Description(host, platform, None, glibc, find_toolkit(node))


def require_an_answer(hosts: Sequence[Host]) -> None:
    """Raise an error that names every node, if nothing is known of any machine."""
    if not all(host.is_unreached for host in hosts):
        return
    codes = {host.problem.code for host in hosts if host.problem}
    hint = "\n".join(text for code, text in _HINTS.items() if code in codes)
    error = UsageError if codes <= {"unknown", CPU_NODE} or "job-refused" in codes else NetworkError
    raise error(f"The GPUs of no node could be seen.{_listed(hosts)}", hint, left_out=_as_json(hosts))


def require_every_node(hosts: Sequence[Host]) -> None:
    """Fail, for --require-gpu, unless every node that should have a GPU is up and has one that works."""
    nodes = (host for host in hosts if host.node and (host.problem or host.is_left_out))
    faulty = [host for host in nodes if not (host.problem and host.problem.code == CPU_NODE)]
    if faulty:
        raise VerificationError(
            f"--require-gpu is set, and not every node has a GPU that can be used.{_listed(faulty)}",
            left_out=_as_json(faulty),
        )


def _listed(hosts: Sequence[Host]) -> str:
    return "".join(f"\n  {names} ({problem.code}): {problem.message}" for problem, names in by_problem(hosts).items())


def _as_json(hosts: Sequence[Host]) -> list[dict[str, object]]:
    return [host.problem_json() for host in hosts]
