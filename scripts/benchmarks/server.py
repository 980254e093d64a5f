"""A folder of wheels as a package index on the loopback interface, at full speed or throttled."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from packaging.utils import parse_wheel_filename

from pip_gpu.files import digest

_PIECE = 1 << 20


class Line:
    """One link, which all connections share."""

    def __init__(self, bytes_a_second: float | None) -> None:
        self._rate, self._free_at, self._lock = bytes_a_second, 0.0, threading.Lock()

    def carry(self, size: int) -> None:
        if self._rate:
            with self._lock:
                self._free_at = arrival = max(self._free_at, time.monotonic()) + size / self._rate
            time.sleep(max(0, arrival - time.monotonic()))


@cache
def _pages(folder: Path) -> dict[str, str]:
    pages: dict[str, str] = {}
    for wheel in sorted(folder.glob("*.whl")):
        path = f"/simple/{parse_wheel_filename(wheel.name)[0]}/"
        link = f'<a href="/files/{wheel.name}#sha256={digest(wheel, "sha256")}">{wheel.name}</a>'
        pages[path] = pages.get(path, "") + link
    return pages


@contextmanager
def serving(folder: Path, bytes_a_second: float | None = None) -> Iterator[str]:
    """Yields the index's URL."""
    pages, line = _pages(folder), Line(bytes_a_second)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, format: str, *args: object) -> None:
            pass

        def handle(self) -> None:
            with suppress(ConnectionError):  # installers hang up when they have enough
                super().handle()

        def do_GET(self) -> None:
            wheel = folder / self.path.rpartition("/")[2]
            if wheel.is_file():
                self.send_wheel(wheel)
                return
            page = pages.get(self.path, "").encode()
            self.send_headers(200 if page else 404, len(page), {"Content-Type": "text/html"})
            self.wfile.write(page)

        do_HEAD = do_GET

        def send_headers(self, status: int, length: int, more: dict[str, str]) -> None:
            self.send_response(status)
            for name, value in {"Content-Length": str(length), **more}.items():
                self.send_header(name, value)
            self.end_headers()

        def send_wheel(self, wheel: Path) -> None:
            size = wheel.stat().st_size
            wanted = re.fullmatch(r"bytes=([0-9]+)-([0-9]+)", self.headers.get("Range", ""))
            start, end = (int(wanted[1]), min(int(wanted[2]) + 1, size)) if wanted else (0, size)
            headers = {"Accept-Ranges": "bytes", "Cache-Control": "max-age=365000000, immutable"}
            if wanted:
                headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
            self.send_headers(206 if wanted else 200, end - start, headers)
            with open(wheel, "rb") as file:
                for offset in range(start, end, _PIECE) if self.command == "GET" else ():
                    line.carry(min(_PIECE, end - offset))
                    self.connection.sendfile(file, offset, min(_PIECE, end - offset))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/simple"
        finally:
            server.shutdown()
