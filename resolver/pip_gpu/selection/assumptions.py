"""Where a build is held back by something that was only assumed of the target: the flag that says otherwise."""

from __future__ import annotations

from pip_gpu.compat.incompatibility import Evidence, OldDriver, OldGlibc, root_fault
from pip_gpu.machines.model import Target
from pip_gpu.model.cuda import dotted


def lifted_by(evidence: Evidence, target: Target) -> str:
    """Words to put after the evidence; none if it rests on what is known."""
    evidence = root_fault(evidence)
    if isinstance(evidence, OldGlibc) and target.glibc_assumed:
        return f" (assumed; --glibc {dotted(evidence.needed)} lifts this, if the machine has it)"
    if isinstance(evidence, OldDriver) and any(host.driver_assumed for host in target.hosts):
        return " (assumed; --driver with the machine's own may lift this)"
    return ""
