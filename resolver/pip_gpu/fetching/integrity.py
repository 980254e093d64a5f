"""Checking staged files against their wheels' RECORDs.

uv links files out of its cache and does not look at them. A cleaner may have purged some there, and an edit in any
environment reaches the cache through its link.
"""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.records import has_hash, record_rows
from pip_gpu.files import cache_folder, digest, read_if_present

_LARGE = 1 << 20  # bytes. Such a file is hashed once, and from then on known by its size and time
_PARALLEL = 4


class _Entry(NamedTuple):
    package: str
    path: str
    recorded: str  # its hash
    size: int  # 0 where it is not stated


class IntegrityCheck:
    """Make it before the installer starts, in a folder on the disk that the files are staged on."""

    def __init__(self, folder: Path, thorough: bool) -> None:
        """If `thorough`, no file from the cache is known by its time."""
        self._start = folder.stat().st_mtime  # by that disk's clock
        self._thorough, self._stamps = thorough, cache_folder("checked")

    def damaged(self, packages: Collection[Distribution]) -> set[str]:
        """Name the packages that lack a file, or have one with other content."""
        entries = [entry for dist in packages for entry in _entries(dist)]
        large = [entry for entry in entries if entry.size >= _LARGE]
        with ThreadPoolExecutor(_PARALLEL) as pool:
            verdicts = pool.map(self._is_whole, large)
            whole = {entry.path for entry in entries if entry.size < _LARGE and self._is_whole(entry)}
            whole |= {entry.path for entry in compress(large, verdicts)}
        # Where two wheels have one path, the file is whole if it is that of either.
        return {entry.package for entry in entries if entry.path not in whole}

    def learn_from(self, packages: Collection[Distribution]) -> None:
        """Note where the RECORD of a freshly unpacked wheel is itself wrong, as that of Debian's pip is."""
        for entry in (entry for dist in packages for entry in _entries(dist)):
            if not _matches(entry):
                self._stamp(entry, _content_of(entry))

    def _is_whole(self, entry: _Entry) -> bool:
        try:
            status = os.stat(entry.path)
        except OSError:
            return self._has_stamp(entry, _content_of(entry))
        is_linked = status.st_nlink > 1
        is_just_unpacked = is_linked and self._start < status.st_mtime <= time.time()
        has_its_own_time = is_linked or status.st_mtime < self._start  # a copy gets a new one each time
        if entry.size < _LARGE or not has_its_own_time:
            return self._has_its_content(entry, is_just_unpacked)
        moment = f"{status.st_size} {status.st_mtime_ns}"
        if is_just_unpacked or (not self._thorough and self._has_stamp(entry, moment)) or self._has_its_content(entry):
            self._stamp(entry, moment)
            return True
        return False

    def _has_its_content(self, entry: _Entry, is_just_unpacked: bool = False) -> bool:
        if _matches(entry):
            return True
        if is_just_unpacked:
            self._stamp(entry, _content_of(entry))
        return is_just_unpacked or self._has_stamp(entry, _content_of(entry))

    def _stamp(self, entry: _Entry, state: str) -> None:
        """Note that a file in this state is right for its line of the RECORD."""
        if self._stamps:
            with suppress(OSError):
                (self._stamps / _name_of_stamp(entry, state)).touch()

    def _has_stamp(self, entry: _Entry, state: str) -> bool:
        return bool(self._stamps and (self._stamps / _name_of_stamp(entry, state)).exists())


def _name_of_stamp(entry: _Entry, state: str) -> str:
    return hashlib.sha256(
        ascii((entry.package, os.path.basename(entry.path), entry.recorded, state)).encode()
    ).hexdigest()


def _matches(entry: _Entry) -> bool:
    with suppress(OSError):
        if entry.recorded:
            return has_hash(entry.path, entry.recorded)
        return entry.size in (0, os.path.getsize(entry.path))
    return False


def _content_of(entry: _Entry) -> str:
    return digest(entry.path, "sha256") if os.path.isfile(entry.path) else "absent"


def _entries(dist: Distribution) -> Iterator[_Entry]:
    root = str(dist.root)
    for name, recorded, size in record_rows(read_if_present(dist.info / "RECORD")):
        yield _Entry(dist.name, f"{root}/{name}", recorded, int(size) if size.isdecimal() else 0)
