"""A wheel's name, version and requirements, read without downloading it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from email.parser import HeaderParser
from typing import NamedTuple

from pip_gpu.binaries.archive import MAX_TEXT, Archive, ZipArchive, read_member
from pip_gpu.binaries.remote import WheelFile
from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.http import Http, body, local_path
from pip_gpu.index.listings import File


class Metadata(NamedTuple):
    """The headers of a METADATA file that matter here, as they are written."""

    name: str
    version: str
    requires: tuple[str, ...]


@contextmanager
def open_wheel(file: File, http: Http, may_download: bool = True) -> Iterator[ZipArchive]:
    """Return a local or remote wheel as an archive. Unless it `may_download`, its server must support Range."""
    with WheelFile(file.url, http, may_download) as stream:
        yield ZipArchive(stream, file.filename)


def metadata_in(archive: Archive) -> Metadata:
    """Raises UsageError if the archive is not a wheel."""
    members = [member for member in archive.costs if re.fullmatch(r"[^/]+\.dist-info/METADATA", member)]
    if not members:
        raise UsageError("This is not a wheel: it has no .dist-info/METADATA file.")
    return _parse(read_member(archive, members[0]))


def metadata_of(file: File, http: Http) -> Metadata:
    """From the index's copy beside the wheel, if there is one, and else from the wheel."""
    if file.has_metadata and not local_path(file.url):
        response = http.get(f"{file.url}.metadata", accept=(403, 404))
        metadata = _parse(body(response, MAX_TEXT).decode("utf-8", "replace"))
        if response.ok and not metadata.name:
            raise NetworkError(f"{strip_credentials(file.url)}.metadata is not a wheel's metadata.")
        if response.ok:
            return metadata
    with open_wheel(file, http) as archive:
        return metadata_in(archive)


def _parse(text: str) -> Metadata:
    headers = HeaderParser().parsestr(text)
    requires = tuple(str(line) for line in headers.get_all("Requires-Dist", []))
    return Metadata(str(headers["Name"] or ""), str(headers["Version"] or ""), requires)
