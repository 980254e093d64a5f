"""A guess at the cause of an error that nothing else knows."""

from __future__ import annotations

import re
from collections.abc import Mapping

from pip_gpu.check.causes import is_harmless, usual
from pip_gpu.check.diagnose.culprits import NOBODY, identify
from pip_gpu.check.diagnose.cures import Cure
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.fixes import NO_INSTALL_HELPS, FixPlanner
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.votes import likelier_side
from pip_gpu.check.diagnose.word_weights import HEALTHY, word_weights, words_in

_COMPLAINT = re.compile(
    r"(?i)error|exception|fatal|fail|abort|assert|crash|invalid|missing|unable|unsupported|unknown|warn"
    r"|\b(?:no|not|cannot|only|requires?)\b|n't\b"
)
_RAISED = re.compile(r"\w(?:Error|Exception)\b")
_FAILED = re.compile(
    r"(?i:traceback|fatal|abort|dumped|assert)|[a-z](?:Error|Exception)\b|\bERROR\b|\b[Ee]rror ?[:!(\[]"
    r"|(?<!\b0 )\b(?:[Ff]ailed|FAILED|fails)\b"
)
# What any program raises by mistake. Outside a GPU program's own packages, it says nothing of the install.
_EVERYDAY = re.compile(r"\b(?:Key|Index|ZeroDivision|Syntax|Indentation|Type|Attribute|Name|UnboundLocal)Error\b")
_IN_A_PACKAGE = re.compile(r"-packages[\\/]+(?!(?:pandas|numpy|sklearn|scipy|matplotlib|yaml|PIL)\b)")
_GOES_ON = re.compile(r", (?:skipping|using|falling back)\b")
_INSTALLED_MODULE = re.compile(r"-packages[\\/]+(\w+)")
_BEFORE, _AFTER = 1200, 300  # the characters that are read around the last complaint
_EVIDENCE = 200  # characters
_LEAST_WORDS = 4
_LEAST_CHANCE = 0.15
_LEAST_WITHOUT_A_FAILURE = 0.35
_SURELY_UNHEALTHY = 0.05  # the chance of health that is allowed where nothing has plainly failed
_A_GUESS = "(not a known message; the cause is a guess from the log's words)"
_ONLY_A_WARNING = (
    "The log shows no error. If the program does its work, change nothing, or do as the message says; "
    "`pip-gpu verify` shows whether the GPU packages run. If it fails, paste the end of its log."
)


def guess(facts: Facts, planner: FixPlanner) -> Cure | None:
    """Take the cause that the words around a log's last complaint point to. None if they point nowhere."""
    line, part = _last_complaint(facts.text), _telling_part(facts.text)
    if not line or (_EVERYDAY.search(line) and not _IN_A_PACKAGE.search(part.rpartition('File "')[2])):
        return None
    failed, words = bool(_FAILED.search(part)), telling_words(facts)
    code = _likeliest(word_weights().chances(words), failed)
    if not code or len(words) < _LEAST_WORDS or (not failed and _GOES_ON.search(part) and code != "not-install"):
        return None
    if code == "arch-mismatch":
        code = likelier_side(facts, planner.matrix)
    module = "".join(_INSTALLED_MODULE.findall(part)[-1:])
    fix = Fix(_ONLY_A_WARNING) if code == "not-install" and not failed else _advice(code, module, facts, planner)
    return Cure(code, f"{line[-_EVIDENCE:]} {_A_GUESS}", fix, module)


def telling_words(facts: Facts) -> set[str]:
    """Return what a guess goes by."""
    return words_in(_telling_part(facts.text), facts.gpu.capability if facts.gpu else None)


def _likeliest(chances: Mapping[str, float], failed: bool) -> str:
    """Return the likeliest cause; empty if it is too unlikely, or the log may well be healthy."""
    code = max(chances, key=chances.__getitem__)
    if failed:
        return code if code != HEALTHY and chances[code] >= _LEAST_CHANCE else ""
    return code if chances[HEALTHY] < _SURELY_UNHEALTHY and chances[code] >= _LEAST_WITHOUT_A_FAILURE else ""


def _last_complaint(text: str) -> str:
    """Return the last line that has an exception, or else any complaint; empty if there is none."""
    lines = text.splitlines()[::-1]
    found = (line for pattern in (_RAISED, _COMPLAINT) for line in lines if pattern.search(line))
    return next(found, "")


def _telling_part(text: str) -> str:
    """Return the last complaint with the lines around it, less those that are known to be harmless."""
    line = _last_complaint(text)
    end = text.rfind(line) + len(line)
    lines = text[max(0, end - _BEFORE) : end + _AFTER].splitlines()
    return "\n".join(one for one in lines if one in line or not is_harmless(one))


def _advice(code: str, module: str, facts: Facts, planner: FixPlanner) -> Fix:
    if advice := usual(code, "guess"):
        return Fix(advice.format(package=module or "the package in the last frame"), is_a_guess=True)
    if code in NO_INSTALL_HELPS:
        return Fix(usual(code, "fix"))
    culprit = identify(facts.requested or module, planner.matrix)
    return planner.fix_for(code, culprit if culprit.role else NOBODY, facts).after(usual(code, "fix"))
