"""The files that indexes and find-links locations offer for a project."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from mousebender import simple
from packaging.tags import Tag
from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from pip_gpu.index.http import Http
from pip_gpu.index.pages import Entry, Page, not_an_index, read_page
from pip_gpu.index.pip_config import default_index_url
from pip_gpu.index.sources import Sources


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
    other_hash: str | None = None  # as in md5:…, where its link gives that and no SHA-256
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


def usable(files: Iterable[File], ranks: Mapping[Tag, int]) -> list[File]:
    """The files that a target can install, best first: wheels as an installer ranks them, then source archives.

    `ranks` numbers the target's tags, best first.
    """

    def rank(file: File) -> int:
        return min((ranks[tag] for tag in file.tags if tag in ranks), default=len(ranks))

    fitting = [file for file in files if not file.tags or rank(file) < len(ranks)]
    return sorted(fitting, key=lambda file: (-rank(file), file.build), reverse=True)


def best_wheel(files: Iterable[File], ranks: Mapping[Tag, int]) -> File | None:
    """The wheel that an installer would take."""
    return next((file for file in usable(files, ranks) if file.tags), None)


def file_at(url: str) -> File | None:
    """The wheel or source archive that a URL names, with the hash in its fragment."""
    address, fragment = urldefrag(url)
    digest = re.search(r"sha256=([0-9a-f]+)", fragment)
    return File.named(unquote(address.partition("?")[0].rpartition("/")[2]), address, sha256=digest and digest[1])


class Index:
    """Every configured source, merged as pip merges them. Each page is read once."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self.http = Http(sources)
        self._pages: dict[str, Page] = {}

    def versions(self, project: str) -> set[Version]:
        """The versions that have a file in any source, for any target."""
        return {version for page in self._pages_of(project) for version in page.releases(project)}

    def files(self, project: str, version: Version | None = None) -> list[File]:
        """A project's files in all sources; with `version`, those of that release."""
        return [file for page in self._pages_of(project) for file in _files(page, project, version)]

    def files_at(self, location: str, project: str) -> list[File]:
        """The files on one project's page, which need not be among the sources."""
        return _files(self._page(location, project), project, None)

    def files_among_links(self, location: str, project: str) -> list[File]:
        """A project's files on any page of links, or in a folder."""
        return _files(self._page(location, ""), project, None)

    def linked_files(self, project: str) -> list[File]:
        """A project's files in the find-links locations alone."""
        return [file for location in self.sources.find_links for file in self.files_among_links(location, project)]

    def _pages_of(self, project: str) -> list[Page]:
        sources = self.sources
        roots = () if sources.no_index else (sources.index_url or default_index_url(), *sources.extra_index_urls)
        links = [self._page(location, "") for location in sources.find_links]
        return links + [self._page(simple.create_project_url(root, project), project) for root in roots]

    def _page(self, location: str, project: str) -> Page:
        if location not in self._pages:
            self._pages[location] = read_page(location, project, self.http)
        return self._pages[location]


def _files(page: Page, project: str, version: Version | None) -> list[File]:
    releases = page.releases(project)
    entries = releases.get(version, []) if version else [entry for listed in releases.values() for entry in listed]
    try:
        files = [_file(entry, page.url) for entry in entries]
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise not_an_index(page.url, repr(error)) from None
    return [file for file in files if file]


def _file(entry: Entry, base: str) -> File | None:
    return File.named(
        entry["filename"],
        urljoin(base, entry["url"]),
        sha256=entry["hashes"].get("sha256"),
        size=entry.get("size"),
        requires_python=entry.get("requires-python"),
        yanked=bool(entry.get("yanked")),
        has_metadata=bool(entry.get("core-metadata") or entry.get("dist-info-metadata")),
    )
