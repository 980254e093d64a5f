"""Time pip-gpu and its peers in turns, and score their choices. docs/performance.md has the figures and the method."""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pip_gpu
from pip_gpu import payloads
from pip_gpu.building.cuda_home import cuda_variables
from pip_gpu.compat.profile import Driver
from pip_gpu.compat.source import Compiler
from pip_gpu.cuda import numbers
from pip_gpu.environment.distributions import installed
from pip_gpu.environment.interpreter import inspect_interpreter
from pip_gpu.environment.transaction import transaction
from pip_gpu.errors import NoFitError
from pip_gpu.machines.names import capability_of
from pip_gpu.matrix.load import MEASURED, SHIPPED, load_matrix
from pip_gpu.matrix.rows import Build
from pip_gpu.reporter import Reporter

US = [sys.executable, "-m", "pip_gpu"]
UV = [shutil.which("uv", path=os.path.dirname(sys.executable)) or "uv"]
V100 = ["--gpu", "v100", "--driver", "580"]
PLAN = [*US, "plan", "torch", "cupy", "--gpu", "t4"]
GPUS = ["K80", "GTX 980", "P100", "GTX 1080", "V100", "T4", "A100", "RTX 3090", "RTX 4090", "H100", "B200", "RTX 5090"]
DRIVERS = ["450", "470", "525", "535", "550", "570", "580", "595"]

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


def plan(args: argparse.Namespace) -> None:
    peer = {"torchruntime info": [args.torchruntime, "info"]} if args.torchruntime else {}
    compare("plan torch cupy", {"pip-gpu": PLAN, **peer}, 21)


def install(args: argparse.Namespace) -> None:
    python, source = Path("v/bin/python"), ["--no-index", "-f", args.wheelhouse]
    answer = pip_gpu.plan("cupy", gpu="v100", driver=580).requirements
    commands = {
        "pip-gpu": [*US, "install", "cupy", *V100, "--python", python, "--no-verify", *source],
        "uv": [*UV, "pip", "install", "--python", python, *answer, *source],
        "pip": [sys.executable, "-m", "pip", "--python", python, "install", *answer, *source],
    }
    os.environ["UV_CACHE_DIR"] = os.path.abspath("uv-cache")

    def fresh(*folders: str) -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", "v"], check=True)
        os.sync()

    compare("install cupy, cold cache", commands, args.rounds, lambda name: fresh("v", "uv-cache"))
    del commands["pip"]  # from a folder it caches nothing, so its cold time stands
    fresh("v")
    timed(commands["pip-gpu"])
    compare("install cupy, warm cache", commands, 3, lambda name: fresh("v"))
    compare("nothing to do", {"pip-gpu": commands["pip-gpu"], "plan": PLAN}, 11)


def build(args: argparse.Namespace) -> None:
    """A one-file extension, into an environment that has torch. pip is given the compiler, which pip-gpu finds."""
    project = Path(__file__).resolve().parents[1] / "tests" / "support" / "toy_extension"
    python, target = args.python, ["--gpu", "h100", "--driver", "580"]
    source = ["--no-index", "-f", args.wheelhouse] if args.wheelhouse else []
    install = [*US, "install", "./ext", *target, "--python", python, "--no-verify", *source]
    os.environ["PIP_GPU_CACHE_DIR"] = os.path.abspath("cache")

    def uninstall(name: str = "") -> None:
        timed([*UV, "pip", "uninstall", "--python", python, "toy-extension"])
        shutil.rmtree("ext", ignore_errors=True)
        shutil.copytree(project, "ext")

    def forget(name: str) -> None:
        uninstall()
        shutil.rmtree("cache/built", ignore_errors=True)

    uninstall()
    [planned] = json.loads(subprocess.check_output([*map(str, install), "--json"]))["builds"]
    timed([*UV, "venv", "--seed", "--python", python, "by-hand", *source])
    tools = [f"torch=={planned['torch'].partition('+')[0]}", "numpy", *planned["build_requires"]]
    timed([*UV, "pip", "install", "--compile-bytecode", "--python", "by-hand", *tools, *source])
    variables = cuda_variables(Compiler(numbers(planned["cuda"]), True), next(Path.cwd().glob("by-hand/lib/*/site-*")))
    variables |= {**planned["variables"], "PATH": f"{Path.cwd()}/by-hand/bin:{variables['PATH']}"}
    settings = (f"{name}={value}" for name, value in variables.items())
    by_pip = ["env", *settings, "pip", "install", "--no-build-isolation", "--no-deps", "--no-index", "./ext"]
    compare("build an extension", {"pip": by_pip, "pip-gpu": install}, args.rounds, forget)
    compare("install it from the cache", {"pip-gpu": install}, 5, uninstall)


