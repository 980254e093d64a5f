"""The files that indexes and find-links locations offer for a project."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urljoin

from mousebender import simple
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from pip_gpu.errors import NetworkError
from pip_gpu.files import read_if_present
from pip_gpu.index.http import Http, body, local_path
from pip_gpu.index.pip_config import default_index_url
from pip_gpu.index.sources import Sources

_MAX_PAGE_BYTES = 64 << 20


@dataclass(frozen=True)
class File:
    """A wheel, or a source archive when it has no tags."""

    project: str
    version: Version
    filename: str
    url: str = field(repr=False)
    tags: frozenset[Tag] = frozenset()
    build: tuple[Any, ...] = ()
    sha256: str | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool = False
    has_metadata: bool = False  # beside it on the index, as in PEP 658

    @classmethod
    def named(cls, filename: str, url: str, **known: Any) -> File | None:
        """None for a file that is not a distribution."""
        try:
            if filename.endswith(".whl"):
                project, version, build, tags = parse_wheel_filename(filename)
                return cls(project, version, filename, url, tags, build, **known)
            project, version = parse_sdist_filename(filename)
        except ValueError:
            return None
        return cls(project, version, filename, url, **known)


def best_wheel(files: Iterable[File], ranks: Mapping[Tag, int]) -> File | None:
    """The wheel that an installer would take. `ranks` numbers the target's tags, best first."""
    usable = [(-min(ranks[tag] for tag in f.tags if tag in ranks), f) for f in files if any(t in ranks for t in f.tags)]
    return max(usable, key=lambda pair: (pair[0], pair[1].build))[1] if usable else None


Entry = Mapping[str, Any]  # a file on a page, in the form of PEP 691


class Index:
    """Every configured source, merged as pip merges them. Each page is read once."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.http = Http(sources)
        self._pages: dict[str, tuple[str, list[Entry]]] = {}

    def files(self, project: str, version: Version | None = None) -> list[File]:
        sources = self.sources
        roots = () if sources.no_index else (sources.index_url or default_index_url(), *sources.extra_index_urls)
        locations = [*sources.find_links, *(simple.create_project_url(root, project) for root in roots)]
        return [file for location in locations for file in self.files_at(location, project, version)]

    def files_at(self, location: str, project: str, version: Version | None = None) -> list[File]:
        base, entries = self._page(location)
        # Pages have thousands of files, and parsing their names is the slow part.
        hint = ".".join(map(str, version.release[:2])).removesuffix(".0") if version else ""
        start = project[:2].lower() if project[:2].isalnum() else ""
        try:
            likely = (e for e in entries if hint in e["filename"] and e["filename"].lower().startswith(start))
            files = [_file(entry, base) for entry in likely]
        except (KeyError, TypeError, AttributeError, ValueError) as error:
            raise NetworkError(f"{location} is not a package index page ({error!r}).") from None
        return [file for file in files if file and file.project == project and version in (None, file.version)]

    def _page(self, location: str) -> tuple[str, list[Entry]]:
        if location not in self._pages:
            path = local_path(location)
            self._pages[location] = self._remote_page(location) if path is None else _local_page(path)
        return self._pages[location]

    def _remote_page(self, url: str) -> tuple[str, list[Entry]]:
        # Object stores answer 403 for a page that does not exist.
        response = self.http.get(url, {"Accept": simple.ACCEPT_SUPPORTED}, accept=(403, 404))
        text = body(response, _MAX_PAGE_BYTES).decode("utf-8", "replace")
        is_json = "json" in response.headers.get("Content-Type", "")
        return response.url, _parse(text, is_json, url) if response.ok else []


def _local_page(path: Path) -> tuple[str, list[Entry]]:
    path = path.expanduser().absolute()
    page = path if path.suffix in (".html", ".htm") else path / "index.html"
    entries = _parse(read_if_present(page), False, str(page)) if page.is_file() else []
    for file in [path / name for name in sorted(os.listdir(path))] if path.is_dir() else [path]:
        if file.is_file():
            entries.append({"filename": file.name, "url": file.as_uri(), "hashes": {}, "size": file.stat().st_size})
    return page.as_uri(), entries


def _parse(text: str, is_json: bool, location: str) -> list[Entry]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", simple.APIVersionWarning)
            page = simple.parse_project_details(text, simple.ACCEPT_JSON_V1 if is_json else "text/html", "project")
        return list(page["files"])
    except (ValueError, KeyError, TypeError, AssertionError, simple.UnsupportedAPIVersion) as error:
        raise NetworkError(f"{location} is not a package index page ({error!r}).") from None


def _file(entry: Entry, base: str) -> File | None:
    if "/" in entry["filename"] or "\\" in entry["filename"]:
        return None
    return File.named(
        entry["filename"],
        urljoin(base, entry["url"]),
        sha256=entry["hashes"].get("sha256"),
        size=entry.get("size"),
        requires_python=entry.get("requires-python"),
        yanked=bool(entry.get("yanked")),
        has_metadata=bool(entry.get("core-metadata") or entry.get("dist-info-metadata")),
    )
