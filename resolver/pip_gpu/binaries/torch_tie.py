"""Which torch a compiled package is tied to, by the symbols that its libraries ask for."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pip_gpu.binaries.scan import Linkage
from pip_gpu.binaries.torch_symbols import shipped_table
from pip_gpu.model.cuda import Numbers, dotted
from pip_gpu.model.versions import ANY

_FEW = 2  # minors. Where no more than these have all of a library's C++ symbols, it was built for the first


class Tie(NamedTuple):
    """The releases of torch for a package."""

    possible: SpecifierSet = ANY  # under any other it does not load
    likely: SpecifierSet = ANY  # having every symbol is no proof: under any other it may crash


def tie_by_symbols(linkages: Sequence[Linkage], needs_all: bool) -> Tie:
    """Unless it is known that the package `needs_all` of these libraries, it may have one for each torch."""
    linking = [linkage for linkage in linkages if linkage.symbols]
    if not linking:
        return Tie()
    table = shipped_table()
    for_each = [table.defining(linkage.symbols) for linkage in linking]
    for_all = frozenset.intersection(*for_each)
    possible = for_all if needs_all else frozenset.union(*for_each)
    uses_cpp = any(symbol.startswith("_Z") for linkage in linking for symbol in linkage.symbols)
    if uses_cpp and 0 < len(for_all) <= _FEW:
        likely = exactly(min(for_all))
    else:
        likely = _as_specifier(for_all or possible, table.minors)
    return Tie(_as_specifier(possible, table.minors), likely)


def exactly(minor: Numbers) -> SpecifierSet:
    """List every patch release of a minor."""
    return SpecifierSet(f"=={dotted(minor)}.*")


def _as_specifier(allowed: Collection[Numbers], known: Sequence[Numbers]) -> SpecifierSet:
    """Releases before and after the `known` minors count as the nearest of them does."""
    major, minor = known[-1]
    if not allowed:
        return SpecifierSet(f">={major}.{minor + 1}")
    first, last = known.index(min(allowed)), known.index(max(allowed))
    if 0 < first == last < len(known) - 1:
        return exactly(known[first])
    bounds = [f"!={dotted(one)}.*" for one in known[first:last] if one not in allowed]
    if first > 0:
        bounds.append(f">={dotted(known[first])}")
    if last < len(known) - 1:
        bounds.append(f"<{dotted(known[last + 1])}")
    return SpecifierSet(",".join(bounds))
