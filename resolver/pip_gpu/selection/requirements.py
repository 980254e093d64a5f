"""Sorting requirements into those for frameworks, those for CUDA libraries, and the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from pip_gpu.errors import UsageError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.libraries import is_library
from pip_gpu.model.versions import ANY

# The plan supplies what these extras would: they take any minor, and some cannot be met beside torch, or at all.
_CUDA_EXTRA = re.compile(r"ctk|cudnn|(and|with)[-_]cuda|cuda|cu(da)?[0-9]{2}([-_](pip|local))?")
NUMBERED_AS_CUDA = re.compile(r"cuda-toolkit|nvidia-cuda-(nvrtc|runtime)(-cu[0-9]+)?")


class Bound(NamedTuple):
    """A limit on a framework's releases, and the line that set it."""

    releases: SpecifierSet  # without any label
    line: RequirementLine
    is_constraint: bool = False

    def __str__(self) -> str:
        line = self.line
        if line.needed_by:
            return f"{line.written or line}, which {line.needed_by} needs"
        origin = f" ({line.origin})" if line.origin else ""
        return f"{'the constraint ' if self.is_constraint else ''}{line.name}{self.releases}{origin}"

    def excludes(self, build: Candidate) -> bool:
        """Tell whether it shuts out a build.

        A bound on one of a framework's distributions says nothing of the others.
        """
        applies = self.line.name in (build.family, build.name)
        return applies and not self.releases.contains(build.release, prereleases=True)


class FrameworkRequirement(NamedTuple):
    """All that was said about one framework."""

    bounds: tuple[Bound, ...] = ()
    distribution: str = ""  # as in cupy-cuda12x
    backend: str | None = None  # the label of a pin such as 2.7.1+cu126; empty after ===2.7.1
    extras: tuple[str, ...] = ()
    url: str = ""
    major: int = 0  # the CUDA that an extra names, as in jax[cuda12]
    preferred: SpecifierSet = ANY  # where none of these fits, the nearest release is taken

    def specifier(self, framework: str) -> SpecifierSet:
        """Return the releases that the bounds allow together."""
        bounds = (bound for bound in self.bounds if bound.line.name in (framework, self.distribution))
        return SpecifierSet(",".join(str(bound.releases) for bound in bounds))

    @property
    def pinned(self) -> bool:
        """Whether it names one release."""
        return any(bound.line.pin for bound in self.bounds)

    def mismatch(self, build: Candidate) -> str | None:
        """Tell why a build is not what was asked for."""
        if self.distribution not in ("", build.name):
            return f"is not {self.distribution}"
        for bound in self.bounds:
            if bound.excludes(build):
                return f"does not match {bound}"
        if not self._allows_backend(build):
            return f"is not the {self.backend or 'unlabelled'} build"
        return None

    def _allows_backend(self, build: Candidate) -> bool:
        if not build.needs_address:
            return self.backend in (None, "" if build.unlabelled else build.backend)
        if self.url and not self.backend:
            return f"/{build.backend}/" in self.url
        return self.backend in (None, "", build.backend)


def is_planned(line: RequirementLine, matrix: Matrix) -> bool:
    """Tell whether the line asks for a framework's wheel. One that builds it from source passes through."""
    return bool(matrix.owner(line.name)) and not (line.url and not line.pin)


def framework_requirements(
    lines: Iterable[RequirementLine], constraints: Iterable[RequirementLine], matrix: Matrix
) -> dict[str, FrameworkRequirement]:
    """Make a requirement for each framework named in `lines`, and for those that they cannot do without."""
    found: dict[str, FrameworkRequirement] = {}
    for line in lines:
        if is_planned(line, matrix):
            name = matrix.family(line.name)
            found[name] = _with_line(found.get(name, FrameworkRequirement()), line, name)
            if matrix.is_extension(name):  # the plan supplies nothing in place of its extras
                found[name] = found[name]._replace(extras=tuple(sorted({*found[name].extras, *line.extras})))
    for name in list(found):
        for needed in matrix.frameworks[name].needed:
            found.setdefault(needed, FrameworkRequirement())
    for line in constraints:
        if (name := matrix.family(line.name)) in found:
            found[name] = _with_constraint(found[name], line, matrix.frameworks[name])
    return found


