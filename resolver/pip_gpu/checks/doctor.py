"""What is wrong with an environment, from its files alone. No framework is imported."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu.checks import cupy, libraries, packages
from pip_gpu.checks.candidates import installed_build, installed_candidate, installed_frameworks
from pip_gpu.checks.causes import Cause, Finding
from pip_gpu.compat.check import check
from pip_gpu.compat.profile import TargetProfile
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.machines.model import Problem

_MACHINE = {  # for each problem, its cause and the command that helps
    "driver-mismatch": ("driver-library-mismatch", "sudo reboot"),
    "driver-unresponsive": ("driver-not-loaded", "sudo reboot"),
    "no-driver": ("driver-not-loaded", "nvidia-smi"),
    "no-gpu-access": ("driver-not-loaded", "docker run --gpus all IMAGE"),
    "gpus-hidden": ("driver-not-loaded", "unset CUDA_VISIBLE_DEVICES"),
}
_OWN_WAYS = {"cupy": cupy.examine}  # the frameworks that look for their libraries in ways of their own


class Checkup(NamedTuple):
    """The outcome of an examination."""

    causes: tuple[Cause, ...]
    frameworks: dict[str, Distribution]
    repair: tuple[str, ...]  # requirements whose install, with --retarget, mends what an install can

    def to_json(self) -> dict[str, Any]:
        """What `doctor --json` prints."""
        return {
            "schema": 1,
            "ok": not self.causes,
            "causes": [cause.to_json() for cause in self.causes],
            "packages": [{"name": dist.name, "version": str(dist.version)} for dist in self.frameworks.values()],
        }


def examine(state: InstalledState, prefix: Path, target_flags: Sequence[str]) -> Checkup:
    """Examine the environment at `prefix`. `target_flags` name it and its target, for the command that mends it."""
    frameworks = {name: state.distributions.get(name, dist) for name, dist in installed_frameworks(state).items()}
    findings = [*packages.overwritten_files(state), *_incompatibilities(state), *packages.mismatched_plugins(state)]
    for dist in state.frameworks:
        findings += _about_one_build(dist, state)
    findings += libraries.shadows(state, prefix)

    by_install = any(not finding.command for finding in findings)
    repair = tuple(f"{name}=={dist.version.public}" for name, dist in frameworks.items()) if by_install else ()
    install = shlex.join(["pip-gpu", "install", *repair, "--retarget", *target_flags])
    causes = [finding.with_fix(install) for finding in sorted(dict.fromkeys(findings), key=lambda f: bool(f.command))]
    return Checkup((*_machine_causes(state), *causes), frameworks, repair)


def _incompatibilities(state: InstalledState) -> Iterator[Finding]:
    profile = TargetProfile.of(state.target.without_assumed_drivers(), state.matrix)
    dists = dict.fromkeys([*state.frameworks, *installed_frameworks(state).values()])
    candidates = [candidate for dist in dists if (candidate := installed_candidate(dist, state, profile))]
    for incompatibility in check(candidates, profile):
        if incompatibility.certain:
            yield Finding(incompatibility.cause, f"{incompatibility}.")


def _about_one_build(dist: Distribution, state: InstalledState) -> Iterator[Finding]:
    build = installed_build(dist, state)
    if build and build.cuda and state.framework_of(dist).libraries:
        if missing := libraries.missing(dist, build, state):
            yield missing
        if build.framework in _OWN_WAYS:
            yield from _OWN_WAYS[build.framework](dist, build, state, has_libraries=not missing)
    yield from packages.unmet_requirements(dist, build, state)


def _machine_causes(state: InstalledState) -> Iterator[Cause]:
    """Without a framework, only a driver that is broken for everyone is worth reporting."""
    for host in state.target.hosts:
        cause = cause_of_problem(host.problem) if host.problem else None
        if cause and (state.frameworks or cause.code == "driver-library-mismatch"):
            yield cause


def cause_of_problem(problem: Problem) -> Cause | None:
    """None for a machine that simply has no GPU."""
    if problem.code not in _MACHINE:
        return None
    code, command = _MACHINE[problem.code]
    return Finding(code, problem.message, command).with_fix("")
