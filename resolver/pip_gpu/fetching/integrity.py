"""Checking staged files against their wheels' RECORDs.

uv links files out of its cache and does not look at them. A cleaner may have purged some there, and an edit in any
environment reaches the cache through its link.
"""

from __future__ import annotations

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
from pip_gpu.files import cache_folder, read_if_present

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
        """If `thorough`, no file from the cache is taken on trust."""
        self._start = folder.stat().st_mtime  # by that disk's clock
        self._stamps = None if thorough else cache_folder("checked")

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

    def _is_whole(self, entry: _Entry) -> bool:
        _, path, recorded, size = entry
        try:
            status = os.stat(path)
        except OSError:
            return False
        is_linked = status.st_nlink > 1
        is_just_unpacked = is_linked and self._start < status.st_mtime <= time.time()
        if not is_just_unpacked and size and size != status.st_size:
            return False
        has_its_own_time = is_linked or status.st_mtime < self._start  # a copy gets a new one each time
        if not (self._stamps and recorded and has_its_own_time and size >= _LARGE):
            return is_just_unpacked or has_hash(path, recorded)
        stamp = self._stamps / f"{''.join(filter(str.isalnum, recorded))[:50]}-{status.st_mtime_ns}"
        if not stamp.exists():
            if not is_just_unpacked and not has_hash(path, recorded):
                return False
            with suppress(OSError):
                stamp.touch()
        return True


def _entries(dist: Distribution) -> Iterator[_Entry]:
    root = str(dist.root)
    for name, recorded, size in record_rows(read_if_present(dist.info / "RECORD")):
        yield _Entry(dist.name, f"{root}/{name}", recorded, int(size) if size.isdecimal() else 0)
