"""What all lock files have: packages with a name, a version and the hashes of their files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.model import Markers, ProjectFile


def name_of(entry: Table) -> str:
    """The canonical name of a package, or of an edge to one."""
    return canonicalize_name(entry.value("name", str))


def pin_of(package: Table, hashes: Iterable[str]) -> RequirementLine:
    """The line of a freeze for a package. `hashes` has one for each of its files."""
    name, version = package.value("name", str), package.value("version", str)
    place = package.text.find(f'\nname = "{name}"')
    origin = f"{package.path}:{package.text.count(chr(10), 0, place + 1) + 1}"
    line = parse_line(f"{name}=={version}" if version else name, origin)
    hashes = list(hashes)  # if one file has none, the others' must not rule it out
    return replace(line, hashes=tuple(hashes) if all(one.startswith("sha256:") for one in hashes) else ())


def as_lock(
    lines: Callable[[Markers], Iterable[RequirementLine]], registries: Iterable[str], **more: Any
) -> ProjectFile:
    """Versions and hashes are fixed, so it does no harm that every index of a lock may serve every package."""
    indexes = Indexes()
    for url in dict.fromkeys(registries):
        is_folder = url.startswith("file:")
        indexes = indexes.over(Indexes(find_links=(url,))) if is_folder else indexes.with_index(url)
    return ProjectFile(lines, indexes=indexes, is_lock=True, **more)
