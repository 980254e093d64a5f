"""Run real kernels on every GPU, and compare their numbers with the CPU's.
With no GPU, run the checks that need none and mark the rest as skipped."""

from __future__ import annotations

import argparse
from collections import Counter

from pip_gpu.checks.report import Report
from pip_gpu.checks.verify import run_checks
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.environment.venvs import recovered
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job

USAGE = "[NAME...] [options]"
EXAMPLES = """\
  pip-gpu verify
  pip-gpu verify cupy --venv .venv --require-gpu
  pip-gpu verify --gpu t4
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="NAME", help="frameworks to test (default: all that are installed)")
    arguments.testing(parser)
    arguments.target(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    report = run_checks(recovered(Job((), options, console, online=False)), args.words)
    console.result(report.to_json())
    show_report(report, console, details=True)
    return 0 if report.ok else 1


def show_report(report: Report, console: Console, details: bool = False, advice: bool = True) -> None:
    """One line for the checks of a package that ended alike."""
    alike: dict[tuple[str, str, int | None, str], list[str]] = {}
    for check in report.checks:
        detail = "" if check.status == "passed" else " ".join(check.detail.split())[:600]
        alike.setdefault((check.status, check.package, check.device, detail), []).append(check.check)
    for position, ((status, package, device, detail), names) in enumerate(alike.items()):
        where = "" if device is None else f" on GPU {device}"
        text = f"{package}{where}: {', '.join(names)}{f' ({detail})' if detail else ''}"
        console.line(text, f"{'' if position else 'Checks':<10}{status:<9}", " " * 19, highlight=status)
    counts = Counter(check.status for check in report.checks)
    console.field("", ", ".join(f"{counts[status]} {status}" for status in ("passed", "failed", "skipped")))
    if details and report.libraries:
        folders: dict[str, list[str]] = {}
        for path in report.libraries:
            folder, _, name = path.replace("\\", "/").rpartition("/")
            folders.setdefault(folder, []).append(name)
        console.field("Loaded", "\n".join(f"{folder}/\n  {' '.join(names)}" for folder, names in folders.items()))
    for cause in report.causes[:1]:
        console.field("Cause", f"{cause.code}: {cause.meaning}")
        if advice:
            console.field("Fix", cause.fix)
    for text in report.advice if advice else ():
        console.field("Next", text)
