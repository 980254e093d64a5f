"""The outcome of the smoke tests."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from pip_gpu.checks.causes import Cause
from pip_gpu.compat.incompatibility import Incompatibility
from pip_gpu.errors import VerificationError

_BUSY = re.compile(r"(?i)out.?of.?memory|busy or unavailable|DEVICE_UNAVAILABLE|ALLOC_FAILED|MemoryAllocation")


class Check(NamedTuple):
    """The outcome of one check."""

    package: str
    device: int | None  # None for a check that needs no GPU, or had none
    check: str
    status: str  # passed, failed or skipped
    detail: str = ""
    log: str = ""  # the traceback of a failure

    @property
    def summary(self) -> str:
        """What it is and what it found, on one line."""
        where = "" if self.device is None else f" on GPU {self.device}"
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
    incompatibilities: tuple[Incompatibility, ...] = ()  # those that failed a check

    @property
    def failures(self) -> list[Check]:
        """The checks that failed."""
        return [check for check in self.checks if check.status == "failed"]

    @property
    def ok(self) -> bool:
        """Whether no check failed. Some may have been skipped."""
        return not self.failures

    @property
    def culprit(self) -> str | None:
        """The framework whose build is at fault. None when nothing failed, or when the machine did."""
        failures = self.failures
        if not failures or self.lacks_toolkit or any(c.package == "driver" or _BUSY.search(c.detail) for c in failures):
            return None
        if self.causes and self.causes[0].code in ("driver-not-loaded", "driver-library-mismatch"):
            return None
        return failures[0].package.split("+")[-1]

    def to_json(self) -> dict[str, Any]:
        """What `verify --json` prints."""
        blame = "build" if self.culprit else "machine"
        return {
            "schema": 1,
            "ok": self.ok,
            "checks": [{k: v for k, v in check._asdict().items() if k != "log"} for check in self.checks],
            "libraries": list(self.libraries),
            "blame": None if self.ok else blame,
            "causes": [cause.to_json() for cause in self.causes],
            "advice": list(self.advice),
        }


class FailedChecks(VerificationError):
    """An install failed its smoke test. It was rolled back, unless it is `kept`."""

    def __init__(self, report: Report, kept: bool) -> None:
        self.report = report
        cause = "" if report.culprit else " The cause is the machine, so another build would not help."
        hint = "\n".join(report.advice) or ("" if kept else "--keep-failed keeps such an install, to look into.")
        super().__init__(
            f"The smoke test failed.{cause}\n{report.failures[0].summary}",
            hint,
            verification=report.to_json(),
            kept=kept,
        )
