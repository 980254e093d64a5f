"""A source package as far as reading tells: its files, its build scripts and its metadata."""

from __future__ import annotations

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from packaging.version import Version

from pip_gpu.building.scripts import Scripts, read_scripts
from pip_gpu.building.static_metadata import Declared, declared_by
from pip_gpu.building.trees import Archive, Folder, Repository, Tree
from pip_gpu.caches import JsonCache
from pip_gpu.errors import PipGpuError
from pip_gpu.fetching.downloading import open_downloads
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import File, Index, file_at
from pip_gpu.index.pages import entry_at

_CACHE = "sources-2"  # a new number for each change in what reading finds


class SourcePackage:
    """What is read of an archive or a commit is cached, so that it need not be fetched again."""

    def __init__(self, tree: Tree, cache: JsonCache) -> None:
        self.tree, self._cache = tree, cache

    @property
    def scripts(self) -> Scripts:
        """What its build takes."""
        return self._reading[0]

    @property
    def declared(self) -> Declared:
        """What it says of itself."""
        return self._reading[1]

    @cached_property
    def is_readable(self) -> bool:
        """Whether it can be fetched and unpacked, and its pyproject.toml is valid."""
        with suppress(PipGpuError, OSError):
            return bool(self._reading)
        return False

    @cached_property
    def _reading(self) -> tuple[Scripts, Declared]:
        tree = self.tree
        key = None if isinstance(tree, Folder) else (tree.identity(), tree.subdirectory)
        if cached := self._cache.get(key, lambda stored: (Scripts(*stored[0]), Declared(*stored[1]))):
            return cached
        reading = read_scripts(tree.project), declared_by(tree.project, is_release=isinstance(tree, Archive))
        self._cache.put(key, reading)
        return reading


class SourcePackages:
    """Opens each source package once."""

    def __init__(self, index: Index, scratch: Path) -> None:
        self._index, self._scratch = index, scratch
        self._opened: dict[str, SourcePackage] = {}

    @cached_property
    def _downloads(self) -> Downloads:
        """Where their archives are fetched to."""
        return open_downloads(self._index, self._scratch)

    def release(self, file: File) -> SourcePackage:
        """Return a source archive from an index."""
        return self._open(file.url, Archive(file, self._downloads, self._scratch))

    def at(self, url: str) -> SourcePackage | None:
        """Tell what a requirement names by its URL; None for a wheel, and for version control other than git."""
        entry, scheme = entry_at(url), urlsplit(url).scheme
        if scheme.startswith("git+"):
            return self._open(url, Repository(url, self._scratch))
        if scheme not in ("file", "http", "https") or entry["filename"].endswith(".whl"):
            return None
        if (path := local_path(entry["url"])) and path.is_dir():
            return self._open(url, Folder(url, path))
        unnamed = File(
            "", Version("0"), entry["filename"] or "source", entry["url"], sha256=entry["hashes"].get("sha256")
        )
        return self._open(f"@ {url}", Archive(file_at(url) or unnamed, self._downloads, self._scratch, url))

    def _open(self, key: str, tree: Tree) -> SourcePackage:
        cache = JsonCache(_CACHE, self._index.sources.no_cache)
        return self._opened.setdefault(key, SourcePackage(tree, cache))
