"""Lists of node names in the short form of Slurm and pdsh: node[01-04,07],login."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import groupby, islice

from pip_gpu.errors import UsageError

MAX_NODES = 10_000
_MAX_RANGES = 8  # in one name
_SHOWN = 200  # characters
_ITEM = re.compile(r"(?:\[[^\]]*\]|[^,\s])+")
_RANGES = re.compile(r"\[([^\]:]*)\]")  # with a colon, the brackets hold an IPv6 address
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)")


def expand(text: str) -> list[str]:
    """List each name once, in the order given."""
    names = (name for item in _ITEM.findall(text) for name in _names_in(item))
    found = list(islice(names, MAX_NODES + 1))
    if len(found) > MAX_NODES:
        raise UsageError(f"{text[:_SHOWN]} names more than the limit of {MAX_NODES:,} nodes.")
    return list(dict.fromkeys(found))


def _names_in(item: str) -> Iterator[str]:
    before, *rest = _RANGES.split(item, maxsplit=1)
    if not rest:
        yield item
        return
    if item.count("[") > _MAX_RANGES:
        raise UsageError(f"{item[:_SHOWN]} has more than the limit of {_MAX_RANGES} ranges.")
    ranges, after = rest
    for part in ranges.split(","):
        for number in _numbers_in(part.strip(), item):
            yield from (f"{before}{number}{ending}" for ending in _names_in(after))


def _numbers_in(part: str, item: str) -> Iterator[str]:
    """Expand a number or a range. The first number's leading zeros give the width of all."""
    match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", part)
    numbers = range(int(match[1]), int(match[2] or match[1]) + 1) if match else ()
    if not match or not numbers:
        raise UsageError(f"{part!r} in {item!r} is not a range.", "Write the lower number first, as in node[01-16].")
    return (str(number).zfill(len(match[1])) for number in numbers)


def compress(names: Iterable[str]) -> str:
    """Return the form that `expand` reads back. Only three or more names in a row become a range."""
    families: dict[tuple[str, str, int], list[int]] = {}
    items = []
    for name in sorted(set(names), key=lambda name: (len(name), name)):
        match = _NUMBERED.fullmatch(name)
        if match and "[" not in name:
            families.setdefault((match[1], match[3], len(match[2])), []).append(int(match[2]))
        else:
            items.append(name)
    for (before, after, width), numbers in families.items():
        for run in _runs(numbers):
            spelled = [str(number).zfill(width) for number in run]
            parts = [f"[{spelled[0]}-{spelled[-1]}]"] if len(run) > 2 else spelled
            items += (f"{before}{part}{after}" for part in parts)
    return ",".join(items)


def _runs(numbers: list[int]) -> Iterator[list[int]]:
    for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        yield [number for _, number in run]


def shown(names: Iterable[str]) -> str:
    """List every name for a sentence, with spaces at which a line can break."""
    return compress(names).replace(",", ", ")
