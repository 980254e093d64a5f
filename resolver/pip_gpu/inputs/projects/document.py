"""A table of a user's TOML file, whose errors name the line."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from pip_gpu import fields
from pip_gpu.errors import UsageError
from pip_gpu.files import parse_toml, read_text
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.positions import Positions

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Table:
    """A key that is absent gives an empty value, and one of the wrong type a UsageError."""

    data: dict[str, Any]
    path: str
    positions: Positions  # in the whole file
    trail: tuple[str, ...] = ()  # the keys that lead to it

    @classmethod
    def parse(cls, text: str, path: str) -> Table:
        """Parse a whole file."""
        return cls(parse_toml(text, path, "project file"), path, Positions(text))

    @classmethod
    def read(cls, path: Path) -> Table:
        """Empty if there is no such file."""
        return cls.parse(read_text(path, "project file") if os.path.isfile(path) else "", str(path))

    @property
    def folder(self) -> Path:
        """That of the file. Its paths are relative to this."""
        return Path(os.path.abspath(self.path)).parent

    def origin(self, word: str) -> str:
        """Return the file and the line where a key or a value stands."""
        return f"{self.path}:{self.positions.line_after((*self.trail, word))}"

    def error(self, word: str, fault: str, hint: str = "") -> UsageError:
        """About a key or a value."""
        return UsageError(f"{word} at {self.origin(word)} {fault}.", hint)

    def value(self, key: str, kind: type[T]) -> T:
        """Return the value of a key."""
        return self._converted(key, kind(), fields.of_type(kind))

    def _converted(self, key: str, default: object, convert: Callable[[Any], T]) -> T:
        return fields.converted(self.data.get(key, default), convert, lambda: f"{key} at {self.origin(key)}")

    def table(self, *keys: str) -> Table:
        """Return a table further down."""
        table = self
        for key in keys:
            table = table._below(key, table.value(key, dict))
        return table

    def tables(self, key: str) -> list[Table]:
        """Return a list of tables. One alone counts as a list of one."""
        if isinstance(self.data.get(key), dict):
            return [self.table(key)]
        return [self._below(key, item) for item in self._converted(key, [], fields.listed(fields.of_type(dict)))]

    def _below(self, key: str, data: dict[str, Any]) -> Table:
        return Table(data, self.path, self.positions, (*self.trail, key))

    def texts(self, key: str) -> list[str]:
        """Return a list of texts."""
        return list(self._converted(key, [], fields.listed(fields.of_type(str))))

    def location(self, place: str) -> str:
        """Return a URL as it is, and a path as a URL."""
        if "://" in place or place.startswith("file:"):
            return place
        return Path(os.path.abspath(self.folder / os.path.expanduser(place))).as_uri()

    def requirement(self, text: str) -> RequirementLine:
        """Parse a requirement of this table, with PDM's and Hatch's words for the project's folder filled in."""
        filled = re.sub(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}", lambda match: self.folder.as_uri(), text)
        return parse_line(filled.removeprefix("-e "), self.origin(text), editable=filled.startswith("-e "))

    def requirements(self, key: str) -> list[RequirementLine]:
        """Return the list of requirements under a key."""
        return list(map(self._below(key, self.data).requirement, self.texts(key)))


def at_url(line: RequirementLine, url: str, editable: bool = False) -> RequirementLine:
    """Return a requirement, taken from a URL."""
    extras = f"[{','.join(line.extras)}]" if line.extras else ""
    located = parse_line(f"{url}{extras}" if editable else f"{line.name}{extras} @ {url}", line.origin, editable)
    return replace(located, name=line.name, marker=line.marker, hashes=line.hashes)


def git_url(repository: str, reference: str = "", subdirectory: str = "") -> str:
    """As pip spells it."""
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return in_subdirectory(f"git+{url}@{reference}" if reference else f"git+{url}", subdirectory)


def in_subdirectory(url: str, subdirectory: str) -> str:
    """Return the URL of a project that lies further down in an archive or a repository."""
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url
