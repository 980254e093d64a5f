"""What the traceback of a failed import says of the packages in it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from packaging.version import Version


class Place(NamedTuple):
    """A file of an installed package."""

    package: str
    version: Version
    member: str  # its name in the wheel
    line: str = ""  # the text of the line that was running

    def __str__(self) -> str:
        return f"{self.package} {self.version}"


class FailedImport(NamedTuple):
    """A package could not be imported."""

    package: str
    error: str  # the last line of the traceback
    log: str
    frames: tuple[Place, ...] = ()  # the innermost last
    missing: str = ""  # the module that was not found
    provider: Place | None = None  # the module that lacks `name`, which may be a module below it
    name: str = ""


def one_for_each_error(failures: Sequence[FailedImport]) -> list[FailedImport]:
    """Keep the first of those that fail with the same error."""
    by_error = {failure.error: failure for failure in reversed(failures)}
    return list(reversed(by_error.values()))
