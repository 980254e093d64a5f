"""One page of links: an index's page for a project, a find-links page, or a folder."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from html.parser import HTMLParser
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urljoin

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import NetworkError
from pip_gpu.files import read_if_present
from pip_gpu.index.http import Http, body, local_path

_MAX_PAGE_BYTES = 64 << 20
_ACCEPT = "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.1, text/html;q=0.01"
_WHEEL = re.compile(r"([^-/\\]+)-([^-/\\]+)-[^/\\]+\.whl")
_SOURCE_ARCHIVE = re.compile(r"([^/\\]+)-([^-/\\]+)\.(?:tar\.gz|zip)")
_HASH = re.compile(r"(?:^|&)(md5|sha1|sha224|sha256|sha384|sha512)=([^&]+)")

Entry = Mapping[str, Any]  # a file on a page, in the form of PEP 691


class Page:
    """Pages have thousands of files, so only their names and versions are looked at until a release is asked for."""

    def __init__(self, url: str, entries: Sequence[Entry], refusal: str = "") -> None:
        """`refusal` is the status of a page that is missing, as in `403 Forbidden`."""
        self.url, self.refusal = url, refusal
        self.index = ""  # the root of the index that it is a project's page of, if it is one
        self._projects: dict[str, dict[str, list[Entry]]] = {}
        self._releases: dict[str, dict[Version, list[Entry]]] = {}
        canonical = cache(canonicalize_name)
        for entry in entries:
            if match := _WHEEL.fullmatch(entry["filename"]) or _SOURCE_ARCHIVE.fullmatch(entry["filename"]):
                versions = self._projects.setdefault(canonical(match[1]), {})
                versions.setdefault(match[2], []).append(entry)

    def releases(self, project: str) -> dict[Version, list[Entry]]:
        """Return a project's entries, by version."""
        if project not in self._releases:
            self._releases[project] = self._by_version(project)
        return self._releases[project]

    def _by_version(self, project: str) -> dict[Version, list[Entry]]:
        found: dict[Version, list[Entry]] = {}
        for version, entries in self._projects.get(project, {}).items():
            try:
                found.setdefault(Version(version), []).extend(entries)
            except ValueError:
                continue
        return found


def not_an_index(url: str, why: str) -> NetworkError:
    """Return the error for a page that is something else."""
    return NetworkError(f"{strip_credentials(url)} is not a package index page ({why}).")


def entry_at(url: str) -> Entry:
    """Tell what a link alone tells of its file."""
    address, _, fragment = url.partition("#")
    filename = unquote(address.partition("?")[0].rpartition("/")[2])
    return {"filename": filename, "url": address, "hashes": dict(_HASH.findall(fragment))}


def upload_day(entry: Entry) -> date | None:
    """Return the day on which a file was uploaded, if its page tells."""
    try:
        return date.fromisoformat(str(entry.get("upload-time"))[:10])
    except ValueError:
        return None


def is_download(location: str) -> bool:
    """Tell whether a URL or a path names a distribution, and not a page or a folder."""
    return re.split(r"[?#]", location)[0].endswith((".whl", ".zip", ".tar.gz", ".tar.bz2", ".tgz", ".egg"))


def read_page(location: str, project: str, http: Http) -> Page:
    """`project` is the one that an index's page is for; it is empty for find-links. A missing page is an empty one."""
    if path := local_path(location):
        return _local_page(path)
    if is_download(location):
        return Page(location, [entry_at(location)])
    response = http.get(location, {"Accept": _ACCEPT}, accept=(403, 404))  # object stores answer 403
    text = body(response, _MAX_PAGE_BYTES).decode("utf-8", "replace")
    if not response.ok:
        return Page(response.url, [], f"{response.status_code} {response.reason}")
    if "json" in response.headers.get("Content-Type", ""):
        return Page(response.url, _json_entries(text, location))
    links = _Links(text, location)
    if not any(is_download(entry["url"]) for entry in links.entries) and _is_portal(text, project):
        raise not_an_index(location, "it lists no files, and may be the login page of a proxy or a network")
    return Page(urljoin(response.url, links.base), links.entries)


def _is_portal(html: str, project: str) -> bool:
    """Tell whether a page without files is a login page.

    An index's page for a project with no files is blank, or names the project. It never asks for a password.
    """
    if re.search(r"""(?i)type\s*=\s*["']?password""", html):
        return True
    shown = canonicalize_name(re.sub(r"<[^<>]*>", " ", html)).strip()
    return bool(project and shown and project not in shown)


def _local_page(path: Path) -> Page:
    path = path.expanduser().absolute()
    page = path if path.suffix in (".html", ".htm") else path / "index.html"
    entries = _Links(read_if_present(page), str(page)).entries
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in files:
        if file.is_file():
            entries.append({"filename": file.name, "url": file.as_uri(), "hashes": {}, "size": file.stat().st_size})
    return Page(page.as_uri(), entries)


def _json_entries(text: str, location: str) -> list[Entry]:
    try:
        return [entry for entry in json.loads(text)["files"] if isinstance(entry["filename"], str)]
    except (ValueError, KeyError, TypeError) as error:
        raise not_an_index(location, repr(error)) from None


class _Links(HTMLParser):
    """The links of any web page, with the attributes that PEP 503 and its successors give them."""

    def __init__(self, html: str, location: str) -> None:
        super().__init__()
        self.entries: list[Entry] = []
        self.base = ""
        try:
            self.feed(html)
        except AssertionError as error:  # how the parser reports some malformed declarations
            raise not_an_index(location, repr(error)) from None

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = dict(attrs)
        if not (url := given.get("href")):
            return
        if tag == "base":
            self.base = self.base or url
        elif tag == "a":
            facts = {
                "requires-python": given.get("data-requires-python"),
                "upload-time": given.get("data-upload-time"),
                "yanked": "data-yanked" in given,
                "core-metadata": "data-core-metadata" in given or "data-dist-info-metadata" in given,
            }
            self.entries.append({**entry_at(url), **facts})
