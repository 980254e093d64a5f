"""Edits to the standard lists of requirements, which all three tools read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from pip_gpu.errors import UsageError
from pip_gpu.export.pins.edits import Edit, Keys, under
from pip_gpu.export.pins.sets import PinSet
from pip_gpu.export.pins.teammates import still_needed_elsewhere
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.model import holds
from pip_gpu.inputs.projects.pyproject import Pyproject, Section
from pip_gpu.model.libraries import is_library
from pip_gpu.model.versions import ANY


def key_in(project: Pyproject, keys: Keys, name: str) -> Keys:
    """Return the keys of a name in a table, as the project spells it."""
    spellings = (key for key in under(project.table.data, keys) or () if canonicalize_name(key) == name)
    return (*keys, next(spellings, name))


def list_of(project: Pyproject, section: Section) -> Keys:
    """Tell where a section's requirements stand, or would."""
    if section.extra:
        return key_in(project, ("project", "optional-dependencies"), section.extra)
    if not section.group:
        return ("project", "dependencies")
    places = [
        key_in(project, keys, section.group) for keys in (("dependency-groups",), ("tool", "pdm", "dev-dependencies"))
    ]
    places += [("tool", "uv", "dev-dependencies")] if section.group == "dev" else []
    return next((keys for keys in places if under(project.table.data, keys) is not None), places[0])


def adding(project: Pyproject, section: Section, requirement: object, marker: str) -> Edit:
    """Make the edit that adds a requirement to a section."""
    keys = list_of(project, section)
    if keys[0] == "project" and keys[1] in project.table.table("project").texts("dynamic"):
        raise UsageError(
            f"{requirement} has to be added to the {keys[1]} of {project.table.path}, which are dynamic.",
            "List them under [project]; or write constraints with `pip-gpu requirements --format constraints`.",
        )
    return Edit(keys, True, f"{requirement}{' ' if '@' in str(requirement) else ''}; {marker}")


def is_overruled(line: RequirementLine, sets: Sequence[PinSet]) -> bool:
    """Tell whether one of the user's requirements shuts out what some set has, as it may after --retarget."""
    for one in (one for one in sets if holds(line.marker, one.markers, one.wanted.extras)):
        version = one.lock.versions.get(line.name)
        is_a_build = one.matrix.is_build(line.name) and line.name != one.matrix.family(line.name)
        if version and not line.url and not line.specifier.contains(version, prereleases=True):
            return True
        if not version and (is_a_build or is_library(line.name)):
            return True
        if version and line.url and line.pin and not any(p.direct and p.name == line.name for p in one.lock.packages):
            return True
    return False


def loosening(sets: Sequence[PinSet], must_go: Callable[[RequirementLine], bool]) -> Iterator[Edit]:
    """Take the user's requirements that `must_go` out of the way: their versions, or else the whole of them."""
    first = sets[0]
    for keys in (list_of(first.project, section) for section in first.project.sections(first.wanted)):
        for text in (item for item in under(first.project.table.data, keys) or () if isinstance(item, str)):
            line = first.project.table.requirement(text)
            if must_go(line) and any(line.name in one.aliases for one in sets):
                yield Edit(keys, True, still_needed_elsewhere(line, sets), was=text)
            elif must_go(line):
                is_still_needed = all(line.name in one.lock.versions for one in sets)
                loose = f"{replace(line, specifier=ANY, url='')}{f'; {line.marker}' if line.marker else ''}"
                yield Edit(keys, True, loose if is_still_needed else None, was=text)


def index_name(url: str, backend: str, existing: Iterable[dict[str, object]]) -> tuple[str, bool]:
    """Return a name for one of PyTorch's indexes, and whether it is new to the project."""
    urls = {str(index.get("name")): str(index.get("url")).rstrip("/") for index in existing if "name" in index}
    if known := next((name for name, other in urls.items() if other == url), None):
        return known, False
    name = f"pytorch-{backend.replace('.', '')}"
    return (f"{name}-pip-gpu" if name in urls else name), True
