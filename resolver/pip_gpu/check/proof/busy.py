"""A GPU whose memory another job holds. What fails on it says nothing about the packages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pip_gpu.check.proof.report import BUSY, Check

_NO_MEMORY = re.compile(
    r"(?i)out.?of.?memory|busy or unavailable|DEVICE_UNAVAILABLE|ALLOC_FAILED|MemoryAllocation|RESOURCE_EXHAUSTED"
)


def _busy_devices(checks: Sequence[Check]) -> set[int]:
    """List those on which the driver's own check found little memory, or none."""
    of_driver = (check for check in checks if check.package == "driver")
    return {check.device for check in of_driver if check.device is not None and _NO_MEMORY.search(check.detail)}


def with_busy_marked(checks: Sequence[Check], require_gpu: bool) -> list[Check]:
    """Turn each failure for lack of GPU memory into a skip, unless the GPU is required.

    With little memory left, libraries fail in any way. On such a GPU, every failure without a known cause counts as
    one.
    """
    busy = _busy_devices(checks)

    def marked(check: Check) -> Check:
        is_on_gpu = check.device is not None or "CUDA" in check.detail.upper()
        is_for_memory = _NO_MEMORY.search(check.detail) or (check.device in busy and not check.cause)
        if check.status != "failed" or not is_on_gpu or not is_for_memory:
            return check
        if require_gpu:
            return check._replace(cause=BUSY)
        first_line = check.detail.strip().partition("\n")[0][:200]
        return check._replace(status="skipped", detail=f"the GPU is busy: {first_line}", cause=BUSY)

    return list(map(marked, checks))
