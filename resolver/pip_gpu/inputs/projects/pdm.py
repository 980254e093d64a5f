"""PDM's sources and overrides."""

from __future__ import annotations

import os
from collections.abc import Iterator
from fnmatch import fnmatch

from packaging.utils import canonicalize_name

from pip_gpu.credentials import with_quoted_login
from pip_gpu.inputs.indexes import Indexes, backend_of
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.document import Table


def _sources(pyproject: Table) -> Iterator[tuple[Table, str, list[str]]]:
    """Each that has a URL, with that and the patterns of the packages that it alone serves."""
    for source in pyproject.table("tool", "pdm").tables("source"):
        if url := with_quoted_login(os.path.expandvars(source.value("url", str))):
            yield source, source.location(url), source.texts("include_packages")


def pdm_indexes(pyproject: Table) -> Indexes:
    """One that serves packages by a pattern counts as a further index."""
    found = Indexes()
    for source, url, included in _sources(pyproject):
        if source.data.get("type") == "find_links":
            found = found.over(Indexes(find_links=(url,)))
            continue
        names = [canonicalize_name(pattern) for pattern in included if "*" not in pattern]
        is_explicit = "*" in source.texts("exclude_packages") and len(names) == len(included)
        found = found.with_index(url, is_main=source.data.get("name") == "pypi", is_explicit=is_explicit)
        for name in names:
            found = found.with_route(name, url)
    return found


def pdm_backends(pyproject: Table) -> list[RequirementLine]:
    """The build of torch, if the sources leave only one."""
    serving = [one for one in _sources(pyproject) if any(fnmatch("torch", pattern) for pattern in one[2])]
    if len(serving) != 1 or not backend_of(serving[0][1]):
        return []
    source, url, _ = serving[0]
    return [RequirementLine("torch", backend=backend_of(url), origin=source.origin("include_packages"))]


def pdm_overrides(pyproject: Table) -> Iterator[RequirementLine]:
    """Each is written as a version, a specifier or a URL."""
    table = pyproject.table("tool", "pdm", "resolution", "overrides")
    for name in table.data:
        value = table.value(name, str).strip()
        operator = " @ " if "://" in value else "==" if value[:1].isdigit() else ""
        yield parse_line(f"{name}{operator}{value}", table.origin(name))
