"""Checked conversion of the values in TOML files and options. The caller says where a value stands."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache, partial
from typing import Any, TypeVar

from pip_gpu.errors import UsageError

T = TypeVar("T")
Converter = Callable[[Any], Any]

_KINDS = {dict: "a table", list: "a list", str: "text in quotes", bool: "true or false", int: "a whole number"}


class BadValue(Exception):
    """A converter refuses a value. The argument follows the value's name, as in `must be a list`."""


def converted(value: Any, convert: Callable[[Any], T], name: Callable[[], str]) -> T:
    """Convert a value, or raise UsageError with its `name`."""
    try:
        return convert(value)
    except BadValue as fault:
        raise UsageError(f"{name()} {fault}.") from None
    except ValueError as error:  # from a parser
        raise UsageError(f"{name()} is not valid: {str(error).splitlines()[0]}.") from None


def of_type(kind: type[T]) -> Callable[[Any], T]:
    """Make a converter that accepts only values of a type. A truth value is no number."""

    def convert(value: Any) -> T:
        if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
            raise BadValue(f"must be {_KINDS.get(kind, f'a {kind.__name__}')}")
        return value

    return convert


def text(value: Any) -> str:
    """Accept a string that is safe to print."""
    if re.search(r"[\x00-\x1f\x7f-\x9f]", of_type(str)(value)):
        raise BadValue(f"has a line break or another control character: {value!r}")
    return str(value)


def parsed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Make a converter for a string. Rows repeat their values, so each is parsed once."""
    remembered = cache(parse)
    return lambda value: remembered(text(value))


def words(parse: Callable[[str], T]) -> Callable[[Any], tuple[T, ...]]:
    """Make a converter for a string of words, each parsed on its own."""
    return parsed(lambda value: tuple(map(parse, value.split())))


def listed(convert: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Make a converter for a list."""

    def convert_all(value: Any) -> tuple[T, ...]:
        items = of_type(list)(value)
        try:
            return tuple(map(convert, items))
        except BadValue as fault:
            raise BadValue(f"has an item that {fault}") from None

    return convert_all


def matching(pattern: str, example: str) -> Callable[[Any], str]:
    """Make a converter for a string that matches a pattern. `example` goes into the error."""

    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, text(value)):
            raise BadValue(f"must be like {example}, not {value!r}")
        return str(value)

    return convert


def one_of(*choices: str) -> Callable[[Any], str]:
    """Make a converter for a string that is one of some choices."""
    return matching("|".join(map(re.escape, choices)), " or ".join(choices))


def suggestion(key: str, known: Collection[str], spell: Callable[[str], str] = repr) -> str:
    """Suggest the known key that a mistyped one is closest to."""
    import difflib

    return "".join(f"Did you mean {spell(close)}?" for close in difflib.get_close_matches(key, known, 1))


def read_table(table: Any, where: str, fields: Mapping[str, Converter], required: Iterable[str] = ()) -> dict[str, Any]:
    """Convert each value of a table by its field's converter. `where` places the table in errors."""
    converted(table, of_type(dict), lambda: where)
    for key in required:
        if key not in table:
            raise UsageError(f"{where} lacks {key!r}.")
    for key in table.keys() - fields.keys():
        raise UsageError(f"{where} has an unknown key {key!r}.", suggestion(key, fields))
    return {key: converted(value, fields[key], partial("{}, {}".format, where, key)) for key, value in table.items()}
