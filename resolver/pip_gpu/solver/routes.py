"""Holding the resolver to the routes. It sees all sources at once, and so sees strangers of the same name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.cache import read_metadata
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import Index, best_wheel
from pip_gpu.inputs.lines import holding, parse_requirements
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import markers, tag_ranks
from pip_gpu.solver.model import Stub


def meet_routes(needs: Iterable[Requirement], met: set[str], index: Index, target: Target) -> bool:
    """Find the routed packages among some and all that those need. Tell whether the resolver has lacked any.

    Only a pattern takes this search. It comes before the resolver, which would run the code of a stranger's source.
    """
    known, pending = set(index.routed_pages), list(needs)
    while index.has_patterns and (fresh := {_key(need): need for need in pending if _key(need) not in met}):
        met.update(fresh)
        found = index.map(lambda need: _needs_of(need, index, target), fresh.values())
        pending = [need for needs in found for need in needs]
    return index.routed_pages.keys() != known


def _key(need: Requirement) -> str:
    return f"{canonicalize_name(need.name)}{sorted(need.extras)}"


def _needs_of(need: Requirement, index: Index, target: Target) -> list[Requirement]:
    """List the requirements of the newest release that meets one."""
    name = canonicalize_name(need.name)
    newest = max(need.specifier.filter(index.versions(name)), default=None)
    requires = _requirements(name, newest, index, target) if newest else None
    return holding(parse_requirements(requires or ()), markers(target), need.extras)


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
    return read_metadata(wheel, index).requires if wheel else None
