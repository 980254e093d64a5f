"""PyTorch's own index, which has a page for each backend and project."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property

from pip_gpu.errors import NetworkError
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
        self.warning = ""  # set when it has failed
        self._reporter = reporter
        self._pages = Index(replace(index.sources, timeout=min(index.sources.timeout, TIME_LIMIT), retries=0))
        index.http.remember_login(root or "")

    @property
    def in_use(self) -> bool:
        """Whether it is switched on, and has not failed."""
        return bool(self.root) and not self.warning

    def files(self, project: str, backend: str) -> list[File]:
        """A project's files on the page of one backend."""
        try:
            return self._pages.files_at(f"{self.root}/{backend}/{project}/", project) if self.in_use else []
        except NetworkError as error:
            self._give_up(error)
            return []

    @cached_property
    def cuda_backends(self) -> list[str]:
        """The CUDA backends on its front page, such as cu126."""
        if not self.root or not self.in_use:
            return []
        if folder := local_path(self.root):
            return [path.name for path in folder.glob("cu[0-9]*")]
        try:
            page = body(self._pages.http.get(f"{self.root}/", accept=(403, 404)), _MAX_FRONT_PAGE)
        except NetworkError as error:
            self._give_up(error)
            return []
        return re.findall(r"""href=["'](?:[^"']*/)?(cu[0-9]{3})/?["']""", page.decode("utf-8", "replace"))

    def _give_up(self, error: NetworkError) -> None:
        self.warning = f"PyTorch's index did not answer, so only the other sources count. {error.message}"
        self._reporter.note(self.warning)
