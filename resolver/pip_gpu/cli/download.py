"""Make a wheelhouse: a folder with every file that a machine with no network
needs, and their lock. It skips what the folder has, and goes on with files
that broke off."""

from __future__ import annotations

import argparse

from pip_gpu import shell
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.download import download
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options

USAGE = "REQ... [-r FILE] -d DIR [options]"
EXAMPLES = """\
  pip-gpu download torch cupy -d wheelhouse --gpu a100 --driver 550
  pip-gpu download -r pyproject.toml -d wheelhouse --machine node.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    arguments.requirements(parser)
    arguments.group(parser, "the folder").value("-d --dest", "DIR", "fill this, keeping its lock's versions unless -U")
    arguments.target(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    done = download(args.words, options, console)
    for note in done.notes:
        console.note(f"warning: {note}")
    console.result(done.to_json())
    source = ["install", "--no-index", "-f", options.dest]
    commands = [shell.join(["pip-gpu", *source]), shell.join(["pip", *source, "-r", str(done.wheelhouse.lock)])]
    console.field("Files", f"{len(done.files)} in {options.dest}; {human_size(done.download_size)} was new")
    console.field("Next", "\n".join(["Copy the folder to the machine, and run either of these:", *commands]))
    return 0
