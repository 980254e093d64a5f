"""Score the stacks that pip-gpu, uv and pip choose, by really loading them: `python scripts/stack_benchmark DIR`.

The judge uses nothing of pip-gpu's, and no GPU: a stack works if its libraries load, suit the driver and have code for
the GPU, and what was asked for can be imported. No kernel is run. It needs Linux on x86_64, unshare, cc,
micromamba, FFmpeg, libnuma, and about 35 GB in DIR.

DIR keeps every answer and trial. After a change to pip-gpu, pass `--ask-again pip-gpu`; after a change to how libraries
are tried, delete DIR/trials. unknown_wheels.py, a program of its own, measures the reading of large wheels.
"""

from __future__ import annotations

import argparse
import os
import shutil
import sys
from pathlib import Path

from extensions import missing_system_packages
from imports import failed_imports
from report import print_reasons, print_scores
from results import remembered
from targets import MACHINES, STACKS, Machine
from tools import Answer, ask_pip, ask_pip_gpu, ask_uv
from trial import Load, compiled_part, run_trial
from verdicts import Outcome, Verdict, judge

TOOLS = ["pip-gpu", "uv", "pip"]


def answer_of(tool: str, stack: str, machine: Machine, folder: Path) -> Answer:
    """Only pip-gpu is asked anew for each machine."""
    askers = {
        "pip-gpu": lambda: ask_pip_gpu(stack, machine),
        "uv": lambda: ask_uv(stack),
        "pip": lambda: ask_pip(stack, folder / "pip"),
    }
    question = [stack, machine if tool == "pip-gpu" else None]
    return Answer(*remembered(folder / "answers" / tool, question, askers[tool]))


def verdict_on(answer: Answer, stack: str, machine: Machine, folder: Path) -> Verdict:
    """A refusal counts as right here, until the other tools are judged."""
    if not answer.pins:
        return Verdict(Outcome.RIGHT_REFUSAL if answer.refused else Outcome.NO_ANSWER, [answer.problem])
    pins = compiled_part(answer.pins, STACKS[stack])
    question = [pins, answer.helpers]
    loads = remembered(folder / "trials", question, lambda: run_trial(pins, answer.helpers, folder))
    verdict = judge([Load(*load) for load in loads], STACKS[stack], machine)
    if verdict.outcome is not Outcome.WORKS:
        return verdict
    whole = [stack, answer.pins, answer.helpers]
    failures = remembered(folder / "imports", whole, lambda: failed_imports(stack, answer.pins, answer.helpers, folder))
    return Verdict(Outcome.BROKEN, failures) if failures else verdict


def score(stack: str, folder: Path) -> dict[str, dict[Machine, Verdict]]:
    """Each tool's verdict on each machine."""
    print(f"Judging {stack}...", file=sys.stderr)
    scores: dict[str, dict[Machine, Verdict]] = {tool: {} for tool in TOOLS}
    for machine in MACHINES:
        verdicts = [verdict_on(answer_of(tool, stack, machine, folder), stack, machine, folder) for tool in TOOLS]
        one_works = any(verdict.outcome is Outcome.WORKS for verdict in verdicts)
        for tool, verdict in zip(TOOLS, verdicts):
            wrongly_refused = one_works and verdict.outcome is Outcome.RIGHT_REFUSAL
            scores[tool][machine] = Verdict(Outcome.WRONG_REFUSAL, verdict.reasons) if wrongly_refused else verdict
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(prog="stack_benchmark", description=__doc__)
    parser.add_argument("folder", metavar="DIR", type=Path, help="for downloads, and results that a later run reuses")
    parser.add_argument("--stack", action="append", choices=STACKS, metavar="STACK", help="only this one; repeatable")
    parser.add_argument("--ask-again", action="append", choices=TOOLS, default=[], help="forget this tool's answers")
    parser.add_argument("-v", "--verbose", action="store_true", help="give the reason for each failure")
    args = parser.parse_args()
    if missing := missing_system_packages():
        raise SystemExit(
            f"Some stacks need system libraries, whoever installs them: apt-get install {' '.join(missing)}"
        )
    folder = args.folder.resolve()
    for tool in args.ask_again:
        shutil.rmtree(folder / "answers" / tool, ignore_errors=True)
    for setting in ("PIP_CONSTRAINT", "PIP_FIND_LINKS"):
        os.environ.pop(setting, None)
    # uv links files from its cache, which is quick only on the filesystem that the environments are on.
    os.environ.update(PIP_CONFIG_FILE=os.devnull, PIP_ONLY_BINARY=":all:", UV_CACHE_DIR=str(folder / "uv-cache"))
    scores = {stack: score(stack, folder) for stack in args.stack or STACKS}
    print_scores(scores)
    if args.verbose:
        print_reasons(scores)


if __name__ == "__main__":
    main()
