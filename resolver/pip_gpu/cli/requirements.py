"""Write a file that plain pip and plain uv install to the right builds,
for one machine or a whole fleet."""

from __future__ import annotations

import argparse
import os
import sys
from dataclasses import replace

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.files import read_text
from pip_gpu.inputs.options import Options, load_options
from pip_gpu.job import Job
from pip_gpu.locking.groups import plan_fleet
from pip_gpu.outputs import requirements
from pip_gpu.outputs.header import recorded_command
from pip_gpu.outputs.requirements import Export

USAGE = "REQ... [-r FILE] [-o FILE] [options]"
EXAMPLES = """\
  pip-gpu requirements cupy --gpu g5.xlarge
  pip-gpu requirements torch --machine 'nodes/*.json' --lock -o gpu.lock
  pip-gpu requirements --check -o gpu.lock
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.requirements(parser)
    add = arguments.group(parser, "the file")
    add.value("-o --output", "FILE", "write here, keeping the file's pins unless -U")
    add.switch("--lock", "pin every package, with hashes")
    add.value("--format", "F", "requirements (default), constraints or pylock")
    add.switch("--check", "write nothing; exit 1 if the file no longer fits its targets")
    arguments.target(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    if options.check:
        return _check(args, options, console)
    options = replace(options, output="" if options.output == "-" else options.output)
    show_export(requirements.write(Job(args.words, options, console, exporting=True)), options, console)
    return 0


def show_export(export: Export, options: Options, console: Console) -> None:
    for warning in (*export.plan.warnings, *export.notes):
        console.note(f"warning: {warning}")
    console.result(export.to_json(options.output))
    if options.output:
        builds = ", ".join(choice.build.label for choice in export.plan.choices)
        console.note(f"Wrote {options.output}: {builds or 'no GPU packages'}")
    else:
        console.document(export.text)


def _check(args: argparse.Namespace, options: Options, console: Console) -> int:
    words = args.words
    if not options.output and len(words) == 1 and os.path.isfile(words[0]):
        options, words = replace(options, output=words[0]), []
    if options.output:
        if not (words or options.requirement or options.editable):
            words, options = _as_recorded(args, options.output)
        problems = requirements.staleness(Job(words, replace(options, upgrade=False), console, exporting=True))
    elif options.requirement:
        try:
            plan_fleet(Job(words, options, console, online=False, exporting=True))
            problems = []
        except NoFitError as error:
            problems = [error.message]
    else:
        raise UsageError("--check needs the file to check.", "Name it with -o FILE.")
    name = options.output or ", ".join(options.requirement)
    console.result({"schema": 1, "ok": not problems, "file": name, "problems": problems})
    console.line(
        "\n".join([f"{name} no longer fits its targets:", *problems]) if problems else f"{name} fits its targets."
    )
    return 1 if problems else 0


def _as_recorded(args: argparse.Namespace, path: str) -> tuple[list[str], Options]:
    """The command in the file's header, under the flags that were given now."""
    recorded = recorded_command(read_text(path, "requirements file"))
    if not recorded:
        raise UsageError(f"{path} does not say how it was written.", "Give the requirements too, or check it with -r.")
    old = arguments.parse("requirements", sys.modules[__name__], recorded)
    now = {key: value for key, value in arguments.given(args).items() if value}
    retargeted = {"gpu": None, "machine": None, "driver": None} if {"gpu", "machine"} & set(now) else {}
    # A file must not be able to name a program to run.
    return old.words, load_options(
        {**arguments.given(old), "python": None, "venv": None, **retargeted, **now, "output": path}
    )
