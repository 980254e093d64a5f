"""What the user asked for, as against what came with something else; and the commands that they test it with.

An installer's REQUESTED file cannot tell that: uv writes it for every package, and pip-gpu names every package to pip.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.files import read_if_present, write_atomically
from pip_gpu.model.libraries import is_library

_FILE, _FORMAT = "requested.json", 1


class OwnTest(NamedTuple):
    """A command that --test has named."""

    command: str
    folder: str  # where it was given, and so where it runs


class Wishes(NamedTuple):
    """What one command adds to the record."""

    names: Collection[str] = ()
    tests: Sequence[OwnTest] | None = None  # all that are to be remembered; None leaves them as they are


class Requested:
    """An environment's record of that."""

    def __init__(self, environment: Environment) -> None:
        self.path = environment.records / _FILE
        self._libraries: dict[str, bool] = {}
        self.packages: list[str] = []  # other than library wheels
        self.tests: list[OwnTest] = []
        with suppress(ValueError, KeyError, TypeError, AttributeError):
            stored = json.loads(read_if_present(self.path) if environment.site else "")
            self._libraries = dict(stored["libraries"])
            self.packages = list(map(str, stored.get("packages", ())))
            self.tests = [OwnTest(str(one["command"]), str(one["folder"])) for one in stored.get("tests", ())]

    def among(self, dists: Iterable[Distribution]) -> set[str]:
        """Return the names of those that were asked for. A library wheel counts if it was asked of pip, too."""
        return {dist.name for dist in dists if self._was_asked_for(dist)}

    def _was_asked_for(self, dist: Distribution) -> bool:
        if is_library(dist.name):
            return self._libraries.get(dist.name, _was_asked_of_pip(dist))
        return dist.name in self.packages

    def updated(self, wishes: Wishes, added: Collection[str], removed: Collection[str]) -> bytes:
        """Write the record for after a change in which the `added` packages come in. Empty if it stays as it is."""
        asked = wishes.names
        libraries = {name: was_asked for name, was_asked in self._libraries.items() if name not in removed}
        libraries |= {name: name in asked for name in (*added, *asked) if is_library(name)}
        packages = sorted({*self.packages, *(name for name in asked if not is_library(name))}.difference(removed))
        tests = self.tests if wishes.tests is None else list(wishes.tests)
        if (libraries, packages, tests) == (self._libraries, self.packages, self.tests):
            return b""
        record = {"libraries": libraries, "packages": packages, "tests": [test._asdict() for test in tests]}
        return json.dumps({"format": _FORMAT, **record}, indent=2).encode()

    def save(self, wishes: Wishes) -> None:
        """Note some wishes that take no change. Ordinary names alone leave no trace where there is no record yet."""
        if not self.path.exists():
            wishes = wishes._replace(names=list(filter(is_library, wishes.names)))
        if content := self.updated(wishes, (), ()):
            with suppress(OSError):
                self.path.parent.mkdir(exist_ok=True)
                write_atomically(self.path, content.decode())


def _was_asked_of_pip(dist: Distribution) -> bool:
    return (dist.info / "REQUESTED").exists() and read_if_present(dist.info / "INSTALLER") == "pip"
