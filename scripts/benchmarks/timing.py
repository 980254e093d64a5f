"""Running whole processes in turns, and printing their medians."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

US = [sys.executable, "-m", "pip_gpu"]
UV = [shutil.which("uv", path=os.path.dirname(sys.executable)) or "uv"]
PIP = [sys.executable, "-m", "pip"]
PLAN = [*US, "plan", "torch", "cupy", "--gpu", "t4"]

Command = Sequence[object]
_NO_FIT = 3


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # with its children's
    megabytes: float  # at its peak


def timed(command: Command) -> Cost:
    """Run a command, which must succeed or find that nothing fits."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) not in (0, _NO_FIT):
        raise SystemExit(f"This failed: {' '.join(map(str, command))[:300]}")
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def compare(title: str, commands: Mapping[str, Command], rounds: int, before: Callable[[str], object] = str) -> None:
    """Medians of runs taken in turns, with the first command's ratio to each other."""
    runs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before(name)
            runs[name].append(timed(command))
    medians = {name: Cost(*map(statistics.median, zip(*costs))) for name, costs in runs.items()}
    first = next(iter(medians.values()))
    print(title)
    for name, cost in medians.items():
        ratios = f"ratio {first.seconds / cost.seconds:.2f}, of CPU time {first.cpu_seconds / cost.cpu_seconds:.2f}"
        figures = f"{cost.seconds:8.3f} s {cost.cpu_seconds:8.3f} s of CPU {cost.megabytes:6.0f} MB"
        print(f"  {name:<22}{figures}   {ratios}", flush=True)


def remove(*folders: str) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
