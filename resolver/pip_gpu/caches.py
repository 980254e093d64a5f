"""Small results that are kept between runs, as JSON files in the user's cache."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from pip_gpu.files import cache_folder, read_if_present

T = TypeVar("T")


def read_entry(path: Path, decode: Callable[[Any], T]) -> T | None:
    """Read one file. One that is missing or damaged is a miss."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        return decode(json.loads(read_if_present(path)))
    return None


def write_entry(path: Path, value: object) -> None:
    """Write one file, if the disk allows it. A part of one is a miss, so it need not be written in one step."""
    with suppress(OSError):
        path.write_text(json.dumps(value), encoding="ascii")


class JsonCache:
    """One folder of entries. Where it is switched off or cannot be written, it stays empty."""

    def __init__(self, name: str, is_off: bool) -> None:
        self._folder = None if is_off else cache_folder(name)

    def get(self, key: object, decode: Callable[[Any], T], group: str = "") -> T | None:
        """Read the entry for a key. None is the key of what cannot be cached."""
        path = self._path(key, group)
        return read_entry(path, decode) if path else None

    def put(self, key: object, value: object, group: str = "") -> None:
        """Write it. Those of one `group` can be listed together."""
        if path := self._path(key, group):
            write_entry(path, value)

    def in_group(self, group: str, decode: Callable[[Any], T | None]) -> Iterator[T]:
        """Read all entries of a group."""
        paths = self._folder.glob(f"{group}_*.json") if self._folder else ()
        return filter(None, (read_entry(path, decode) for path in paths))

    def _path(self, key: object, group: str) -> Path | None:
        if not self._folder or key is None:
            return None
        name = hashlib.sha256(repr(key).encode()).hexdigest()
        return self._folder / (f"{group}_{name}.json" if group else f"{name}.json")
