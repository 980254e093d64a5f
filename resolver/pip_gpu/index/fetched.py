"""Notes on the wheels that were fetched and installed: where each came from, and a fingerprint of its content."""

from __future__ import annotations

from collections.abc import Iterator

from pip_gpu.caches import JsonCache
from pip_gpu.credentials import strip_credentials
from pip_gpu.index.listings import File


class FetchedWheels:
    """A note says nothing certain about any cache. `undo` can fetch the very file by it."""

    def __init__(self, no_cache: bool) -> None:
        self._cache = JsonCache("fetched", no_cache)

    def note(self, file: File, fingerprint: str) -> None:
        """Remember a remote wheel that has a SHA-256."""
        url, index = strip_credentials(file.url), strip_credentials(file.index)
        facts = {"filename": file.filename, "url": url, "sha256": file.sha256, "size": file.size, "index": index}
        self._cache.put(file.sha256, [fingerprint, facts], file.project)

    def has(self, file: File) -> bool:
        """Tell whether a file was fetched before."""
        return bool(self._cache.get(file.sha256, list, file.project))

    def find(self, project: str, fingerprint: str) -> Iterator[File]:
        """List a project's wheels that had this content."""
        return self._cache.in_group(project, lambda note: File.named(**note[1]) if note[0] == fingerprint else None)
