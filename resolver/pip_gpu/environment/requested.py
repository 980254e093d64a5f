"""Which CUDA library wheels the user asked for, as against those that came with something else.

An installer's REQUESTED file cannot tell that: uv writes it for every package, and pip-gpu names every package to pip.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from contextlib import suppress

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.files import read_if_present, write_atomically
from pip_gpu.model.libraries import is_library

_FILE, _FORMAT = "requested.json", 1


class Requested:
    """An environment's record of that."""

    def __init__(self, environment: Environment) -> None:
        self.path = environment.records / _FILE
        self._known: dict[str, bool] = {}
        with suppress(ValueError, KeyError, TypeError):
            self._known = dict(json.loads(read_if_present(self.path) if environment.site else "")["libraries"])

    def among(self, dists: Iterable[Distribution]) -> set[str]:
        """Return the names of the library wheels that were asked for: of pip-gpu, or else of pip."""
        libraries = (dist for dist in dists if is_library(dist.name))
        return {dist.name for dist in libraries if self._known.get(dist.name, _was_asked_of_pip(dist))}

    def updated(self, asked: Collection[str], added: Collection[str], removed: Collection[str]) -> bytes:
        """Write the record for after a change in which the `added` packages come in. Empty if it stays as it is."""
        known = {name: was_asked for name, was_asked in self._known.items() if name not in removed}
        known |= {name: name in asked for name in (*added, *asked) if is_library(name)}
        return b"" if known == self._known else json.dumps({"format": _FORMAT, "libraries": known}, indent=2).encode()

    def save(self, asked: Collection[str]) -> None:
        """Note some wishes that take no change."""
        if content := self.updated(asked, (), ()):
            with suppress(OSError):
                self.path.parent.mkdir(exist_ok=True)
                write_atomically(self.path, content.decode())


def _was_asked_of_pip(dist: Distribution) -> bool:
    return (dist.info / "REQUESTED").exists() and read_if_present(dist.info / "INSTALLER") == "pip"
