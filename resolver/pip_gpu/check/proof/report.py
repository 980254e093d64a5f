"""The outcome of the smoke tests."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pip_gpu.check.causes import Cause
from pip_gpu.check.features import Availability, features_to_json
from pip_gpu.check.nodes import NodeOutcome, outcomes_to_json
from pip_gpu.errors import VerificationError
from pip_gpu.model.failed_import import FailedImport
from pip_gpu.model.reason import Reason

BUSY = "busy"  # the cause of a check that another job kept from running
KILLED, TOO_SLOW = "killed", "too-slow"
OWN_TEST = "own-test"  # the cause of a failure in a command of the user's
_NOT_OF_A_BUILD = ("system-library", "missing-compiler")


class Check(NamedTuple):
    """The outcome of one check."""

    package: str
    device: int | None  # None for a check that needs no GPU, or had none
    check: str
    status: str  # passed, failed or skipped
    detail: str = ""
    log: str = ""  # the traceback of a failure
    cause: str = ""  # where the check itself knows it
    machine: str = ""  # the node that it ran on, unless it ran here
    cut_short: str = ""  # KILLED or TOO_SLOW, where its process was
    trace: Mapping[str, Any] | None = None  # of a failed import, as payloads/import_failures.py describes it

    @property
    def is_failed_import(self) -> bool:
        """Whether it tried to import its package, and failed."""
        return (self.check, self.status) == ("import", "failed")

    def to_json(self) -> dict[str, Any]:
        """Return its entry among a report's `checks`."""
        fields = {name: getattr(self, name) for name in ("package", "device", "check", "status", "detail")}
        return {**fields, "machine": self.machine} if self.machine else fields

    @property
    def summary(self) -> str:
        """What it is and what it found, on one line."""
        places = ["" if self.device is None else f"GPU {self.device}", self.machine]
        where = f" on {' of '.join(filter(None, places))}" if any(places) else ""
        lines = [line.strip() for line in self.detail.splitlines() if line.strip()]
        return f"{self.package} {self.check}{where}: {' '.join(lines[:6])[:600]}"


@dataclass(frozen=True)
class Report:
    """The outcome of all the checks."""

    checks: tuple[Check, ...]
    libraries: tuple[str, ...] = ()  # the CUDA libraries that were loaded, by path
    advice: tuple[str, ...] = ()
    lacks_toolkit: bool = False
    causes: tuple[Cause, ...] = ()
    reasons: tuple[Reason, ...] = ()  # those that failed a check
    failed_imports: tuple[FailedImport, ...] = ()
    features: dict[str, Availability] = field(default_factory=dict, hash=False)
    excused: frozenset[str] = frozenset()  # the packages whose failures are not this install's doing
    optional: frozenset[str] = frozenset()  # those that need only be importable
    machines: tuple[NodeOutcome, ...] = ()  # with --on, one for each node
    faulty_nodes: frozenset[str] = frozenset()  # those that fail for a reason of their own, whatever the build
    jobs: tuple[dict[str, Any], ...] = field(default=(), hash=False)  # those that would test Kubernetes nodes

    @property
    def failures(self) -> list[Check]:
        """The checks that failed."""
        return [check for check in self.checks if check.status == "failed"]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return not self.failures

    @property
    def blocking(self) -> list[Check]:
        """The failures for which an install is rolled back. No other build would bring what the system lacks."""
        failures = (one for one in self.failures if one.machine not in self.faulty_nodes)
        failures = (one for one in failures if one.package not in self.optional or one.is_failed_import)
        return [one for one in failures if one.package not in self.excused and one.cause not in _NOT_OF_A_BUILD]

    @property
    def fails_only_imports(self) -> bool:
        """Whether nothing but imports would roll an install back."""
        return all(check.is_failed_import for check in self.blocking)

    @property
    def culprit(self) -> str | None:
        """The package whose build is at fault. None when nothing failed, or when the machine did."""
        failures = self.blocking
        if not failures or self.lacks_toolkit or any(c.package == "driver" or c.cause == BUSY for c in failures):
            return None
        if self.causes and self.causes[0].code in ("driver-not-loaded", "driver-library-mismatch"):
            return None
        return failures[0].package.split("+")[-1]

    def to_json(self) -> dict[str, Any]:
        """Return what `verify --json` prints."""
        blame = "build" if self.culprit else "machine"
        return {
            "schema": 1,
            "ok": self.ok,
            "checks": [check.to_json() for check in self.checks],
            "libraries": list(self.libraries),
            "blame": None if self.ok else blame,
            "causes": [cause.to_json() for cause in self.causes],
            "advice": list(self.advice),
            "features": features_to_json(self.features),
            **({"machines": outcomes_to_json(self.machines)} if self.machines else {}),
            **({"jobs": list(self.jobs)} if self.jobs else {}),
        }


def with_excuses(report: Report, broken_before: Collection[str], optional: Collection[str]) -> Report:
    """Return an install's report, which says of each package that fails and causes no rollback why that is."""
    failing = dict.fromkeys(check.package for check in report.failures if check.machine not in report.faulty_nodes)
    report = replace(report, excused=frozenset(broken_before), optional=frozenset(optional))
    blocking = {check.package for check in report.blocking}
    advice = []
    for name in (name for name in failing if name not in blocking):
        if name in broken_before:
            advice.append(f"{name} was broken before, and this install did not touch it. `pip-gpu doctor` has the fix.")
        elif name in optional:
            advice.append(f"{name} stays, since it works without its own kernels.")
        else:
            advice.append(f"{name} is installed, and cannot run until the system has what it lacks.")
    return replace(report, advice=(*report.advice, *advice))


def with_imports_excused(report: Report, packages: Collection[str], why: str) -> Report:
    """Turn the failed imports of some packages into skips."""

    def excused(check: Check) -> Check:
        is_meant = check.is_failed_import and check.package in packages
        return check._replace(status="skipped", detail=f"{why}: {check.detail}") if is_meant else check

    report = replace(report, checks=tuple(map(excused, report.checks)))
    return replace(report, causes=()) if report.ok else report


class FailedChecks(VerificationError):
    """An install failed its smoke test. It was rolled back, unless it is `kept`."""

    def __init__(self, report: Report, kept: bool) -> None:
        self.report = report
        cause = "" if report.culprit else " The cause is the machine, so another build would not help."
        hint = "\n".join(report.advice) or ("" if kept else "--keep-failed keeps such an install, to look into.")
        if report.faulty_nodes and not report.blocking:
            cause = " The fault is the node's, so the install was kept."
        first = next(iter(report.blocking or (one for one in report.failures if one.machine in report.faulty_nodes)))
        if first.is_failed_import and not kept:
            hint = f"--accept {first.package} takes it anyway.\n{hint}"
        super().__init__(
            f"{'Your test' if first.cause == OWN_TEST else 'The smoke test'} failed.{cause}\n{first.summary}",
            hint,
            verification=report.to_json(),
            kept=kept,
        )
