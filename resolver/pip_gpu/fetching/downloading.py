"""Our own downloads of locked files, with a check of the room and a progress bar."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pip_gpu.environment.transaction import check_room
from pip_gpu.files import cache_folder, human_size
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.listings import File, Index
from pip_gpu.reporter import Reporter


def open_downloads(index: Index, scratch: Path) -> Downloads:
    """Into the cache, unless there is to be none."""
    return Downloads(index.http, (None if index.sources.no_cache else cache_folder("wheels")) or scratch, scratch)


def download_size(files: Sequence[File], downloads: Downloads) -> int:
    """The bytes of those that are not here yet."""
    return sum(file.size or 0 for file in files if not downloads.is_here(file))


def fetch(
    files: Sequence[File], hashes: Mapping[str, Sequence[str]], downloads: Downloads, reporter: Reporter
) -> list[Path]:
    """`hashes` are those that the user allows, by project."""
    size = download_size(files, downloads)
    check_room(downloads.cache, size, "the downloads")
    if size:
        reporter.note(f"Downloading {human_size(size)}")
    with reporter.step("Fetching the files" if size else "Checking the files", size or None) as advance:
        downloads.fetch_all(files, hashes, advance)
    return list(map(downloads.path, files))
