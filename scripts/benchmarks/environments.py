"""Work in an environment that has torch: building an extension, the safety net, and the smoke tests."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.timing import US, UV, compare, timed
from pip_gpu import payloads
from pip_gpu.building.cuda_home import cuda_variables
from pip_gpu.environment.distributions import installed
from pip_gpu.environment.interpreter import inspect_interpreter
from pip_gpu.environment.journal import FileChanges
from pip_gpu.environment.ownership import Ownership
from pip_gpu.environment.transaction import transaction
from pip_gpu.model.cuda import numbers
from pip_gpu.reporter import Reporter
from pip_gpu.rules.source import Compiler


def build(args: argparse.Namespace) -> None:
    """A one-file extension, into an environment that has torch. pip is given the compiler, which pip-gpu finds."""
    project = Path(__file__).resolve().parents[2] / "tests" / "support" / "toy_extension"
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
    """The worst case: every package of the environment is taken out, and then put back."""
    environment = inspect_interpreter(Path(args.python))
    start = time.perf_counter()
    ownership = Ownership(environment, installed(environment))
    removed = ownership.files_to_remove(replaced=installed(environment))
    changes = FileChanges(list(map(str, environment.libraries)), ownership.bases, removed, {})
    with suppress(InterruptedError), transaction(changes, "Removing", Reporter()):
        middle = time.perf_counter()
        raise InterruptedError
    print(f"{len(removed)} files: out in {middle - start:.2f} s, back in {time.perf_counter() - middle:.2f} s")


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
