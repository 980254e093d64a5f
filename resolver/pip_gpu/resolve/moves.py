"""What to tell of the aims: which packages keep to an earlier time, and which had to leave a wanted release."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import demands_on, excluding
from pip_gpu.finder.releases import installs_as_published
from pip_gpu.resolve.outcomes import Answer
from pip_gpu.solver.model import Solution


def moved_packages(answer: Answer, catalogue: Catalogue) -> Iterator[str]:
    """Tell of each named package that has left its pin or its day, with the reason, and sum up the others."""
    inputs, solution = answer.known.inputs, answer.resolution.solution
    request, named = inputs.request, {line.name for line in inputs.request.lines}
    ordinary = {name: version for name, version in solution.versions.items() if not inputs.matrix.owner(name)}
    others = []
    for name in sorted(ordinary.keys() & inputs.aims.keys()):
        wanted, version = inputs.aims[name].wanted, ordinary[name]
        is_later = request.as_of and version > wanted.release
        if name in request.nearest_to:
            has_moved = not request.nearest_to[name].contains(version, prereleases=True)
        else:
            has_moved = bool(is_later and name in named)
        if has_moved:
            why = _why_left(name, wanted.release, solution, catalogue)
            yield f"{name} {wanted.release} moves to {version}: it {why}."
        elif is_later and name not in named:
            others.append(f"{name} {version}")
    if others:
        yield f"These dependencies have to be later than {request.as_of}: {', '.join(others)}."


def date_warnings(answer: Answer, dated: Mapping[str, Version], catalogue: Catalogue) -> Iterator[str]:
    """Tell that the `dated` packages keep to the time of an old release, or that --as-of has found no dates."""
    inputs = answer.known.inputs
    if not inputs.request.as_of:
        yield from _kept_to_a_time(answer, dated)
    elif not any(map(catalogue.index.release_days, answer.resolution.solution.versions)):
        yield f"The date {inputs.request.as_of} has no effect, since the sources give no upload times."


def _why_left(name: str, release: Version, solution: Solution, catalogue: Catalogue) -> str:
    files = catalogue.index.files(name, release)
    if not files:
        return "is not in the sources"
    if not installs_as_published(name, release, catalogue):
        return str(catalogue.why_no_wheel(files))
    return str(excluding(name, release, solution, catalogue) or "conflicts with the other requirements")


def _kept_to_a_time(answer: Answer, dated: Mapping[str, Version]) -> Iterator[str]:
    by_source: dict[str, list[str]] = {}
    for name, version in dated.items():
        by_source.setdefault(answer.known.inputs.aims[name].wanted.source, []).append(f"{name} {version}")
    for source, packages in by_source.items():
        yield f"These keep to {source}: {', '.join(packages)}. `--as-of none` takes the newest."


def dated_versions(answer: Answer, catalogue: Catalogue) -> dict[str, Version]:
    """Find the ordinary packages that only a date keeps from a later release."""
    inputs, solution = answer.known.inputs, answer.resolution.solution
    dated = {}
    for name in sorted(solution.versions.keys() & inputs.aims.keys() - inputs.request.nearest_to.keys()):
        later = SpecifierSet(f">{solution.versions[name].public}")
        for demand in demands_on(name, solution, catalogue):
            later &= demand.requirement.specifier
        if not inputs.matrix.owner(name) and catalogue.newest(name, later):
            dated[name] = solution.versions[name]
    return dated
