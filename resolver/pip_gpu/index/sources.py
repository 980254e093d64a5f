"""Where packages come from, and how to reach it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

_SWITCHES = {"--no-index": "no_index", "--pre": "pre"}
_LISTS = {
    "--extra-index-url": "extra_index_urls",
    "--find-links": "find_links",
    "--trusted-host": "trusted_hosts",
    "--only-binary": "only_binary",
    "--no-binary": "no_binary",
}


@dataclass(frozen=True)
class Sources:
    """pip's index and network settings, after its files, its variables and the command line are merged."""

    index_url: str | None = field(default=None, repr=False)  # None is the installers' own default
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    no_index: bool = False
    pre: bool = False
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    constraint_files: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = field(default=None, repr=False)
    timeout: float = 15
    retries: int = 3
    no_cache: bool = False
    break_system_packages: bool = False

    def builds_from_source(self, project: str) -> bool:
        """Whether --no-binary bars a project's wheels."""
        return not {":all:", project}.isdisjoint(self.no_binary)

    def refuses_source(self, project: str) -> bool:
        """Whether --only-binary bars a project's source archives."""
        return not {":all:", project}.isdisjoint(self.only_binary) and project not in self.no_binary

    def with_settings(self, settings: Iterable[tuple[str, str]]) -> Sources:
        """Apply options as they stand in a requirements file."""
        changes: dict[str, Any] = {}
        for option, value in settings:
            if option == "--index-url":  # as in pip, it displaces the indexes before it
                changes.update(index_url=value, extra_index_urls=())
            elif option in _SWITCHES:
                changes[_SWITCHES[option]] = True
            elif name := _LISTS.get(option):
                values = value.split(",") if option.endswith("-binary") else [value]
                changes[name] = (*changes.get(name, getattr(self, name)), *values)
        return replace(self, **changes)
