"""A package's releases in time: which was the newest on a day, and which are nearest to it."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date, timedelta

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue


def release_of_day(name: str, day: date, catalogue: Catalogue, within: SpecifierSet) -> Version | None:
    """Find the newest release that was out on a day, or else the first. None where the sources give no days."""
    days = catalogue.index.release_days(name)
    allowed = sorted(within.filter(days))
    return max((release for release in allowed if days[release] <= day), default=next(iter(allowed), None))


def last_day_as_newest(name: str, version: Version, catalogue: Catalogue) -> date | None:
    """Find the day before a release had a successor. None if it has none, or if the sources give no days."""
    days, release = catalogue.index.release_days(name), Version(version.public)
    successor = min((day for later, day in days.items() if later > release), default=None)
    return successor and max(successor - timedelta(days=1), days.get(release, date.min))


def by_nearness(releases: Iterable[Version], wanted: Version) -> list[Version]:
    """Order releases by the number of steps from one. Of two that are equally far, the later comes first."""
    ordered = sorted({*releases, wanted})
    place = ordered.index(wanted)
    steps = {release: (abs(index - place), index < place) for index, release in enumerate(ordered)}
    return sorted(set(releases), key=steps.__getitem__)


def has_wheel(name: str, release: Version, catalogue: Catalogue) -> bool:
    """Tell whether an installer could take a wheel of a release, without a pin."""
    return any(file.tags for file in catalogue.on_offer(name, SpecifierSet(f"=={release}")))


def installs_as_published(name: str, release: Version, catalogue: Catalogue) -> bool:
    """Tell whether a release has a wheel for the target, yanked or not, or has always been built from source."""
    files = [file for file in catalogue.files(name, release) if catalogue.suits_python(file)]
    has_other_wheels = any(file.tags for file in catalogue.index.files(name, release))
    may_build = not has_other_wheels and not catalogue.index.sources.refuses_source(name)
    return any(file.tags or may_build for file in files)
