"""The machines that a project is not pinned for. They must get what they would without the pins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from packaging.markers import Marker
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from poetry.core.version.markers import BaseMarker, parse_marker

from pip_gpu.binaries.metadata import metadata_of
from pip_gpu.export.pins.sets import PinSet
from pip_gpu.inputs.lines import RequirementLine, parse_requirements


def spelled(marker: BaseMarker) -> str:
    """Write a marker as it stands within double quotes."""
    return str(marker).replace('"', "'")


def pinned_machines(sets: Iterable[PinSet]) -> BaseMarker:
    """Join the markers of some sets."""
    return parse_marker(" or ".join(dict.fromkeys(f"({one.marker})" for one in sets)))


def other_machines(sets: Iterable[PinSet], among: object = None) -> str:
    """Write the marker for all machines but those of some sets, within another marker. Empty if there are none."""
    rest = parse_marker(str(among or "")).intersect(pinned_machines(sets).invert())
    return "" if rest.is_empty() else spelled(rest)


def still_needed_elsewhere(line: RequirementLine, sets: Sequence[PinSet]) -> str | None:
    """Confine a requirement that a build of another name meets, such as onnxruntime, to the other machines.

    Plain `cupy` has no wheels for any, and is of no use there.
    """
    replacing = [one for one in sets if line.name in one.aliases]
    marker = other_machines(replacing, line.marker)
    if not marker or not any(file.tags for file in sets[0].index.files(line.name)):
        return None
    return f"{line.requirement()}; {marker}"


def asked_by_project(name: str, one: PinSet) -> Iterator[RequirementLine]:
    """List the project's own requirements for a name, on any machine."""
    for section in one.project.sections(one.wanted):
        yield from (line for line in one.project.standard(section) if line.name == name)


def asked_by_dependencies(name: str, one: PinSet) -> list[SpecifierSet]:
    """List the bounds with which the locked packages ask for a name whatever the platform."""
    needers = {*one.lock.aliases.get(name, ()), *(n for p in one.lock.packages if p.name == name for n in p.needed_by)}
    wheels = (package.files[0] for package in one.lock.packages if package.name in needers and package.files)
    needs = (
        need for file in wheels if file.tags for need in parse_requirements(metadata_of(file, one.index.http).requires)
    )
    return [
        need.specifier for need in needs if canonicalize_name(need.name) == name and _is_for_any_platform(need.marker)
    ]


def _is_for_any_platform(marker: Marker | None) -> bool:
    return not any(word in str(marker) for word in ("sys_platform", "platform_", "os_name"))
