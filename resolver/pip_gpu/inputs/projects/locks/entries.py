"""What all lock files have: packages with a name, a version and the hashes of their files."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from pip_gpu.files import path_of_url
from pip_gpu.inputs.indexes import Indexes, Route, backend_of
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.model import Markers, ProjectFile

STRONG_HASHES = ("sha256", "sha384", "sha512")


def name_of(entry: Table) -> str:
    """Return the canonical name of a package, or of an edge to one."""
    return canonicalize_name(entry.value("name", str))


def pin_of(package: Table, hashes: Iterable[str], registry: str = "") -> RequirementLine:
    """Write a package as the line of a freeze. `hashes` has one for each of its files, which are in the `registry`."""
    name, version = package.value("name", str), package.value("version", str)
    line = parse_line(
        f"{name}=={version}" if version else name, f"{package.path}:{package.positions.line_of_package(name)}"
    )
    if registry:
        is_flat = registry.startswith("file:") and not (path_of_url(registry) / line.name).is_dir()
        line = replace(line, route=Route(line.name, registry, is_flat))
    hashes = list(hashes)  # if one file has none, the others' must not rule it out
    return replace(line, hashes=tuple(hashes) if all(one.startswith(STRONG_HASHES) for one in hashes) else ())


def as_lock(
    lines: Callable[[Markers], Iterable[RequirementLine]], registries: Iterable[str], **more: Any
) -> ProjectFile:
    """Describe a lock. Its packages have routes; its registries serve what pip-gpu adds or chooses afresh."""
    indexes = Indexes()
    for url in dict.fromkeys(registries):
        is_folder = url.startswith("file:")
        indexes = (
            indexes.over(Indexes(find_links=(url,)))
            if is_folder
            else indexes.with_index(url, is_explicit=bool(backend_of(url)))
        )
    return ProjectFile(lines, indexes=indexes, is_lock=True, **more)
