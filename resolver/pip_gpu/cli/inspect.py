"""Show the GPU code inside a wheel, and whether it runs on the target.
A remote wheel is read in part, and none of its code is run."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.inspect import Inspection, inspect
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options
from pip_gpu.model.cuda import Code, dotted
from pip_gpu.rules.verdicts import Verdict

USAGE = "WHEEL|URL|REQ [options]"
EXAMPLES = """\
  pip-gpu inspect torch==2.8.0 --gpu "GTX 1080"
  pip-gpu inspect cupy-cuda12x --platform windows --gpu b200
  pip-gpu inspect ./kernels-1.0-cp312-cp312-linux_x86_64.whl --full
"""
_MAX_LISTED = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    parser.add_argument("subject", metavar="WHEEL|URL|REQ", help="a bare name means the installed one, if there is one")
    add = arguments.group(parser, "reading")
    add.switch("--full", "read every library to its end")
    add.switch("--installed", "only look at what is installed")
    add.switch("-U --upgrade", "look at the index's newest, not at what is installed")
    add.value("--backend", "B", "that build from PyTorch's index, such as cu126")
    arguments.target(parser)
    arguments.sources(parser)


def _targets(code: Code) -> str:
    parts = (("compiled for", code.sass), ("for the driver to compile (PTX)", code.ptx))
    return "; ".join(f"{kind} {' '.join(map(str, archs))}" for kind, archs in parts if archs) or "none"


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    result = inspect(args.subject, options, console, full=bool(args.full), only_installed=bool(args.installed))
    console.result(result.to_json())
    reading = result.reading
    facts = reading.scan.facts
    console.field("Wheel", result.source)
    console.field("CUDA", "none: a CPU build" if facts.cpu_only else dotted(facts.cuda) or "unknown")
    console.field("Code", _listing(result, options.verbose) or "none found")
    if result.torch:
        console.field("Torch", result.torch)
    if needs := [*facts.needs, *result.cuda_requirements]:
        console.field("Needs", " ".join(needs))
    extent = "a sample; --full reads everything" if facts.sampled else "every library"
    cost = "from the cache" if reading.cached else f"{human_size(reading.bytes_read)} of {human_size(reading.size)}"
    console.field("Read", f"{cost} ({extent})")
    _show_verdicts(result.verdicts, console)
    return 0


def _listing(result: Inspection, whole: bool) -> str:
    """List a wheel's libraries. The libraries that matter come first, and are never cut off."""
    libraries = sorted(result.reading.scan.facts.libraries, key=result.matters, reverse=True)
    shown = libraries if whole else libraries[: max(_MAX_LISTED, sum(map(result.matters, libraries)))]
    lines = []
    for library in shown:
        lines += [library.name, f"  {_targets(library.code)}"]
        if library.strays:
            lines.append(f"  in a few kernels only: {_targets(library.strays)}")
    if len(shown) < len(libraries):
        lines.append(f"and {len(libraries) - len(shown)} more (-v lists them)")
    return "\n".join(lines)


def _show_verdicts(verdicts: Sequence[Verdict], console: Console) -> None:
    for one in verdicts:
        driver = f", driver {one.driver}" if one.driver else ""
        reason = f": {one.reason}" if one.reason else ""
        console.field("Verdict", f"{one.verdict} on {one.gpu}{driver}{reason}")
    if not verdicts:
        console.field("Verdict", "unknown: there is no GPU to judge by; name one with --gpu")
