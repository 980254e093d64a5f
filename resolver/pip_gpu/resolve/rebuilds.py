"""When a lock changes torch: the packages that pip-gpu compiled against the old one."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import replace

from pip_gpu import shell
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import PipGpuError
from pip_gpu.inputs.lines import parse_line
from pip_gpu.resolve.outcomes import Answer
from pip_gpu.rules.source import SourceBuild
from pip_gpu.selection.model import SelectionInput

_MAX_QUOTED = 400  # characters of an error


def stale_builds(answer: Answer, state: InstalledState) -> list[Distribution]:
    """List the packages built from source that would stay as they are, under another torch."""
    choices, solution = answer.selection.choices or (), answer.resolution.solution
    torch = next((choice for choice in choices if choice.candidate.family == "torch"), None)
    if not torch or torch.kept:
        return []
    replaced = {choice.candidate.name for choice in choices if not choice.kept}

    def is_stale(dist: Distribution) -> bool:
        package = solution.find(dist.name)
        stays = dist.name not in replaced and (not package or package.version == dist.version)
        return bool(stays and dist.build_record and dist.build_record.torch not in ("", str(torch.candidate.version)))

    return list(filter(is_stale, state.distributions.values()))


def with_rebuild(inputs: SelectionInput, dist: Distribution) -> SelectionInput:
    """Ask for a package again, from where it came."""
    record = dist.build_record
    assert record
    line = parse_line(record.requirement, editable=record.editable)
    line = replace(line, config_settings=tuple(record.config_settings))
    installed = dict(inputs.installed)
    if dist.name in installed:
        installed[dist.name] = installed[dist.name]._replace(stays=False)
    return replace(inputs, request=replace(inputs.request, lines=(*inputs.request.lines, line)), installed=installed)


def with_reason(build: SourceBuild, rebuilt: Sequence[Distribution]) -> SourceBuild:
    """Say of a build that nobody asked for why it is there."""
    for dist in rebuilt:
        if dist.name == build.name and dist.build_record:
            why = f"it was built against torch {dist.build_record.torch} (--accept {dist.name} leaves it so)"
            return build._replace(why=why)
    return build


def stale_warning(dist: Distribution, obstacle: PipGpuError | None) -> str:
    """Warn of a package that stays stale, with the error that has kept it from being rebuilt."""
    record = dist.build_record
    assert record
    command = shell.join(["pip-gpu", "install", *(["-e"] if record.editable else []), record.requirement])
    warning = f"{dist} was built against torch {record.torch}, and must be rebuilt."
    if obstacle:
        warning += f" That cannot be done now: {textwrap.shorten(obstacle.message, _MAX_QUOTED, placeholder=' ...')}"
    return f"{warning}\nRun: {command}"
