"""Which releases of torch have the symbols that an extension asks for.

The table is data/torch_symbols.txt.gz, which scripts/update_matrix.py writes. Its first line lists the releases that it
covers, one for each minor. Each further line is a symbol, and a hexadecimal number with a bit set for each of those
releases that defines it, the first in the lowest bit.
"""

from __future__ import annotations

import gzip
import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pip_gpu.files import DATA
from pip_gpu.model.cuda import Numbers, dotted, numbers

TABLE = "torch_symbols.txt.gz"
# A mangled C++ name in one of torch's namespaces, or a function of its C interface.
TORCH_NAME = re.compile(rb"_Z(?:T[VISHW]|GV)?N[KRO]{0,2}(?:2at|3c10|4c10d|5torch|6caffe2)|aoti_torch_|torch_")


class SymbolTable(NamedTuple):
    """The symbols of torch's releases."""

    minors: tuple[Numbers, ...] = ()  # oldest first
    lines: Sequence[bytes] = ()  # sorted; each a symbol, and in hexadecimal a bit for each minor that has it

    def defining(self, symbols: Collection[str]) -> frozenset[Numbers]:
        """Return the minors that define every one of some symbols."""
        mask = (1 << len(self.minors)) - 1
        for symbol in symbols:
            # Any library may have a function called torch_something, so only those that torch ever had count.
            if self._mask(symbol) or not symbol.startswith("torch_"):
                mask &= self._mask(symbol)
        return frozenset(minor for place, minor in enumerate(self.minors) if mask >> place & 1)

    def _mask(self, symbol: str) -> int:
        start = f"{symbol} ".encode()
        place = bisect_left(self.lines, start)
        line = self.lines[place] if place < len(self.lines) else b""
        return int(line[len(start) :], 16) if line.startswith(start) else 0

    def with_release(self, minor: Numbers, symbols: Collection[str]) -> SymbolTable:
        """Return the table with a minor that is later than all of its own."""
        bit = 1 << len(self.minors)
        masks = dict(map(bytes.split, self.lines))
        masks |= {symbol.encode(): b"%x" % (self._mask(symbol) | bit) for symbol in symbols}
        return SymbolTable((*self.minors, minor), sorted(map(b" ".join, masks.items())))

    def to_bytes(self) -> bytes:
        """Return its file. The same table gives the same bytes."""
        return gzip.compress(b"\n".join([" ".join(map(dotted, self.minors)).encode(), *self.lines]), mtime=0)


def read_table(path: Path) -> SymbolTable:
    """Return the table in a file."""
    minors, *lines = gzip.decompress(path.read_bytes()).split(b"\n")
    return SymbolTable(tuple(map(numbers, minors.decode().split())), lines)


@cache
def shipped_table() -> SymbolTable:
    """Return the table that comes with pip-gpu."""
    return read_table(DATA / TABLE)
