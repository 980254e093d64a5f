"""PyTorch's own index, which has a page for each backend and project, and keeps the files on a second host."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from pip_gpu.errors import NetworkError, PipGpuError
from pip_gpu.index.cutoff import UndatedFiles
from pip_gpu.index.http import body, local_path
from pip_gpu.index.listings import File, Index
from pip_gpu.reporter import Reporter

TIME_LIMIT = 5  # seconds for a page, with no retry
_MAX_FRONT_PAGE = 16 << 20


class TorchIndex:
    """If it does not answer, that is said once, and from then on it counts as empty."""

    def __init__(self, root: str | None, index: Index, reporter: Reporter) -> None:
        """`root` is None where it is switched off. `index` will download the files, so it learns any login."""
        self.root = root
        self._reporter = reporter
        self._failure = ""
        self._refusal = ""  # the status of the last page that was missing
        self._has_served = False  # a page, and one of its files
        self._pages = Index(replace(index.sources, timeout=min(index.sources.timeout, TIME_LIMIT), retries=0))
        index.http.remember_login(root or "")

    @property
    def in_use(self) -> bool:
        """Whether it is switched on, and has not failed."""
        return bool(self.root) and not self._failure

    @property
    def warning(self) -> str:
        """Empty unless it has failed. It answers 403 for a page that it lacks, and so does a firewall for all."""
        if self._refusal and not self._has_served and self._front_page is None and not self._failure:
            return f"PyTorch's index answered {self._refusal} for every page, so only the other sources count."
        return self._failure

    def files(self, project: str, backend: str) -> list[File]:
        """Return a project's files on the page of one backend."""
        if not self.in_use:
            return []
        location = f"{self.root}/{backend}/{project}/"
        try:
            files = self._pages.files_at(location, project)
            self._refusal = self._pages.page(location, project).refusal or self._refusal
            if files and not self._has_served:
                self._try_file_host(files)
                self._has_served = True
            return files
        except (NetworkError, UndatedFiles) as error:
            self._give_up(error)
            return []

    def _try_file_host(self, files: Sequence[File]) -> None:
        """Raises NetworkError if neither the last file nor the first can be had."""
        try:
            self._ask_for(files[-1])
        except NetworkError:
            self._ask_for(files[0])

    def _ask_for(self, file: File) -> None:
        if not local_path(file.url):
            self._pages.http.get(file.url, {"Range": "bytes=0-0"}, accept=(416, 501)).close()

    @cached_property
    def cuda_backends(self) -> list[str]:
        """The CUDA backends on its front page, such as cu126."""
        if self.root and (folder := local_path(self.root)):
            return [path.name for path in folder.glob("cu[0-9]*")]
        return re.findall(r"""href=["'](?:[^"']*/)?(cu[0-9]{3})/?["']""", self._front_page or "")

    @cached_property
    def _front_page(self) -> str | None:
        if not self.in_use:
            return None
        try:
            response = self._pages.http.get(f"{self.root}/", accept=(403, 404))
            page = body(response, _MAX_FRONT_PAGE).decode("utf-8", "replace")
        except NetworkError as error:
            self._give_up(error)
            return None
        return page if response.ok else None

    def _give_up(self, error: PipGpuError) -> None:
        self._failure = f"PyTorch's index did not answer, so only the other sources count. {error.message}"
        self._reporter.note(self._failure)
