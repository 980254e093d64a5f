"""Choose the builds that fit, install them and prove them with real kernels.
If anything fails, the environment is left as it was."""

from __future__ import annotations

import argparse

from pip_gpu.checks.report import FailedChecks
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.cli.verify import show_report
from pip_gpu.commands.install import Installation, install
from pip_gpu.files import human_size
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job

USAGE = "REQ... [-r FILE] [options]"
EXAMPLES = """\
  pip-gpu install cupy
  pip-gpu install torch torchvision --venv .venv
  pip-gpu install -r requirements.txt --gpu a100 --driver 550 --dry-run
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for add in (arguments.requirements, arguments.target, arguments.sources, arguments.changing, arguments.testing):
        add(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    console.result(install_and_show(Job(args.words, options, console), console).to_json())
    return 0


def install_and_show(job: Job, console: Console) -> Installation:
    try:
        done = install(job)
    except FailedChecks as failure:
        show_report(failure.report, console, advice=False)
        raise
    routine = [
        change for change in done.changes if change.action == "install" and not (done.dry_run or job.options.verbose)
    ]
    lines = [str(change) for change in done.changes if change not in routine]
    lines += [f"install {len(routine)} new package{'s' * (len(routine) != 1)}"] * bool(routine)
    console.field("Would" if done.dry_run else "Changes", "\n".join(lines) or "nothing to do")
    if done.dry_run:
        console.field("Download", human_size(done.download_size))
    if done.verification:
        show_report(done.verification, console, details=job.options.verbose)
    elif not done.dry_run and done.plan.choices:
        console.field("Checks", "skipped, as --no-verify asks")
    console.field("Python", str(done.python))
    return done
