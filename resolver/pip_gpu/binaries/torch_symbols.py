"""Which releases of torch have the symbols that an extension asks for.

The table is data/torch_symbols.txt.gz, which scripts/update_matrix.py writes. Its first line lists the releases that it
covers, one for each minor. Each further line is a symbol, and a hexadecimal number with a bit set for each of those
releases that defines it, the first in the lowest bit.
"""

from __future__ import annotations

import gzip
import re
from collections.abc import Collection, Mapping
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
    masks: Mapping[str, int] = {}

    def defining(self, symbols: Collection[str]) -> frozenset[Numbers]:
        """The minors that define every one of some symbols."""
        mask = (1 << len(self.minors)) - 1
        for symbol in symbols:
            # Any library may have a function called torch_something, so only those that torch ever had count.
            if symbol in self.masks or not symbol.startswith("torch_"):
                mask &= self.masks.get(symbol, 0)
        return frozenset(minor for place, minor in enumerate(self.minors) if mask >> place & 1)

    def with_release(self, minor: Numbers, symbols: Collection[str]) -> SymbolTable:
        """The table with a minor that is later than all of its own."""
        bit = 1 << len(self.minors)
        masks = {**self.masks, **{symbol: self.masks.get(symbol, 0) | bit for symbol in symbols}}
        return SymbolTable((*self.minors, minor), masks)

    def to_bytes(self) -> bytes:
        """Its file. The same table gives the same bytes."""
        lines = [" ".join(map(dotted, self.minors)), *(f"{name} {mask:x}" for name, mask in sorted(self.masks.items()))]
        return gzip.compress("\n".join(lines).encode(), mtime=0)


def read_table(path: Path) -> SymbolTable:
    """The table in a file."""
    first, *lines = gzip.decompress(path.read_bytes()).decode().splitlines()
    masks = {name: int(mask, 16) for name, mask in map(str.split, lines)}
    return SymbolTable(tuple(map(numbers, first.split())), masks)


@cache
def shipped_table() -> SymbolTable:
    """The table that comes with pip-gpu."""
    return read_table(DATA / TABLE)
