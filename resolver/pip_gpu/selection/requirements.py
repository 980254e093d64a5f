"""Sorting requirements into frameworks, CUDA libraries and the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from pip_gpu.errors import UsageError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import ANY
from pip_gpu.selection.model import FrameworkRequirement

# The plan supplies what these would: they take any minor, and some cannot be met beside torch, or at all.
_CUDA_EXTRA = re.compile(r"ctk|cudnn|(and|with)[-_]cuda|cuda|cu(da)?[0-9]{2}([-_](pip|local))?")
_NUMBERED_AS_CUDA = re.compile(r"cuda-toolkit|nvidia-cuda-(nvrtc|runtime)(-cu[0-9]+)?")


def is_planned(line: RequirementLine, matrix: Matrix) -> bool:
    """Whether the line asks for a framework's wheel. One that builds it from source passes through."""
    return bool(matrix.owner(line.name)) and not (line.url and not line.pin)


def gather_wishes(
    lines: Iterable[RequirementLine], constraints: Iterable[RequirementLine], matrix: Matrix
) -> dict[str, FrameworkRequirement]:
    """A wish for each framework named in `lines`, and for those that they cannot do without."""
    wishes: dict[str, FrameworkRequirement] = {}
    for line in lines:
        if (framework := matrix.owner(line.name)) and is_planned(line, matrix):
            wishes[framework.name] = _merge(wishes.get(framework.name, FrameworkRequirement()), line, framework.name)
    for name in list(wishes):
        for needed in matrix.frameworks[name].needed:
            wishes.setdefault(needed, FrameworkRequirement())
    for line in constraints:
        if (framework := matrix.owner(line.name)) and framework.name in wishes:
            wish = wishes[framework.name]
            # A constraint on one CuPy distribution says nothing about the others.
            if line.name != framework.name:
                wishes[framework.name] = wish._replace(limits=(*wish.limits, (line.name, line.specifier)))
            elif str(line.specifier) != "<0" or line.name in framework.distributions:  # it bars only the source build
                line = replace(line, extras=())
                constraint = wish.constraint & _merge(FrameworkRequirement(), line, framework.name).specifier
                wishes[framework.name] = _merge(wish, line, framework.name)._replace(constraint=constraint)
    return wishes


def _merge(wish: FrameworkRequirement, line: RequirementLine, framework: str) -> FrameworkRequirement:
    distribution = line.name if line.name != framework else ""
    specifier, backend = wish.specifier, None
    for spec in line.specifier:
        public, _, label = spec.version.partition("+")
        if spec.operator in ("==", "===") and (label or spec.operator == "===" or line.url):
            backend = label.lower()
        if not (label and spec.operator == "!="):
            specifier &= f"{'==' if spec.operator == '===' and _is_version(public) else spec.operator}{public}"
    for old, new in ((wish.distribution or None, distribution or None), (wish.backend, backend)):
        if None not in (old, new) and old != new:
            both = " and ".join(sorted(str(one) or "the unlabelled one" for one in (old, new)))
            raise UsageError(f"Two builds of {framework} are requested: {both}. They would overwrite each other.")
    extras = {*wish.extras, *line.extras}
    majors = [int(match[1]) for extra in extras if (match := re.match(r"cu(?:da)?([0-9]{2})", extra))]
    return FrameworkRequirement(
        specifier,
        distribution or wish.distribution,
        wish.backend if backend is None else backend,
        tuple(sorted(extra for extra in extras if not _CUDA_EXTRA.fullmatch(extra))),
        line.url or wish.url,
        wish.limits,
        max([wish.major, *majors]),
    )


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def pinned_cuda(line: RequirementLine) -> tuple[int, SpecifierSet] | None:
    """The CUDA major that a library's line ties the set to, and the minors within it."""
    if not is_library(line.name):
        return None
    version = re.match(
        r"([0-9]+)\.([0-9]+)", line.pin or "".join(s.version for s in line.specifier if s.operator == "==")
    )
    if version and _NUMBERED_AS_CUDA.fullmatch(line.name):
        return int(version[1]), SpecifierSet(f"=={version[0]}")
    suffix = re.search(r"-cu([0-9]{2})$", line.name)
    return (int(suffix[1]), ANY) if suffix else None


def gather_library_pins(lines: Iterable[RequirementLine]) -> dict[int, SpecifierSet]:
    pins: dict[int, SpecifierSet] = {}
    for major, minors in filter(None, map(pinned_cuda, lines)):
        pins[major] = pins.get(major, ANY) & minors
    return pins
