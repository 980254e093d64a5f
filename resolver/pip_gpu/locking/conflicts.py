"""Reading the solver's conflicts: which build is at fault, and what to ask next."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet

from pip_gpu.cuda import Numbers
from pip_gpu.locking.solvers import Conflict
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Build
from pip_gpu.selection.model import Choice, Plan

Exclusion = tuple[str, Numbers]  # a build's label and (), or a framework and the CUDA of its library wheels


def mentions(conflict: Conflict, requirements: Iterable[str]) -> bool:
    names = (re.split(r"[^\w{}.-]", text)[0] for text in requirements)
    return any(re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", str(conflict)) for name in names)


def as_reason(conflict: Conflict) -> str:
    return f"conflicts with the other requirements: {str(conflict).rstrip('.')}"


def blame(plan: Plan, conflict: Conflict) -> tuple[Choice, Exclusion] | None:
    """The last choice that the conflict names, or whose bounds or libraries it names. None if it is not about ours."""
    choices = plan.choices[::-1]
    named = [c for c in choices if mentions(conflict, [c.build.name, c.build.framework])]
    named += [c for c in choices if any(mentions(conflict, rule.constraints + rule.requires) for rule in c.rules)]
    if named:
        return named[0], (named[0].build.label, ())
    supplied = [c for c in choices if c.libraries == "wheels" and mentions(conflict, plan.additions)]
    return (supplied[0], (supplied[0].build.framework, supplied[0].cuda)) if supplied else None


def releases(build: Build, matrix: Matrix) -> list[Build]:
    builds = matrix.builds(matrix.frameworks[build.framework], build.platform)
    return [other for other in builds if other.name == build.name]


def lowerable(plan: Plan, matrix: Matrix) -> list[Build]:
    """The builds after the first whose earlier releases a solver can try by itself."""
    free = (choice.build for choice in plan.choices[1:] if not choice.kept and not choice.build.backend)
    return [build for build in free if matrix.frameworks[build.framework].libraries]


def loosened(plan: Plan, builds: Sequence[Build], matrix: Matrix) -> Plan:
    """The plan with those builds' pins turned into ranges, in the pins and in the additions that repeat them."""
    ranges = {b.name: f">={min(other.version for other in releases(b, matrix))},<={b.version}" for b in builds}
    by_version = {str(build.version): ranges[build.name] for build in builds}
    pins = (replace(pin, specifier=SpecifierSet(ranges[pin.name])) if pin.name in ranges else pin for pin in plan.pins)
    parts = ((text, *text.split("==", 1), "")[:3] for text in plan.additions)
    additions = (name + by_version[version] if version in by_version else text for text, name, version in parts)
    return replace(plan, pins=tuple(pins), additions=tuple(additions))
