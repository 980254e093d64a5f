"""Finding fatbins in a library that arrives as a stream.

A fatbin is NVIDIA's container for GPU code. Each of its entries is machine code (SASS) or PTX for one architecture.

A zip member cannot be read backwards, and an ELF file keeps its section table at the end. So fatbins are found by
their magic number, and accepted only when their chain of entries adds up. The same works for Windows DLLs.
"""

from __future__ import annotations

import re
import struct
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pip_gpu.model.cuda import Arch, Code, Numbers

_MAGIC = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # with the format version and the header's size
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")  # kind, header size, payload size, ISA minor and major, architecture, flags
_KINDS = {1: "ptx", 2: "sass"}
_SPECIFIC, _FAMILY = 0x100000, 0x200000  # the flags of targets such as sm_90a and sm_100f
_ZSTD = 0x8000
_MAX_ENTRIES = 4096  # in one fatbin
MAX_HEADERS = 1_000_000  # in one library; real ones have under 20,000

_NEEDED = re.compile(rb"lib(?:cu|nv|nccl|npp)[A-Za-z_-]{0,30}\.so\.[0-9][0-9.]{0,7}(?=\0)")
_NEEDED_DLL = re.compile(
    rb"\0((?:cu|nv|npp)[A-Za-z_-]{1,30}(?:64_[0-9_]{1,8})|nvcuda|torch_c[a-z]{2,3}|c10_cuda)\.dll(?=\0)"
)
_MAX_NEEDS = 200
_OVERLAP = 64  # searched again with the next chunk, since a magic number or a name may span both


class _Entry(NamedTuple):
    """One piece of code in a fatbin."""

    kind: str  # sass or ptx; empty for any other kind
    arch: Arch
    isa: Numbers  # the PTX version
    is_zstd: bool


@dataclass
class Census:
    """What a library's fatbins hold. The counters are by target, which is a kind of code and an architecture."""

    entries: Counter[tuple[str, Arch]] = field(default_factory=Counter)  # every entry, as cuobjdump counts
    fatbins: Counter[tuple[str, Arch]] = field(default_factory=Counter)  # the fatbins that have the target
    zstd: Counter[Arch] = field(default_factory=Counter)  # the entries that are compressed with it
    portable: int = 0  # fatbins that were built for several architectures
    ptx_isa: Numbers = ()  # the newest PTX version
    needs: set[str] = field(default_factory=set)  # the file names of the CUDA libraries that it mentions
    complete: bool = True  # False if counting stopped before the end

    def split(self) -> tuple[Code, Code]:
        """Return the targets that the library as a whole is built for, and the strays that only a few kernels have."""
        if self.portable:
            main = {target for target, count in self.fatbins.items() if count * 2 > self.portable}
        else:
            most = max(self.fatbins.values(), default=0)
            main = {target for target, count in self.fatbins.items() if count * 5 > most}
        main = main or set(self.fatbins)
        return _code(main), _code(set(self.fatbins) - main)

    def compressed(self) -> tuple[Arch, ...]:
        """List the architectures whose code is for the most part compressed with zstd."""
        totals = {arch: self.entries["sass", arch] + self.entries["ptx", arch] for arch in self.zstd}
        return tuple(sorted(arch for arch, count in self.zstd.items() if count * 2 > totals[arch]))


def _code(targets: set[tuple[str, Arch]]) -> Code:
    sass = sorted(arch for kind, arch in targets if kind == "sass")
    ptx = sorted(arch for kind, arch in targets if kind == "ptx")
    return Code(tuple(sass), tuple(ptx))


