"""Writing small wheels: the resolver's stubs, the helpers, and the packages that are kept for `undo`."""

from __future__ import annotations

import io
import zipfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pip_gpu.environment.records import record_row, record_text

_WHEEL = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py2-none-any\nTag: py3-none-any\n"


def write_wheel(
    folder: Path,
    name: str,
    version: str,
    requires: Iterable[str] = (),
    files: Mapping[str, bytes] | None = None,
    programs: Collection[str] = (),
    info: str = "",
) -> Path:
    """Write a wheel that any Python can install. The same arguments give the same bytes.

    `programs` are the executable ones of its `files`. Those may hold its metadata too, in the folder `info`.
    """
    stem = f"{name.replace('-', '_')}-{version}"
    info = info or f"{stem}.dist-info"
    headers = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    headers += (f"Requires-Dist: {requirement}" for requirement in requires)
    members = dict(files or {})
    members.setdefault(f"{info}/METADATA", "\n".join([*headers, ""]).encode())
    members.setdefault(f"{info}/WHEEL", _WHEEL)
    rows = [record_row(member, data) for member, data in members.items()]
    members[f"{info}/RECORD"] = record_text([*rows, [f"{info}/RECORD", "", ""]])
    path = folder / f"{stem}-py2.py3-none-any.whl"
    archive = io.BytesIO()  # zipfile would go back in a file to finish each member, and a lock writes a thousand stubs
    with zipfile.ZipFile(archive, "w") as wheel:
        for member, data in members.items():
            entry = zipfile.ZipInfo(member)
            entry.external_attr = (0o100755 if member in programs else 0o100644) << 16
            wheel.writestr(entry, data)
    path.write_bytes(archive.getvalue())
    return path
