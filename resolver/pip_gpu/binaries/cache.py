"""Scans and metadata of wheels, cached by the file's hash."""

from __future__ import annotations

import enum
import os
from datetime import timedelta
from typing import Any, NamedTuple

from pip_gpu.binaries.metadata import Metadata, metadata_of, open_wheel
from pip_gpu.binaries.numpy_abi import NUMPY_2_CAME_OUT, compiled_against
from pip_gpu.binaries.scan import SAMPLE_BUDGET, Linkage, Scan, scan
from pip_gpu.caches import JsonCache
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import File, Index
from pip_gpu.matrix.framework import Framework
from pip_gpu.model.cuda import Library, parse_arch, parse_arch_flags
from pip_gpu.model.facts import BinaryFacts

_CACHE = "scans-4"  # a new number for each change in what a scan finds
_GLANCE = 4_000_000
_LATE_FOR_NUMPY_1 = timedelta(days=450)  # for so long, some builds still took it
_LARGE_WHEEL = 100_000_000
_READ_AHEAD = 3 << 19  # a budget can be overrun by this much, or by a sixteenth
_SCANNED = (
    "vendor",
    "cpu_only",
    "cuda",
    "needs",
    "sampled",
    "unread",
    "glibc",
    "searches",
)  # the facts that a scan sets, and its libraries


class Reading(NamedTuple):
    """A scan, and what it cost."""

    scan: Scan
    size: int
    bytes_read: int
    cached: bool = False


class Effort(enum.Enum):
    """How much of a wheel to read."""

    GLANCE = enum.auto()  # enough of each library to see what it links
    SPARING = enum.auto()  # all of an ordinary wheel, and at most 5% of a large one
    SAMPLE = enum.auto()  # enough of each library to see its GPU code
    WHOLE = enum.auto()

    def budget(self, size: int) -> int | None:
        """Return the bytes to read of a wheel of that size; None for all."""
        if self is Effort.SAMPLE:
            return SAMPLE_BUDGET
        if self is Effort.WHOLE or size <= (_GLANCE if self is Effort.GLANCE else _LARGE_WHEEL):
            return None
        share = max(size, _LARGE_WHEEL) // 22 - _READ_AHEAD
        return min(share, _GLANCE) if self is Effort.GLANCE else share


def read_wheel(file: File, index: Index, framework: Framework | None, effort: Effort) -> Reading:
    """Scan a wheel, unless the cache has a scan of it that was made in the same way.

    Only a sample or a whole read is worth a download, where the server cannot send a part of a file.
    """
    hints = (framework.flags_in, framework.code_in, framework.essential) if framework else None
    cache, key = JsonCache(_CACHE, index.sources.no_cache), _key(file, (hints, effort.name))
    if cached := cache.get(key, _decode):
        return cached
    with open_wheel(file, index.http, may_download=effort in (Effort.SAMPLE, Effort.WHOLE)) as archive:
        reading = Reading(scan(archive, framework, effort.budget(archive.size)), archive.size, archive.bytes_read)
    cache.put(key, _encode(reading))
    return reading


def read_metadata(file: File, index: Index) -> Metadata:
    """Read a wheel's metadata, from the cache if it can. A large wheel's list of files takes megabytes to read."""
    cache = JsonCache(_CACHE, index.sources.no_cache)
    key = None if local_path(file.url) else _key(file, "metadata")
    if cached := cache.get(key, _decode_metadata):
        return cached
    metadata = metadata_of(file, index.http)
    cache.put(key, metadata)
    return metadata


def is_for_numpy_1(file: File, index: Index) -> bool:
    """Tell whether a compiled wheel that needs NumPy needs NumPy 1. Only where its age does not tell is it read."""
    if file.uploaded and not NUMPY_2_CAME_OUT <= file.uploaded < NUMPY_2_CAME_OUT + _LATE_FOR_NUMPY_1:
        return file.uploaded < NUMPY_2_CAME_OUT
    cache, key = JsonCache(_CACHE, index.sources.no_cache), _key(file, "numpy")
    if (cached := cache.get(key, bool)) is not None:
        return cached
    with open_wheel(file, index.http, may_download=False) as archive:
        verdict = compiled_against(archive, _GLANCE) == 1
    cache.put(key, verdict)
    return verdict


def _key(file: File, how: object) -> object:
    """Know a local file by its place, size and time: hashing it would cost more than the scan."""
    local = local_path(file.url)
    if local and os.path.isfile(local):
        status = os.stat(local)
        return (file.url, status.st_size, status.st_mtime_ns, status.st_ctime_ns), how
    return ((file.sha256, file.filename), how) if file.sha256 else None


def _decode_metadata(stored: list[Any]) -> Metadata:
    name, version, requires = stored
    return Metadata(name, version, tuple(requires))


def _encode(reading: Reading) -> dict[str, Any]:
    metadata, facts, linkages, imports = reading.scan
    return {
        "metadata": metadata,
        "facts": {name: getattr(facts, name) for name in _SCANNED},
        "libraries": [
            [one.name, str(one.code), str(one.strays), one.ptx_isa, list(map(str, one.zstd))] for one in facts.libraries
        ],
        "linkages": linkages,
        "imports": imports,
        "size": reading.size,
    }


def _decode(stored: dict[str, Any]) -> Reading:
    libraries = tuple(
        Library(
            member,
            parse_arch_flags(code.split()),
            parse_arch_flags(strays.split()),
            tuple(isa),
            tuple(map(parse_arch, zstd)),
        )
        for member, code, strays, isa, zstd in stored["libraries"]
    )
    facts: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in stored["facts"].items()}
    linkages = tuple(
        Linkage(member, tuple(needs), torch, tuple(symbols)) for member, needs, torch, symbols in stored["linkages"]
    )
    metadata = _decode_metadata(stored["metadata"])
    found = Scan(metadata, BinaryFacts(libraries=libraries, **facts), linkages, tuple(stored["imports"]))
    return Reading(found, int(stored["size"]), 0, cached=True)
