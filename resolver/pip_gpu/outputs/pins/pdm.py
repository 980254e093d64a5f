"""Pins in PDM's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from packaging.utils import canonicalize_name

from pip_gpu.inputs.indexes import backend_of
from pip_gpu.outputs.pins.edits import Edit, under
from pip_gpu.outputs.pins.lists import adding, index_name, is_overruled, loosening
from pip_gpu.outputs.pins.sets import Pin, PinSet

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
    yield from _sources(sets, retarget)


def _spelled(pin: Pin, routed: set[str]) -> str:
    """Where PyTorch's index serves the same name for other machines, `==` would take its labelled builds too."""
    if pin.url:
        return f"{pin.name} @ {pin.url}"
    return str(pin.requirement).replace("==", "===") if pin.name in routed and not pin.backend else str(pin.requirement)


def _sources(sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    """A source that includes a package shuts out all others. A page of links shuts out none, as several sets need."""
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
            name, is_new = index_name(url, backend, theirs)
            if len(sets) > 1:
                pages = (
                    {"name": f"{name}-{package}", "url": f"{url}/{package}/", "type": "find_links"}
                    for package in packages
                )
                yield from (Edit(_SOURCES, True, page) for page in pages)
                continue
            served = {
                package
                for source in theirs
                if source.get("name") == name
                for package in source.get("include_packages", ())
            }
            if rest := [package for package in packages if package not in served]:
                entry = {"name": name if is_new else f"{name}-pip-gpu", "url": url}
                yield Edit(_SOURCES, True, {**entry, "include_packages": rest, "exclude_packages": ["*"]})
