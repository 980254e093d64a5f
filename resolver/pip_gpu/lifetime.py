"""Ending the programs that we start when we end, even if we are killed.

One that lived on could hold a GPU, keep files locked, or write in an environment that is being recovered.
"""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

_PR_SET_PDEATHSIG = 1
_JOB_EXTENDED_LIMITS = 9
_JOB_KILL_ON_CLOSE = 0x2000
_PROCESS_SET_QUOTA_AND_TERMINATE = 0x0101


@cache
def before_start() -> Callable[[], object] | None:
    """On Linux, what a child must call before its program starts. It is then killed when the starting thread ends."""
    if sys.platform != "linux":
        return None
    import ctypes

    return partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))


def after_start(pid: int) -> None:
    """On Windows, put a child into a job that the system ends when this process lets go of it."""
    if sys.platform != "win32":
        return
    import ctypes

    kernel32 = ctypes.windll.kernel32
    child = kernel32.OpenProcess(_PROCESS_SET_QUOTA_AND_TERMINATE, False, pid)
    kernel32.AssignProcessToJobObject(_job(kernel32), child)
    kernel32.CloseHandle(child)


@cache
def _job(kernel32: Any) -> int:
    import struct

    job: int = kernel32.CreateJobObjectW(None, None)
    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set.
    limits = struct.pack("2qI2NINII6Q4N", 0, 0, _JOB_KILL_ON_CLOSE, *[0] * 16)
    kernel32.SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, limits, len(limits))
    return job
