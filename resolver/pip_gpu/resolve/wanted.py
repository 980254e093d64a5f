"""The releases that are wanted in place of the newest: of a day, a retargeted file, or an old package's time."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from datetime import date, timedelta
from typing import NamedTuple

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.finder import Finder
from pip_gpu.finder.releases import last_day_as_newest, release_of_day
from pip_gpu.inputs.lines import specifiers_by_name
from pip_gpu.model.libraries import is_library
from pip_gpu.model.versions import is_bounded_from_above
from pip_gpu.selection.model import SelectionInput, Wanted
from pip_gpu.solver.model import Solution

_GRACE = timedelta(days=180)  # packages that are less far apart than this are taken to work together


class Time(NamedTuple):
    """A day, and what stands for it."""

    day: date
    source: str


def wanted_releases(inputs: SelectionInput, solution: Solution | None, finder: Finder) -> dict[str, Wanted]:
    """Find them for the packages of a solution or, before there is one, for those that are named."""
    request, catalogue = inputs.request, finder.catalogue
    said = specifiers_by_name((*request.lines, *request.constraints))
    fixed = {line.name for line in (*request.lines, *request.constraints) if line.pin or line.url}
    present = solution.versions if solution else [line.name for line in request.lines]
    free = {name for name in present if name not in fixed and not is_library(name)}
    retargeted = dict(_retargeted(free, inputs, catalogue))
    free -= request.nearest_to.keys()

    times: dict[str, Time] = {}
    if request.as_of:
        free -= set() if request.upgrade else finder.state.distributions.keys()
        times = dict.fromkeys(_datable(free, inputs), Time(request.as_of, f"--as-of {request.as_of}"))
    elif solution and request.follows_old_releases:
        kept = {*finder.state.distributions, *finder.pins, *request.preferred}
        following = {
            name for name in free & inputs.matrix.fast_moving if not (name in kept or inputs.matrix.owner(name))
        }
        times = _times_of_old_releases(following, solution, inputs, catalogue)

    catalogue.index.read_pages(times)
    releases = {name: release_of_day(name, time.day, catalogue, said[name]) for name, time in times.items()}
    dated = {name: Wanted(release, times[name].source) for name, release in releases.items() if release}
    return {**dated, **retargeted}


def _datable(names: Collection[str], inputs: SelectionInput) -> Iterator[str]:
    """Put each build under the name of its framework. A companion goes with the framework that it follows."""
    for name in names:
        framework = inputs.matrix.owner(name)
        if not framework:
            yield name
        elif not framework.follows and framework.name not in inputs.request.nearest_to:
            yield framework.name


def _retargeted(names: Collection[str], inputs: SelectionInput, catalogue: Catalogue) -> Iterator[tuple[str, Wanted]]:
    """Take each ordinary package's pin, or the newest release of its range."""
    request = inputs.request
    bounds = {name: one for name, one in request.nearest_to.items() if name in names and not inputs.matrix.owner(name)}
    catalogue.index.read_pages(bounds)
    for name, specifier in bounds.items():
        pinned = request.preferred.get(name)
        dated = release_of_day(name, request.as_of, catalogue, specifier) if request.as_of else None
        if release := pinned or dated or max(specifier.filter(catalogue.index.versions(name)), default=None):
            yield name, Wanted(release, f"{name}{specifier}")


def _times_of_old_releases(
    following: Collection[str], solution: Solution, inputs: SelectionInput, catalogue: Catalogue
) -> dict[str, Time]:
    """Give each `following` package the time of the latest old release that it goes with, if it has moved on since."""
    said = specifiers_by_name((*inputs.request.lines, *inputs.request.constraints))
    matrix, named = inputs.matrix, {line.name for line in inputs.request.lines}

    def time_of(name: str) -> Time | None:
        if not _reached_from(name, following, solution, inputs):
            return None
        day = last_day_as_newest(name, solution.versions[name], catalogue)
        return Time(day, f"the time of {name} {solution.versions[name]}") if day else None

    def is_held_by_the_user(name: str) -> bool:
        if name in matrix.fast_moving and name not in following:  # it is pinned, installed, or a build
            return name in named or bool(matrix.released_with(name))
        is_bounded = is_bounded_from_above(said[name]) or name in inputs.request.nearest_to
        return is_bounded and (name in matrix.fast_moving or not matrix.is_framework(name))

    times: dict[str, Time] = {}
    held = [name for name in solution.versions if is_held_by_the_user(name)]
    for time, name in sorted((time, name) for name in held if (time := time_of(name))):
        times |= dict.fromkeys(_reached_from(name, following, solution, inputs), time)

    # What has given way to the GPU or to another package counts too, unless it has a time itself.
    lowered = (name for name in following if name in named and matrix.released_with(name) and name not in inputs.aims)
    leaders: set[str] = set()
    for time, name in sorted((time, name) for name in lowered if (time := time_of(name))):
        if name not in times:
            leaders.add(name)
            times = dict.fromkeys(_reached_from(name, following, solution, inputs) - leaders, time) | times

    catalogue.index.read_pages(times)
    latest = {name: max(catalogue.index.release_days(name).values(), default=date.min) for name in times}
    return {name: time for name, time in times.items() if latest[name] > time.day + _GRACE}


def _reached_from(name: str, following: Collection[str], solution: Solution, inputs: SelectionInput) -> set[str]:
    """Collect the `following` packages that one needs or is released with, and theirs in turn."""
    needers = {package.name: set(package.needed_by) for package in solution.packages if package.name in following}
    reached, pending = {name}, [name]
    while pending:
        one = pending.pop()
        together = inputs.matrix.released_with(one)
        further = {other for other in needers if one in needers[other] or other in together} - reached
        reached |= further
        pending += further
    return reached - {name}
