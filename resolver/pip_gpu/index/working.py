"""The user's sources in a form that uv can work with. It stops at much that pip only warns of."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pip_gpu.index.downloads import Downloads
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import Index, file_at
from pip_gpu.index.pages import is_download
from pip_gpu.index.sources import Sources
from pip_gpu.inputs.indexes import project_page


class WorkingSources:
    """Leaves out the sources that are down, and puts each single file that --find-links names into a folder."""

    def __init__(self, index: Index, scratch: Path) -> None:
        self.index, self._scratch = index, scratch
        self._folders: dict[str, str] = {}
        self._is_tried = False

    def now(self, project: str = "") -> Sources:
        """As far as is known now. The first call asks each secondary source for a `project` that is wanted anyway."""
        index, sources = self.index, self.index.sources
        if not self._is_tried:
            index.try_secondary_sources(project or "pip")
            self._is_tried = True
        extras = [url for url in index.extras if url not in index.down]
        links = tuple(self._as_folder(location) for location in sources.find_links if location not in index.down)
        if index.down and index.main in index.down:
            sources = replace(sources, index_url=extras.pop(0)) if extras else replace(sources, no_index=True)
        return replace(sources, extra_index_urls=tuple(extras), find_links=(*links, *self._routed_pages()))

    def _routed_pages(self) -> Iterator[str]:
        """List the pages of the routed projects that uv would not read anyway."""
        index = self.index
        index.map(index.versions, list(index.routed_pages))
        for project, pages in index.routed_pages.items():
            usual = [project_page(url, project) for url in (index.main, *index.extras)]
            is_hidden = index.sources.first_wins  # by an earlier index that has the name
            yield from (page for page in pages if (is_hidden or page not in usual) and index.files_at(page, project))

    def exclusions(self) -> list[str]:
        """Return the constraints that hold each project with an index of its own to the releases there."""
        index = self.index
        names = list(index.routed_pages)
        namesakes = zip(names, index.map(index.namesakes, names))
        return [f"{name}!={version}" for name, versions in namesakes for version in sorted(versions)]

    def _as_folder(self, location: str) -> str:
        if is_download(location) and location not in self._folders:
            self._folders[location] = str(self._fetched(location))
        return self._folders.get(location, location)

    def _fetched(self, location: str) -> Path:
        """Return a folder that holds nothing else that could be installed."""
        path, file = local_path(location), file_at(location)
        if file and not path:
            downloads = Downloads(self.index.http, self._scratch, self._scratch)
            downloads.fetch_all([file], {}, lambda done: None)
            return downloads.path(file).parent
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        if path and path.is_file():
            shutil.copy(path, folder)
        return folder
