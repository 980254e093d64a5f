"""Reading each kind of lock."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.timing import PLAN, compare

PACKAGES, WHEELS = 2500, 10


def _needs(number: int) -> list[str]:
    return [f"p{other}" for other in range(number + 1, min(number + 4, PACKAGES))]


def _files(number: int, template: str) -> str:
    names = (f"p{number}-1.0-cp3{minor}-none-any.whl" for minor in range(WHEELS))
    return "[\n" + "".join(f"  {template.format(name=name, hash=f'{number:064x}')},\n" for name in names) + "]"


def _uv(number: int) -> str:
    wheels = _files(number, '{{ url = "http://127.0.0.1/{name}", hash = "sha256:{hash}", size = 1 }}')
    edges = ", ".join(f'{{ name = "{name}" }}' for name in _needs(number))
    source = '{ registry = "http://127.0.0.1/simple" }' if number else '{ virtual = "." }'
    return f"source = {source}\ndependencies = [{edges}]\nwheels = {wheels}\n"


def _old_poetry(number: int) -> str:
    files = _files(number, '{{ file = "{name}", hash = "sha256:{hash}" }}')
    return f"files = {files}\n[package.dependencies]\n" + "".join(f'{name} = ">=1"\n' for name in _needs(number))


def _poetry(number: int) -> str:
    return f'groups = ["main"]\n{_old_poetry(number)}'


def _pdm(number: int) -> str:
    files = _files(number, '{{ file = "{name}", hash = "sha256:{hash}" }}')
    return f'groups = ["default"]\ndependencies = {_needs(number)}\nfiles = {files}\n'


def _pylock(number: int) -> str:
    wheels = _files(number, '{{ url = "http://127.0.0.1/{name}", hashes = {{ sha256 = "{hash}" }} }}')
    return f"wheels = {wheels}\n"


KINDS: dict[str, tuple[str, str, Callable[[int], str]]] = {
    "uv.lock": ('version = 1\nrequires-python = ">=3"\n', "package", _uv),
    "poetry.lock": ("", "package", _poetry),
    "old/poetry.lock": ("", "package", _old_poetry),
    "pdm.lock": ("", "package", _pdm),
    "pylock.toml": ('lock-version = "1.0"\ncreated-by = "benchmark"\n', "packages", _pylock),
}


def locks(args: argparse.Namespace) -> None:
    """`plan` for a lock of 2,500 packages, each with ten wheels and three dependencies."""
    Path("old").mkdir()
    for path, (head, table, body) in KINDS.items():
        entries = (f'[[{table}]]\nname = "p{number}"\nversion = "1.0"\n{body(number)}' for number in range(PACKAGES))
        Path(path).write_text("\n".join([head, *entries]))
    compare(f"reading {PACKAGES} packages", {path: [*PLAN, "-r", path] for path in KINDS}, 3)
