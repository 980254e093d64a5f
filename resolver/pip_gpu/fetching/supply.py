"""Getting the files of a change onto this disk: through uv where it can do it, and else by our own downloads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.environment.transaction import check_room
from pip_gpu.fetching.downloading import download_size, fetch, open_downloads
from pip_gpu.fetching.staging import Staging
from pip_gpu.files import human_size
from pip_gpu.index.listings import File, Index
from pip_gpu.reporter import Reporter

Hashes = Mapping[str, Sequence[str]]  # those that the user allows, by project


class Supply:
    """Some files, none of which has been fetched yet."""

    def __init__(
        self,
        files: Sequence[File],
        hashes: Hashes,
        index: Index,
        staging: Staging | None,
        scratch: Path,
        reporter: Reporter,
    ) -> None:
        """Asks the sources for the sizes. Without `staging`, as for pip, every file is a download of our own."""
        self._hashes, self._staging, self._reporter = hashes, staging, reporter
        self._downloads = open_downloads(index, scratch)
        cached = [file for file in files if staging and self._suits_uv(file) and staging.cache.has(file)]
        with reporter.step("Finding the files"):
            wanted = self._downloads.sized([file for file in files if file not in cached])
        self._for_uv = [*cached, *filter(self._suits_uv, wanted)]
        self._for_us = [file for file in wanted if file not in self._for_uv]
        self._size_for_uv = sum(file.size or 0 for file in self._for_uv[len(cached) :])
        self.download_size = self._size_for_uv + download_size(self._for_us, self._downloads)

    def _suits_uv(self, file: File) -> bool:
        """A remote wheel that we do not have already, and whose SHA-256 is all that there is to check."""
        allowed = self._hashes.get(file.project)
        is_settled = file.sha256 and (not allowed or f"sha256:{file.sha256}" in allowed)
        return bool(self._staging and file.tags and is_settled and not self._downloads.is_here(file))

    def obtain(self, distrust: bool = False) -> tuple[list[PreparedPackage], dict[File, Path]]:
        """The packages that uv has staged, and where the other files are.

        If uv fails we fetch its files too. That goes on where a download broke off, and names what is wrong.
        With `distrust`, we do so also where files in uv's cache have been edited.
        """
        staged = self._stage(self._staging, distrust) if self._staging and self._for_uv else []
        files = [*self._for_us, *(self._for_uv if staged is None else ())]
        return staged or [], dict(zip(files, fetch(files, self._hashes, self._downloads, self._reporter)))

    def _stage(self, staging: Staging, distrust: bool) -> list[PreparedPackage] | None:
        size = self._size_for_uv
        check_room(staging.cache.disk, size, "the downloads")
        if size:
            self._reporter.note(f"Downloading {human_size(size)}")
        with self._reporter.step("Fetching the files" if size else "Preparing the packages", size or None) as advance:
            return staging.stage(self._for_uv, advance, distrust)
