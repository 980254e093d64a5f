"""Go back to the packages from before pip-gpu's last change, from the caches
where it can. A second undo makes that change again."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.cli.uninstall import show_outcome
from pip_gpu.commands.undo import undo
from pip_gpu.inputs.options import Options

USAGE = "[options]"
EXAMPLES = """\
  pip-gpu undo --dry-run
  pip-gpu undo --venv .venv
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    arguments.environment(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    outcome = undo(options, console)
    show_outcome(outcome, console)
    if not outcome.dry_run:
        console.field("Checks", "skipped; `pip-gpu verify` runs them")
    return 0
