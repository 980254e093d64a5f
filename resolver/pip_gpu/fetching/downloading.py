"""Our own downloads of locked files, with a check of the room and a progress bar."""

from __future__ import annotations

import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from pip_gpu.environment.transaction import check_room
from pip_gpu.files import cache_folder, human_size
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.listings import File, Index
from pip_gpu.reporter import Reporter

_UNPACKED = 1.7  # times the download, for CUDA's libraries
_LOOK_AT_DISK = 0.2  # seconds


def open_downloads(index: Index, scratch: Path) -> Downloads:
    """Into the cache, unless there is to be none."""
    return Downloads(index.http, (None if index.sources.no_cache else cache_folder("wheels")) or scratch, scratch)


def download_size(files: Sequence[File], downloads: Downloads) -> int:
    """Return the bytes of those that are not here yet."""
    return sum(file.size or 0 for file in files if not downloads.is_here(file))


def fetch(
    files: Sequence[File], hashes: Mapping[str, Sequence[str]], downloads: Downloads, reporter: Reporter
) -> list[Path]:
    """`hashes` are those that the user allows, by project."""
    with downloading(download_size(files, downloads), downloads.cache, reporter) as advance:
        downloads.fetch_all(files, hashes, advance)
    return list(map(downloads.path, files))


def downloading(size: int, folder: Path, reporter: Reporter) -> AbstractContextManager[Callable[[int], None]]:
    """Check the room for a download, announce it, and open its progress bar."""
    check_room(folder, size, "the downloads")
    if size:
        reporter.note(f"Downloading {human_size(size)}")
    return reporter.step("Fetching the files" if size else "Checking the files", size or None)


@contextmanager
def estimated_progress(disk: Path, size: int, advance: Callable[[int], None]) -> Iterator[None]:
    """Let a bar follow the growth of a disk, since uv tells no program how far it has got."""
    start, told, done = shutil.disk_usage(disk).used, 0, threading.Event()

    def follow() -> None:
        nonlocal told
        while not done.wait(_LOOK_AT_DISK):
            estimate = int(min((shutil.disk_usage(disk).used - start) / _UNPACKED, 0.99 * size))
            advance(max(0, estimate - told))
            told = max(told, estimate)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    advance(size - told)
