"""Where the words of a file stand, for messages that name the line."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property

_WORD = re.compile(r"[\w-]+")


class Positions:
    """Each index is made on its first use, in one pass, since a lock may ask for thousands of lines."""

    def __init__(self, text: str) -> None:
        self._text = text

    def line_after(self, trail: Iterable[str]) -> int:
        """Find each text of a trail after the one before it, and number the line of the last that is there."""
        place = 0
        for text in trail:
            place = self._find(text, place)
        return self._line_at(place)

    def line_of_package(self, name: str) -> int:
        """Number the line on which a lock names a package."""
        return self._line_at(self._packages.get(name, 0))

    def _find(self, text: str, start: int) -> int:
        """Look outside comments, and not within a longer name."""
        words = list(_WORD.finditer(text))
        if not words:
            return start
        rarest = min(words, key=lambda word: len(self._words.get(word[0], ())))
        places = self._words.get(rarest[0], [])
        for number in range(bisect_left(places, start + rarest.start()), len(places)):
            if self._text.startswith(text, places[number] - rarest.start()):
                return places[number] - rarest.start()
        return start

    def _line_at(self, place: int) -> int:
        return bisect_right(self._line_starts, place)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(newline.end() for newline in re.finditer("\n", self._text))]

    @cached_property
    def _words(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for word in re.finditer(r"#.*|[\w-]+", self._text):
            places.setdefault(word[0], []).append(word.start())
        return places

    @cached_property
    def _packages(self) -> dict[str, int]:
        names = reversed(list(re.finditer(r'(?m)^name = "(.*)"', self._text)))
        return {name[1]: name.start() for name in names}
