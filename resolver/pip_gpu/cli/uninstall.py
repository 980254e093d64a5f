"""Remove packages, and the CUDA library wheels that only they used.
If anything fails, the environment is left as it was."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.locked_environment import Outcome
from pip_gpu.commands.uninstall import uninstall
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options

USAGE = "NAME... [options]"
EXAMPLES = """\
  pip-gpu uninstall cupy
  pip-gpu uninstall torch torchvision --dry-run
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    parser.add_argument("words", nargs="*", metavar="NAME", help="a package; cupy stands for any build of it")
    add = arguments.group(parser, "packages")
    add.many("-r --requirement", "FILE", "those that a file names")
    add.switch("-y --yes", "for pip's sake: pip-gpu never asks, and `undo` brings them back")
    arguments.environment(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    show_outcome(uninstall(args.words, options, console), console)
    return 0


def show_outcome(outcome: Outcome, console: Console) -> None:
    """Print every change."""
    console.result(outcome.to_json())
    console.field("Would" if outcome.dry_run else "Changes", "\n".join(map(str, outcome.changes)) or "nothing to do")
    if outcome.dry_run and outcome.download_size:
        console.field("Download", human_size(outcome.download_size))
    for warning in outcome.warnings:
        console.field("Warning", warning)
    console.field("Python", str(outcome.python))
