"""Running whole processes in turns, and printing their medians."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence

US = [sys.executable, "-m", "pip_gpu"]
UV = [shutil.which("uv", path=os.path.dirname(sys.executable)) or "uv"]
PIP = [sys.executable, "-m", "pip"]
PLAN = [*US, "plan", "torch", "cupy", "--gpu", "t4"]

Command = Sequence[object]


def timed(command: Command) -> tuple[float, float]:
    """Seconds, and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))[:300]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def compare(title: str, commands: Mapping[str, Command], rounds: int, before: Callable[[str], object] = str) -> None:
    """Medians of runs taken in turns, with the first command's ratio to each other."""
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            before(name)
            runs[name].append(timed(command))
    medians = {name: statistics.median(seconds for seconds, _ in some) for name, some in runs.items()}
    first = next(iter(medians.values()))
    print(title)
    for name, seconds in medians.items():
        print(
            f"  {name:<22}{seconds:8.3f} s {max(mb for _, mb in runs[name]):6.0f} MB   ratio {first / seconds:.2f}",
            flush=True,
        )


def remove(*folders: str) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
