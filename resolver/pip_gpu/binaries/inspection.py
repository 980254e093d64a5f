"""Scans of wheels, cached by file hash, and what a scan means for a GPU and its driver."""

from __future__ import annotations

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu.binaries.measure import full_cuda_version, open_wheel
from pip_gpu.binaries.scan import SAMPLE_BUDGET, Library, Scan, scan
from pip_gpu.cuda import Code, Numbers, Support, dotted, parse_arch_flags
from pip_gpu.files import cache_folder, read_if_present, write_atomically
from pip_gpu.index.http import Http, local_path
from pip_gpu.index.listings import File
from pip_gpu.machines.model import Gpu, Host
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.fit import Driver

_CACHE = "scans-1"  # a new number for each change in what a scan finds
_WORST_FIRST = ("none", "partial", "unknown", "jit", "native")


class Reading(NamedTuple):
    scan: Scan
    size: int
    bytes_read: int
    cached: bool = False


def read_wheel(
    file: File, http: Http, matrix: Matrix, full: bool = False, budget: int = SAMPLE_BUDGET, cache: bool = True
) -> Reading:
    framework = matrix.owner(file.project)
    hints = (framework.flags_in, framework.code_in) if framework else ("", ())
    path = _cache_path(file, (hints, full, budget)) if cache else None
    with suppress(ValueError, KeyError, TypeError, AttributeError):  # a damaged entry is a miss
        return _decode(json.loads(read_if_present(path) if path else ""))
    with open_wheel(file, http) as archive:
        reading = Reading(scan(archive, *hints, full, budget), archive.size, archive.bytes_read)
    if path:
        with suppress(OSError):
            write_atomically(path, json.dumps(_encode(reading)))
    return reading


def _cache_path(file: File, how: object) -> Path | None:
    """A local file is known by its place, size and time: hashing it would cost more than the scan."""
    local = local_path(file.url)
    status = os.stat(local) if local and os.path.isfile(local) else None
    identity = (
        (file.url, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if status
        else file.sha256 and (file.sha256, file.filename)
    )
    folder = cache_folder(_CACHE) if identity else None
    return folder and folder / f"{hashlib.sha256(repr((identity, how)).encode()).hexdigest()}.json"


def _encode(reading: Reading) -> dict[str, Any]:
    libraries = [[one.name, str(one.code), str(one.strays), one.ptx_isa] for one in reading.scan.libraries]
    return {**vars(reading.scan), "libraries": libraries, "size": reading.size}


def _decode(stored: dict[str, Any]) -> Reading:
    size = int(stored.pop("size"))
    stored["libraries"] = [
        Library(name, parse_arch_flags(code.split()), parse_arch_flags(strays.split()), tuple(isa))
        for name, code, strays, isa in stored["libraries"]
    ]
    fields: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return Reading(Scan(**fields), size, 0, cached=True)


class Verdict(NamedTuple):
    gpu: Gpu
    driver: str | None
    verdict: str  # native, jit, partial, none or unknown
    reason: str = ""


def judge(found: Scan, gpu: Gpu, host: Host, windows: bool, matrix: Matrix) -> Verdict:
    def verdict(word: str, reason: str = "") -> Verdict:
        return Verdict(gpu, host.driver, word, reason)

    if found.cpu_only:
        return verdict("none", "it is a CPU build")
    if not found.libraries or not gpu.capability:
        why = "no GPU code was found" + (
            " in the part that was read" if found.sampled else "; it may compile at run time"
        )
        return verdict("unknown", why if gpu.capability else "the GPU is not known")
    cuda = full_cuda_version(found, matrix)
    driver = Driver(host.driver, host.cuda, windows, host.forward_compatible) if host.cuda else None
    if driver and cuda and (needed := driver.shortfall(cuda, matrix, full=False)):
        return verdict("none", f"it is built with CUDA {dotted(cuda)}, which needs driver {needed} or newer")

    supports, reasons = [], []
    for library in found.libraries:
        support = library.code.support(gpu.capability, cuda)
        needed = (
            driver.shortfall(_ptx_cuda(library, cuda, matrix), matrix, full=True)
            if driver and support is Support.JIT
            else None
        )
        supports.append(Support.NONE if needed else support)
        if needed or not support:
            what = f"has only PTX for it, which needs driver {needed} or newer" if needed else "has no code for it"
            reasons.append(f"{library.name.rpartition('/')[2]} {what}")
    if reasons:
        more = f" (and {len(reasons) - 1} more)" if len(reasons) > 1 else ""
        return verdict("partial" if any(supports) else "none", reasons[0] + more)
    if found.unread:
        return verdict("unknown", f"the libraries that were read fit, but {len(found.unread)} were not read to the end")
    return (
        verdict("native")
        if min(supports) is Support.NATIVE
        else verdict("jit", "the driver compiles its PTX at first use")
    )


def _ptx_cuda(library: Library, cuda: Numbers, matrix: Matrix) -> Numbers:
    """The CUDA that a driver must have to read a library's PTX."""
    if not library.ptx_isa:
        return cuda
    return next(
        (t.version for t in matrix.toolkits if t.ptx >= library.ptx_isa), (matrix.toolkits[-1].version[0] + 1, 0)
    )


def judge_all(found: Scan, hosts: list[tuple[Host, bool]], matrix: Matrix) -> list[Verdict]:
    """One for each distinct GPU and driver. Each host comes with whether its driver has Windows numbers."""
    seats = {
        (gpu.capability, host.driver, host.cuda, windows): (gpu, host, windows)
        for host, windows in hosts
        for gpu in host.gpus
    }
    return [judge(found, *seat, matrix) for seat in seats.values()]


def worst(verdicts: list[Verdict]) -> str:
    return min((one.verdict for one in verdicts), key=_WORST_FIRST.index, default="unknown")


def arch_names(code: Code) -> dict[str, list[str]]:
    return {"sass": list(map(str, code.sass)), "ptx": list(map(str, code.ptx))}
