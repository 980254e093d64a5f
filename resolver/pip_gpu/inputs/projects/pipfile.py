"""A Pipfile."""

from __future__ import annotations

import os
from dataclasses import replace

from packaging.markers import default_environment
from packaging.utils import canonicalize_name

from pip_gpu.credentials import with_quoted_login
from pip_gpu.inputs.indexes import Indexes, Route, backend_of
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.document import Table, at_url, git_url
from pip_gpu.inputs.projects.model import ProjectFile, Wanted

_NO_CATEGORIES = ("source", "requires", "scripts", "pipenv", "packages")


def read_pipfile(pipfile: Table, wanted: Wanted) -> ProjectFile:
    """Read a Pipfile.

    Its groups are `dev`, and any further category. Its first source serves the packages that name no other.
    """
    urls = {
        source.value("name", str): with_quoted_login(os.path.expandvars(source.value("url", str)))
        for source in pipfile.tables("source")
    }
    indexes = Indexes()
    for place, url in enumerate(urls.values()):
        indexes = indexes.with_index(url, is_main=True, is_explicit=place > 0)
    groups = {
        canonicalize_name(key.removesuffix("-packages")): key for key in pipfile.data if key not in _NO_CATEGORIES
    }
    lines = []
    taken = ["packages", *(key for group, key in groups.items() if group in wanted.groups)]
    for category in ("packages", *groups.values()):  # a route holds wherever its package is needed
        packages = pipfile.table(category)
        for name, value in packages.data.items():
            entry = replace(packages, data={name: {"version": value} if isinstance(value, str) else value}).table(name)
            line, index = _requirement(name, entry), entry.value("index", str)
            if index and index not in urls:
                raise entry.error(index, "names no [[source]]")
            if index and urls[index] != indexes.main:
                indexes = indexes.with_route(Route(line.name, urls[index]))
            if category in taken:
                lines.append(replace(line, backend=backend_of(urls.get(index, ""))))
    return ProjectFile(lambda markers: lines, indexes=indexes, groups=groups)


def _requirement(name: str, entry: Table) -> RequirementLine:
    version = entry.value("version", str).strip().removeprefix("*")
    tests = [f"{key} {entry.value(key, str)}" for key in default_environment() if key in entry.data]
    marker = " and ".join(f"({test})" for test in (entry.value("markers", str), *tests) if test)
    extras = f"[{','.join(entry.texts('extras'))}]" if entry.texts("extras") else ""
    text = f"{name}{extras}{'==' if version[:1].isdigit() else ''}{version}"
    line = parse_line(f"{text}; {marker}" if marker else text, entry.origin(name))
    if repository := entry.value("git", str):
        return at_url(line, git_url(repository, entry.value("ref", str), entry.value("subdirectory", str)))
    if place := entry.value("path", str) or entry.value("file", str):
        return at_url(line, entry.location(place), entry.value("editable", bool))
    return line
