"""A package index on the loopback interface that can be told to misbehave.

Under /whl it is PyTorch's: a missing page answers 403, and the links are absolute and lead to a second host.
"""

import base64
import hashlib
import io
import re
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

from packaging.utils import canonicalize_name


class LoopbackIndex:
    def __init__(self, tls=None):
        self.pages, self.files, self.hashes = {}, {}, {}
        # Part of a path -> a status, "cut", "hang", "loop", a page as bytes, or a list of those, used up in turn.
        self.faults = {}
        self.log = []  # (path, Range header, bytes sent)
        self.ranges = True
        self.cache_control = "no-store"
        self.metadata = False  # beside each wheel, as in PEP 658
        self.login = None
        self.attributes = {}  # of a file's link
        self.fragments = {}  # of a file's link, in place of its SHA-256
        self.closing = threading.Event()
        self._servers = [self._serve(tls), self._serve(tls)]
        scheme = "https" if tls else "http"
        self.root, self.file_host = (f"{scheme}://127.0.0.1:{server.server_port}" for server in self._servers)
        self.url, self.torch_url = f"{self.root}/simple", f"{self.root}/whl"

    def _serve(self, tls):
        server = ThreadingHTTPServer(("127.0.0.1", 0), type("Handler", (_Handler,), {"index": self}))
        server.handle_error = lambda *args: None  # clients are killed on purpose
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server

    def close_file_host(self):
        server = self._servers.pop()
        server.shutdown()
        server.server_close()

    def close(self):
        self.closing.set()
        while self._servers:
            self.close_file_host()

    def add(self, *wheels, backend=None):
        for filename, data in wheels:
            project = canonicalize_name(re.match(r"(.+?)-\d", filename)[1])
            page = f"/whl/{backend}/{project}/" if backend else f"/simple/{project}/"
            if backend and "+" not in filename:  # the main index may have another file of this name
                filename = f"{backend}/{filename}"
            self.pages.setdefault(page, []).append(filename)
            self.files[filename] = data
            self.hashes[filename] = hashlib.sha256(data).hexdigest()

    def publish(self, day, *wheels):
        self.add(*wheels)
        self.attributes |= {filename: f'data-upload-time="{day}T12:00:00Z"' for filename, _ in wheels}

    def anchor(self, filename, host):
        fragment = self.fragments.get(filename, f"sha256={self.hashes[filename]}")
        more = (' data-core-metadata="true" ' if self.metadata else " ") + self.attributes.get(filename, "")
        return f'<a href="{host}/files/{quote(filename)}#{fragment}"{more}>{filename.rpartition("/")[2]}</a>'

    def link(self, filename):
        return f"{self.root}/files/{quote(filename)}"

    def downloads(self):
        """The files that were fetched whole, each as often as it was."""
        return [path[7:] for path, wanted, sent in self.log if path.startswith("/files/") and not wanted and sent]

    def downloaded(self):
        return set(self.downloads())


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        index, path = self.index, unquote(re.sub(r"^http://[^/]+", "", self.path))
        wanted = self.headers.get("Range") if index.ranges else None
        fault = next((fault for part, fault in index.faults.items() if part in path), None)
        if isinstance(fault, list):
            fault = fault.pop(0) if fault and not wanted and self.command == "GET" else None
        status, headers, body = self._content(path, wanted)
        if (
            index.login
            and index.root.endswith(f":{self.server.server_port}")
            and self.headers.get("Authorization") != "Basic " + base64.b64encode(index.login.encode()).decode()
        ):
            status, headers, body = 401, {"WWW-Authenticate": 'Basic realm="index"'}, b""
        elif fault == "hang":
            index.closing.wait(60)
        elif isinstance(fault, int):
            status, headers, body = fault, {}, b""
        elif isinstance(fault, bytes):
            status, headers, body = 200, {"Content-Type": "text/html"}, fault
        elif fault == "loop":
            status, headers, body = 302, {"Location": self.path}, b""
        headers = {**headers, "Content-Length": len(body), "Cache-Control": index.cache_control}
        if fault == "cut" and not wanted and self.command == "GET":
            body, self.close_connection = body[: len(body) // 2], True
        body = b"" if self.command == "HEAD" else body
        index.log.append((path, wanted, len(body)))  # first, since the headers may be the whole answer
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, str(value))
        self.end_headers()
        self.wfile.write(body)

    def _content(self, path, wanted):
        index, html = self.index, {"Content-Type": "text/html"}
        if path == "/whl/":
            backends = sorted({page.split("/")[2] for page in index.pages if page.startswith("/whl/")})
            return 200, html, "".join(f'<a href="{backend}/">{backend}</a>' for backend in backends).encode()
        if path in index.pages:
            links = (
                index.anchor(name, index.file_host if path.startswith("/whl/") else "") for name in index.pages[path]
            )
            return 200, html, ("<!DOCTYPE html><html><body>" + "\n".join(links) + "</body></html>").encode()
        data = index.files.get(path.removeprefix("/files/").removesuffix(".metadata"))
        if data and path.endswith(".metadata"):
            wheel = zipfile.ZipFile(io.BytesIO(data))
            return 200, {}, wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA")))
        if data is None:
            return 403 if path.startswith("/whl/") else 404, {}, b""
        headers = {"Accept-Ranges": "bytes"} if index.ranges else {}
        if not wanted:
            return 200, headers, data
        first, last = wanted.removeprefix("bytes=").split("-")
        start = int(first) if first else max(0, len(data) - int(last))
        end = min(int(last), len(data) - 1) if first and last else len(data) - 1
        return 206, {**headers, "Content-Range": f"bytes {start}-{end}/{len(data)}"}, data[start : end + 1]
