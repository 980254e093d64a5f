"""Show the GPU code inside a wheel, and whether it runs on the target.
A remote wheel is read in part, and none of its code is run."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.inspect import cuda_requirements, inspect
from pip_gpu.cuda import Code, dotted
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job

USAGE = "WHEEL|URL|REQ [options]"
EXAMPLES = """\
  pip-gpu inspect torch==2.8.0 --gpu "GTX 1080"
  pip-gpu inspect cupy-cuda12x --platform windows --gpu b200
  pip-gpu inspect ./kernels-1.0-cp312-cp312-linux_x86_64.whl --full
"""
_MAX_LISTED = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("subject", metavar="WHEEL|URL|REQ", help="a bare name means the installed one, if there is one")
    add = arguments.group(parser, "reading")
    add.switch("--full", "read every library to its end")
    add.switch("--installed", "only look at what is installed")
    add.switch("-U --upgrade", "look at the index's newest, not at what is installed")
    add.value("--backend", "B", "that build from PyTorch's index, such as cu126")
    arguments.target(parser)
    arguments.sources(parser)


def _targets(code: Code) -> str:
    parts = (("SASS", code.sass), ("PTX", code.ptx))
    return "; ".join(f"{kind} {' '.join(map(str, archs))}" for kind, archs in parts if archs) or "none"


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    result = inspect(Job([args.subject], options, console), bool(args.full), bool(args.installed))
    console.result(result.to_json())
    found, size, read, cached = result.reading
    console.field("Wheel", result.source)
    console.field("CUDA", "none: a CPU build" if found.cpu_only else dotted(found.cuda) or "unknown")
    shown = found.libraries if options.verbose else found.libraries[:_MAX_LISTED]
    lines = [
        f"{one.name}\n  {_targets(one.code)}"
        + (f"\n  in a few kernels only: {_targets(one.strays)}" if one.strays else "")
        for one in shown
    ]
    lines += [f"and {len(found.libraries) - len(shown)} more (-v lists them)"] * (len(shown) < len(found.libraries))
    console.field("Code", "\n".join(lines) or "none found")
    if needs := [*found.needs, *cuda_requirements(found.requires)]:
        console.field("Needs", " ".join(needs))
    extent = "a sample; --full reads everything" if found.sampled else "every library"
    cost = "from the cache" if cached else f"{human_size(read)} of {human_size(size)}"
    console.field("Read", f"{cost} ({extent})")
    for one in result.verdicts:
        driver = f", driver {one.driver}" if one.driver else ""
        console.field("Verdict", f"{one.verdict} on {one.gpu}{driver}{f': {one.reason}' if one.reason else ''}")
    if not result.verdicts:
        console.field("Verdict", "unknown: there is no GPU to judge by; name one with --gpu")
    return 0
