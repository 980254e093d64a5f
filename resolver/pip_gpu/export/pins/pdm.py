"""Pins in PDM's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from pip_gpu.export.pins.edits import Edit, under
from pip_gpu.export.pins.lists import adding, index_name, is_overruled, list_of, loosening
from pip_gpu.export.pins.sets import Pin, PinSet
from pip_gpu.export.pins.teammates import asked_by_dependencies, asked_by_project, still_needed_elsewhere
from pip_gpu.inputs.indexes import backend_of
from pip_gpu.inputs.lines import RequirementLine

_SOURCES = ("tool", "pdm", "source")


def pdm_edits(sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    """PDM has no constraints in a project, so every pin is a requirement. It can exclude only a dependency's."""
    project, aliases = sets[0].project, {alias for one in sets for alias in one.aliases}
    yield from loosening(sets, lambda line: line.name in aliases or (retarget and is_overruled(line, sets)))
    routed = {pin.name for one in sets for pin in one.pins if pin.backend}
    for one in sets:
        for pin in one.pins:
            for section in one.sections_of(pin):
                if pin.requirement.specifier or pin.requirement.extras or not one.declares(section, pin.name):
                    yield adding(project, section, _spelled(pin, routed), one.marker)
    for alias in sorted({name for one in sets for name, needers in one.lock.aliases.items() if needers}):
        yield Edit(("tool", "pdm", "resolution", "excludes"), True, alias)
        yield from _for_other_machines(alias, sets)
    yield from _sources(sets, retarget)


def _for_other_machines(alias: str, sets: Sequence[PinSet]) -> Iterator[Edit]:
    """Add the requirements of the other machines.

    An exclusion holds on every machine, so the project itself has to ask for what the others still need.
    """
    one = next(one for one in sets if alias in one.lock.aliases)
    bounds = asked_by_dependencies(alias, one)
    line = RequirementLine(alias, specifier=SpecifierSet(",".join(map(str, bounds))))
    if bounds and not any(asked_by_project(alias, one)) and (text := still_needed_elsewhere(line, sets)):
        yield from (Edit(list_of(one.project, section), True, text) for section in one.sections_for(alias))


def _spelled(pin: Pin, routed: set[str]) -> str:
    """Spell a pin.

    Where PyTorch's index serves the name for other machines, `==` would take its labelled builds too.
    """
    if pin.url:
        return f"{pin.name} @ {pin.url}"
    return str(pin.requirement).replace("==", "===") if pin.name in routed and not pin.backend else str(pin.requirement)


def _sources(sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    """Add a page of links for each package. A source that includes it would shut out the main index on all machines."""
    theirs = list(under(sets[0].project.table.data, _SOURCES) or ())
    names = {pin.name for one in sets for pin in one.pins if one.matrix.owner(pin.name)}
    for source in list(theirs) if retarget else ():
        if backend_of(source.get("url", "")) and names & set(
            map(canonicalize_name, source.get("include_packages", ()))
        ):
            theirs.remove(source)
            yield Edit(_SOURCES, True, None, was=source)
    for one in sets:
        for backend in dict.fromkeys(pin.backend for pin in one.pins if pin.backend):
            url, packages = one.index_url(backend), [pin.name for pin in one.pins if pin.backend == backend]
            name = index_name(url, backend, theirs)[0]
            served = {
                one for source in theirs if source.get("name") == name for one in source.get("include_packages", ())
            }
            for package in (package for package in packages if package not in served):
                yield Edit(
                    _SOURCES, True, {"name": f"{name}-{package}", "url": f"{url}/{package}/", "type": "find_links"}
                )
