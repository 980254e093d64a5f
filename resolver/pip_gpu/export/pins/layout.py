"""A TOML text as its tables, each edited by itself, so that no other line moves.

In one tomlkit document, the comment above a header belongs to the table before it, and would be parted from its own.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import tomli
import tomlkit
from tomlkit.items import InlineTable

from pip_gpu.export.pins.edits import Edit, Keys, digest, under

_AS_TABLES = ("index", "source", "dependency-metadata")  # the lists that people write as [[tables]]
_TEXT_OR_COMMENT = re.compile(
    r'(?s)"""(?:\\.|.)*?"{3,5}' + r"|\'{3}.*?\'{3,5}|\'[^\'\n]*\'" + r'|"(?:\\.|[^"\n])*"|#[^\n]*'
)


@dataclass(eq=False)
class _Block:
    """A header and its keys, with the comments and blank lines above. The first block of a text has no header."""

    above: str
    text: str

    @property
    def header(self) -> str:
        first = self.text.partition("\n")[0].strip()
        return first if first.startswith("[") else ""

    @property
    def keys(self) -> Keys:
        keys, level = [], tomli.loads(self.header)
        while level and isinstance(level, dict):
            [(key, level)] = level.items()
            keys.append(key)
        return tuple(keys)

    @property
    def is_item(self) -> bool:
        return self.header.startswith("[[")

    def value_under(self, keys: Keys) -> Any:
        return under(tomli.loads(self.text), keys)

    @property
    def comments(self) -> str:
        """What must stay when it is removed."""
        own = "".join(f"{comment}\n" for comment in _comments(self.text) if "`pip-gpu pin`" not in comment)
        return self.above + own if own or self.above.strip() else ""


def _comments(text: str) -> list[str]:
    return [token.rstrip() for token in _TEXT_OR_COMMENT.findall(text) if token.startswith("#")]


def _with_comments_of(old: str, new: str, key: str) -> str:
    """Put the comments that an edit has taken with it above the key that it changed, or else at the end."""
    lost = "".join(f"{comment}\n" for comment in (Counter(_comments(old)) - Counter(_comments(new))).elements())
    lines = re.finditer(rf"""(?m)^[ \t]*["']?{re.escape(key)}["']?[ \t]*=""", new)
    place = next((line.start() for line in lines if _is_valid(new[: line.start()])), len(new))
    return new[:place] + lost + new[place:]


def _is_valid(text: str) -> bool:
    with suppress(tomli.TOMLDecodeError):
        tomli.loads(text)
        return True
    return False


def _blocks(text: str) -> Iterator[_Block]:
    above, start = "", 0
    for match in re.finditer(r"(?m)^((?:[ \t]*(?:#.*)?\n)*)[ \t]*\[", text):
        if _is_valid(text[start : match.start()]):  # or else the bracket is inside a list or a text
            yield _Block(above, text[start : match.start()])
            above, start = match[1], match.end(1)
    yield _Block(above, text[start:])