class _Stream:
    """A forward-only window on a sequence of chunks, which notes the CUDA libraries named between fatbins."""

    def __init__(self, chunks: Iterable[bytes], needs: set[str]) -> None:
        self._chunks, self._needs = iter(chunks), needs
        self._data, self._at = b"", 0
        self._windows = self.peek(2) == b"MZ"

    def _more(self) -> bool:
        """Drop what was consumed and load the next chunk. False at the end."""
        chunk = next(self._chunks, b"")
        self._data, self._at = self._data[self._at :] + chunk, 0
        return bool(chunk)

    def peek(self, size: int) -> bytes:
        """Return the next `size` bytes, or fewer at the end, without consuming them."""
        while len(self._data) - self._at < size and self._more():
            pass
        return self._data[self._at : self._at + size]

    def skip(self, size: int) -> bool:
        """Consume `size` bytes. False if the stream ends first."""
        while size > len(self._data) - self._at:
            size -= len(self._data) - self._at
            self._at = len(self._data)
            if not self._more():
                return False
        self._at += size
        return True

    def skip_past(self, marker: bytes) -> bool:
        """Consume everything up to and including the next `marker`. False if there is none."""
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
        if len(self._needs) > _MAX_NEEDS:
            return
        if not self._windows:
            names = _NEEDED.findall(self._data, self._at, end)
            self._needs.update(name.decode() for name in names[:_MAX_NEEDS])
        elif self._data.find(b".dll\0", self._at, end) >= 0:
            names = _NEEDED_DLL.findall(self._data, self._at, end)
            self._needs.update(f"{name.decode()}.dll" for name in names[:_MAX_NEEDS])


def take_census(chunks: Iterable[bytes], sample: int | None = None) -> Census:
    """Count a library's GPU code. With `sample`, stop once that many portable fatbins have been seen."""
    census = Census()
    stream = _Stream(chunks, census.needs)
    headers = 0
    while stream.skip_past(_MAGIC):
        entries, valid = _read_fatbin(stream)
        headers += 1 + len(entries)
        if valid:
            _count_fatbin(census, entries)
        if headers > MAX_HEADERS or (sample and census.portable >= sample):
            census.complete = False
            break
    return census


def _count_fatbin(census: Census, entries: list[_Entry]) -> None:
    targets = [(entry.kind, entry.arch) for entry in entries if entry.kind]
    census.entries.update(targets)
    census.zstd.update(entry.arch for entry in entries if entry.kind and entry.is_zstd)
    census.fatbins.update(set(targets))
    plain_archs = {arch for _, arch in targets if not arch.suffix}
    if len(plain_archs) > 1:
        census.portable += 1
    for entry in entries:
        if entry.kind == "ptx":
            census.ptx_isa = max(census.ptx_isa, entry.isa)


def _read_fatbin(stream: _Stream) -> tuple[list[_Entry], bool]:
    """Read the entries after a magic number, and say whether they made up a whole fatbin."""
    entries: list[_Entry] = []
    left = int.from_bytes(stream.peek(8), "little")
    if not 0 < left < 1 << 33 or not stream.skip(8):
        return entries, False
    while left and len(entries) < _MAX_ENTRIES:
        parsed = _parse_entry(stream.peek(_ENTRY.size))
        if parsed is None:
            break
        entry, size = parsed
        if size > left or not stream.skip(size):
            break
        left -= size
        entries.append(entry)
    return entries, left == 0


def _parse_entry(header: bytes) -> tuple[_Entry, int] | None:
    """Return an entry and its whole size in bytes, or None if these bytes cannot be an entry's header."""
    if len(header) < _ENTRY.size:
        return None
    kind, header_size, payload_size, minor, major, arch, flags = _ENTRY.unpack(header)
    if not (0 < kind <= 0x100 and header_size >= _ENTRY.size and 10 <= arch < 1000):
        return None
    entry = _Entry(_KINDS.get(kind, ""), Arch(divmod(arch, 10), _suffix(flags)), (major, minor), bool(flags & _ZSTD))
    return entry, header_size + payload_size


def _suffix(flags: int) -> str:
    if flags & _SPECIFIC:
        return "a"
    if flags & _FAMILY:
        return "f"
    return ""
