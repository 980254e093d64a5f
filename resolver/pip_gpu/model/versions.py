"""Versions and specifiers."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.model.cuda import Numbers, dotted

ANY = SpecifierSet()
_parsed = cache(Version)  # by its text, since 1.0 equals 1.0.0 and must keep its spelling


@cache
def as_version(numbers: Numbers) -> Version:
    """Give a CUDA or Python version the form that a specifier can be asked about."""
    return Version(dotted(numbers))


def labelled(release: Version, label: str) -> Version:
    """Put a label such as cu126 on a release."""
    return _parsed(f"{release}+{label}") if label else release


def release_of(version: Version) -> Version:
    """Take the label off a version."""
    return _parsed(version.public) if version.local else version


def is_exact(specifier: SpecifierSet) -> bool:
    """Tell whether a specifier pins one release, or the patch releases of one."""
    return any(spec.operator in ("==", "===") for spec in specifier)


def is_bounded_from_above(specifier: SpecifierSet) -> bool:
    """Tell whether a specifier shuts out all releases from some one on."""
    return any(spec.operator in ("<", "<=", "==", "===", "~=") for spec in specifier)


def releases_within(specifier: SpecifierSet, releases: Iterable[Version]) -> set[Version]:
    """Pick the releases that a specifier prefers, with any that it pins. One that allows all prefers none."""
    pinned = (Version(spec.version) for spec in specifier if spec.operator == "==" and "*" not in spec.version)
    return {*specifier.filter(releases, prereleases=True), *pinned} if specifier else set()