class Layout:
    """The text must be valid TOML."""

    def __init__(self, text: str) -> None:
        self._blocks = list(_blocks(text if text.endswith("\n") else f"{text}\n"))

    def __str__(self) -> str:
        return "".join(block.above + block.text for block in self._blocks)

    def replace_edits(self, old: Sequence[Edit], new: Sequence[Edit]) -> None:
        """Take back the `old` edits and make the `new` ones. One that is among both is not touched."""
        staying = {edit.identity for edit in old} & {edit.identity for edit in new}
        leaving = [edit for edit in reversed(old) if edit.identity not in staying]
        for edit in (*map(Edit.reversed, leaving), *(edit for edit in new if edit.identity not in staying)):
            self.apply(edit)
        for edit in leaving:
            self._prune(edit.keys)

    def apply(self, edit: Edit) -> None:
        """Make one edit."""
        keys = edit.keys
        with_header = [block for block in self._blocks if block.keys[: len(keys)] == keys]
        if edit.is_item and (with_header or (keys[-1] in _AS_TABLES and not self._holder(keys))):
            self._change_tables(edit, with_header)
            return
        for block in with_header:
            self._remove(block)
        block = self._holder(keys) or self._parent(keys[:-1]) or self._insert(keys[:-1], f"[{_dotted(keys[:-1])}]\n")
        document = tomlkit.parse(block.text)
        (_change_item if edit.is_item else _change_value)(_table_at(document, keys[:-1]), edit)
        block.text = _with_comments_of(block.text, tomlkit.dumps(document), keys[-1])

    def add_table(self, keys: Keys, comment: str) -> None:
        """At the end, unless it is there."""
        if not any(block.keys == keys for block in self._blocks):
            self._blocks.append(_Block("\n", f"[{_dotted(keys)}]  # {comment}\n"))

    def remove_table(self, keys: Keys) -> None:
        """Remove a table, with all that is under it."""
        for block in [block for block in self._blocks if block.keys[: len(keys)] == keys]:
            self._remove(block)

    def _holder(self, keys: Keys) -> _Block | None:
        """Return the block that has a value under the keys, and not as its header."""
        outer = (block for block in self._blocks if len(block.keys) < len(keys) and not block.is_item)
        return next((block for block in outer if block.value_under(keys) is not None), None)

    def _parent(self, keys: Keys) -> _Block | None:
        """Return the block that defines a table, or the nearest table above it that is inline or has dotted keys."""
        for length in range(len(keys), 0, -1):
            headed = next((block for block in self._blocks if block.keys == keys[:length]), None)
            if headed:
                return headed if length == len(keys) else None
            if holder := self._holder(keys[:length]):
                return holder
        return None

    def _change_tables(self, edit: Edit, tables: Sequence[_Block]) -> None:
        for block in tables:
            if block.keys == edit.keys and digest(block.value_under(edit.keys)[0]) == digest(edit.was):
                self._remove(block)
        if edit.value is not None:
            self._insert(edit.keys, f"[[{_dotted(edit.keys)}]]\n" + "".join(f"{pair}\n" for pair in _pairs(edit.value)))

    def _insert(self, keys: Keys, text: str) -> _Block:
        """After the last of its nearest relatives."""

        def kinship(place: int) -> tuple[int, int]:
            other = self._blocks[place].keys
            return sum(keys[:length] == other[:length] for length in range(1, len(keys) + 1)), place

        block = _Block("\n", text)
        self._blocks.insert(max(range(len(self._blocks)), key=kinship) + 1, block)
        return block

    def _remove(self, block: _Block) -> None:
        block.above, block.text = block.comments, ""

    def _prune(self, keys: Keys) -> None:
        """Remove the list and the tables that taking an entry back has left empty."""
        for length in range(len(keys), 1, -1):
            holder = self._holder(keys[:length])
            if holder and not holder.value_under(keys[:length]) and keys != ("project", "dependencies"):
                self.apply(Edit(keys[:length], False, None))
        for block in self._blocks:
            if block.keys == keys[:-1] and block.text.strip() == f"[{_dotted(keys[:-1])}]":
                self._remove(block)


def _dotted(keys: Keys) -> str:
    return tomlkit.key(keys).as_string()


def _table_at(table: Any, keys: Keys) -> Any:
    for key in keys:
        if key not in table:
            table[key] = tomlkit.inline_table()
        table = table[key]
    return table


def _change_value(table: Any, edit: Edit) -> None:
    if edit.value is None:
        table.pop(edit.keys[-1], None)
    else:
        table[edit.keys[-1]] = tomlkit.value(_spelled(edit.value, is_tall=not isinstance(table, InlineTable)))


def _change_item(table: Any, edit: Edit) -> None:
    key = edit.keys[-1]
    if key not in table:
        table[key] = tomlkit.array().multiline(not isinstance(table, InlineTable))
    items = table[key]
    place = next((place for place, item in enumerate(items.unwrap()) if digest(item) == digest(edit.was)), None)
    if edit.value is None:
        if place is not None:
            del items[place]
    elif place is None:
        items.append(tomlkit.value(_spelled(edit.value)))
    else:
        items[place] = tomlkit.value(_spelled(edit.value))


def _pairs(table: dict[str, Any]) -> Iterator[str]:
    return (f"{_dotted((key,))} = {_spelled(value)}" for key, value in table.items())


def _spelled(value: Any, is_tall: bool = False) -> str:
    """Return a value on one line; or if it `is_tall`, a list of several tables with a line for each."""
    if isinstance(value, dict):
        return f"{{ {', '.join(_pairs(value))} }}" if value else "{}"
    if not isinstance(value, list):
        return str(tomlkit.item(value).as_string())
    if is_tall and len(value) > 1 and isinstance(value[0], dict):
        return "[\n" + "".join(f"    {_spelled(item)},\n" for item in value) + "]"
    return f"[{', '.join(map(_spelled, value))}]"
