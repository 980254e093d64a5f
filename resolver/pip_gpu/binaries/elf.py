"""The libraries and symbols that an ELF file asks for, from a file that arrives as a stream.

A zip member can only be read forwards, and the dynamic section, which locates the symbols, comes late. So the parts
that can hold them are kept as they pass. Where reading stops early, the symbols are looked for at the start of the
file, which is where linkers put them and where only patchelf takes them from.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits and little-endian, as on every platform that has GPU wheels
_HEADER = struct.Struct("<32xQ14xHH")  # where the program headers are, the size of one, and their number
_SEGMENT = struct.Struct("<I4xQQ8xQ")  # type, offset, address, size
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBBH16x")  # name, binding and type, visibility, section
_PT_LOAD, _PT_DYNAMIC = 1, 2
_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 5, 6, 10
_LOCAL, _GLOBAL = 0, 1
_KEPT = 16 << 20  # bytes at the start of a file, and again of its last segments
_LIBRARY_NAME = re.compile(rb"(?<=\0)lib[\w+-]{1,60}\.so[0-9.]{0,20}(?=\0)")
_GLIBC_VERSION = re.compile(rb"(?<=\0)GLIBC_2\.([0-9]{1,3})(?:\.[0-9]+)?(?=\0)")
_FIRST_NAME = re.compile(rb"\0(?:__gmon_start__|_ITM_deregisterTMCloneTable|__cxa_finalize)\0")


class Symbols(NamedTuple):
    """What the dynamic linker sees of a file."""

    libraries: frozenset[str]  # the file names in its string table: those that it links, and its own
    undefined: frozenset[str]  # it does not load without these
    defined: frozenset[str]
    glibc: tuple[int, ...] = ()  # the newest of the versions that its symbols have


class _Segment(NamedTuple):
    kind: int
    offset: int
    address: int
    size: int


class ElfReader:
    """Watches a file go by, and then tells its symbols."""

    def __init__(self) -> None:
        self._segments: list[_Segment] = []
        self._kept: dict[range, bytearray] = {}

    def watching(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass the chunks on, and read the library's headers from them."""
        position = 0
        for chunk in chunks:
            if not position:
                self._plan(chunk)
            for span, data in self._kept.items():
                data += chunk[max(span.start - position, 0) : max(span.stop - position, 0)]
            position += len(chunk)
            yield chunk

    def _plan(self, start: bytes) -> None:
        """Keep the start, the dynamic section, and the last segments, which is where patchelf moves things."""
        self._segments = _segments(start)
        if not self._segments:
            return
        spans = [range(_KEPT)]
        room = _KEPT
        for segment in sorted(self._segments, key=lambda one: (one.kind == _PT_DYNAMIC, one.offset), reverse=True):
            if segment.size <= room and segment.offset + segment.size > _KEPT:
                spans.append(range(segment.offset, segment.offset + segment.size))
                room -= segment.size
        self._kept = {span: bytearray() for span in spans}

    def symbols(self, names: re.Pattern[bytes]) -> Symbols | None:
        """List those whose names match.

        None if the file is not ELF, or its tables were not in the part that went by.
        """
        tables = self._by_dynamic_section() or _by_layout(self._from(0))
        if not tables:
            return None
        entries, strings = tables
        undefined, defined = set(), set()
        for name_at, binding, section in _symbols_in(entries):
            if not names.match(strings, name_at):
                continue
            name = strings[name_at : strings.find(b"\0", name_at)].decode("ascii", "replace")
            if section:
                defined.add(name)
            elif binding == _GLOBAL:  # a weak one may be missing
                undefined.add(name)
        libraries = frozenset(name.decode() for name in _LIBRARY_NAME.findall(strings))
        glibc = max(((2, int(minor)) for minor in _GLIBC_VERSION.findall(strings)), default=())
        return Symbols(libraries, frozenset(undefined), frozenset(defined), glibc)

    def _by_dynamic_section(self) -> tuple[bytes, bytes] | None:
        """Return the symbol table and the string table, where the dynamic section says that they are."""
        dynamic = next((segment for segment in self._segments if segment.kind == _PT_DYNAMIC), None)
        data = self._from(dynamic.offset)[: dynamic.size] if dynamic else b""
        tags = dict(_DYNAMIC_ENTRY.iter_unpack(_whole_entries(data, _DYNAMIC_ENTRY)))
        if not {_DT_STRTAB, _DT_SYMTAB, _DT_STRSZ} <= tags.keys():
            return None
        entries = self._at_address(tags[_DT_SYMTAB])
        strings = self._at_address(tags[_DT_STRTAB])[: tags[_DT_STRSZ]]
        return (entries, strings) if entries and len(strings) == tags[_DT_STRSZ] else None

    def _at_address(self, address: int) -> bytes:
        for segment in self._segments:
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                return self._from(address - segment.address + segment.offset)
        return b""

    def _from(self, offset: int) -> bytes:
        """As much as was kept from an offset on."""
        parts = (data[offset - span.start :] for span, data in self._kept.items() if offset in span)
        return bytes(max(parts, key=len, default=b""))


def _segments(start: bytes) -> list[_Segment]:
    """Return the loaded segments and the dynamic one; none if this is not the start of an ELF file."""
    if not start.startswith(_MAGIC) or len(start) < _HEADER.size:
        return []
    first, size, count = _HEADER.unpack_from(start)
    if size < _SEGMENT.size or first + size * count > len(start):
        return []
    segments = (_Segment(*_SEGMENT.unpack_from(start, first + size * place)) for place in range(count))
    return [segment for segment in segments if segment.kind in (_PT_LOAD, _PT_DYNAMIC)]


def _by_layout(start: bytes) -> tuple[bytes, bytes] | None:
    """Find the two tables as GNU's linkers lay them out: the symbols, from a null one on, and then the names.

    Every shared object has the C runtime's few symbols, and their names come first or nearly so.
    """
    known_name = _FIRST_NAME.search(start)
    null_symbol = start.rfind(bytes(_SYMBOL.size), 0, known_name.start()) if known_name else -1
    if not known_name or null_symbol < 0:
        return None
    first = null_symbol - null_symbol % 8
    name_offsets = [name_at for name_at, _, _ in _symbols_in(start[first : known_name.start()])]
    strings_at = first + (1 + len(name_offsets)) * _SYMBOL.size
    strings_end = start.find(b"\0\0", strings_at)
    if strings_end < 0 or known_name.start() + 1 - strings_at not in name_offsets:
        return None
    return start[first:strings_at], start[strings_at : strings_end + 1]


def _symbols_in(entries: bytes) -> Iterator[tuple[int, int, int]]:
    """Return the name's offset, the binding and the section of each symbol. The table ends at what cannot be one."""
    for name_at, info, visibility, section in _SYMBOL.iter_unpack(_whole_entries(entries, _SYMBOL)[_SYMBOL.size :]):
        binding = info >> 4
        if name_at > _KEPT or visibility & 0x7C or (binding == _LOCAL and not section):
            return
        yield name_at, binding, section


def _whole_entries(data: bytes, entry: struct.Struct) -> bytes:
    return data[: len(data) - len(data) % entry.size]
