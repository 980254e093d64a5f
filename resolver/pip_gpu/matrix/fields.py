"""Checked conversion of TOML values, with errors that say where the value stands."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import Any, TypeVar

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pip_gpu.errors import UsageError
from pip_gpu.model import cuda

T = TypeVar("T")
Converter = Callable[[Any], Any]


def of_type(kind: type[T]) -> Callable[[Any], T]:
    """Make a converter that accepts only values of exactly that type."""

    def convert(value: Any) -> T:
        if type(value) is not kind:
            raise ValueError(f"expected {kind.__name__}, found {value!r}")
        return value

    return convert


def text(value: Any) -> str:
    """Accept a string that is safe to print."""
    if not of_type(str)(value).isprintable():
        raise ValueError(f"{value!r} has a control character")
    return str(value)


def parsed(parse: Callable[[str], T]) -> Callable[[Any], T]:
    """Convert a string. Rows repeat their values, so each is parsed once."""
    remembered = cache(parse)
    return lambda value: remembered(text(value))


def words(parse: Callable[[str], T]) -> Callable[[Any], tuple[T, ...]]:
    """Make a converter for a string of words, each parsed on its own."""
    return parsed(lambda value: tuple(map(parse, value.split())))


def listed(convert: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """Make a converter for a list."""
    return lambda value: tuple(map(convert, of_type(list)(value)))


def matching(pattern: str, example: str) -> Callable[[Any], str]:
    """Make a converter for a string that matches a pattern. `example` goes into the error."""

    def convert(value: Any) -> str:
        if not re.fullmatch(pattern, text(value)):
            raise ValueError(f"{value!r} is not like {example}")
        return str(value)

    return convert


def one_of(*choices: str) -> Callable[[Any], str]:
    """Make a converter for a string that is one of some choices."""
    return matching("|".join(map(re.escape, choices)), " or ".join(choices))


numbers = parsed(cuda.numbers)
archs = words(cuda.parse_arch)
specifier = parsed(SpecifierSet)
requirement = parsed(Requirement)


def pair(value: Any) -> cuda.Numbers:
    """Parse a version of two parts, such as a CUDA release or a compute capability."""
    if len(numbers(value)) != 2:
        raise ValueError(f"{value!r} is not like 12.6")
    return numbers(value)


def read_table(table: Any, where: str, fields: Mapping[str, Converter], required: Iterable[str] = ()) -> dict[str, Any]:
    """Convert each value of a table by its field's converter. `where` places the table in errors."""
    if not isinstance(table, dict):
        raise UsageError(f"{where} must be a table.")
    for key in required:
        if key not in table:
            raise UsageError(f"{where} lacks {key!r}.")
    values = {}
    for key, value in table.items():
        if key not in fields:
            import difflib

            close = difflib.get_close_matches(key, fields, 1)
            raise UsageError(f"{where} has an unknown key {key!r}.", f"Did you mean {close[0]!r}?" if close else "")
        try:
            values[key] = fields[key](value)
        except ValueError as error:
            raise UsageError(f"{where}, {key}: {str(error).splitlines()[0]}.") from None
    return values
