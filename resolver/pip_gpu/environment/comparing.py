"""Whether an installed package is the very content of a wheel."""

from __future__ import annotations

import re
import zipfile
from pathlib import Path

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.records import has_hash, read_record, record_row

_MOVED = re.compile(r"[^/]+\.data/[^/]+/")
_WRITTEN_AT_INSTALL = re.compile(r"^(bin|Scripts|include|\.\.)/|\.pyc$|\.dist-info/")


def is_from(dist: Distribution, wheel: Path) -> bool:
    """Tell whether a package has the files of a wheel, and no other modules."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            listed = read_record(archive.read(f"{dist.info.name}/RECORD").decode("utf-8", "replace"))
            members = [name for name in archive.namelist() if not name.endswith(("/", ".dist-info/RECORD"))]
            has_all = all(_has(dist, archive, member, listed.get(member, "")) for member in members)
    except (OSError, KeyError, zipfile.BadZipFile):
        return False
    modules = {name for name in dist.record if not _WRITTEN_AT_INSTALL.search(name)}
    return has_all and modules <= {_MOVED.sub("", member, count=1) for member in members}


def _has(dist: Distribution, archive: zipfile.ZipFile, member: str, listed: str) -> bool:
    if moved := _MOVED.match(member):
        content = _after_shebang(archive.read(member))
        places = (name for name in dist.record if f"/{name}".endswith(f"/{member[moved.end() :]}"))
        return any(_after_shebang((dist.root / name).read_bytes()) == content for name in places)
    if listed and member in dist.record:
        return dist.record[member] == listed
    return has_hash(f"{dist.root}/{member}", record_row(member, archive.read(member))[1])


def _after_shebang(script: bytes) -> bytes:
    """Drop the line that an installer rewrites."""
    return script.partition(b"\n")[2] if script.startswith(b"#!") else script
