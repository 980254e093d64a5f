"""Printing a cluster: its nodes in groups, so that thousands take a few lines and none goes unnamed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from pip_gpu.cli.console import Console
from pip_gpu.machines import hostlists
from pip_gpu.machines.model import Description, Target
from pip_gpu.machines.target import by_problem
from pip_gpu.model.cuda import dotted, numbers

if TYPE_CHECKING:
    from pip_gpu.check.nodes import NodeOutcome

_ORDER = ("passed", "failed", "skipped")


def show_kinds(target: Target, console: Console) -> None:
    """Print the kinds of node, the commonest first, and then the nodes of which nothing is known."""
    by_facts: dict[tuple[str, str, str], list[Description]] = {}
    for machine in target.descriptions:
        host = machine.host
        by_facts.setdefault((str(host), _system(machine), host.problem.message if host.problem else ""), []).append(
            machine
        )
    kinds = sorted(by_facts.items(), key=lambda kind: -len(kind[1]))
    for (hardware, system, problem), machines in kinds:
        console.field(_count(len(machines)), hardware)
        console.field("", hostlists.shown(machine.host.label for machine in machines))
        for remark in filter(None, (system, _sampling(machines))):
            console.field("", remark)
        if problem:
            console.field("Problem", problem)
        elif oddity := _oddity(machines, [others for _, others in kinds]):
            console.field("Odd", oddity)
    for (code, message), names in by_problem(target.left_out).items():
        console.field("Left out", f"{names} ({code}): {message}")


def _count(nodes: int) -> str:
    return "1 node" if nodes == 1 else f"{nodes} nodes "


def _system(machine: Description) -> str:
    glibc = f"glibc {dotted(machine.glibc)}" if machine.glibc else ""
    toolkit = f"CUDA toolkit {dotted(machine.toolkit.version)}" if machine.toolkit else ""
    return ", ".join(filter(None, (machine.platform, glibc, toolkit)))


def _sampling(machines: Sequence[Description]) -> str:
    seen = {machine.host.like for machine in machines} - {""}
    return f"as seen on {hostlists.shown(seen)}; --every-node looks at each" if seen else ""


def _oddity(kind: Sequence[Description], kinds: Sequence[Sequence[Description]]) -> str:
    """Tell how some nodes differ from the larger number that have the same GPUs; empty if they are not outnumbered."""
    odd = kind[0]
    models = set(map(str, odd.host.gpus))
    most = next(others for others in kinds if set(map(str, others[0].host.gpus)) == models)
    if len(most) == len(kind):
        return ""
    usual, differences = most[0], []
    if odd.host.driver and usual.host.driver and odd.host.driver != usual.host.driver:
        age = "an older" if numbers(odd.host.driver) < numbers(usual.host.driver) else "a newer"
        differences.append(f"{age} driver")
    if len(odd.host.gpus) != len(usual.host.gpus):
        differences.append("fewer GPUs" if len(odd.host.gpus) < len(usual.host.gpus) else "more GPUs")
    names = hostlists.shown(machine.host.label for machine in kind)
    return f"{names}: {' and '.join(differences) or 'another system'} than the {len(most)} others with that GPU"


def show_outcomes(outcomes: Sequence[NodeOutcome], console: Console) -> None:
    """Print the nodes that fared alike, each group with its cause."""
    groups: dict[NodeOutcome, list[str]] = {}
    for outcome in sorted(outcomes, key=lambda one: _ORDER.index(one.status)):
        groups.setdefault(outcome._replace(machine=""), []).append(outcome.machine)
    label = "Nodes"
    for outcome, names in groups.items():
        heading = ": ".join(filter(None, (hostlists.shown(names), outcome.hardware)))
        why = ": ".join(filter(None, (outcome.cause, outcome.detail)))
        text = "\n".join(filter(None, (heading, why)))
        console.line(text, f"{label:<10}{outcome.status:<9}", " " * 19, highlight=outcome.status)
        label = ""
    counts = Counter(outcome.status for outcome in outcomes)
    console.field("", ", ".join(f"{counts[status]} {status}" for status in _ORDER))
