"""Finding fatbins in a library that arrives as a stream.

A zip member cannot be read backwards, and an ELF file keeps its section table at the end. So fatbins are found by
their magic number, and accepted only when their chain of entries adds up. The same works for Windows DLLs.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from pip_gpu.cuda import Arch, Code, Numbers

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # with the format version and the header's size
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, ISA minor and major, architecture, flags
_PTX, _CUBIN = 1, 2
_SPECIFIC, _FAMILY = 0x100000, 0x200000
_MAX_ENTRIES = 4096  # in one fatbin
MAX_HEADERS = 1_000_000  # in one library; real ones have under 20,000

_NEEDED = re.compile(rb"lib(?:cu|nv|nccl)[A-Za-z_-]{1,30}\.so\.[0-9][0-9.]{0,7}(?=\0)")
_NEEDED_DLL = re.compile(rb"\0((?:cu|nv)[A-Za-z_-]{1,30}(?:64_[0-9_]{1,8})|nvcuda)\.dll\0")
_OVERLAP = 64


@dataclass
class Census:
    """What a library's fatbins hold. `entries` counts as cuobjdump does; `fatbins` counts each target once a fatbin."""

    entries: Counter[tuple[str, Arch]] = field(default_factory=Counter)
    fatbins: Counter[tuple[str, Arch]] = field(default_factory=Counter)
    portable: int = 0  # fatbins that were built for several architectures
    ptx_isa: Numbers = ()
    needs: set[str] = field(default_factory=set)
    complete: bool = True

    def split(self) -> tuple[Code, Code]:
        """The targets that the library as a whole is built for, and the strays that only a few kernels have."""
        most = max(self.fatbins.values(), default=0)
        main = {key for key, n in self.fatbins.items() if (n * 2 > self.portable if self.portable else n * 5 > most)}
        main = main or set(self.fatbins)
        return _code(main), _code(set(self.fatbins) - main)


def _code(keys: set[tuple[str, Arch]]) -> Code:
    return Code(*(tuple(sorted(arch for kind, arch in keys if kind == wanted)) for wanted in ("sass", "ptx")))


class _Stream:
    """A forward-only window on a sequence of chunks, which notes the CUDA libraries named between fatbins."""

    def __init__(self, chunks: Iterable[bytes], needs: set[str]) -> None:
        self._chunks, self._needs = iter(chunks), needs
        self._data, self._at = b"", 0
        self._windows = self.peek(2) == b"MZ"

    def _more(self) -> bool:
        chunk = next(self._chunks, b"")
        self._data, self._at = self._data[self._at :] + chunk, 0
        return bool(chunk)

    def peek(self, size: int) -> bytes:
        while len(self._data) - self._at < size and self._more():
            pass
        return self._data[self._at : self._at + size]

    def skip(self, size: int) -> bool:
        while size > len(self._data) - self._at:
            size -= len(self._data) - self._at
            self._at = len(self._data)
            if not self._more():
                return False
        self._at += size
        return True

    def skip_past(self, marker: bytes) -> bool:
        while True:
            found = self._data.find(marker, self._at)
            self._note_needs(len(self._data) if found < 0 else found)
            if found >= 0:
                self._at = found + len(marker)
                return True
            self._at = max(self._at, len(self._data) - _OVERLAP)
            if not self._more():
                return False

    def _note_needs(self, end: int) -> None:
        if len(self._needs) > 200:
            return
        if not self._windows:
            self._needs.update(name.decode() for name in _NEEDED.findall(self._data, self._at, end)[:200])
        elif self._data.find(b".dll\0", self._at, end) >= 0:
            self._needs.update(f"{name.decode()}.dll" for name in _NEEDED_DLL.findall(self._data, self._at, end)[:200])


def take_census(chunks: Iterable[bytes], sample: int | None = None) -> Census:
    """Count a library's GPU code. With `sample`, stop once that many portable fatbins have been seen."""
    census = Census()
    stream = _Stream(chunks, census.needs)
    headers = 0
    while stream.skip_past(_MAGIC):
        entries, valid = _read_fatbin(stream)
        headers += 1 + len(entries)
        if valid:
            targets = [(kind, arch) for kind, arch, _ in entries if kind]
            census.entries.update(targets)
            census.fatbins.update(set(targets))
            census.portable += len({arch for _, arch in targets if not arch.suffix}) > 1
            census.ptx_isa = max([census.ptx_isa, *(isa for kind, _, isa in entries if kind == "ptx")])
        if headers > MAX_HEADERS or (sample and census.portable >= sample):
            census.complete = False
            break
    return census


def _read_fatbin(stream: _Stream) -> tuple[list[tuple[str, Arch, Numbers]], bool]:
    """Read the entries after a magic number, and say whether they made up a whole fatbin."""
    entries: list[tuple[str, Arch, Numbers]] = []
    left = int.from_bytes(stream.peek(8), "little")
    if not 0 < left < 1 << 33 or not stream.skip(8):
        return entries, False
    while left and len(entries) < _MAX_ENTRIES:
        header = stream.peek(_ENTRY.size)
        if len(header) < _ENTRY.size:
            break
        kind, header_size, payload_size, minor, major, arch, flags = _ENTRY.unpack(header)
        size = header_size + payload_size
        if not (0 < kind <= 0x100 and _ENTRY.size <= header_size and size <= left and 10 <= arch < 1000):
            break
        if not stream.skip(size):
            break
        left -= size
        suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
        entries.append(({_PTX: "ptx", _CUBIN: "sass"}.get(kind, ""), Arch(divmod(arch, 10), suffix), (major, minor)))
    return entries, not left
