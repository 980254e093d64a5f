"""A guess at the cause of an error that nothing else knows."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from pip_gpu.check.causes import is_harmless, usual
from pip_gpu.check.diagnose.culprits import NOBODY, extensions_in, identify
from pip_gpu.check.diagnose.cures import Cure
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.fixes import NO_INSTALL_HELPS, FixPlanner
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.python_errors import installed_modules_in
from pip_gpu.check.diagnose.votes import likelier_side
from pip_gpu.check.diagnose.word_weights import HEALTHY, word_weights, words_in
from pip_gpu.matrix.model import Matrix

_COMPLAINT = re.compile(
    r"(?i)error|exception|fatal|fail|abort|assert|crash|invalid|missing|unable|unsupported|unknown|warn"
    r"|\b(?:no|not|cannot|only|requires?)\b|n't\b"
)
_ONLY_INFORMS = re.compile(r"(?!.*(?:ERROR|WARN|[Ee]rror))(?=.*\bINFO\b)")
_RAISED = re.compile(r"\w(?:Error|Exception)\b")
_FAILED = re.compile(
    r"(?i:traceback|fatal|abort|dumped|assert)|[a-z](?:Error|Exception)\b|\bERROR\b|\b[Ee]rror ?[:!(\[]"
    r"|(?<!\b0 )\b(?:[Ff]ailed|FAILED|fails)\b"
)
# What any program raises by mistake. Outside a GPU program's own packages, it says nothing of the install.
_EVERYDAY = re.compile(r"\b(?:Key|Index|ZeroDivision|Syntax|Indentation|Type|Attribute|Name|UnboundLocal)Error\b")
# What no missing GPU or extension leads to. An IndexError or a NameError may well follow from one.
_OF_DATA = re.compile(r"\b(?:KeyError|SyntaxError|IndentationError|\w+DecodeError|FileNotFoundError: \[Errno 2)\b")
_IN_A_PACKAGE = re.compile(r"-packages[\\/]+(?!(?:pandas|numpy|sklearn|scipy|matplotlib|yaml|PIL)\b)")
_GOES_ON = re.compile(r", (?:skipping|using|falling back)\b")
_BEFORE, _AFTER = 1200, 300  # the characters that are read around the last complaint
_EVIDENCE = 200  # characters
_LEAST_WORDS = 4
_LEAST_CHANCE = 0.15
_LEAST_WITHOUT_A_FAILURE = 0.35
_LEAST_FOR_A_SECOND = 0.3
_SURELY_UNHEALTHY = 0.05  # the chance of health that is allowed where nothing has plainly failed
_OF_ITS_BUILD = ("companion-mismatch", "broken-import", "missing-package")  # where an extension is at fault
_A_GUESS = "(not a known message; the cause is a guess from the log's words)"
_ONLY_A_WARNING = (
    "The log shows no crash. If the program does its work, change nothing; `pip-gpu verify` shows whether the GPU "
    "packages run. If it has stopped, do as the message says, or paste the end of its log."
)


class Complaint(NamedTuple):
    """What a guess goes by."""

    line: str  # empty if the log complains of nothing
    part: str  # that line and those around it
    words: set[str]


def guesses(facts: Facts, planner: FixPlanner) -> list[Cure]:
    """List the causes that the words around a log's last complaint point to, the likeliest first."""
    line, part, words = last_complaint(facts)
    is_a_mistake = _EVERYDAY.search(line) and _is_from_the_program(part)
    if not line or is_a_mistake or len(words) < _LEAST_WORDS:
        return []
    codes = _likeliest(word_weights().chances(words), part)
    codes = [likelier_side(facts, planner.matrix) if code == "arch-mismatch" else code for code in codes]
    package = _package_in(part, planner.matrix)
    evidence = f"{line[-_EVIDENCE:]} {_A_GUESS}"
    return [
        Cure(code, evidence, _advice(code, package, part, facts, planner), package) for code in dict.fromkeys(codes)
    ]


def error_of_its_data(facts: Facts) -> str:
    """Return the error that ends a log, if the program's own code has raised it over a file, a key or its syntax."""
    last = facts.text.rpartition("\n")[2]
    is_raised = "Traceback" in facts.text and _OF_DATA.search(last)
    return last[:_EVIDENCE] if is_raised and _is_from_the_program(facts.text) else ""


def _is_from_the_program(text: str) -> bool:
    """Tell whether the last frame is outside the GPU program's packages."""
    return not _IN_A_PACKAGE.search(text.rpartition('File "')[2])


def last_complaint(facts: Facts) -> Complaint:
    """Read a log's last complaint."""
    line = _complaining_line(facts.text)
    part = _telling_part(line, facts.text)
    return Complaint(line, part, words_in(part, facts.gpu.capability if facts.gpu else None))


def _likeliest(chances: Mapping[str, float], part: str) -> list[str]:
    """Return the likeliest cause, and any close second. Where nothing has plainly failed, more certainty is needed."""
    first, second = sorted(chances, key=chances.__getitem__, reverse=True)[:2]
    if _FAILED.search(part):
        is_likely = first != HEALTHY and chances[first] >= _LEAST_CHANCE
    else:
        goes_on = _GOES_ON.search(part) and first != "not-install"
        is_likely = chances[HEALTHY] < _SURELY_UNHEALTHY and chances[first] >= _LEAST_WITHOUT_A_FAILURE and not goes_on
    if not is_likely:
        return []
    return [first, second] if second != HEALTHY and chances[second] >= _LEAST_FOR_A_SECOND else [first]


def _package_in(part: str, matrix: Matrix) -> str:
    """Name the one package with GPU code of its own that some lines show, or else the last installed one."""
    extensions = extensions_in(part, matrix)
    return extensions[0].name if len(extensions) == 1 else "".join(installed_modules_in(part)[-1:])


def _complaining_line(text: str) -> str:
    """Return the last line that has an exception, or else any complaint; empty if there is none."""
    lines = [line for line in reversed(text.splitlines()) if not _ONLY_INFORMS.match(line)]
    found = (line for pattern in (_RAISED, _COMPLAINT) for line in lines if pattern.search(line))
    return next(found, "")


def _telling_part(line: str, text: str) -> str:
    """Return a line with those around it, less the ones that are known to be harmless."""
    end = text.rfind(line) + len(line)
    lines = text[max(0, end - _BEFORE) : end + _AFTER].splitlines()
    return "\n".join(one for one in lines if one in line or not is_harmless(one))


def _advice(code: str, package: str, part: str, facts: Facts, planner: FixPlanner) -> Fix:
    if code == "not-install" and not _FAILED.search(part):
        return Fix(_ONLY_A_WARNING)
    culprit = identify(facts.requested or package, planner.matrix)
    if code in _OF_ITS_BUILD and culprit.role == "extension":
        return planner.fix_for("extension-abi", culprit, facts).after(usual(code, "guess").format(package=package))
    if advice := usual(code, "guess"):
        return Fix(advice.format(package=package or "the package in the last frame"), is_a_guess=True)
    if code in NO_INSTALL_HELPS:
        return Fix(usual(code, "fix"))
    return planner.fix_for(code, culprit if culprit.role else NOBODY, facts).after(usual(code, "fix"))
