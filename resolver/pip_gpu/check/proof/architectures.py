"""The check that runs no code: what is in a package's installed files, held against the target."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import NamedTuple

from pip_gpu.binaries.scan import scan_installed
from pip_gpu.check.candidates import installed_candidate
from pip_gpu.check.proof.devices import Devices
from pip_gpu.check.proof.report import Check
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import dotted
from pip_gpu.model.evidence import OnlyPtx
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.model.reason import Reason
from pip_gpu.rules.check import check
from pip_gpu.rules.profile import TargetProfile, on_target

_READING = threading.Lock()


class StaticCheck(NamedTuple):
    """A check, and the reason that failed it."""

    check: Check
    reason: Reason | None = None


def check_architectures(dist: Distribution, state: InstalledState, profile: TargetProfile) -> Iterator[StaticCheck]:
    """Make one check where a framework's files show its GPU code. For the others, only a fault in the row is told."""
    framework = state.framework_of(dist)
    shows_code = framework.measured and not framework.thin and profile.vendor in ("", "nvidia")
    candidate = installed_candidate(dist, state, profile)

    def outcome(status: str, detail: str, reason: Reason | None = None) -> StaticCheck:
        return StaticCheck(Check(framework.name, None, "architectures", status, detail), reason)

    if shows_code and not profile.gpus:
        yield outcome("skipped", "no GPU is known; name one with --gpu")
        return
    if shows_code and state.matrix.is_build(dist.name):
        try:
            candidate = _as_its_files_say(dist, candidate, state, profile)
        except UsageError as error:
            yield outcome("skipped", error.message)
            return
    reasons = check([candidate], profile) if candidate else []
    if certain := next((one for one in reasons if one.certain), None):
        yield outcome("failed", str(certain), certain)
    elif shows_code and candidate:
        yield outcome(*_without_certain_fault(candidate, reasons, profile))


def check_extension(extension: Candidate, profile: TargetProfile, devices: Devices) -> Iterator[StaticCheck]:
    """Hold an extension's files against the target, where the driver cannot be asked about its code."""
    if devices.usable or not profile.gpus or not extension.facts.libraries:
        return
    reasons = check([extension], profile)
    certain = next((one for one in reasons if one.certain), None)
    status, detail = ("failed", str(certain)) if certain else _without_certain_fault(extension, reasons, profile)
    yield StaticCheck(Check(extension.name, None, "architectures", status, detail), certain)


def _as_its_files_say(
    dist: Distribution, by_row: Candidate | None, state: InstalledState, profile: TargetProfile
) -> Candidate:
    facts = _facts_in_files(dist, state)
    candidate = on_target(Candidate(dist.name, dist.version, facts), profile)
    return candidate.on(by_row.runtime) if by_row else candidate


def _facts_in_files(dist: Distribution, state: InstalledState) -> BinaryFacts:
    """Read a package's files, once however many nodes are being checked."""
    with _READING:
        if dist.name not in state.facts_read:
            found = scan_installed(dist.files, state.framework_of(dist))[0]
            state.facts_read[dist.name] = found.exact_facts(state.matrix)
        return state.facts_read[dist.name]


def _without_certain_fault(candidate: Candidate, uncertain: list[Reason], profile: TargetProfile) -> tuple[str, str]:
    if not candidate.facts.libraries:
        return "skipped", "no GPU code was found in its files"
    for reason in uncertain:
        if not isinstance(reason.evidence, OnlyPtx):
            return "skipped", f"it may be that {reason}"
    return "passed", f"has code for {', '.join(map(dotted, profile.gpus))}"
