"""Write the choice into pyproject.toml, so that uv, Poetry or PDM installs the
right builds on every teammate's machine, with no pip-gpu."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.pin import Pinned, pin, project_file
from pip_gpu.export.pins.notes import command_for
from pip_gpu.inputs.options import Options, load_options

USAGE = "[PROJECT] [options]"
EXAMPLES = """\
  pip-gpu pin
  pip-gpu pin --machine 'nodes/*.json' --dry-run
  pip-gpu pin --check
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    parser.add_argument(
        "words", nargs="*", metavar="PROJECT", help="its folder or its pyproject.toml (default: the nearest)"
    )
    add = arguments.group(parser, "the project")
    add.value("--tool", "uv|poetry|pdm", "whose forms to write (default: the project's own, or else uv)")
    add.switch("--dry-run", "show the diff; write nothing")
    add.switch("--check", "write nothing; exit 1 if the pins or the project's lock no longer fit")
    add.switch("-U --upgrade", "take the newest that fits, not what is pinned or locked")
    add.switch("--retarget", "let the project's own pins and sources of GPU packages give way")
    arguments.parts(add)
    arguments.choice(parser)
    arguments.target(parser)
    arguments.sources(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    path = project_file(args.words)
    options = load_options(arguments.given(args), path.absolute())
    pinned = pin(path, options, console)
    console.result(pinned.to_json())
    if options.check:
        fits = [f"{path} fits its targets."]
        console.line("\n".join([f"{path} does not fit its targets:", *pinned.problems] if pinned.problems else fits))
        return 1 if pinned.problems else 0
    if options.dry_run:
        console.document(pinned.diff)
    _show(pinned, options.dry_run, console)
    return 0


def _show(pinned: Pinned, dry_run: bool, console: Console) -> None:
    """Under --dry-run, standard output is kept for the diff."""

    def show(label: str, text: str) -> None:
        if dry_run:
            console.note(text)
        else:
            console.field(label, text)

    for one in pinned.sets:
        console.plan_notes(one.lock.plan)
    for note in pinned.notes:
        console.note(f"warning: {note}")
    for one in pinned.sets:
        builds = ", ".join(choice.candidate.label for choice in one.lock.plan.choices) or "no GPU packages"
        show("Machine", "\n".join(one.recorded().machines))
        show("Choice", f"{builds}, as the extra {one.extra}" if one.extra else builds)
        if one.pins and not dry_run:
            show("Run", command_for(one, pinned.tool))
    verb = "would change" if dry_run else "written"
    show("File", f"{pinned.path}: {f'{verb} for {pinned.tool.title}' if pinned.diff else 'nothing to change'}")
