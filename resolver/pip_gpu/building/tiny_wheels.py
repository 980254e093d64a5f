"""Writing the tiny wheels of pip-gpu's own: the resolver's stubs, and the helpers."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path


def write_wheel(
    folder: Path, name: str, version: str, requires: Iterable[str] = (), files: Mapping[str, bytes] | None = None
) -> Path:
    """Write a wheel that any Python can install. The same arguments give the same bytes."""
    stem = f"{name.replace('-', '_')}-{version}"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += (f"Requires-Dist: {requirement}" for requirement in requires)
    members = {
        **(files or {}),
        f"{stem}.dist-info/METADATA": "\n".join([*headers, ""]).encode(),
        f"{stem}.dist-info/WHEEL": b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py2-none-any\nTag: py3-none-any\n",
    }
    record = "".join(f"{record_line(member, data)}\n" for member, data in members.items())
    members[f"{stem}.dist-info/RECORD"] = f"{record}{stem}.dist-info/RECORD,,\n".encode()
    path = folder / f"{stem}-py2.py3-none-any.whl"
    archive = io.BytesIO()  # zipfile would go back in a file to finish each member, and a lock writes a thousand stubs
    with zipfile.ZipFile(archive, "w") as wheel:
        for member, data in members.items():
            info = zipfile.ZipInfo(member)
            info.external_attr = 0o100644 << 16
            wheel.writestr(info, data)
    path.write_bytes(archive.getvalue())
    return path


def record_line(member: str, data: bytes) -> str:
    """A file's line in a wheel's RECORD."""
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
    return f"{member},sha256={digest},{len(data)}"
