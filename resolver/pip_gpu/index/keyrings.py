"""Logins from the user's keyring, where pip or uv is set to ask it."""

from __future__ import annotations

import json
import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pip_gpu.index.sources import Sources
from pip_gpu.inputs.indexes import with_login
from pip_gpu.process import run

_TIME_LIMIT = 60


def with_keyring_logins(sources: Sources, python: Path) -> Sources:
    """Return the sources with the logins in their URLs, where uv sees them too. `python` is the environment's."""

    def logged_in(url: str) -> str:
        return with_keyring_login(url, sources.keyring_provider, python)

    return replace(
        sources,
        index_url=sources.index_url and logged_in(sources.index_url),
        extra_index_urls=tuple(map(logged_in, sources.extra_index_urls)),
        find_links=tuple(map(logged_in, sources.find_links)),
    )


@cache
def with_keyring_login(url: str, provider: str, python: Path) -> str:
    """As pip does, ask for the index's URL and then for its host."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or parts.password:
        return url
    host, user = parts.netloc.rpartition("@")[2], unquote(parts.username or "")
    address = parts._replace(netloc=host).geturl()
    for program in _programs(provider, python):
        for service in dict.fromkeys([f"{address.rstrip('/')}/", address, host]):
            if login := _ask(program, service, user):
                return with_login(url, *login)
    return url


def _programs(provider: str, python: Path) -> Iterator[list[str]]:
    if provider in ("import", "auto"):
        yield from ([interpreter, "-m", "keyring"] for interpreter in dict.fromkeys([str(python), sys.executable]))
    if provider in ("subprocess", "auto") and (program := shutil.which("keyring")):
        yield [program]


def _ask(program: list[str], service: str, user: str) -> tuple[str, str] | None:
    """Ask keyring for a login. Only recent releases of keyring can find the user's name too."""
    if user:
        result = run([*program, "get", service, user], _TIME_LIMIT)
        return (user, result.stdout.rstrip("\r\n")) if result.ok and result.stdout.strip() else None
    with suppress(ValueError, KeyError, TypeError):
        login = json.loads(run([*program, "--mode=creds", "--output=json", "get", service], _TIME_LIMIT).stdout)
        return str(login["username"]), str(login["password"])
    return None
