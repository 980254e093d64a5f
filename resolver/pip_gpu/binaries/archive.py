"""The files of a distribution, zipped or installed, read within stated limits."""

from __future__ import annotations

import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, cast

from pip_gpu.errors import UsageError

if TYPE_CHECKING:
    from pip_gpu.binaries.remote import WheelFile

MAX_MEMBER = 4 << 30
MAX_TOTAL = 16 << 30
MAX_RATIO = 100  # of unpacked to packed size; no real library compresses that well
RATIO_FROM = 128 << 20  # up to this size, any ratio is harmless
MAX_TEXT = 4 << 20
_CHUNK = 1 << 18


class Archive(Protocol):
    """The files of a distribution, which are called its members."""

    @property
    def costs(self) -> Mapping[str, int]:
        """Each member, with the number of bytes that reading all of it takes."""

    @property
    def bytes_read(self) -> int:
        """How many bytes were read or downloaded so far."""

    def chunks(self, name: str) -> Iterator[bytes]:
        """Return the content of a member, a chunk at a time."""


def read_member(archive: Archive, name: str) -> str:
    """Return the text of a small member, such as METADATA."""
    data = b""
    for chunk in archive.chunks(name):
        data += chunk
        if len(data) > MAX_TEXT:
            raise UsageError(f"{name} is over the limit of {MAX_TEXT >> 20} MiB for a text member.")
    return data.decode("utf-8", "replace")


class ZipArchive:
    """A wheel. One that is damaged, or would unpack to an absurd size, raises a UsageError that names `label`."""

    def __init__(self, file: WheelFile, label: str) -> None:
        self._file = file
        self._label = label
        self.size = file.size
        with self._damage_reported():
            self._zip = zipfile.ZipFile(cast("IO[bytes]", file))
        members = self._zip.infolist()
        for member in members:
            self._check_size(member.filename, member.file_size, member.compress_size, MAX_MEMBER)
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise UsageError(f"{label}: {member.filename} uses a compression method other than deflate.")
        # The total also catches members that overlap to share one run of compressed bytes.
        self._check_size("its content", sum(member.file_size for member in members), file.size, MAX_TOTAL)
        # Some wheels that were built on Windows have backslashes in their names.
        self._members = {member.filename.replace("\\", "/"): member for member in members}
        self.costs = {name: member.compress_size for name, member in self._members.items()}

    def _check_size(self, what: str, size: int, packed: int, limit: int) -> None:
        if size > limit:
            raise UsageError(f"{self._label}: {what} unpacks to {size} bytes, over the limit of {limit >> 30} GiB.")
        if size > RATIO_FROM and size > MAX_RATIO * packed:
            raise UsageError(f"{self._label}: {what} inflates more than the limit of {MAX_RATIO} times.")

    @property
    def bytes_read(self) -> int:
        """How many bytes of the wheel were read or downloaded so far."""
        return self._file.bytes_read

    def chunks(self, name: str) -> Iterator[bytes]:
        """Return the unpacked content of a member, a chunk at a time."""
        with self._damage_reported(), self._zip.open(self._members[name]) as member:
            while chunk := member.read(_CHUNK):
                yield chunk

    @contextmanager
    def _damage_reported(self) -> Iterator[None]:
        try:
            yield
        except (zipfile.BadZipFile, zlib.error, struct.error, EOFError, OSError, ValueError, RuntimeError) as error:
            raise UsageError(f"{self._label} is not a readable wheel: {str(error) or 'it is cut short'}.") from None


class InstalledArchive:
    """An installed distribution: those of its `files` that exist."""

    def __init__(self, files: Mapping[str, Path]) -> None:
        self._files = files
        self.costs = {name: path.stat().st_size for name, path in files.items() if path.is_file()}
        self.bytes_read = 0

    def chunks(self, name: str) -> Iterator[bytes]:
        """Return the content of a file, a chunk at a time."""
        with open(self._files[name], "rb") as file:
            while chunk := file.read(_CHUNK):
                self.bytes_read += len(chunk)
                yield chunk
