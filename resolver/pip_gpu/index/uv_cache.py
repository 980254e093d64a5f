"""Which wheels uv has fetched for us. Its cache's layout is its own affair, so we keep notes beside ours."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu.credentials import strip_credentials
from pip_gpu.files import cache_folder, read_if_present
from pip_gpu.index.listings import File
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import uses_uv_cache, uv_cache_folder


class UvCache:
    """A note that has outlived its wheel does no harm: uv then fetches the wheel again."""

    def __init__(self, sources: Sources, scratch: Path) -> None:
        self._notes = cache_folder("in-uv") if uses_uv_cache(sources) else None
        self._folder = uv_cache_folder() if self._notes else scratch

    @property
    def disk(self) -> Path:
        """A folder on the disk that uv unpacks to."""
        return next(filter(Path.exists, (self._folder, *self._folder.parents)))

    def _identity(self) -> str:
        """It changes when the cache is cleaned."""
        with suppress(OSError):
            return f"{self._folder} {os.stat(self._folder / 'CACHEDIR.TAG').st_mtime_ns}"
        return ""

    def note(self, file: File, fingerprint: str) -> None:
        """uv has this wheel now, and `fingerprint` is that of its content."""
        url, index = strip_credentials(file.url), strip_credentials(file.index)
        facts = {"filename": file.filename, "url": url, "sha256": file.sha256, "size": file.size, "index": index}
        if self._notes:
            with suppress(OSError):
                self._path(file).write_text(json.dumps([self._identity(), fingerprint, facts]), encoding="utf-8")

    def has(self, file: File) -> bool:
        """Whether a file needs no download."""
        return bool(self._notes and self._read(self._path(file)))

    def wheels_of(self, project: str) -> Iterator[tuple[File, str]]:
        """Each with its fingerprint."""
        return filter(None, map(self._read, self._notes.glob(f"{project}_*.json") if self._notes else ()))

    def _path(self, file: File) -> Path:
        assert self._notes
        return self._notes / f"{file.project}_{''.join(filter(str.isalnum, file.sha256 or ''))[:32]}.json"

    def _read(self, path: Path) -> tuple[File, str] | None:
        with suppress(ValueError, TypeError):
            identity, fingerprint, facts = json.loads(read_if_present(path))
            file = File.named(**facts)
            return (file, fingerprint) if file and identity == self._identity() else None
        return None
