"""What data/last_resorts.toml makes of an error that no signature knows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from pip_gpu.check.causes import is_harmless, spelled_out
from pip_gpu.check.diagnose.culprits import NOBODY
from pip_gpu.check.diagnose.cures import Cure
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.fixes import FixPlanner
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.origins import well_known
from pip_gpu.files import read_data

_FAILURE = re.compile(
    r"(?i)(?<!_)(?<!-W)error(?!_|s?[ :=]+\d*\.\d| rate)|exception(?!group)|traceback|fatal|fail"
    r"|can ?not|can't|unable|could not|killed|\bfault|segfault|aborted|SIGKILL|by signal|no such|undefined symbol"
    r"|is invalid|not detected|incompatible|unsupported|not supported|mismatch|has no attribute"
)
_NEW_LINE = re.compile(r"\n(?![a-z])")  # a line that starts in lower case may be the rest of a wrapped one
_NEW_SENTENCE = re.compile(rf"{_NEW_LINE.pattern}|\.\s(?=[A-Z])")
_SENTENCE, _LINE = 60, 200  # the characters that are read on each side of a match
_EVIDENCE = 120  # characters


class KindOfError(NamedTuple):
    """A row of that file, which describes the fields."""

    text: str
    cause: str
    fix: str
    near: str = ""
    unless: str = ""
    install: list[str] | None = None
    in_a_build: bool = False
    without_a_failure: bool = False
    gpus: str = ""
    planned: bool = False
    is_a_guess: bool = False


@cache
def kinds_of_error() -> list[KindOfError]:
    """Read the rows, with their words spelled out."""
    data = read_data("last_resorts.toml")
    return [KindOfError(**spelled_out(row, data["words"])) for row in data["last_resorts"]]


def last_resort(facts: Facts, planner: FixPlanner, in_a_build: bool) -> Cure | None:
    """Read an error by its kind alone; `in_a_build`, only by the kinds that tell why a build has failed."""
    has_failed = _FAILURE.search(facts.flat)
    kinds = (kind for kind in kinds_of_error() if has_failed or kind.without_a_failure)
    kinds = (kind for kind in kinds if facts.has_a_gpu_in(kind.gpus) and (kind.in_a_build or not in_a_build))
    cures = (cure for kind in kinds for cure in _cures(kind, facts, planner))
    return next(cures, None)


def _cures(kind: KindOfError, facts: Facts, planner: FixPlanner) -> Iterator[Cure]:
    """Yield one for each error of a kind, from the last on."""
    if kind.unless and re.search(kind.unless, facts.flat):
        return
    for match in reversed(list(re.finditer(kind.text, facts.flat))):
        sentence = _around(match, facts.text, _NEW_SENTENCE, _SENTENCE)
        if not (re.search(kind.near, sentence) and _counts(kind, match, facts)):
            continue
        evidence = sentence if kind.near else match.groupdict().get("evidence") or match[0][-_EVIDENCE:]
        advice = kind.fix.format(**match.groupdict())
        if kind.planned:
            yield Cure(kind.cause, evidence, planner.fix_for(kind.cause, NOBODY, facts).after(advice))
        elif kind.install is None:
            yield Cure(kind.cause, evidence, Fix(advice, is_a_guess=kind.is_a_guess))
        elif package := well_known(match["name"], planner.matrix):
            yield Cure(kind.cause, evidence, Fix(advice, [package], kind.install), package)


def _counts(kind: KindOfError, match: re.Match[str], facts: Facts) -> bool:
    """Tell whether the line of a match is a failure, where its kind needs one."""
    line = _around(match, facts.text, _NEW_LINE, _LINE)
    if is_harmless(line):
        return False
    needs_a_failure = (kind.near or kind.install is not None) and not kind.without_a_failure
    return not needs_a_failure or bool(_FAILURE.search(line))


def _around(match: re.Match[str], text: str, boundary: re.Pattern[str], reach: int) -> str:
    """Return a match with what stands between it and the nearest boundary on each side, on one line."""
    before = boundary.split(text[max(0, match.start() - reach) : match.start() + 1])[-1][:-1]
    after = boundary.split(text[match.end() : match.end() + reach])[0]
    return f"{before}{match[0]}{after}".replace("\n", " ").strip()
