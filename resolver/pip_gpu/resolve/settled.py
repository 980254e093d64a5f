"""The lock of an environment that already is what a request asks for. Finding it takes no network."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.credentials import is_recorded_url
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.model.libraries import TOOLKIT_PACKAGE, is_library
from pip_gpu.resolve.lock import Lock, LockedPackage, asked_names
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.selection.additions import library_pins
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Plan
from pip_gpu.selection.plan import make_plan
from pip_gpu.selection.search import select


def settled_lock(request: Request, state: InstalledState) -> Lock | None:
    """Make the lock of what is installed; none if any package would have to be fetched."""
    if request.upgrade or not state.distributions or not all(_has(line, state) for line in request.lines):
        return None
    plan = _plan_of_installed(request, state)
    if not plan:
        return None
    names, met = state.closure(
        [*(line.requirement() for line in (*plan.pins, *plan.others)), *map(Requirement, plan.additions)]
    )
    if not met or not _within_bounds(names, plan, request, state) or state.needing_repair(names):
        return None
    if _may_not_work({name: state.distributions[name].version for name in names}, state):
        return None
    named = sorted({line.name for line in plan.others} & names)
    plan = replace(plan, requested=tuple((name, str(state.distributions[name].version)) for name in named))
    packages = _packages(names, request, state)
    return Lock(plan, packages, asked=asked_names(request, plan, packages, state.matrix))


def _packages(names: set[str], request: Request, state: InstalledState) -> tuple[LockedPackage, ...]:
    """Describe the installed packages. Who needs each matters only in a freeze, where it tells what was asked for."""
    needers: dict[str, list[str]] = {name: [] for name in sorted(names)}
    for name in needers if request.is_frozen else ():
        for need in state.requirements_of(state.distributions[name]):
            needers.get(canonicalize_name(need.name), []).append(name)
    return tuple(
        LockedPackage(name, state.distributions[name].version, needed_by=tuple(by)) for name, by in needers.items()
    )


def _may_not_work(versions: Mapping[str, Version], state: InstalledState) -> bool:
    """Tell whether a lock would wish for other releases."""
    cuda = TargetProfile.of(state.target, state.matrix).cuda
    is_too_new = any(dist.version.major == cuda[0] and dist.version.release[:2] > cuda for dist in state.nvrtc_wheels)
    loads_ptx = any(state.matrix.package(name).loads_ptx for name in versions)
    is_lacking = any(need not in state.distributions for need in state.matrix.undeclared_among(versions))
    return bool(state.matrix.breaks_among(versions)) or is_lacking or (loads_ptx and is_too_new)


def _has(line: RequirementLine, state: InstalledState) -> bool:
    """Tell whether a URL's wheel is what is installed. A folder or a branch may have changed, so it never is."""
    if not line.url:  # whoever names one of OpenCV's distributions wants that one
        return not state.matrix.alike(line.name) or line.name in state.distributions
    dist = state.distributions.get(line.name)
    if not dist or not line.pin:
        return False
    same_place = is_recorded_url(dist.origin or "", line.url.partition("#")[0])
    return state.matrix.is_framework(line.name) or (same_place and not line.url.startswith("file:"))


def _plan_of_installed(request: Request, state: InstalledState) -> Plan | None:
    matrix = state.matrix
    reached = [
        RequirementLine(matrix.family(name))
        for name in sorted(state.reached_by(request.lines))
        if matrix.owner(name) and not is_library(name)
    ]
    selection = select(replace(selection_input(request, state), dependencies=tuple(reached)))
    if selection.choices is None or not all(choice.kept for choice in selection.choices):
        return None
    return make_plan(selection, library_pins(selection.choices, selection.goal, TOOLKIT_PACKAGE in state.distributions))


def _within_bounds(names: set[str], plan: Plan, request: Request, state: InstalledState) -> bool:
    bounds = [*map(Requirement, plan.bounds), *(line.requirement() for line in request.constraints)]
    bounds += [Requirement(f"{name}{one}") for name, one in request.nearest_to.items() if not state.matrix.owner(name)]
    return state.closure(bound for bound in bounds if canonicalize_name(bound.name) in names)[1]
