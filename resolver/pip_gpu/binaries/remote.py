"""Reading parts of a wheel, local or remote, without downloading all of it."""

from __future__ import annotations

import io
import re
import tempfile
from typing import IO, TYPE_CHECKING

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.http import Http, body, chunks, local_path

if TYPE_CHECKING:
    from requests import Response

MAX_READ = 8 << 20  # the zip directory is read in one piece, so this also bounds the number of members
MAX_DOWNLOAD = 16 << 30
_FIRST_BLOCK, _USUAL_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 20, 1 << 24


class WheelFile(io.RawIOBase):
    """A wheel at a path or URL as a seekable file. `bytes_read` counts what was read from disk or downloaded.

    A remote wheel is read with HTTP Range requests. If the server has no such support, it is downloaded whole, where
    `may_download` allows that.
    """

    def __init__(self, location: str, http: Http, may_download: bool = True) -> None:
        self._url = location
        self._http = http
        self._file: IO[bytes] | None = None  # the local or downloaded wheel; None when reading by Range
        self._downloaded = False
        self._position = 0
        self._block = b""  # the range that was fetched last
        self._block_start = 0
        self.bytes_read = 0
        path = local_path(location)
        if path is None:
            self._connect(may_download)
            return
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        self.size = self._file.seek(0, io.SEEK_END)

    def _connect(self, may_download: bool) -> None:
        """Ask for the first byte, which tells the wheel's size and whether the server supports Range."""
        response = self._http.get(self._url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}, accept=(416, 501))
        total = re.search(r"/([0-9]+)$", response.headers.get("Content-Range", ""))
        if response.status_code == 206 and total:
            self._refuse_web_page(response, body(response, 1))
            self.size = int(total[1])
            self.bytes_read = 1
            return
        if not may_download:
            response.close()
            raise NetworkError("Its server cannot send a part of a file.")
        if response.status_code != 200:
            response.close()
            response = self._http.get(self._url)
        self._download(response)

    def _download(self, response: Response) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed in close())
        self._downloaded = True
        for chunk in chunks(response):
            if not self.bytes_read:
                self._refuse_web_page(response, chunk)
            self.bytes_read += self._file.write(chunk)
            if self.bytes_read > MAX_DOWNLOAD:
                raise NetworkError(f"{self._url} is larger than the limit of {MAX_DOWNLOAD >> 30} GiB.")
        self.size = self.bytes_read

    def _refuse_web_page(self, response: Response, start: bytes) -> None:
        """Refuse a reply that is no wheel.

        A proxy or a portal may answer every request with a page of its own. A zip file starts with P.
        """
        if "html" in response.headers.get("Content-Type", "") and not start.startswith(b"P"):
            raise NetworkError(f"{strip_credentials(self._url)} gave a web page in place of a wheel.")

    def close(self) -> None:
        """Close the local file. A downloaded one is deleted."""
        if self._file:
            self._file.close()
        super().close()

    def seekable(self) -> bool:
        """Always true."""
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        """Move to another position, and return it. Nothing is fetched until it is read."""
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self.size}
        position = origins[whence] + offset
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        """Read up to `size` bytes, or all that are left if it is negative or None."""
        left = self.size - self._position
        if size is None or size < 0 or size > left:
            size = left
        if size <= 0:
            return b""
        if size > MAX_READ:
            raise UsageError(f"The zip directory of {self._url} is over the limit of {MAX_READ >> 20} MiB.")
        if self._file:
            self._file.seek(self._position)
            data = self._file.read(size)
            if not self._downloaded:  # a download was counted when it arrived
                self.bytes_read += len(data)
        else:
            data = self._read_remote(size)
        self._position += len(data)
        return data

    def _read_remote(self, size: int) -> bytes:
        """Take what the last block has, and fetch a new block for the rest."""
        if not self._block and self.size - self._position <= _FIRST_BLOCK:  # a zip file is read from its end backwards
            self._block_start = max(0, self.size - _FIRST_BLOCK)
            self._block = self._fetch(self._block_start, _FIRST_BLOCK)
        data = b""
        block_size = _FIRST_BLOCK
        offset = self._position - self._block_start
        if 0 <= offset <= len(self._block):
            data = self._block[offset : offset + size]
            # Blocks grow while reading goes straight on, so a long member costs few requests and a short one few bytes.
            largest = min(max(self.bytes_read // 16, _USUAL_BLOCK), _LARGEST_BLOCK)
            block_size = min(max(2 * len(self._block), _FIRST_BLOCK), largest)
        missing = size - len(data)
        if missing:
            self._block_start = self._position + len(data)
            self._block = self._fetch(self._block_start, max(missing, block_size))
            data += self._block[:missing]
        return data

    def _fetch(self, start: int, size: int) -> bytes:
        size = min(size, self.size - start)
        headers = {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        data = body(self._http.get(self._url, headers), size)
        if len(data) != size:
            raise NetworkError(f"{self._url} sent {len(data)} bytes of a range of {size}.")
        self.bytes_read += size
        return data
