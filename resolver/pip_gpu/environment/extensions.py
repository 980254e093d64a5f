"""Rows for the extensions that are installed, where the matrix has none or its row is of another build."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.files import read_if_present
from pip_gpu.matrix.framework import Framework, unknown_extension
from pip_gpu.matrix.rows import Row
from pip_gpu.model.candidate import Origin

_GLANCE = 8 << 20  # bytes read to see what a package links
_LIBRARY_SUFFIXES = (".so", ".dll", ".pyd")


def with_extension_rows(state: InstalledState, named: Collection[str] = ()) -> InstalledState:
    """Return the state with a true row for each installed extension. The `named` are read even if thought unrelated."""
    matrix = state.matrix
    known = [matrix.frameworks[matrix.family(name)] for name in state.distributions if matrix.is_extension(name)]
    unknown = [unknown_extension(name, optional) for name, optional in _unknown(state, named).items()]
    for extension in (*known, *unknown):
        for dist in filter(None, map(state.distributions.get, extension.distributions)):
            with suppress(UsageError):  # it has no list of its files
                if row := _own_row(dist, extension, state):
                    matrix = matrix if matrix.owner(dist.name) else matrix.with_extension(extension)
                    matrix = matrix.with_rows(dist.name, row)
    return replace(state, matrix=matrix)


def _unknown(state: InstalledState, named: Collection[str]) -> dict[str, bool]:
    """Return the installed packages that might be extensions, each with whether only a known extension needs it."""
    needs = {
        name: [canonicalize_name(need.name) for need in dist.requires] for name, dist in state.distributions.items()
    }
    needed = {need for names in needs.values() for need in names}
    under_frameworks = state.closure(Requirement(dist.name) for dist in state.frameworks)[0]
    roots = [name for name in needs if name not in needed or name in named]
    found = state.matrix.unknown_under(roots, lambda name: needs.get(name, ()))
    # Packages that need each other have no root, and neither has one that a framework only lists under an extra.
    reached = found.keys() | under_frameworks
    found |= {name: False for name in needs if state.matrix.may_be_extension(name) and name not in reached}
    found |= {name: False for name in named if not state.matrix.owner(name)}
    return {name: optional for name, optional in found.items() if name in needs}


def _own_row(dist: Distribution, extension: Framework, state: InstalledState) -> Row | None:
    """Read a row from a package's files; None if a row of the matrix is true of it, or it is no extension."""
    from pip_gpu.binaries.extension_rows import touches_gpu_stack
    from pip_gpu.binaries.measure import row_of
    from pip_gpu.binaries.scan import scan_installed

    if extension.is_known and _is_as_its_row_says(dist, extension, state):
        return None
    if not extension.is_known and not any(
        suffix in name for name in (dist.files if dist.build_record else dist.record) for suffix in _LIBRARY_SUFFIXES
    ):
        return None
    found = scan_installed(dist.files, extension)[0]
    if not extension.is_known and not touches_gpu_stack(found):
        return None
    row = row_of(found, dist.version, state.target.platform or "", extension, state.matrix)
    return row if dist.version.local else row._replace(origin=Origin.INSTALLED)


def _is_as_its_row_says(dist: Distribution, extension: Framework, state: InstalledState) -> bool:
    """Tell whether the files agree with their row.

    One version may have been built here, or for another CUDA on another index.
    """
    from pip_gpu.binaries.cuda_version import majors_named
    from pip_gpu.binaries.scan import scan_installed

    builds = state.builds_of(dist)
    if not builds or extension.thin:
        return bool(builds)
    if "-linux_" in read_if_present(dist.info / "WHEEL"):  # no index takes a wheel with that tag
        return False
    majors = majors_named(scan_installed(dist.files, extension, _GLANCE)[0].facts.needs)
    return len(majors) != 1 or builds[0].facts.cuda[:1] in ((), tuple(majors))
