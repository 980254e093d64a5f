"""Make a wheelhouse: a folder with every file that a machine with no network
needs, and their lock. It skips what the folder has, and goes on with files
that broke off."""

from __future__ import annotations

import argparse
import sys

from pip_gpu import shell
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.download import download, open_wheelhouse, with_earlier_request
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options, load_options

USAGE = "REQ... [-r FILE] -d DIR [options]"
EXAMPLES = """\
  pip-gpu download torch cupy -d wheelhouse --gpu a100 --driver 550
  pip-gpu download -r pyproject.toml -d wheelhouse --machine node.json
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    arguments.requirements(parser)
    add = arguments.group(parser, "the folder")
    add.value("-d --dest", "DIR", "fill this, keeping its lock's requests, and its versions unless -U")
    add.switch("--overwrite", "lock this request alone, and replace files that pip-gpu did not write")
    arguments.target(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    words = args.words
    with open_wheelhouse(options, console) as wheelhouse:
        if recorded := wheelhouse.recorded_command():
            earlier = arguments.parse("download", sys.modules[__name__], recorded)
            words, options = with_earlier_request(words, options, earlier.words, load_options(arguments.given(earlier)))
        done = download(words, options, wheelhouse, console)
    for note in done.notes:
        console.note(f"warning: {note}")
    console.result(done.to_json())
    source = ["install", "--no-index", "-f", options.dest]
    commands = [shell.join(["pip-gpu", *source]), shell.join(["pip", *source, "-r", str(done.wheelhouse.lock)])]
    console.field("Files", f"{len(done.files)} in {options.dest}; {human_size(done.download_size)} was new")
    console.field("Next", "\n".join(["Copy the folder to the machine, and run either of these:", *commands]))
    return 0
