"""What this machine and stack can do: torch.compile, bf16, FlashAttention, FP8 and NCCL. Nothing is run for this."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from pip_gpu.check.candidates import installed_candidate
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.machines.system import System
from pip_gpu.model.reason import Reason
from pip_gpu.rules.check import check, check_needs
from pip_gpu.rules.profile import TargetProfile

_WITHOUT_TORCH = ("bf16", "fp8")  # any framework can use these, where the GPU has them


class Availability(NamedTuple):
    """Whether a feature can be used; None where that cannot be told. The reason has the fix, if there is one."""

    available: bool | None
    reason: str = ""


def features_to_json(features: Mapping[str, Availability]) -> dict[str, Any]:
    """Return the `features` of a result."""
    return {name: feature._asdict() for name, feature in features.items()}


def features_of(state: InstalledState, environment: Environment) -> dict[str, Availability]:
    """List every feature of the matrix."""
    profile = TargetProfile.of(state.target.without_assumed_drivers(), state.matrix)
    return {name: _availability(name, profile, state, environment) for name in state.matrix.features}


def on_all(machines: Iterable[Mapping[str, Availability]]) -> dict[str, Availability]:
    """Merge the machines' features. One is available if it is on every machine."""
    rank = {False: 0, None: 1, True: 2}
    shared: dict[str, Availability] = {}
    for features in machines:
        for name, feature in features.items():
            shared[name] = min(shared.get(name, feature), feature, key=lambda one: rank[one.available])
    return shared


def _availability(name: str, profile: TargetProfile, state: InstalledState, environment: Environment) -> Availability:
    profile = replace(profile, needs=frozenset({name}))
    torch = state.distributions.get("torch")
    candidate = installed_candidate(torch, state, profile) if torch else None
    faults = check([candidate], profile) if candidate else check_needs(profile)
    for fault in faults:
        if fault.cause in ("unsupported-feature", "cpu-only-build"):
            return Availability(False, str(fault))
    if not torch and name not in _WITHOUT_TORCH:
        return Availability(False, "torch is not installed")
    if name == "compile" and (lack := _lack_for_triton(state, environment)):
        return Availability(False, lack)
    if not profile.gpus:
        return Availability(None, "no NVIDIA GPU is known; `--need` tries it")
    count = len(state.target.gpus)
    return Availability(True, f"across {count} GPU{'' if count == 1 else 's'}" if name == "nccl" else "")


def _lack_for_triton(state: InstalledState, environment: Environment) -> str:
    if not any("triton" in name.split("-") for name in state.distributions):
        package = "triton-windows" if environment.platform.startswith("windows") else "torch triton"
        return f"Triton is not installed. Run: pip-gpu install {package}"
    lack = lack_of_build_tools(environment, state.system)
    return lack.with_fix if lack else ""


def lack_of_build_tools(environment: Environment, system: System) -> Reason | None:
    """Find what Triton lacks for the small C module that it compiles when it first runs."""
    if not environment.platform.startswith("linux"):
        return None
    named = system.environ.get("CC")
    if named and not system.which(named):
        return Reason.of_machine(
            "missing-compiler", f"Triton needs a C compiler, and CC names {named}, which is not there", "unset CC"
        )
    if not (named or system.which("gcc") or system.which("clang")):
        return Reason.of_machine(
            "missing-compiler", "Triton needs a C compiler, and there is none on PATH", "apt-get install gcc libc6-dev"
        )
    if not system.file(environment.headers / "Python.h"):
        version = str(environment.python)
        return Reason.of_machine(
            "missing-compiler", "Triton needs Python's headers", f"apt-get install python{version}-dev"
        )
    return None
