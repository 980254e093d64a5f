"""Changes to a TOML document that can be told from the user's own text, and taken back."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from tomlkit.items import AoT, Array

Keys = tuple[str, ...]
_AS_SECTIONS = ("index", "source", "dependency-metadata")  # the lists that people write as [[tables]]


class Edit(NamedTuple):
    """One entry: an item of the list under some keys, or else the value under them."""

    keys: Keys
    is_item: bool
    value: Any  # None takes the user's entry away
    was: Any = None  # the user's entry that it replaces

    @property
    def identity(self) -> tuple[Keys, str, str]:
        """The same for edits that differ only in how a formatter would spell them."""
        return self.keys, digest(self.value), digest(self.was)

    def reversed(self) -> Edit:
        """The edit that takes it back."""
        return self._replace(value=self.was, was=self.value)


def digest(value: Any) -> str:
    """A short name for a value; empty for none."""
    if isinstance(value, str):
        with suppress(InvalidRequirement):
            value = str(Requirement(value))
    return (
        "" if value is None else hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]
    )


def under(document: Any, keys: Keys) -> Any:
    """The value under some keys; None if there is none."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def plain(value: Any) -> Any:
    """Without its formatting."""
    return value.unwrap() if hasattr(value, "unwrap") else value


def replace_edits(document: tomlkit.TOMLDocument, old: Sequence[Edit], new: Sequence[Edit]) -> None:
    """Take back the `old` edits and make the `new` ones. One that is among both is not touched."""
    staying = {edit.identity for edit in old} & {edit.identity for edit in new}
    leaving = [edit for edit in reversed(old) if edit.identity not in staying]
    for edit in (*map(Edit.reversed, leaving), *(edit for edit in new if edit.identity not in staying)):
        (_change_item if edit.is_item else _change_value)(_table_at(document, edit.keys[:-1]), edit)
    for edit in leaving:
        _prune(document, edit.keys)


def _table_at(document: Any, keys: Keys) -> Any:
    for key in keys:
        if key not in document:
            is_inline = isinstance(document, tomlkit.items.InlineTable)
            document[key] = tomlkit.inline_table() if is_inline else tomlkit.table(is_super_table=None)
        document = document[key]
    return document


def _change_value(table: Any, edit: Edit) -> None:
    if edit.value is None:
        table.pop(edit.keys[-1], None)
    else:
        table[edit.keys[-1]] = inline(edit.value, tall=True)


def _change_item(table: Any, edit: Edit) -> None:
    key = edit.keys[-1]
    if key not in table:
        as_sections = key in _AS_SECTIONS and not isinstance(table, tomlkit.items.InlineTable)
        table[key] = tomlkit.aot() if as_sections else tomlkit.array().multiline(True)
    items = table[key]
    place = next((place for place, item in enumerate(items) if digest(plain(item)) == digest(edit.was)), None)
    if edit.value is None:
        if place is not None:
            del items[place]
    elif place is None:
        items.append(_as_item(edit.value, items))
    else:
        items[place] = _as_item(edit.value, items)


def _as_item(value: Any, items: Array | AoT) -> Any:
    if not isinstance(items, AoT):
        return inline(value)
    section = tomlkit.table()
    section.update({key: inline(one) for key, one in value.items()})
    return section


def inline(value: Any, tall: bool = False) -> Any:
    """A value on one line; or if it is `tall`, a list of several tables with a line for each."""
    if isinstance(value, dict):
        pairs = ", ".join(f"{tomlkit.key(key).as_string()} = {inline(one).as_string()}" for key, one in value.items())
        return tomlkit.value(f"{{ {pairs} }}")
    if isinstance(value, (list, tuple)):
        items = [inline(one).as_string() for one in value]
        if tall and len(items) > 1 and isinstance(value[0], dict):
            return tomlkit.value("[\n" + "".join(f"    {item},\n" for item in items) + "]")
        return tomlkit.value(f"[{', '.join(items)}]")
    return tomlkit.item(value)


def _prune(document: Any, keys: Keys) -> None:
    """Remove the lists and tables that taking an entry back has left empty."""
    while len(keys) > 1 and keys != ("project", "dependencies") and not under(document, keys):
        parent = under(document, keys[:-1])
        if isinstance(parent, dict):
            parent.pop(keys[-1], None)
        keys = keys[:-1]
