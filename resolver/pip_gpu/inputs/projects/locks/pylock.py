"""pylock.toml."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator

from pip_gpu.errors import UsageError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table, at_url, in_subdirectory
from pip_gpu.inputs.projects.locks.entries import STRONG_HASHES, as_lock, pin_of
from pip_gpu.inputs.projects.model import Markers, ProjectFile, Wanted


def read_pylock(lock: Table, wanted: Wanted) -> ProjectFile:
    """Read the standard lock of PEP 751."""
    from packaging.pylock import Pylock, PylockValidationError

    try:
        pylock = Pylock.from_dict(lock.data)
    except PylockValidationError as error:
        raise UsageError(f"{lock.path} is not a valid pylock file: {error}.") from None
    packages = lock.tables("packages")
    groups = frozenset([*(pylock.default_groups or ()), *wanted.groups])

    def lines(markers: Markers) -> Iterator[RequirementLine]:
        environment: dict[str, str | frozenset[str]] = {
            **markers,
            "extras": frozenset(wanted.extras),
            "dependency_groups": groups,
        }
        for package, table in zip(pylock.packages, packages):
            if not package.marker or package.marker.evaluate(environment, context="lock_file"):
                yield _pylock_line(table)

    paths = (file.value("path", str) for package in packages for file in _pylock_files(package))
    folders = (lock.location(os.path.dirname(path)) for path in paths if path)
    registries = [*filter(None, (package.index for package in pylock.packages)), *folders]
    known: Collection[str] = [*(pylock.dependency_groups or ()), *(pylock.default_groups or ())]
    return as_lock(lines, registries, groups=known, extras=pylock.extras or ())


def _pylock_files(package: Table) -> list[Table]:
    return [*package.tables("wheels"), *package.tables("sdist")]


def _strong_hash(file: Table) -> str:
    hashes = file.value("hashes", dict)
    return next((f"{name}:{hashes[name]}" for name in STRONG_HASHES if name in hashes), "")


def _pylock_line(package: Table) -> RequirementLine:
    files = [*_pylock_files(package), *package.tables("archive")]
    line = pin_of(package, map(_strong_hash, files), package.value("index", str))
    for vcs in package.tables("vcs"):
        repository = vcs.location(vcs.value("url", str) or vcs.value("path", str))
        url = f"{vcs.value('type', str)}+{repository}@{vcs.value('commit-id', str)}"
        return at_url(line, in_subdirectory(url, vcs.value("subdirectory", str)))
    is_anonymous = bool(files) and not line.hashes and not line.route  # nothing else tells it from a stranger's
    if is_anonymous and len(files) > 1:
        raise UsageError(f"{line.name} at {line.origin} has neither an index nor a SHA-256 for each file.")
    # No index takes a version with a label, so such a wheel may be nowhere but at its address.
    is_labelled = len(files) == 1 and "+" in package.value("version", str) and not line.route
    is_elsewhere = is_anonymous or is_labelled
    for place in (*package.tables("directory"), *package.tables("archive"), *(files if is_elsewhere else ())):
        url = place.location(place.value("path", str) or place.value("url", str))
        return at_url(line, in_subdirectory(url, place.value("subdirectory", str)), place.value("editable", bool))
    return line
