"""Prebuilt extensions that the main index lacks: on their publishers' own pages, and on indexes that the user names."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import urlsplit

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import NetworkError
from pip_gpu.index.cutoff import UndatedFiles
from pip_gpu.index.listings import File, Index
from pip_gpu.index.torch_index import TIME_LIMIT
from pip_gpu.reporter import Reporter


class ExtensionSources:
    """The resolver never sees these, so each serves only the packages that it is asked about.

    A source that does not answer is said to once, and from then on counts as empty.
    """

    def __init__(self, indexes: Sequence[str], use_publishers: bool, index: Index, reporter: Reporter) -> None:
        """`index` will download the files, so it learns any login."""
        self.indexes, self.use_publishers = indexes, use_publishers
        self.warnings: list[str] = []
        self._index, self._reporter = index, reporter
        self._impatient = Index(replace(index.sources, timeout=min(index.sources.timeout, TIME_LIMIT), retries=0))
        self._down: set[str] = set()
        for root in indexes:
            index.http.remember_login(root)

    def on_named_indexes(self, project: str) -> list[File]:
        """Return a project's wheels on each --extension-index, which may also be a plain page of links or a folder."""
        files = []
        for root in self.indexes:
            is_page = root.endswith((".html", ".htm"))
            own_page = [] if is_page else self._wheels(self._index, f"{root.rstrip('/')}/{project}/", project, root)
            files += own_page or self._wheels(self._index, root, project, root)
        return files

    def on_page(self, url: str, project: str) -> list[File]:
        """Return a project's wheels on a page of its publisher's."""
        parts = urlsplit(url)
        source = f"{parts.scheme}://{parts.netloc}"
        return self._wheels(self._impatient, url, project, source) if self.use_publishers else []

    def _wheels(self, index: Index, url: str, project: str, source: str) -> list[File]:
        if source in self._down:
            return []
        try:
            return [file for file in index.files_among_links(url, project) if file.tags]
        except (NetworkError, UndatedFiles) as error:
            self._down.add(source)
            self.warnings.append(
                f"{strip_credentials(source)} did not answer, so its wheels do not count. {error.message}"
            )
            self._reporter.detail(self.warnings[-1])
            return []
