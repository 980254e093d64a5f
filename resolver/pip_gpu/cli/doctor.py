"""Find what is wrong with an environment, whoever installed it.
No framework is imported; `verify` is what runs them."""

from __future__ import annotations

import argparse
from dataclasses import replace

from pip_gpu.checks.doctor import examine
from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.cli.diagnose import show_causes
from pip_gpu.environment.venvs import recovered
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job

USAGE = "[--fix] [--report] [options]"
EXAMPLES = """\
  pip-gpu doctor
  pip-gpu doctor --fix --dry-run
  pip-gpu doctor --report > report.md
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = arguments.group(parser, "what to do")
    add.switch("--fix", "make the smallest change that mends it, all or nothing")
    add.switch("--report", "write Markdown for a bug report, without names or credentials")
    for more in (arguments.target, arguments.sources, arguments.changing, arguments.testing):
        more(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    options = replace(options, requirement=(), editable=(), upgrade=False)
    job = recovered(Job((), options, console, online=False))
    checkup = examine(job)
    document = checkup.to_json()
    if args.report:
        from pip_gpu.checks.bug_report import markdown

        document = {"schema": 1, "ok": not checkup.causes, "report": markdown(checkup, job)}
        console.document(str(document["report"]))
    else:
        show_causes(checkup.causes, console, "Problem", "Problem")
    if not checkup.causes and not args.report:
        checked = ", ".join(map(str, checkup.frameworks.values()))
        console.line(f"No problems found with {checked}." if checked else "No GPU framework is installed here.")
        if checked and not job.target.gpus:
            console.line("There is no GPU, so the builds were not checked against one; name one with --gpu.")
    if args.fix and checkup.repair:
        from pip_gpu.cli.install import install_and_show

        console.line()
        done = install_and_show(Job(checkup.repair, replace(options, retarget=True), console), console)
        found, checkup = checkup.causes, checkup if options.dry_run else examine(job)
        document = {
            **checkup.to_json(),
            "fixed": [c.to_json() for c in found if c not in checkup.causes],
            "install": done.to_json(),
        }
        if checkup.causes and not options.dry_run:
            console.line()
            show_causes(checkup.causes, console, "Still", "Still")
    console.result(document)
    return 1 if checkup.causes else 0
