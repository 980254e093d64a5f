"""Poetry's tables. poetry-core reads their own syntax for versions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from packaging.utils import canonicalize_name

from pip_gpu.inputs.indexes import Indexes, Route, backend_of, with_login_from_variables
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.document import Table, at_url, git_url, in_subdirectory
from pip_gpu.inputs.projects.model import Markers, holds

_LOCATIONS = ("git", "path", "file", "url")
_LONGEST_GAP = 100  # series; a jump to calendar versions skips thousands


class Poetry:
    """[tool.poetry]."""

    def __init__(self, pyproject: Table) -> None:
        self._table = pyproject.table("tool", "poetry")
        self.main = self._table.table("dependencies")
        self.groups = {
            canonicalize_name(name): self._table.table("group", name, "dependencies")
            for name in self._table.table("group").data
        }
        if "dev-dependencies" in self._table.data:
            self.groups.setdefault(canonicalize_name("dev"), self._table.table("dev-dependencies"))
        extras = self._table.table("extras")
        self.extras = {canonicalize_name(name): extras.texts(name) for name in extras.data}

    def _urls(self) -> dict[str, str]:
        """By name. The default index's entry has no URL."""
        urls = {source.value("name", str): source.value("url", str) for source in self._table.tables("source")}
        return {name.lower(): with_login_from_variables(url, "POETRY_HTTP_BASIC", name) for name, url in urls.items()}

    def indexes(self) -> Indexes:
        """Collect the sources. A primary one takes the place of the default index, unless that is primary too."""
        urls, found = self._urls(), Indexes()
        ranked: dict[str, list[str]] = {"primary": [], "supplemental": [], "explicit": []}
        for source in self._table.tables("source"):
            priority = source.value("priority", str) or ("secondary" if source.data.get("secondary") else "primary")
            rank = {"default": "primary", "secondary": "supplemental"}.get(priority, priority)
            if rank not in ranked:
                raise source.error("priority", "must be primary, supplemental or explicit")
            ranked[rank].append(urls[source.value("name", str).lower()])
        primary, supplemental, explicit = ranked.values()
        is_in_order = bool(primary and all(primary) and supplemental)  # the last is asked only for what the others lack
        main = supplemental[-1] if is_in_order else primary[0] if primary and all(primary) else ""
        for url in filter(None, (*primary, *supplemental, *explicit)):
            found = found.with_index(url, is_main=url == main, is_explicit=url in explicit)
        return found._replace(first_wins=is_in_order)

    def places(self, markers: Markers) -> Iterator[RequirementLine]:
        """Say for each package with a source where it comes from on a target, whoever needs it."""
        for table in (self.main, *self.groups.values()):
            for line, _ in self.lines(table, markers, ()):
                if line.route:
                    yield RequirementLine(line.name, origin=line.origin, route=line.route)

    def _route(self, project: str, entry: Table) -> Route | None:
        name = entry.value("source", str)
        if not name:
            return None
        urls = self._urls()
        if name.lower() not in ("pypi", *urls):
            raise entry.error(name, "names no source of [[tool.poetry.source]]")
        return Route(canonicalize_name(project), urls.get(name.lower(), ""))

    def lines(self, table: Table, markers: Markers, extras: tuple[str, ...]) -> Iterator[tuple[RequirementLine, bool]]:
        """Return the requirements of a table that hold, each with whether it is optional."""
        for name in (name for name in table.data if name.lower() != "python"):
            for entry in _entries(table, name):
                line, marker = _requirement(name, entry)
                if holds(marker, markers, extras):
                    if route := self._route(name, entry):
                        line = replace(line, backend=backend_of(route.url), route=route)
                    yield line, entry.value("optional", bool)

    def python(self) -> str:
        """Return the Pythons that it is for, as a specifier."""
        entries = _entries(self.main, "python") if "python" in self.main.data else []
        return "".join(str(_requirement("python", entry)[0].specifier) for entry in entries[:1])


def _entries(table: Table, name: str) -> list[Table]:
    """List a dependency's entries.

    A dependency is a version, a table, or a list of tables for several kinds of machine.
    """
    value = table.data[name]
    return (
        replace(table, data={name: {"version": value}}).tables(name) if isinstance(value, str) else table.tables(name)
    )


def _requirement(name: str, entry: Table) -> tuple[RequirementLine, str]:
    """Read a requirement with its marker apart, since Poetry's may test several extras."""
    from poetry.core.factory import Factory

    plain: dict[str, Any] = {key: value for key, value in entry.data.items() if key not in _LOCATIONS}
    try:
        dependency = Factory.create_dependency(name, plain)
        marker = str(dependency.marker)
    except Exception as error:  # its parser's own errors are of no public class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise entry.error(name, f"is not a valid dependency: {cause}") from None
    gaps: list[str] = []
    if "||" in dependency.base_pep_508_name:
        span, gaps = _as_one_range(dependency.constraint.flatten())
        dependency = dependency.with_constraint(span)
    text = dependency.base_pep_508_name.replace(" (", "").removesuffix(")")
    line = parse_line(text, entry.origin(name))
    if gaps:
        line = replace(line, specifier=line.specifier & ",".join(gaps))
        line = replace(line, written=str(line))
    return _located(line, entry), marker


def _as_one_range(ranges: Sequence[Any]) -> tuple[Any, list[str]]:
    """Join some ranges into one.

    A specifier cannot say `or`, so ^1 || ^3 becomes >=1,<4,!=2.*. What lies before any other gap is dropped.
    """
    from poetry.core.constraints.version import VersionRange

    oldest = newest = ranges[-1]
    gaps: list[str] = []
    for earlier in reversed(ranges[:-1]):
        series = _series_between(earlier.max, oldest.min) if oldest.include_min and not earlier.include_max else []
        if not series:
            break
        gaps += (f"!={one}.*" for one in series)
        oldest = earlier
    return VersionRange(oldest.min, newest.max, oldest.include_min, newest.include_max), gaps


def _series_between(start: Any, end: Any) -> list[str]:
    """List the whole majors, or whole minors of one major, from `start` up to `end`; none if they do not fill it."""
    if start.patch or end.patch:
        return []
    if start.major == end.major:
        prefix, numbers = f"{start.major}.", range(start.minor or 0, end.minor or 0)
    else:
        prefix, numbers = "", range(0) if start.minor or end.minor else range(start.major, end.major)
    return [f"{prefix}{number}" for number in numbers] if len(numbers) <= _LONGEST_GAP else []


def _located(line: RequirementLine, entry: Table) -> RequirementLine:
    subdirectory = entry.value("subdirectory", str)
    if "git" in entry.data:
        reference = entry.value("rev", str) or entry.value("tag", str) or entry.value("branch", str)
        return at_url(line, git_url(entry.value("git", str), reference, subdirectory))
    if place := entry.value("path", str) or entry.value("file", str) or entry.value("url", str):
        return at_url(line, in_subdirectory(entry.location(place), subdirectory), entry.value("develop", bool))
    return line


def enriched(line: RequirementLine, poetrys: RequirementLine) -> RequirementLine:
    """Return a requirement of [project], with what Poetry's own table adds to it."""
    if poetrys.url:
        return at_url(line, poetrys.url, poetrys.editable)
    both = replace(line, specifier=line.specifier & poetrys.specifier, backend=poetrys.backend, route=poetrys.route)
    return replace(both, written=str(both))
