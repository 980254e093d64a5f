"""Ending the programs that we start when we end, even if we are killed.

One that lived on could hold a GPU, keep files locked, or write in an environment that is being recovered.
"""

from __future__ import annotations

import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

_TO_END = 0.1  # seconds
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


def end_family(leader: int) -> None:
    """Kill a session's leader and all that it has started. ninja gives each compiler a group of its own."""
    if sys.platform == "win32":
        import subprocess

        subprocess.run(["taskkill", "/F", "/T", "/PID", str(leader)], capture_output=True, check=False)
        return
    for number in (signal.SIGTERM, signal.SIGKILL):  # the first lets ninja end its jobs where there is no /proc
        with suppress(OSError):
            os.killpg(leader, number)
        time.sleep(_TO_END)
    for entry in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with suppress(OSError):
            if os.getsid(int(entry)) == leader:
                os.killpg(os.getpgid(int(entry)), signal.SIGKILL)


@cache
def _job(kernel32: Any) -> int:
    import struct

    job: int = kernel32.CreateJobObjectW(None, None)
    # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set.
    limits = struct.pack("2qI2NINII6Q4N", 0, 0, _JOB_KILL_ON_CLOSE, *[0] * 16)
    kernel32.SetInformationJobObject(job, _JOB_EXTENDED_LIMITS, limits, len(limits))
    return job
