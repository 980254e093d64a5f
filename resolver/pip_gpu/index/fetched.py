"""Notes on the wheels that were fetched and installed: where each came from, and a fingerprint of its content."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu.credentials import strip_credentials
from pip_gpu.files import cache_folder, read_if_present
from pip_gpu.index.listings import File


class FetchedWheels:
    """A note says nothing certain about any cache. `undo` can fetch the very file by it."""

    def __init__(self, no_cache: bool) -> None:
        self._folder = None if no_cache else cache_folder("fetched")

    def note(self, file: File, fingerprint: str) -> None:
        """Remember a remote wheel that has a SHA-256."""
        url, index = strip_credentials(file.url), strip_credentials(file.index)
        facts = {"filename": file.filename, "url": url, "sha256": file.sha256, "size": file.size, "index": index}
        if self._folder:
            with suppress(OSError):
                (self._folder / _name(file)).write_text(json.dumps([fingerprint, facts]), encoding="utf-8")

    def has(self, file: File) -> bool:
        """Tell whether a file was fetched before."""
        return bool(self._folder and (self._folder / _name(file)).exists())

    def find(self, project: str, fingerprint: str) -> Iterator[File]:
        """List a project's wheels that had this content."""
        for path in self._folder.glob(f"{project}_*.json") if self._folder else ():
            yield from _read(path, fingerprint)


def _name(file: File) -> str:
    return f"{file.project}_{''.join(filter(str.isalnum, file.sha256 or ''))[:32]}.json"


def _read(path: Path, wanted: str) -> Iterator[File]:
    with suppress(ValueError, TypeError):  # a damaged note is none
        fingerprint, facts = json.loads(read_if_present(path))
        if fingerprint == wanted and (file := File.named(**facts)):
            yield file
