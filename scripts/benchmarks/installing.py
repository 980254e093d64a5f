"""Installs, downloads and locks, beside uv and pip. The peers are given pip-gpu's answer."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import pip_gpu
from benchmarks.server import serving
from benchmarks.timing import PIP, PLAN, US, UV, Command, compare, remove, timed
from pip_gpu.building.tiny_wheels import write_wheel

V100 = ["--gpu", "v100", "--driver", "580"]
H100 = ["--gpu", "h100", "--driver", "580", "--glibc", "2.36"]
CACHES = {"UV_CACHE_DIR": "uv-cache", "PIP_GPU_CACHE_DIR": "our-cache", "PIP_CACHE_DIR": "pip-cache"}
PYTHON = "v/bin/python"


def _empty_caches(name: str = "") -> None:
    os.environ.update({variable: os.path.abspath(folder) for variable, folder in CACHES.items()})
    remove(*CACHES.values())


def _new_venv(name: str = "") -> None:
    remove("v")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "v"], check=True)
    os.sync()


def _cold(name: str) -> None:
    _empty_caches()
    _new_venv()


def _size_of_caches() -> str:
    files = (path for folder in CACHES.values() for path in Path(folder).rglob("*") if path.is_file())
    return f"{sum(path.stat().st_size for path in files) / 1e9:.2f} GB"


def _installs(source: Sequence[object]) -> dict[str, Command]:
    answer = pip_gpu.plan("cupy", gpu="v100", driver=580).requirements
    return {
        "pip-gpu": [*US, "install", "cupy", *V100, "--python", PYTHON, "--no-verify", *source],
        "uv": [*UV, "pip", "install", "--python", PYTHON, *answer, *source],
        "pip": [*PIP, "--python", PYTHON, "install", *answer, *source],
    }


def _without_pip(commands: dict[str, Command]) -> dict[str, Command]:
    return {name: command for name, command in commands.items() if name != "pip"}


def install(args: argparse.Namespace) -> None:
    """From the configured index."""
    commands = _installs([])
    compare("install cupy, cold", _without_pip(commands), args.rounds, _cold)
    print(f"  uv's caches afterwards: {_size_of_caches()}")
    _cold("")
    timed(commands["pip-gpu"])
    print(f"  pip-gpu's caches afterwards: {_size_of_caches()}")
    compare("install cupy, warm", _without_pip(commands), 5, _new_venv)
    compare("nothing to do", {"pip-gpu": commands["pip-gpu"], "plan": PLAN}, 11)
    compare("install cupy, cold", {"pip": commands["pip"]}, 1, _cold)


def install_nearby(args: argparse.Namespace) -> None:
    """From --wheelhouse: as a folder, and over HTTP."""
    folder = Path(args.wheelhouse)
    compare("install cupy from a folder", _without_pip(_installs(["--no-index", "-f", folder])), args.rounds, _cold)
    for title, rate in (("at full speed", None), ("at 100 MB/s", 100e6)):
        with serving(folder, rate) as url:
            compare(f"install cupy over HTTP, {title}", _without_pip(_installs(["-i", url])), args.rounds, _cold)


def download(args: argparse.Namespace) -> None:
    answer = pip_gpu.plan("cupy", gpu="v100", driver=580).requirements
    commands = {
        "pip-gpu": [*US, "download", "cupy", *V100, "-d", "wheelhouse"],
        "pip download": [*PIP, "download", *answer, "-d", "wheelhouse"],
    }

    def fresh(name: str) -> None:
        _empty_caches()
        remove("wheelhouse")

    compare("download cupy", commands, args.rounds, fresh)


def _locks(
    words: Sequence[str], answer: Sequence[str], source: Sequence[str] = (), machine: Sequence[str] = H100
) -> dict[str, Command]:
    Path("answer.in").write_text("\n".join(answer))
    return {
        "pip-gpu": [*US, "requirements", *words, "--lock", *machine, *source],
        "uv pip compile": [
            *UV,
            "pip",
            "compile",
            "answer.in",
            "--generate-hashes",
            "--python",
            sys.executable,
            *source,
        ],
    }


def lock(args: argparse.Namespace) -> None:
    answer = pip_gpu.plan(["torch", "cupy"], gpu="h100", driver=580).requirements
    compare("lock torch cupy, cold", _locks(["torch", "cupy"], answer), 7, _empty_caches)
    vllm = _locks(["vllm"], ["vllm"])
    compare("lock vllm, cold", vllm, 3, _empty_caches)
    timed(vllm["pip-gpu"])
    compare("lock vllm, warm", vllm, 3)
    names = [f"pkg{number}" for number in range(1, 1001)]
    os.mkdir("many")
    for name in names:
        write_wheel(Path("many"), name, "1.0")
    compare(
        "lock 1,000 wheels in a folder",
        _locks(["-r", "answer.in"], names, ["--no-index", "-f", "many"]),
        3,
        _empty_caches,
    )


def hard_locks(args: argparse.Namespace) -> None:
    """Lock requests for which the newest releases do not go together, with warm caches and only wheels."""
    for names, gpu in ((["unsloth", "vllm"], "a100@580"), (["whisperx"], "gtx1080@550")):
        commands = _locks(names, names, ["--only-binary", ":all:"], ["--gpu", gpu, "--glibc", "2.36"])
        for command in commands.values():
            timed(command)
        compare(f"lock {' '.join(names)} for {gpu}, warm", commands, args.rounds)


def pin(args: argparse.Namespace) -> None:
    def new_project(name: str) -> None:
        _empty_caches()
        Path("project").mkdir(exist_ok=True)
        version = "{}.{}".format(*sys.version_info)
        text = f'[project]\nname = "app"\nversion = "1"\nrequires-python = "=={version}.*"\n'
        Path("project/pyproject.toml").write_text(f'{text}dependencies = ["torch", "cupy"]\n')

    commands = {
        "pin": [*US, "pin", "project", "--tool", "uv", *H100],
        "a lock": [*US, "requirements", "torch", "cupy", "--lock", *H100],
    }
    compare("pin torch cupy", commands, 5, new_project)
