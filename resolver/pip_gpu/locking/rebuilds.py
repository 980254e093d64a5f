"""When a lock changes torch: the packages that pip-gpu compiled against the old one."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace

from pip_gpu import shell
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.locking.model import Lock
from pip_gpu.selection.model import SelectionInput

_MAX_QUOTED = 400  # characters of an error


def stale_builds(lock: Lock, state: InstalledState) -> list[Distribution]:
    """Those that would stay as they are, under another torch."""
    torch = next((one for one in lock.plan.choices if one.build.framework == "torch"), None)
    if not torch or torch.kept:
        return []
    replaced = {package.name for package in lock.packages if not package.is_installed}
    staying = (dist for name, dist in state.distributions.items() if name not in replaced)
    return [
        dist for dist in staying if dist.build_record and dist.build_record.torch not in ("", torch.build.shown_version)
    ]


def with_rebuilds(given: SelectionInput, stale: Sequence[Distribution]) -> SelectionInput:
    """The input that asks for them again, from where they came."""
    names = {dist.name for dist in stale}
    installed = {
        name: build._replace(stays=False) if name in names else build for name, build in given.installed.items()
    }
    request = replace(given.request, lines=(*given.request.lines, *map(_line_for, stale)))
    return replace(given, request=request, installed=installed)


def _line_for(dist: Distribution) -> RequirementLine:
    record = dist.build_record
    assert record
    return replace(
        parse_line(record.requirement, editable=record.editable), config_settings=tuple(record.config_settings)
    )


def with_reasons(lock: Lock, rebuilt: Sequence[Distribution]) -> Lock:
    """The lock that says of those builds that nobody asked for why they are there."""
    old_torch = {dist.name: dist.build_record.torch for dist in rebuilt if dist.build_record}
    jobs = []
    for job in lock.jobs:
        name = job.build.name
        why = f"it was built against torch {old_torch.get(name)} (--accept {name} leaves it so)"
        jobs.append(job._replace(build=job.build._replace(why=why)) if name in old_torch else job)
    return lock.with_jobs(jobs)


def leaving_stale(lock: Lock, stale: Sequence[Distribution], obstacles: Mapping[str, str]) -> Lock:
    """The lock with a warning for each. `obstacles` has the error that kept some from being rebuilt."""
    warnings = []
    for dist in stale:
        record = dist.build_record
        assert record
        command = shell.join(["pip-gpu", "install", *(["-e"] if record.editable else []), record.requirement])
        fault = f"{dist} was built against torch {record.torch}, and must be rebuilt."
        obstacle = textwrap.shorten(obstacles.get(dist.name, ""), _MAX_QUOTED, placeholder=" ...")
        warnings.append(f"{fault}{obstacle and f' That cannot be done now: {obstacle}'}\nRun: {command}")
    plan = replace(lock.plan, warnings=(*lock.plan.warnings, *warnings))
    return replace(lock, plan=plan, stale=(*lock.stale, *(dist.name for dist in stale)))
