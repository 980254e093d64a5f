"""What must change to get from an environment to a lock."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.building import helpers
from pip_gpu.environment.state import InstalledState, family
from pip_gpu.errors import UsageError, strip_credentials
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.job import Job
from pip_gpu.locking.loop import Locked, Resolution
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.libraries import is_library
from pip_gpu.selection.model import Plan
from pip_gpu.selection.no_fit import solve
from pip_gpu.selection.planner import assemble


class Changes(NamedTuple):
    install: list[Locked]
    helpers: list[str]
    remove: dict[str, str]  # each with the reason
    warnings: list[str]


def settled_plan(job: Job, history: InstalledState) -> Plan | None:
    """The plan, if the environment already is what it asks for. This takes no network."""
    if job.options.upgrade or not history.installed or not all(_has(line, history) for line in job.loosened.lines):
        return None
    reached = [
        RequirementLine(family(name, history.matrix))
        for name in history.requested_closure
        if history.matrix.owner(name)
    ]
    question = replace(history.question(history.matrix, reached), has_cuda_toolkit="cuda-toolkit" in history.installed)
    search, choices = solve(question)
    if choices is None or not all(choice.kept for choice in choices):
        return None
    plan = assemble(search, choices)
    wanted = [line.requirement() for line in (*plan.pins, *plan.others)] + list(map(Requirement, plan.additions))
    names, met = history.closure(wanted)
    bounds = [*map(Requirement, plan.bounds), *(line.requirement() for line in job.constraints)]
    met &= history.closure(bound for bound in bounds if canonicalize_name(bound.name) in names)[1]
    met &= all(
        history.installed[n].version == v
        for n, v in job.loosened.versions.items()
        if n in names and not history.matrix.owner(n)
    )
    lock = tuple(Locked(name, history.installed[name].version) for name in names)
    changes = changes_for(Resolution(plan, lock, ()), history) if met else None
    return plan if changes and not (changes.install or changes.helpers or changes.remove) else None


def _has(line: RequirementLine, history: InstalledState) -> bool:
    """For a URL: whether its wheel is what is installed. A folder or a branch may have changed, so never."""
    if not line.url:
        return True
    dist = history.installed.get(line.name)
    same_place = dist and dist.origin == strip_credentials(line.url).partition("#")[0]
    return bool(
        line.pin and dist and (history.matrix.owner(line.name) or (same_place and not line.url.startswith("file:")))
    )


def changes_for(resolution: Resolution, history: InstalledState) -> Changes:
    plan, installed = resolution.plan, history.installed
    names = {item.name for item in resolution.lock}
    twins = history.overlapping(names)
    remove = {name: f"it shares files with {survivor}" for name, survivor in twins.items()}
    again = set(twins.values()) | history.damaged(names) | history.mislabelled
    planned = {choice.build.framework for choice in plan.choices}
    for helper, framework in helpers.HELPS.items():
        if framework in planned and helper not in plan.helpers and helpers.distribution(helper) in installed:
            remove[helpers.distribution(helper)] = f"this {framework} does not need it"
    remove.update(_foreign_nvrtc(plan, names, history))

    install = [
        item
        for item in resolution.lock
        if item.name in again or item.name not in installed or installed[item.name].version != item.version
    ]
    current = Version(helpers.VERSION)
    missing = [h for h in plan.helpers if getattr(installed.get(helpers.distribution(h)), "version", None) != current]
    ours = {name: why for name, why in remove.items() if installed[name].root in history.job.environment.libraries}
    warnings = [
        f"{name} is outside this environment and stays, although {remove[name]}." for name in remove if name not in ours
    ]
    return Changes(install, missing, ours, warnings + _breakage(install, ours, names, history))


def _foreign_nvrtc(plan: Plan, names: set[str], history: InstalledState) -> dict[str, str]:
    """CuPy 14 loads the newest NVRTC that it finds, even one of another CUDA major."""
    major = next((choice.cuda[0] for choice in plan.choices if choice.libraries == "wheels"), None)
    nvrtcs = (dist for name, dist in history.installed.items() if name.startswith("nvidia-cuda-nvrtc"))
    later = {dist.name for dist in nvrtcs if major and dist.version.major > major} - names
    leaving = names | set(history.overlapping(names))
    staying = (
        Requirement(name) for name in history.installed if later and name not in leaving and not is_library(name)
    )
    return dict.fromkeys(sorted(later - history.closure(staying)[0]), f"CuPy would load it in place of NVRTC {major}")


def _breakage(
    install: Sequence[Locked], remove: Mapping[str, str], names: set[str], history: InstalledState
) -> list[str]:
    new = {item.name: item.version for item in install if item.version}
    return [
        f"{dist} needs {need.name}{need.specifier}, which will no longer be met."
        for dist in (history.installed.values() if new or remove else ())
        if dist.name not in names and dist.name not in remove and not is_library(dist.name)
        for need in history.active(dist)
        if (name := canonicalize_name(need.name)) in remove
        or (name in new and not need.specifier.contains(new[name], True))
    ]


def allowed_hashes(job: Job, plan: Plan, install: Sequence[Locked]) -> dict[str, tuple[str, ...]]:
    """As in pip, one hash makes hashes a must for all. What the plan adds or moves is checked by its index's hash."""
    lines = job.written_request.for_target(markers(job.target)).lines
    if not any(line.hashes for line in lines) and ("--require-hashes", "") not in job.written_request.settings:
        return {}
    versions = {item.name: item.version for item in install}
    hashed = {
        line.name: line.hashes or tuple(f"sha256:{digest}" for digest in re.findall(r"#sha256=(\w+)", line.url))
        for line in (*job.constraints, *lines)
        if line.hashes or "#sha256=" in line.url
    }
    if job.options.retarget:
        same = {
            line.name
            for line in lines
            if line.pin and not line.url and line.specifier.contains(versions.get(line.name) or "0", True)
        }
        return {name: hashes for name, hashes in hashed.items() if name in same}
    listed, additions = {line.name for line in lines}, {Requirement(text).name for text in plan.additions}
    for item in install:
        added_by_us = is_library(item.name) or item.name in additions
        if item.name not in hashed and (item.name in listed or not added_by_us):
            what = item.name or (item.direct and item.direct.written)
            raise UsageError(f"The requirements have hashes, but none for {what}.", "Pin it with == and --hash.")
    return hashed
