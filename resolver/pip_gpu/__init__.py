"""Install the GPU packages that fit a machine, and prove them with a real kernel.

The four functions take the command line's options as keywords (`gpu="t4"`, `torch_index="none"`), read the same
PIP_GPU_* variables and [tool.pip-gpu] table, print nothing, and raise the errors in `pip_gpu.errors`.
"""

from __future__ import annotations

from pip_gpu.version import __version__

TYPE_CHECKING = False  # importing typing would slow every start
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from pip_gpu.checks.report import Report
    from pip_gpu.commands.install import Installation
    from pip_gpu.job import Job
    from pip_gpu.machines.model import Target
    from pip_gpu.selection.model import Plan

__all__ = ["__version__", "detect", "install", "plan", "verify"]


def _job(requirements: str | Iterable[str], options: dict[str, Any], online: bool) -> Job:
    from pip_gpu.inputs.options import load_options
    from pip_gpu.job import Job

    listed = [requirements] if isinstance(requirements, str) else list(requirements)
    return Job(listed, load_options(options), online=online)


def detect(**options: Any) -> Target:
    """The GPUs, the driver, the toolkit and the interpreter."""
    return _job((), options, online=False).detected()


def plan(requirements: str | Iterable[str] = (), **options: Any) -> Plan:
    """The builds to use, and why. It uses no network, and raises NoFitError when nothing fits."""
    from pip_gpu.locking.groups import plan_fleet

    return plan_fleet(_job(requirements, options, online=False))


def install(requirements: str | Iterable[str] = (), **options: Any) -> Installation:
    """Plan, install and verify. After any error, the environment is as it was."""
    from pip_gpu.commands.install import install

    return install(_job(requirements, options, online=True))


def verify(names: str | Iterable[str] = (), **options: Any) -> Report:
    """Run the smoke tests of the named frameworks, or of all that are installed. A failure is in the report."""
    from pip_gpu.checks.verify import run_checks
    from pip_gpu.environment.venvs import recovered

    job = recovered(_job(names, options, online=False))
    return run_checks(job, job.requirements)
