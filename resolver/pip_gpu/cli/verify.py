"""Run real kernels on every GPU, and compare their numbers with the CPU's.
With no GPU, run the checks that need none and mark the rest as skipped."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping

from pip_gpu.checks.features import Availability
from pip_gpu.checks.report import Report
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.verify import verify
from pip_gpu.inputs.options import Options

USAGE = "[NAME...] [options]"
EXAMPLES = """\
  pip-gpu verify
  pip-gpu verify cupy --venv .venv --require-gpu
  pip-gpu verify xformers --need compile
  pip-gpu verify --gpu t4
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    parser.add_argument("words", nargs="*", metavar="NAME", help="packages to test (default: all with GPU code)")
    arguments.need(arguments.group(parser, "features"))
    arguments.place(arguments.group(parser, "packages outside an environment"))
    arguments.testing(parser)
    arguments.target(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    report = verify(args.words, options, console)
    console.result(report.to_json())
    show_report(report, console, details=True)
    return 0 if report.ok else 1


def show_report(report: Report, console: Console, details: bool = False, advice: bool = True) -> None:
    """Print the checks; with `details` also the libraries that were loaded, and with `advice` what to do next."""
    _show_checks(report, console)
    counts = Counter(check.status for check in report.checks)
    console.field("", ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    show_features(report.features, console)
    if details and report.libraries:
        console.field("Loaded", _by_folder(report.libraries))
    for cause in report.causes[:1]:
        console.field("Cause", f"{cause.code}: {cause.meaning}")
        if advice:
            console.field("Fix", cause.fix)
    if advice:
        for text in report.advice:
            console.field("Next", text)


def show_features(features: Mapping[str, Availability], console: Console) -> None:
    """What can be used on one line, and a line for each reason why something cannot."""
    alike: dict[tuple[str, str], list[str]] = {}
    for name, (available, reason) in features.items():
        word = {True: "yes", False: "no", None: "unknown"}[available]
        alike.setdefault((word, "" if available else reason), []).append(name)
    label = "Features"
    for (word, reason), names in sorted(alike.items(), key=lambda item: item[0][0] != "yes"):
        console.line(", ".join(names) + (f": {reason}" if reason else ""), f"{label:<10}{word:<9}", " " * 19)
        label = ""


def _show_checks(report: Report, console: Console) -> None:
    """One line for the checks of a package that ended alike."""
    alike: dict[tuple[str, str, int | None, str], list[str]] = {}
    for check in report.checks:
        detail = "" if check.status == "passed" else " ".join(check.detail.split())[:600]
        alike.setdefault((check.status, check.package, check.device, detail), []).append(check.check)
    label = "Checks"
    for (status, package, device, detail), names in alike.items():
        where = "" if device is None else f" on GPU {device}"
        why = f" ({detail})" if detail else ""
        console.line(
            f"{package}{where}: {', '.join(names)}{why}", f"{label:<10}{status:<9}", " " * 19, highlight=status
        )
        label = ""


def _by_folder(paths: tuple[str, ...]) -> str:
    folders: dict[str, list[str]] = {}
    for path in paths:
        folder, _, name = path.replace("\\", "/").rpartition("/")
        folders.setdefault(folder, []).append(name)
    return "\n".join(f"{folder}/\n  {' '.join(names)}" for folder, names in folders.items())
