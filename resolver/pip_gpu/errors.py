"""The failures that pip-gpu reports, each with its exit code."""

from __future__ import annotations

from typing import Any

from pip_gpu.credentials import redact
from pip_gpu.credentials import strip_credentials as strip_credentials


class PipGpuError(Exception):
    """What happened and why (`message`), what to try next (`hint`), and extra JSON fields (`details`)."""

    code = "error"
    exit_code = 1

    def __init__(self, message: str, hint: str = "", **details: Any) -> None:
        self.message = redact(message)
        self.hint = redact(hint)
        self.details = details
        super().__init__(f"{self.message}\n{self.hint}".strip())


class VerificationError(PipGpuError):
    """A smoke test failed."""

    code = "verification-failed"


class UsageError(PipGpuError):
    """An option or an input file is wrong."""

    code = "bad-input"
    exit_code = 2


class NoFitError(PipGpuError):
    """No build runs on the target."""

    code = "no-build-fits"
    exit_code = 3


class NetworkError(PipGpuError):
    """An index or a download failed."""

    code = "network-failed"
    exit_code = 4


class InstallerError(PipGpuError):
    """pip, uv or the disk failed."""

    code = "installer-failed"
    exit_code = 4
