"""What pip-gpu notes in the metadata folder of a package that it has compiled."""

from __future__ import annotations

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pip_gpu.files import read_if_present

FILE = "pip_gpu_build.json"  # payloads/extension_files.py reads it too
_FORMAT = 1


class BuildRecord(NamedTuple):
    """How a package was built, and what would build it again."""

    key: str  # of its wheel in the cache; empty where that cannot be told
    torch: str  # the version with its backend; empty if it was not built against torch
    requirement: str  # a URL, or its name and version
    editable: bool
    config_settings: list[str]
    in_place: dict[str, str]  # the paths of an editable project's libraries, by their names as in a wheel

    def to_bytes(self) -> bytes:
        """Return the content of the file."""
        return json.dumps({"format": _FORMAT, **self._asdict()}, indent=2).encode()


def read_build_record(info: Path) -> BuildRecord | None:
    """Read the record of the package with this metadata folder; None if it has none that can be read."""
    with suppress(ValueError, KeyError, TypeError):
        stored = json.loads(read_if_present(info / FILE))
        return BuildRecord(*(stored[field] for field in BuildRecord._fields))
    return None
