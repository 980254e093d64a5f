"""Where a build is held back by something that was only assumed of the target: the flag that says otherwise."""

from __future__ import annotations

from pip_gpu.machines.model import Target
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import dotted
from pip_gpu.model.evidence import Evidence, MissingDependency, OldDriver, OldGlibc, faults_in
from pip_gpu.selection.model import Rejection


def lifted_by(evidence: Evidence, target: Target) -> str:
    """Give the words to put after some evidence; none if it rests on what is known."""
    if isinstance(evidence, MissingDependency) and evidence.fault:
        evidence = evidence.fault
    for fault in reversed(faults_in(evidence)):
        if isinstance(fault, OldGlibc) and target.glibc_assumed:
            return f" (assumed; --glibc {dotted(fault.needed)} lifts this, if the machine has it)"
        if isinstance(fault, OldDriver) and any(host.driver_assumed for host in target.hosts):
            return " (assumed; --driver with the machine's own may lift this)"
    return ""


def rejection(build: Candidate, evidence: Evidence, target: Target) -> Rejection:
    """Pass over a build, with the flag that would lift the evidence."""
    return Rejection(build, evidence, lifted_by(evidence, target))