def safety_net(args: argparse.Namespace) -> None:
    """The worst case: every distribution of the environment is about to be replaced."""
    environment = inspect_interpreter(Path(args.python))
    dists = list(installed(environment).values())
    start = time.perf_counter()
    with transaction(environment, dists, [], Reporter()):
        pass
    print(f"safety net around {sum(len(d.record) for d in dists)} files: {time.perf_counter() - start:.2f} s")


def lock(args: argparse.Namespace) -> None:
    target = ["--gpu", "h100", "--driver", "580"]
    Path("answer.in").write_text("\n".join(pip_gpu.plan(["torch", "cupy"], gpu="h100", driver=580).requirements))
    commands = {
        "pip-gpu": [*US, "requirements", "torch", "cupy", "--lock", *target],
        "uv pip compile": [*UV, "pip", "compile", "answer.in", "--generate-hashes", "--python", sys.executable],
    }
    os.environ["UV_CACHE_DIR"] = os.path.abspath("uv-cache")
    compare("lock torch cupy, cold cache", commands, 5, lambda name: shutil.rmtree("uv-cache", ignore_errors=True))


def verify(args: argparse.Namespace) -> None:
    request = {
        "packages": ["driver", "torch", "torchvision", "cupy"],
        "device": 0,
        "host_checks": True,
        "capabilities": [],
    }
    request |= {"cpu": False, "vendor": "nvidia", "cuda_majors": {}, "missing_toolkits": {}}
    Path("bare.py").write_text(
        "import os, sys, tempfile\nos.environ.update(CUPY_CACHE_DIR=tempfile.mkdtemp(), CUDA_CACHE_DISABLE='1')\n"
        f"sys.path.insert(0, {payloads.FOLDER!r})\nimport smoke\nfor suite in ('driver', 'torch', 'cupy'):\n"
        f"    assert all(o['status'] == 'passed' for o in smoke.outcomes(dict({request!r}, suite=suite)))\n"
    )
    compare(
        "verify",
        {"pip-gpu": [*US, "verify", "--python", args.python], "one bare script": [args.python, "-B", "bare.py"]},
        3,
    )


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
    builds = [b for b in matrix.builds(matrix.frameworks["torch"], "linux-x86_64") if "3.12" in b.pythons and b.cuda]
    builds = sorted((build for build in builds if build.evidence != "assumed"), key=lambda b: b.version, reverse=True)

    def by_uv(driver: str) -> Build | None:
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

    def by_us(gpu: str, driver: str) -> Build | None:
        try:
            options = {"platform": "linux", "python_version": "3.12", "torch_index": matrix.torch_index}
            return pip_gpu.plan("torch", gpu=gpu, driver=driver, **options).choices[0].build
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
                    if pick and not Driver(driver, cuda, False, False).shortfall(pick.cuda, matrix, full=False):
                        scores[name] += bool(pick.code.support(capability))
    print(f"torch builds that can run, of {pairs} GPU and driver pairs: {scores}")


def main() -> None:
    jobs = {job.__name__: job for job in (plan, install, build, safety_net, lock, verify, scaling, choices)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--torchruntime", help="for plan: the path of that program")
    parser.add_argument(
        "--wheelhouse", type=os.path.abspath, help="for install: cupy-cuda12x[ctk]'s wheels; for build: all, offline"
    )
    parser.add_argument(
        "--python",
        type=os.path.abspath,
        help="for build, verify and safety_net: a Python with torch, torchvision and CuPy",
    )
    parser.add_argument("--rounds", type=int, default=3, help="of the cold install, and of the build")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(PIP_GPU_TORCH_INDEX="none", UV_PYTHON_DOWNLOADS="never")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in args.jobs:
            jobs[name](args)


if __name__ == "__main__":
    main()
