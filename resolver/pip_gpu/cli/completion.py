"""Print a script that completes pip-gpu's commands and flags in a shell."""

from __future__ import annotations

import argparse
import importlib

import shtab

from pip_gpu.cli import COMMANDS, arguments
from pip_gpu.cli.console import Console
from pip_gpu.inputs.options import Options
from pip_gpu.matrix.load import load_matrix

USAGE = "bash|zsh|fish"
EXAMPLES = """\
  eval "$(pip-gpu completion bash)"
  pip-gpu completion fish > ~/.config/fish/completions/pip-gpu.fish
"""
_PATH_VALUES = {
    "FILE": shtab.FILE,
    "PATH": shtab.FILE,
    "PLACE": shtab.FILE,
    "WHEEL|URL|REQ": shtab.FILE,
    "DIR": shtab.DIR,
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    script = shtab.complete(_whole_parser(), args.shell)
    console.result({"schema": 1, "text": script})
    console.document(script)
    return 0


def _whole_parser() -> argparse.ArgumentParser:
    """List every command in one parser, with each value marked for what completes it."""
    parser = argparse.ArgumentParser("pip-gpu")
    commands = parser.add_subparsers()
    for name, summary in COMMANDS.items():
        own = arguments.build(name, importlib.import_module(f"pip_gpu.cli.{name}"))
        for action in own._actions:
            if action.metavar in ("REQ", "NAME"):
                action.choices = sorted(load_matrix().proper_frameworks)
            elif action.metavar in _PATH_VALUES:
                vars(action)["complete"] = _PATH_VALUES[str(action.metavar)]
        commands.add_parser(name, help=summary, parents=[own], add_help=False)
    return parser
