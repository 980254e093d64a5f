"""A package that has lost files is mended from an index only if that has the same one, and not a namesake."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.history import fingerprint
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.resolve.lock import LockedPackage


def refuse_sources(packages: Iterable[LockedPackage], state: InstalledState) -> None:
    """Refuse such a repair from a source archive, whose code would run before it could be compared."""
    for package, dist in _repairs(packages, state):
        if not package.files[0].tags:
            raise _not_the_same(dist)


def refuse_namesakes(
    packages: Iterable[LockedPackage], staged: Mapping[str, Distribution], state: InstalledState
) -> None:
    """Refuse such a repair with a wheel of other content."""
    for package, dist in _repairs(packages, state):
        if fingerprint(staged[package.name].record) != fingerprint(dist.record):
            raise _not_the_same(dist)


def _repairs(packages: Iterable[LockedPackage], state: InstalledState) -> Iterator[tuple[LockedPackage, Distribution]]:
    for package in packages if not state.is_distrusted else ():
        dist = state.distributions.get(package.name)
        is_by_name = dist and dist.version == package.version and not package.direct
        if (
            dist
            and is_by_name
            and not state.matrix.owner(dist.name)
            and dist.name in state.suspects
            and dist.missing_code()
        ):
            yield package, dist


def _not_the_same(dist: Distribution) -> UsageError:
    origin = f" from {strip_credentials(dist.origin)}" if dist.origin else ""
    message = f"{dist} has lost files, and the sources do not have the wheel that was installed{origin}."
    return UsageError(message, f"Name its source with -f or -i, or take their {dist.name} with --force-reinstall.")
