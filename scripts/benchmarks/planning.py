"""Choosing from the matrix: how long it takes, how that grows, and how often the choice can run."""

from __future__ import annotations

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import pip_gpu
from benchmarks.timing import PLAN, US, UV, Command, compare
from pip_gpu.errors import NoFitError
from pip_gpu.machines.names import capability_of
from pip_gpu.matrix.load import MEASURED, SHIPPED, load_matrix
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import numbers
from pip_gpu.rules.profile import Driver

GPUS = ["K80", "GTX 980", "P100", "GTX 1080", "V100", "T4", "A100", "RTX 3090", "RTX 4090", "H100", "B200", "RTX 5090"]
DRIVERS = ["450", "470", "525", "535", "550", "570", "580", "595"]


def plan(args: argparse.Namespace) -> None:
    peer = {"torchruntime info": [args.torchruntime, "info"]} if args.torchruntime else {}
    compare("plan torch cupy", {"pip-gpu": PLAN, **peer}, 21)


def scaling(args: argparse.Namespace) -> None:
    rows = re.findall(
        r'(?m)^  \{ versions = "[^"]*"(, platforms = "linux-x86_64".*cuda = "1[23].*source = "wheel" \},)$',
        "".join(path.read_text() for path in sorted((SHIPPED.parent / MEASURED).glob("*.toml"))),
    )
    rows = [row for row in rows if "needs" not in row] * 100
    for size in (1, 10):
        lines = (f'{{ versions = "0.{n}"{row}' for n, row in enumerate(rows[: 700 * (size - 1)]))
        Path(f"matrix{size}.toml").write_text("[builds]\ntorch = [\n" + "\n".join(lines) + "\n]\n")
        Path(f"requirements{size}.txt").write_text(
            "".join(f"p{n}==1.{n} --hash=sha256:{n:064x}\n" for n in range(500 * size))
        )
        with open(f"log{size}.txt", "w") as log:
            line = "2026-01-01T10:00:00.123Z INFO step {} on cuda:0, torch loss 0.25, gpu memory 71%, not converged\n"
            log.writelines(line.format(n) for n in range(105_000 * size))
            log.write("RuntimeError: CUDA error: no kernel image is available\n")
        os.mkdir(f"fleet{size}")
        for n in range(1000 * size):
            gpu, driver = GPUS[5 + n % 5], f"{DRIVERS[2 + n % 6]}.{n % 90 + 61}.05"
            table = (
                f"| NVIDIA-SMI {driver}  Driver Version: {driver} |\n"
                + f"|{'-' * 77}|\n" * 9
                + f"|   0  NVIDIA {gpu}   On  | 0:1 Off |\n" * 4
            )
            Path(f"fleet{size}/{n}").write_text(
                table if n % 2 else json.dumps({"driver": driver, "gpus": [{"name": gpu}] * 4})
            )
    jobs: dict[str, Callable[[int], Command]] = {
        "matrix rows (700)": lambda size: [*PLAN, "--matrix", f"matrix{size}.toml"],
        "requirement lines (500)": lambda size: [*PLAN, "-r", f"requirements{size}.txt"],
        "log (10 MB)": lambda size: [*US, "diagnose", "--log-only", f"log{size}.txt"],
        "machine files (1000)": lambda size: [*US, "plan", "torch", "cupy", "--machine", f"fleet{size}/*"],
    }
    for title, job in jobs.items():
        compare(title, {"ten times as many": job(10), "as stated": job(1)}, 3)


def choices(args: argparse.Namespace) -> None:
    """A pick counts if, by the matrix, it has code for the GPU and the driver can run it."""
    matrix = load_matrix()
    builds = [
        b
        for b in matrix.builds(matrix.frameworks["torch"], "linux-x86_64")
        if "3.12" in b.facts.pythons and b.facts.cuda
    ]
    builds = sorted((build for build in builds if build.evidence != "assumed"), key=lambda b: b.release, reverse=True)

    def by_uv(driver: str) -> Candidate | None:
        """Offline, uv's log names the indexes that it would ask, in order. It takes the first that has torch."""
        command = [
            *UV,
            "pip",
            "compile",
            "-",
            "--offline",
            "--no-cache",
            "-vv",
            "--torch-backend=auto",
            "--python",
            sys.executable,
        ]
        env = {**os.environ, "UV_CUDA_DRIVER_VERSION": f"{driver}.999.99"}
        log = subprocess.run(command, input="torch", capture_output=True, text=True, env=env, check=False).stderr
        return next(
            (b for backend in re.findall(r"/whl/(cu\d+)/torch", log) for b in builds if b.backend == backend), None
        )

    def by_us(gpu: str, driver: str) -> Candidate | None:
        try:
            options = {"platform": "linux", "python_version": "3.12", "torch_index": matrix.torch_index}
            return pip_gpu.plan("torch", gpu=gpu, driver=driver, **options).choices[0].candidate
        except NoFitError:
            return None

    scores, pairs = dict.fromkeys(("pip-gpu", "uv --torch-backend=auto", "pip"), 0), 0
    for driver in DRIVERS:
        cuda, uv_pick = matrix.cuda_of_driver(driver, False) or (), by_uv(driver)
        for gpu in GPUS:
            capability = capability_of(gpu) or ()
            first, last = matrix.driver_range(capability, False)
            if numbers(first) <= numbers(driver) <= numbers(last.branch if last else driver):
                pairs += 1
                for name, pick in zip(scores, (by_us(gpu, driver), uv_pick, next(b for b in builds if not b.backend))):
                    if pick and not Driver(driver, cuda, False, False).shortfall(pick.facts.cuda, matrix, full=False):
                        scores[name] += bool(pick.code.support(capability))
    print(f"torch builds that can run, of {pairs} GPU and driver pairs: {scores}")
