"""Causes that lie in a package's release, each with the bound that cures it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.check.causes import Phrase, squeeze
from pip_gpu.check.diagnose.fix import Fix, in_a_new_venv
from pip_gpu.check.diagnose.fixes import FixPlanner
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.no_wheel import stated_python, wanted_requirement
from pip_gpu.check.diagnose.python_errors import bounds_in, last_lack
from pip_gpu.matrix.packages import KnownBreak
from pip_gpu.model.libraries import is_library

_RELEASE = r"(\d+(?:\.\d+)+)(?!\.?\w)"
_CONFLICT = re.compile(rf"(?<!\S)([\w-]+) \S+ requires torch=={_RELEASE}\S* but you have torch {_RELEASE}")
_IF_IT_IS_THERE = (
    "Restart Python afterwards. If it is installed already, import it by hand to see why it does not load."
)
_NOT_THERE = re.compile(r"PackageNotFoundError|DistributionNotFound")


class Cure(NamedTuple):
    """A cause, and what to do about it."""

    code: str
    evidence: str
    fix: Fix
    culprit: str = ""  # words that name the package at fault; without them, the log may tell


def known_cure(facts: Facts, planner: FixPlanner) -> Cure | None:
    """Take the fix of a known break."""
    squeezed = squeeze(facts.flat)
    shown = [
        (squeezed.rfind(squeeze(error)) + len(squeeze(error)), bool(known.seen_with), error, known)
        for known in planner.matrix.breaks
        for error in known.errors
        if squeeze(error) in squeezed and Phrase.parse(error).ends_as_written_in(facts.flat)
    ]
    for *_, error, known in sorted(shown, key=lambda one: one[:2], reverse=True):  # the last error, the closest row
        if _applies(known, facts, squeezed):
            return Cure(known.cause, error, _way_out(known, facts, squeezed, planner), known.new.name)
    return None


def stated_cure(facts: Facts, planner: FixPlanner) -> Cure | None:
    """Take a Python, a bound or a package that the log itself asks for."""
    return _of_the_python(facts) or next(_stated_cures(facts, planner), None)


def _applies(known: KnownBreak, facts: Facts, squeezed: bytes) -> bool:
    version = facts.version_of(known.new.name)
    is_in_range = not version or version.base_version in known.new.specifier
    return is_in_range and (not known.seen_with or any(squeeze(text) in squeezed for text in known.seen_with))


def _way_out(known: KnownBreak, facts: Facts, squeezed: bytes, planner: FixPlanner) -> Fix:
    """Take the first bound that the log's machine can meet. A framework, or what it brings, is the last to move."""
    matrix = planner.matrix
    is_named = known.old and squeeze(known.old.name) in squeezed
    ways = [way for way in known.known_ways_out() if way.name == known.new.name or is_named]
    ways.sort(key=lambda way: way.name in (*matrix.proper_frameworks, "triton") or is_library(way.name))
    fixes = [planner.moving(way, facts) for way in ways]
    fix = next((fix for fix in fixes if fix.requirements), fixes[0] if fixes else Fix())
    finding = f"{known.old} does not work with {known.new}" if is_named else f"This error comes with {known.new}"
    return fix.after(f"{finding}. {known.advice}")


def _of_the_python(facts: Facts) -> Cure | None:
    """Take a Python from the range that an installer has asked for."""
    stated = stated_python(facts.flat)
    if not stated:
        return None
    python, words = stated
    wanted = [str(wanted_requirement(facts))] if facts.requested else []
    flags = in_a_new_venv(python)
    fix = Fix(
        f"Make a new environment, with Python {python}.", wanted, flags, f"pip-gpu setup --python-version {python}"
    )
    return Cure("no-wheel", words, fix, facts.requested)


def _for_those_left_behind(facts: Facts) -> Fix | None:
    """Move on the packages that pin an earlier torch than the one that pip has just installed."""
    conflicts = [conflict for conflict in _CONFLICT.findall(facts.flat) if Version(conflict[1]) < Version(conflict[2])]
    names = [name for name, _, _ in conflicts]
    if not names or not set(names) <= {"torchvision", "torchaudio", "xformers"}:
        return None
    torch = conflicts[-1][2]
    return Fix(f"Take the releases that go with torch {torch}.", [f"torch=={torch}", *dict.fromkeys(names)])


def _of_a_package_that_is_asked_for(package: Requirement, words: str, facts: Facts) -> Iterator[Cure]:
    """Install it, unless the message only relays a name that some package lacks, which an install would not add."""
    flags = ["-U"] if " -U " in words or "--upgrade" in words else []
    lack = last_lack(facts.flat)
    if flags or package.extras or not lack or lack.is_module:
        fix = Fix(f"The message asks for {package}. {_IF_IT_IS_THERE}", [str(package)], flags)
        yield Cure("missing-package", words, fix, package.name)


def _stated_cures(facts: Facts, planner: FixPlanner) -> Iterator[Cure]:
    for bound, words in bounds_in(facts.flat, planner.matrix):
        version = facts.version_of(bound.name)
        if not bound.specifier:
            yield from _of_a_package_that_is_asked_for(bound, words, facts)
        elif is_library(bound.name) and "but you" in words:
            advice = f"Two packages pin different releases of {bound.name}. Name both to `pip-gpu install`, which looks"
            fix = Fix(f"{advice} for a pair that agrees; or use two environments.")
            yield Cure("companion-mismatch", words, fix, bound.name)
        elif bound.name == "torch" and (following := _for_those_left_behind(facts)):
            yield Cure("companion-mismatch", words, following, bound.name)
        elif not version or not bound.specifier.contains(version, prereleases=True) or str(version) in words:
            code = "numpy-abi" if bound.name == "numpy" else "companion-mismatch"
            code = "missing-package" if _NOT_THERE.search(facts.flat) and not version else code
            advice = f"The message asks for {bound}."
            if "but you" in words or "is used but" in facts.flat:
                advice += " If your program needs the installed release, move the package that asks for this instead."
            yield Cure(code, words, planner.moving(bound, facts).after(advice), bound.name)
