"""One report from those of many nodes, which tells a faulty build from a faulty node."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pip_gpu.check.features import on_all
from pip_gpu.check.nodes import NO_ENVIRONMENT, NodeOutcome
from pip_gpu.check.proof.report import BUSY, KILLED, TOO_SLOW, Check, Report
from pip_gpu.machines.model import LOST, Host

_ADVICE = {
    KILLED: "A test was killed, as it is when its job runs out of memory. Ask for more: --srun-args '--mem=8G'.",
    TOO_SLOW: "A test ran out of time, as it may on a slow shared file system. Raise --verify-timeout.",
}
_AFTER_A_LOSS = "A test may have run out of memory or time. In Slurm, ask for more: --srun-args '--mem=8G --time=30'."


def without_environment(reason: str) -> Report:
    """Return a failed report for a node that lacks the environment."""
    return Report((Check("environment", None, "shared", "failed", reason, cause=NO_ENVIRONMENT),))


def merged(tested: Sequence[tuple[Host, Report]], untested: Sequence[Host], require_gpu: bool) -> Report:
    """Merge the nodes' reports. The causes that lie in a build come before those that lie in a node."""
    sound = {str(host) for host, report in tested if _outcome(host, report).status == "passed"}
    faulty = {host.node for host, report in tested if report.blocking and _is_nodes_fault(report, str(host) in sound)}
    reports = [report for host, report in sorted(tested, key=lambda pair: pair[0].node in faulty)]
    absent = [NodeOutcome.unvisited(host, require_gpu) for host in untested]
    checks = [check._replace(machine=host.node) for host, report in tested for check in report.checks]
    checks += (Check("driver", None, "ptx-kernel", one.status, one.detail, machine=one.machine) for one in absent)
    advice = [text for how, text in _ADVICE.items() if any(check.cut_short == how for check in checks)]
    advice += (_AFTER_A_LOSS for one in absent if one.cause == LOST)
    advice += (text for host, report in tested if not host.problem for text in report.advice)
    return Report(
        tuple(checks),
        libraries=tuple(sorted({path for report in reports for path in report.libraries})),
        advice=tuple(dict.fromkeys(advice)),
        causes=tuple(dict.fromkeys(cause for report in reports for cause in report.causes)),
        reasons=tuple(one for report in reports for one in report.reasons),
        failed_imports=tuple(one for report in reports for one in report.failed_imports),
        features=on_all([report.features for report in reports]),
        machines=(*(_outcome(host, report) for host, report in tested), *absent),
        faulty_nodes=frozenset({*faulty, *(one.machine for one in absent if one.status == "failed")}),
    )


def with_others(nodes: Report, others: Report) -> Report:
    """Add the checks that were run here, for the machines that are only described."""
    return replace(
        nodes,
        checks=(*others.checks, *nodes.checks),
        advice=tuple(dict.fromkeys((*others.advice, *nodes.advice))),
        causes=tuple(dict.fromkeys((*others.causes, *nodes.causes))),
        reasons=(*others.reasons, *nodes.reasons),
        failed_imports=(*others.failed_imports, *nodes.failed_imports),
        features=on_all([others.features, nodes.features]),
        lacks_toolkit=others.lacks_toolkit,
    )


def _is_nodes_fault(report: Report, passes_on_its_like: bool) -> bool:
    """Another build would not help a node that fails where one with the same GPUs and driver passes."""
    is_cut_short = all(check.cut_short for check in report.blocking)
    return not report.culprit or report.blocking[0].cause == NO_ENVIRONMENT or is_cut_short or passes_on_its_like


def _outcome(host: Host, report: Report) -> NodeOutcome:
    """Judge a node. A node has passed only if kernels ran on it."""
    if report.failures and report.causes:
        return NodeOutcome.failed_by(host, report.causes[0])
    if failure := next(iter(report.failures), None):
        detail = failure.detail if failure.cause == NO_ENVIRONMENT else f"{failure.summary}."
        return NodeOutcome.of(host, "failed", failure.cause, detail)
    if any(check.cause == BUSY for check in report.checks):
        return NodeOutcome.of(host, "skipped", BUSY, "Another job holds its GPU's memory.")
    passed = (check for check in report.checks if check.status == "passed" and check.package != "driver")
    if all(check.device is None for check in passed):
        return NodeOutcome.of(host, "skipped", detail="No kernel of a package ran on it.")
    return NodeOutcome.of(host, "passed")
