"""Parsing the command line, and turning every failure into a message and an exit code."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from pip_gpu.cli import COMMANDS, arguments
from pip_gpu.cli.console import Console, OutputFailed, writing
from pip_gpu.errors import InstallerError, PipGpuError, UsageError
from pip_gpu.inputs.options import load_options
from pip_gpu.interrupts import interrupt_as_for_ctrl_c
from pip_gpu.version import __version__

_EXAMPLES = """\
examples:
  pip-gpu install cupy
  pip-gpu plan torch --gpu "GTX 1080 Ti" --driver 580
  pip-gpu install --help
"""
_INTERRUPTED, _CLOSED_PIPE = 130, 141


def _dispatch(argv: Sequence[str], consoles: list[Console]) -> int:
    name = next((word for word in argv if not word.startswith("-")), "")
    if name not in COMMANDS or {"-h", "--help", "--version"} & set(argv[: argv.index(name)]):
        _usage(argv, name)
    command = importlib.import_module(f"pip_gpu.cli.{name}")  # only the command that runs is imported
    rest = list(argv)
    rest.remove(name)
    args = arguments.parse(name, command, rest)
    options = load_options(arguments.given(args))
    consoles.append(Console(bool(args.json), options.quiet, options.verbose))
    return int(command.run(args, options, consoles[-1]))


def _usage(argv: Sequence[str], name: str) -> NoReturn:
    listed = "".join(f"  {command:<14}{text}\n" for command, text in COMMANDS.items())
    description = f"Install the GPU packages that fit, and prove them with a real kernel.\n\ncommands:\n{listed}"
    parser = arguments.Parser("pip-gpu", description, _EXAMPLES, usage="%(prog)s COMMAND [options]")
    parser.add_argument("--version", action="version", version=f"pip-gpu {__version__}")
    parser.parse_known_args(argv)
    import difflib

    close = difflib.get_close_matches(name, COMMANDS, 1)
    hint = (
        f"Did you mean `pip-gpu {close[0]}`?"
        if close
        else f"The commands are {', '.join(COMMANDS)}. See `pip-gpu --help`."
    )
    raise UsageError(f"Unknown command {name!r}." if name else "No command was given.", hint)


def run(argv: Sequence[str]) -> int:
    """Run a command line, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")  # the locale may not know a name's accents
    interrupt_as_for_ctrl_c()
    try:
        with writing(sys.stdout):  # argparse prints the help by itself
            return _reporting_errors(argv)
    except OutputFailed as failure:
        if failure.is_closed_pipe:
            return _CLOSED_PIPE
        with suppress(OutputFailed):
            Console().error(f"Cannot write the output: {failure}.")
        return InstallerError.exit_code


def _reporting_errors(argv: Sequence[str]) -> int:
    consoles = [Console("--json" in argv)]
    try:
        return _dispatch(argv, consoles)
    except OutputFailed:
        raise
    except SystemExit as stop:  # after --help or --version
        return int(stop.code or 0)
    except KeyboardInterrupt:
        error = PipGpuError("Interrupted.")
        error.code, error.exit_code = "interrupted", _INTERRUPTED
        return _report(error, consoles[-1])
    except PipGpuError as error:
        return _report(error, consoles[-1])
    except OSError as error:
        return _report(InstallerError(f"{error}."), consoles[-1])
    except Exception as error:
        if os.environ.get("PIP_GPU_TRACEBACK"):
            raise
        hint = "Please report it. PIP_GPU_TRACEBACK=1 shows where it happened."
        return _report(PipGpuError(f"A fault in pip-gpu: {error!r}", hint), consoles[-1])


def _report(error: PipGpuError, console: Console) -> int:
    console.error(str(error))
    console.result(
        {"schema": 1, "error": {"code": error.code, "message": str(error), "hint": error.hint, **error.details}}
    )
    return error.exit_code