def _with_line(old: FrameworkRequirement, line: RequirementLine, framework: str) -> FrameworkRequirement:
    distribution = _agreed(old.distribution or None, line.name if line.name != framework else None, framework)
    majors = [int(match[1]) for extra in line.extras if (match := re.match(r"cu(?:da)?([0-9]{2})", extra))]
    extras = {extra for extra in line.extras if not _CUDA_EXTRA.fullmatch(extra)}
    return FrameworkRequirement(
        bounds=(*old.bounds, Bound(releases_of(line), line)) if line.specifier else old.bounds,
        distribution=distribution or "",
        backend=_agreed(old.backend, _backend_of(line), framework),
        extras=tuple(sorted({*old.extras, *extras})),
        url=line.url or old.url,
        major=max([old.major, *majors]),
    )


def _with_constraint(old: FrameworkRequirement, line: RequirementLine, framework: Framework) -> FrameworkRequirement:
    bounded = old._replace(bounds=(*old.bounds, Bound(releases_of(line), line, is_constraint=True)))
    if line.name != framework.name:
        return bounded
    if line.bars_every_release and line.name not in framework.distributions:  # it bars only the source build
        return old
    return bounded._replace(backend=_agreed(old.backend, _backend_of(line), framework.name), url=line.url or old.url)


def _agreed(old: str | None, new: str | None, framework: str) -> str | None:
    """Return the distribution or backend that two lines ask for; None stands for any."""
    if old is None or new is None:
        return new if old is None else old
    if old != new:
        both = " and ".join(sorted(one or "the unlabelled one" for one in (old, new)))
        raise UsageError(f"Two builds of {framework} are requested: {both}. They would overwrite each other.")
    return old


def releases_of(line: RequirementLine) -> SpecifierSet:
    """Return a line's bounds on the release alone, whatever its build: ==2.7.1, for ==2.7.1+cu126."""
    return SpecifierSet(",".join(map(_without_label, line.specifier)))


def _without_label(spec: Specifier) -> str:
    release, _, label = spec.version.partition("+")
    if label and spec.operator == "!=":
        return ""
    if spec.operator == "===" and _is_version(release):
        return f"=={release}"
    return f"{spec.operator}{release}"


def _backend_of(line: RequirementLine) -> str | None:
    """Return the build that a line insists on: its label, or the unlabelled one after === or in a wheel's name."""
    for spec in line.specifier:
        label = spec.version.partition("+")[2]
        if spec.operator == "===" or (spec.operator == "==" and (label or line.url)):
            return label.lower()
    return None


def _is_version(text: str) -> bool:
    try:
        Version(text)
    except InvalidVersion:
        return False
    return True


def pinned_cuda(line: RequirementLine) -> tuple[int, SpecifierSet] | None:
    """Return the CUDA major that a library's line ties the set to, and the minors within it."""
    if not is_library(line.name):
        return None
    exact = line.pin or "".join(spec.version for spec in line.specifier if spec.operator == "==")
    version = re.match(r"([0-9]+)\.([0-9]+)", exact)
    if version and NUMBERED_AS_CUDA.fullmatch(line.name):
        return int(version[1]), SpecifierSet(f"=={version[0]}")
    suffix = re.search(r"-cu([0-9]{2})$", line.name)
    return (int(suffix[1]), ANY) if suffix else None


def cuda_pins(lines: Iterable[RequirementLine]) -> dict[int, SpecifierSet]:
    """Return the CUDA minors that the requested libraries allow, by major."""
    pins: dict[int, SpecifierSet] = {}
    for major, minors in filter(None, map(pinned_cuda, lines)):
        pins[major] = pins.get(major, ANY) & minors
    return pins
