"""Versions and specifiers."""

from __future__ import annotations

from functools import cache

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.model.cuda import Numbers, dotted

ANY = SpecifierSet()


@cache
def as_version(numbers: Numbers) -> Version:
    """Give a CUDA or Python version the form that a specifier can be asked about."""
    return Version(dotted(numbers))


@cache
def labelled(release: Version, label: str) -> Version:
    """Put a label such as cu126 on a release."""
    return Version(f"{release}+{label}") if label else release


@cache
def release_of(version: Version) -> Version:
    """Take the label off a version."""
    return Version(version.public)


def is_exact(specifier: SpecifierSet) -> bool:
    """Tell whether a specifier pins one release, or the patch releases of one."""
    return any(spec.operator in ("==", "===") for spec in specifier)
