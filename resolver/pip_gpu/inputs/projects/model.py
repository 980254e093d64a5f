"""What a project's file asks for, whichever tool it belongs to."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from pip_gpu.errors import UsageError
from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.lines import RequirementLine

Markers = Mapping[str, str]

_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")
_ALWAYS, _NEVER = "os_name != ''", "os_name == ''"


class Wanted(NamedTuple):
    """The parts of a project that were asked for."""

    groups: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()
    main: bool = True


class ProjectFile(NamedTuple):
    """One file's requirements. A lock or a source may differ by platform, so they are told for a target's markers."""

    lines: Callable[[Markers], Iterable[RequirementLine]]
    constraints: Sequence[RequirementLine] = ()
    indexes: Indexes = Indexes()
    notes: Sequence[str] = ()  # what was left out, or read as something else
    pip_lines: Sequence[tuple[str, str]] = ()  # lines as in a requirements file, each with its origin
    groups: Collection[str] = ()  # that it has
    extras: Collection[str] = ()
    likely_backend: str = ""  # the build of torch that it was used with, which is taken if it fits
    is_lock: bool = False
    python: str = ""  # the specifier of the Python that it was used with
    overrides: Sequence[RequirementLine] = ()  # each replaces whatever any package asks of that name
    places: Callable[[Markers], Iterable[RequirementLine]] = lambda markers: ()  # of packages that others may need


def holds(marker: object, markers: Markers, extras: Collection[str] = ()) -> bool:
    """Tell whether a marker holds with several extras at once, as locks and Poetry mean it. No marker always holds."""

    def decided(test: re.Match[str]) -> str:
        is_on = canonicalize_name(test[2]) in extras
        return _ALWAYS if is_on == (test[1] == "==") else _NEVER

    try:
        return not str(marker or "") or Marker(_EXTRA.sub(decided, str(marker))).evaluate(dict(markers))
    except (ValueError, KeyError) as error:
        raise UsageError(f"The marker {marker!r} cannot be evaluated: {str(error).splitlines()[0]}") from None
