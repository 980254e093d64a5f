"""--no-deps: of a lock, only what the user named is installed."""

from __future__ import annotations

from dataclasses import replace

from packaging.specifiers import SpecifierSet

from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.resolve.lock import Lock


def holding_the_frameworks(request: Request, state: InstalledState) -> Request:
    """Return the request under which the installed frameworks that it does not name keep their releases."""
    named = {state.matrix.family(line.name) for line in request.lines}
    others = (dist for dist in state.frameworks if state.matrix.family(dist.name) not in named)
    held = (
        RequirementLine(dist.name, specifier=SpecifierSet(f"=={dist.version.public}"), origin="installed; --no-deps")
        for dist in others
    )
    return replace(request, constraints=(*request.constraints, *held))


def without_dependencies(lock: Lock, request: Request, state: InstalledState) -> Lock:
    """Return the lock less all that pip-gpu has added, or chosen for the sake of the named packages."""
    family, plan = state.matrix.family, lock.plan
    named = {family(line.name) for line in request.lines}
    packages = tuple(one for one in lock.packages if one.direct or family(one.name) in named)
    names = {package.name for package in packages}
    left_out = [one.name for one in lock.packages if one not in packages and one.name not in state.distributions]
    chosen = [(pin, choice) for pin, choice in zip(plan.pins, plan.choices) if choice.kept or pin.name in names]
    warnings = [f"--no-deps leaves out {', '.join(left_out)}."] if left_out else []
    plan = replace(
        plan,
        pins=tuple(pin for pin, _ in chosen),
        choices=tuple(choice for _, choice in chosen),
        additions=(),
        warnings=(*plan.warnings, *warnings),
    )
    return replace(lock, plan=plan, packages=packages).with_jobs([job for job in lock.jobs if job.build.name in names])
