"""uv.lock."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from pip_gpu.errors import UsageError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.projects.document import Table, at_url, git_url, in_subdirectory
from pip_gpu.inputs.projects.locks.entries import as_lock, name_of, pin_of
from pip_gpu.inputs.projects.model import Markers, ProjectFile, Wanted, holds


class UvLock:
    """uv.lock holds a graph for all platforms, which is walked from the project."""

    def __init__(self, lock: Table, wanted: Wanted) -> None:
        if lock.data.get("version") != 1:
            raise lock.error("version", "is not 1, which is the format of uv.lock that pip-gpu reads")
        self._lock, self._wanted, self._packages = lock, wanted, lock.tables("package")
        self._by_name: dict[str, list[Table]] = {}
        for package in self._packages:
            self._by_name.setdefault(name_of(package), []).append(package)
        own = [one for one in self._packages if "." in map(one.value("source", dict).get, ("editable", "virtual"))]
        members = lock.table("manifest").texts("members")
        self._own, self._roots = own, own or [one for one in self._packages if name_of(one) in members]

    def as_file(self) -> ProjectFile:
        """Return the locked packages, less the project itself."""
        registries = filter(None, (one.value("source", dict).get("registry") for one in self._packages))
        return as_lock(
            self._lines,
            map(self._lock.location, registries),
            groups={group for root in self._roots for group in root.value("dev-dependencies", dict)},
            extras={extra for root in self._roots for extra in root.value("optional-dependencies", dict)},
        )

    def _lines(self, markers: Markers) -> Iterator[RequirementLine]:
        wanted = self._wanted
        # Markers name the extras and groups that conflict as in extra-4-demo-cpu.
        switched_on = {
            f"{kind}-{len(name_of(root))}-{name_of(root)}-{name}"
            for root in self._roots
            for kind, names in (("extra", wanted.extras), ("group", wanted.groups))
            for name in names
        }
        pending = self._lock.table("manifest").tables("requirements")
        for root in self._roots:
            pending += [edge for group in wanted.groups for edge in root.table("dev-dependencies").tables(group)]
            pending.append(replace(root, data={"name": name_of(root), "extra": list(wanted.extras)}))
        reached: dict[int, Table] = {}
        followed: set[tuple[int, str]] = set()
        for edge in pending:  # which grows
            if not holds(edge.value("marker", str), markers, switched_on):
                continue
            package = self._target_of(edge)
            reached[id(package)] = package
            for extra in ("", *edge.texts("extra")):
                if (id(package), extra) not in followed:
                    followed.add((id(package), extra))
                    optional = package.table("optional-dependencies") if extra else None
                    pending += optional.tables(extra) if optional else package.tables("dependencies")
        others = (
            one for one in reached.values() if one not in self._own and "virtual" not in one.value("source", dict)
        )
        return map(_uv_line, others)

    def _target_of(self, edge: Table) -> Table:
        """Find the package at the end of an edge.

        An edge has a version and a source only where the name alone is not enough.
        """
        for package in self._by_name.get(name_of(edge), ()):
            if all(edge.data[key] == package.data.get(key) for key in ("version", "source") if key in edge.data):
                return package
        raise UsageError(f"{self._lock.path} needs {name_of(edge)}, and has no entry for it.", "Run: uv lock")


def _uv_line(package: Table) -> RequirementLine:
    source = package.table("source")
    hashes = (file.value("hash", str) for file in (*package.tables("wheels"), *package.tables("sdist")))
    registry = source.value("registry", str)
    line = pin_of(package, hashes, registry and source.location(registry))
    if "git" in source.data:
        url = urlsplit(source.value("git", str))
        subdirectory = "".join(parse_qs(url.query).get("subdirectory", ()))
        return at_url(line, git_url(url._replace(query="", fragment="").geturl(), url.fragment, subdirectory))
    for key in (key for key in ("url", "path", "directory", "editable") if key in source.data):
        place = in_subdirectory(source.location(source.value(key, str)), source.value("subdirectory", str))
        return at_url(line, place, editable=key == "editable")
    return line
