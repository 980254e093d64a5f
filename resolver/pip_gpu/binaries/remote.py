"""A wheel as a seekable file, wherever it is, that counts the bytes it costs."""

from __future__ import annotations

import io
import re
import tempfile
from typing import IO, TYPE_CHECKING

from pip_gpu.errors import NetworkError, UsageError, strip_credentials
from pip_gpu.index.http import Http, body, chunks, local_path

if TYPE_CHECKING:
    from requests import Response

MAX_READ = 8 << 20  # the zip directory is read in one piece, so this also bounds the number of members
MAX_DOWNLOAD = 16 << 30
_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 16, 1 << 20


class WheelFile(io.RawIOBase):
    """Reads by HTTP Range. From a server without Range support, the wheel is spooled to disk."""

    def __init__(self, location: str, http: Http) -> None:
        self._url, self._http = location, http
        self._file: IO[bytes] | None = None
        self._position = self._block_start = self.bytes_read = 0
        self._block = b""
        self._spooled = False
        path = local_path(location)
        if path is None:
            self._connect()
            return
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
        self.size = self._file.seek(0, io.SEEK_END)

    def _connect(self) -> None:
        response = self._http.get(self._url, {"Range": "bytes=0-0", "Accept-Encoding": "identity"}, accept=(416, 501))
        total = re.search(r"/([0-9]+)$", response.headers.get("Content-Range", ""))
        if response.status_code == 206 and total:
            self._refuse_web_page(response, body(response, 1))
            self.size, self.bytes_read = int(total[1]), 1
            return
        if response.status_code != 200:
            response.close()
            response = self._http.get(self._url)
        self._file, self._spooled = tempfile.TemporaryFile(), True  # noqa: SIM115 (closed in close())
        for chunk in chunks(response):
            if not self.bytes_read:
                self._refuse_web_page(response, chunk)
            self.bytes_read += self._file.write(chunk)
            if self.bytes_read > MAX_DOWNLOAD:
                raise NetworkError(f"{self._url} is larger than the limit of {MAX_DOWNLOAD >> 30} GiB.")
        self.size = self.bytes_read

    def _refuse_web_page(self, response: Response, start: bytes) -> None:
        """A proxy or a portal may answer every request with a page of its own. A zip file starts with P."""
        if "html" in response.headers.get("Content-Type", "") and not start.startswith(b"P"):
            raise NetworkError(f"{strip_credentials(self._url)} gave a web page in place of a wheel.")

    def close(self) -> None:
        if self._file:
            self._file.close()
        super().close()

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        left = self.size - self._position
        size = left if size is None or size < 0 else min(size, left)
        if size <= 0:
            return b""
        if size > MAX_READ:
            raise UsageError(f"The zip directory of {self._url} is over the limit of {MAX_READ >> 20} MiB.")
        if self._file:
            self._file.seek(self._position)
            data = self._file.read(size)
            self.bytes_read += 0 if self._spooled else len(data)
        else:
            data = self._read_remote(size)
        self._position += len(data)
        return data

    def _read_remote(self, size: int) -> bytes:
        offset = self._position - self._block_start
        sequential = 0 <= offset <= len(self._block)
        data = self._block[offset : offset + size] if sequential else b""
        if len(data) < size:
            # Blocks grow while reading goes straight on, so a long member costs few requests and a short one few bytes.
            ahead = min(max(2 * len(self._block) if sequential else 0, _FIRST_BLOCK), _LARGEST_BLOCK)
            self._block_start = self._position + len(data)
            self._block = self._fetch(self._block_start, max(size - len(data), ahead))
            data += self._block[: size - len(data)]
        return data

    def _fetch(self, start: int, size: int) -> bytes:
        size = min(size, self.size - start)
        headers = {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
        data = body(self._http.get(self._url, headers), size)
        if len(data) != size:
            raise NetworkError(f"{self._url} sent {len(data)} bytes of a range of {size}.")
        self.bytes_read += size
        return data
