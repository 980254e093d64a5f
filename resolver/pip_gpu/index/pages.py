"""One page of links: an index's page for a project, a find-links page, or a folder."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mousebender import simple
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pip_gpu.errors import NetworkError, strip_credentials
from pip_gpu.files import read_if_present
from pip_gpu.index.http import Http, body, local_path

_MAX_PAGE_BYTES = 64 << 20
_WHEEL = re.compile(r"([^-/\\]+)-([^-/\\]+)-[^/\\]+\.whl")
_SOURCE_ARCHIVE = re.compile(r"([^/\\]+)-([^-/\\]+)\.(?:tar\.gz|zip)")

Entry = Mapping[str, Any]  # a file on a page, in the form of PEP 691


class Page:
    """Pages have thousands of files, so only their names and versions are looked at until a release is asked for."""

    def __init__(self, url: str, entries: Sequence[Entry]) -> None:
        self.url = url
        self._projects: dict[str, dict[str, list[Entry]]] = {}
        for entry in entries:
            if match := _WHEEL.fullmatch(entry["filename"]) or _SOURCE_ARCHIVE.fullmatch(entry["filename"]):
                versions = self._projects.setdefault(canonicalize_name(match[1]), {})
                versions.setdefault(match[2], []).append(entry)

    def releases(self, project: str) -> dict[Version, list[Entry]]:
        """A project's entries, by version."""
        found: dict[Version, list[Entry]] = {}
        for version, entries in self._projects.get(project, {}).items():
            try:
                found.setdefault(Version(version), []).extend(entries)
            except InvalidVersion:
                continue
        return found


def not_an_index(url: str, why: str) -> NetworkError:
    """The error for a page that is something else."""
    return NetworkError(f"{strip_credentials(url)} is not a package index page ({why}).")


def read_page(location: str, project: str, http: Http) -> Page:
    """`project` is the one that an index's page is for; it is empty for find-links. A missing page is an empty one."""
    if path := local_path(location):
        return _local_page(path)
    response = http.get(location, {"Accept": simple.ACCEPT_SUPPORTED}, accept=(403, 404))  # object stores answer 403
    text = body(response, _MAX_PAGE_BYTES).decode("utf-8", "replace")
    if not response.ok:
        return Page(response.url, [])
    is_json = "json" in response.headers.get("Content-Type", "")
    entries = _parse(text, is_json, location)
    if not is_json and not any(_is_download(entry["filename"]) for entry in entries) and _is_portal(text, project):
        raise not_an_index(location, "it lists no files, and may be the login page of a proxy or a network")
    return Page(response.url, entries)


def _is_download(filename: str) -> bool:
    return filename.endswith((".whl", ".zip", ".tar.gz", ".tar.bz2", ".tgz", ".egg"))


def _is_portal(html: str, project: str) -> bool:
    """An index's page for a project with no files is blank, or names the project. It never asks for a password."""
    if re.search(r"""(?i)type\s*=\s*["']?password""", html):
        return True
    shown = canonicalize_name(re.sub(r"<[^<>]*>", " ", html)).strip()
    return bool(project and shown and project not in shown)


def _local_page(path: Path) -> Page:
    path = path.expanduser().absolute()
    page = path if path.suffix in (".html", ".htm") else path / "index.html"
    entries = _parse(read_if_present(page), False, str(page)) if page.is_file() else []
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    for file in files:
        if file.is_file():
            entries.append({"filename": file.name, "url": file.as_uri(), "hashes": {}, "size": file.stat().st_size})
    return Page(page.as_uri(), entries)


def _parse(text: str, is_json: bool, location: str) -> list[Entry]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", simple.APIVersionWarning)
            page = simple.parse_project_details(text, simple.ACCEPT_JSON_V1 if is_json else "text/html", "project")
        return [entry for entry in page["files"] if isinstance(entry["filename"], str)]
    except (ValueError, KeyError, TypeError, AssertionError, simple.UnsupportedAPIVersion) as error:
        raise not_an_index(location, repr(error)) from None
