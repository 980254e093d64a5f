"""Why a project's pins, or its lock file, no longer fit the machines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from pip_gpu.export.pins.record import Record
from pip_gpu.export.pins.sets import Pin, PinSet
from pip_gpu.files import read_text
from pip_gpu.inputs.projects.kinds import read_project
from pip_gpu.inputs.projects.model import Wanted
from pip_gpu.model.libraries import is_library


def pin_problems(record: Record, sets: Sequence[PinSet]) -> Iterator[str]:
    """`sets` are what would be pinned now, keeping all that still fits."""
    yield from (f"An entry that pip-gpu wrote in {place} has been changed or removed." for place in record.lost)
    for one in sets:
        now = one.recorded()
        if not now.versions:
            continue
        same = [old for old in record.sets if _in_short(old.versions) == _in_short(now.versions)]
        if not same:
            pinned = "; ".join(", ".join(old.versions) for old in record.sets) or "nothing"
            yield f"{'; '.join(now.machines)} needs {', '.join(now.versions)}, and the project pins {pinned}."
        elif not any(set(now.compiled_for.split()) <= set(old.compiled_for.split()) for old in same):
            yield f"{'; '.join(now.machines)} needs {now.compiled_for}, and the pins build {same[0].compiled_for}."


def _in_short(versions: Sequence[str]) -> set[str]:
    """Abridge the pins, for a comparison. A library is pinned only to its CUDA release."""
    return {".".join(text.split(".")[:2]) if is_library(text.partition("==")[0]) else text for text in versions}


def lock_problems(lock: Path, record: Record, sets: Sequence[PinSet]) -> Iterator[str]:
    """Tell where the tool's lock would give a machine other builds than those that fit it."""
    for one in sets if lock.is_file() else ():
        now = one.recorded()
        extra = next(
            (old.extra for old in record.sets if _in_short(old.versions) == _in_short(now.versions)), one.extra
        )
        wanted = Wanted(one.wanted.groups, (*one.wanted.extras, extra))
        project = read_project(read_text(lock, "lock file"), str(lock), wanted)
        assert project
        lines = list(project.lines(one.markers))
        for pin in one.pins:
            locked = [line for line in lines if line.name == pin.name]  # Poetry lists the builds of all extras
            if not locked and pin.must_be_named:
                yield f"{lock.name} lacks {pin.requirement}, which {'; '.join(now.machines)} needs."
            elif locked and all(line.pin and not _allows(pin, Version(line.pin)) for line in locked):
                found = f"{lock.name} has {pin.name} {locked[0].pin}"
                yield f"{found}, and {'; '.join(now.machines)} needs {pin.requirement}."


def _allows(pin: Pin, version: Version) -> bool:
    """Tell whether a pin allows a version. A build with a label is another than the one without."""
    specifier = pin.requirement.specifier
    is_exact = any(spec.operator == "==" and "*" not in spec.version for spec in specifier)
    has_other_label = is_exact and bool(version.local) and "+" not in str(specifier) and not (pin.backend or pin.url)
    return specifier.contains(version, prereleases=True) and not has_other_label
