"""Holding the resolver to the routes. It sees all sources at once, and so sees strangers of the same name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.metadata import metadata_of
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import Index, best_wheel
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.locking.stubs import Stub
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import tag_ranks


def meet_routes(names: Iterable[str], met: set[str], index: Index, target: Target) -> bool:
    """Add to `met` the routed packages among some names and what those need. Tell whether the resolver lacked any."""
    known = set(index.routed_pages)
    pending = list(names)
    for name in pending:  # which grows
        if name not in met and index.is_routed(name):
            met.add(name)
            if index.has_patterns and (newest := max(index.versions(name), default=None)):
                needs = parse_requirements(_requirements(name, newest, index, target) or ())
                pending += [canonicalize_name(need.name) for need in needs]
    return index.routed_pages.keys() != known


def stubs_for_contested(releases: Iterable[tuple[str, Version]], index: Index, target: Target) -> Iterator[Stub]:
    """Stand in for each routed release of which a stranger has other files, whose requirements might be taken."""
    for name, version in releases:
        if index.is_routed(name) and index.is_contested(name, version):
            requires = _requirements(name, version, index, target)
            if requires is None:
                raise UsageError(
                    f"{name} {version} is source on the index that the project names, and another index has that "
                    "name and version too. The resolver cannot tell them apart.",
                    f"Name its file, as in '{name} @ URL', or publish a wheel of it.",
                )
            yield Stub(name, version, requires)


def _requirements(name: str, version: Version, index: Index, target: Target) -> tuple[str, ...] | None:
    wheel = best_wheel(index.files(name, version), tag_ranks(target))
    return metadata_of(wheel, index.http).requires if wheel else None
