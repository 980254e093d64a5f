"""Unpacked packages that wait to be moved into an environment.

An installer unpacks them into a folder that is laid out as a virtual environment is. Here each file gets its place in
the real environment, and each RECORD is made to say so.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.paths import files_under
from pip_gpu.environment.records import record_row, record_rows, record_text
from pip_gpu.files import read_if_present

Origins = Mapping[str, Mapping[str, Any]]  # the direct_url.json of each package that is to have one

_LIBRARIES = ("[Ll]ib*/site-packages", "lib*/*/*-packages")
_PLACES = re.compile(
    r"(?i)(?P<library>lib(64)?/(python[^/]*/)?(site|dist)-packages/)"
    r"|(?P<scripts>(bin|Scripts)/)"
    r"|(?P<headers>include/site/python[^/]*/)"
)


@dataclass
class Staged:
    """Some packages, with all of their files."""

    packages: dict[str, Distribution] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)  # for each destination, where its file waits

    def add(self, other: Staged) -> None:
        """Take in more packages. Their files replace any with the same destination."""
        self.packages.update(other.packages)
        self.files.update(other.files)


class StagingFolder:
    """A folder that an installer has filled, given as its --prefix."""

    def __init__(self, folder: Path, environment: Environment, foreign: Collection[str] = ()) -> None:
        """`foreign` are the files there that belong to no package."""
        is_debians = any((folder / "local").glob("lib*/*/dist-packages/*.dist-info"))  # its pip adds that level
        self._top = folder / "local" if is_debians else folder
        self._environment, self._foreign = environment, foreign
        libraries = (library for pattern in _LIBRARIES for library in self._top.glob(pattern))
        self.packages = {dist.name: dist for library in libraries for dist in distributions_in(library)}

    def staged(self, origins: Origins) -> Staged:
        """Give each file its destination."""
        for name, dist in self.packages.items():
            self._rewrite_metadata(dist, origins.get(name))
        packages = {name: Distribution(name, dist.version, dist.info) for name, dist in self.packages.items()}
        files = (path for path in files_under(str(self._top)) if path not in self._foreign)
        return Staged(packages, {self._destination(path): path for path in files})

    def _destination(self, path: str) -> str:
        environment = self._environment
        inner = path[len(str(self._top)) + 1 :]
        place = _PLACES.match(inner.replace(os.sep, "/"))
        if not place or (place["headers"] and environment.is_virtual and not environment.scheme):
            return os.path.join(environment.data, inner)
        if place["library"]:
            return os.path.join(environment.libraries[0], inner[place.end() :])
        return os.path.join(environment.scripts if place["scripts"] else _headers(environment), inner[place.end() :])

    def _rewrite_metadata(self, dist: Distribution, origin: Mapping[str, Any] | None) -> None:
        """Replace the origin, which is our own copy of the wheel, and spell the paths from the real site-packages."""
        origin_name = f"{dist.info.name}/direct_url.json"
        rows = record_rows(read_if_present(dist.info / "RECORD"))
        moved = [[self._relocated(name, dist), *rest] for name, *rest in rows if name != origin_name]
        (dist.root / origin_name).unlink(missing_ok=True)
        if origin:
            content = json.dumps(origin).encode()
            (dist.root / origin_name).write_bytes(content)
            moved.append(record_row(origin_name, content))
        if moved != rows:
            (dist.info / "RECORD").unlink()  # it may be a link into uv's cache
            (dist.info / "RECORD").write_bytes(record_text(moved))

    def _relocated(self, name: str, dist: Distribution) -> str:
        if not name.startswith("..") and not os.path.isabs(name):
            return name
        destination = self._destination(os.path.normpath(dist.root / name))
        return os.path.relpath(destination, self._environment.libraries[0]).replace(os.sep, "/")


def _headers(environment: Environment) -> Path:
    """Return the folder for packages' headers, outside a virtual environment."""
    if environment.scheme == "target":
        return environment.data / "include"
    if environment.scheme == "user":
        return environment.data / "include" / "python{}.{}".format(*environment.python.version)
    return environment.headers
