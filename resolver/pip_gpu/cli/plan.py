"""Show which builds fit and why, from the matrix alone.
Nothing is fetched or changed."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.cuda import dotted
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job
from pip_gpu.locking.groups import plan_fleet
from pip_gpu.selection.model import Choice, Plan

USAGE = "REQ... [-r FILE] [options]"
EXAMPLES = """\
  pip-gpu plan torch cupy
  pip-gpu plan cupy --gpu v100 --driver 580 --explain
  pip-gpu plan torch==2.8.0 torchvision --gpu rtx4090 --platform windows
"""
_MAX_MACHINES = 4
_LIBRARIES = {"own": "", "wheels": ", with its libraries as wheels", "system": ", on the system toolkit"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.requirements(parser)
    parser.add_argument("--explain", action="store_true", help="list every better build that was rejected")
    arguments.target(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    plan = plan_fleet(Job(args.words, options, console, online=False))
    console.result(plan.to_json())
    show_plan(plan, console, args.explain)
    if plan.others:
        console.field("Others", f"{len(plan.others)} passed through; `install --dry-run` shows what they bring in")
    return 0


def _describe(choice: Choice) -> str:
    where = "already there" if choice.kept else "from PyTorch's index" if choice.build.backend else ""
    cuda = f" for CUDA {dotted(choice.cuda)}{_LIBRARIES[choice.libraries]}" if choice.cuda else ""
    return f"{choice.build.label}{cuda}{f' ({where})' if where else ''}"


def show_plan(plan: Plan, console: Console, explain: bool = False) -> None:
    hardware = plan.target.hardware()
    more = [f"and {len(hardware) - _MAX_MACHINES} more kinds"] if len(hardware) > _MAX_MACHINES else []
    console.field("Machine", "\n".join([*hardware[:_MAX_MACHINES], *more, plan.target.software()]))
    if plan.choices:
        console.field("Choice", "\n".join(map(_describe, plan.choices)))
    if plan.min_driver:
        console.field("Needs", f"driver {plan.min_driver} or newer")
    if reasons := plan.rejected if explain else plan.why_not_newest:
        console.field("Rejected" if explain else "Not newer", "\n".join(map(str, reasons)))
    for warning in plan.warnings:
        console.field("Warning", warning)
