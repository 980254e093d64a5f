"""Where packages come from, how to reach it, and what the user's settings allow."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from packaging.utils import canonicalize_name

from pip_gpu.credentials import with_quoted_login
from pip_gpu.index.cutoff import Cutoff
from pip_gpu.inputs.indexes import Indexes

ALL = ":all:"
_LISTS = {"--extra-index-url": "extra_index_urls", "--find-links": "find_links", "--trusted-host": "trusted_hosts"}
# Options that list projects, each with its field and the field of its opposite.
_OPPOSITES = {
    "--only-binary": ("only_binary", "no_binary"),
    "--no-binary": ("no_binary", "only_binary"),
    "--all-releases": ("all_releases", "only_final"),
    "--only-final": ("only_final", "all_releases"),
}


@dataclass(frozen=True)
class Sources:
    """pip's index and network settings, after its files, its variables and the command line are merged."""

    index_url: str | None = field(default=None, repr=False)  # None is the installers' own default
    extra_index_urls: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    first_wins: bool = False  # as in uv: a project comes from the first index that has it, and the main one is last
    torch_root: str = field(default="", repr=False)  # of PyTorch's index, where a project names one
    keyring_provider: str = ""
    no_index: bool = False
    all_releases: tuple[str, ...] = ()
    only_final: tuple[str, ...] = ()
    only_binary: tuple[str, ...] = ()
    no_binary: tuple[str, ...] = ()
    prefer_binary: bool = False
    no_build_isolation: bool = False
    cutoff: Cutoff | None = None
    constraint_files: tuple[str, ...] = ()
    build_constraint_files: tuple[str, ...] = ()
    trusted_hosts: tuple[str, ...] = ()
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = field(default=None, repr=False)
    timeout: float = 15
    retries: int = 3
    no_cache: bool = False
    # These are about changing an environment.
    break_system_packages: bool = False
    require_virtualenv: bool = False
    hashes_required_by: str = ""  # the setting, as messages name it
    no_deps: bool = False
    dry_run: bool = False

    def builds_from_source(self, project: str) -> bool:
        """Tell whether --no-binary bars a project's wheels."""
        return _chooses(project, self.no_binary, self.only_binary)

    def refuses_source(self, project: str) -> bool:
        """Tell whether --only-binary bars a project's source archives."""
        return _chooses(project, self.only_binary, self.no_binary)

    def prereleases(self, project: str) -> bool | None:
        """Tell whether a project's pre-releases count.

        None is the usual rule: where they are asked for, or all there is.
        """
        if _chooses(project, self.all_releases, self.only_final):
            return True
        return False if _chooses(project, self.only_final, self.all_releases) else None

    def with_settings(self, settings: Iterable[tuple[str, str]]) -> Sources:
        """Apply options as they stand in a requirements file."""
        sources = self
        for option, value in settings:
            sources = sources._with_setting(option, value)
        return sources

    def with_indexes(self, indexes: Indexes) -> Sources:
        """Put those of a project, or of uv's configuration, before its own. Routes wait for a target."""
        return replace(
            self,
            index_url=indexes.main or self.index_url,
            extra_index_urls=tuple(dict.fromkeys([*indexes.further, *self.extra_index_urls])),
            find_links=tuple(dict.fromkeys([*indexes.find_links, *self.find_links])),
            first_wins=self.first_wins or indexes.first_wins,
            torch_root=indexes.torch_root or self.torch_root,
        )

    def _with_setting(self, option: str, value: str) -> Sources:
        if option == "--index-url":  # as in pip, it displaces the indexes before it
            return replace(self, index_url=with_quoted_login(value), extra_index_urls=())
        if option == "--no-index":
            return replace(self, no_index=True)
        if option == "--prefer-binary":
            return replace(self, prefer_binary=True)
        if option == "--pre":
            return replace(self, all_releases=(ALL,), only_final=tuple(set(self.only_final) - {ALL}))
        if name := _LISTS.get(option):
            return self._with_fields({name: (*getattr(self, name), with_quoted_login(value))})
        if names := _OPPOSITES.get(option):
            lists = _with_projects(value, *(getattr(self, name) for name in names))
            return self._with_fields(dict(zip(names, lists)))
        return self

    def _with_fields(self, fields: dict[str, Any]) -> Sources:
        return replace(self, **fields)


def _chooses(project: str, listed: tuple[str, ...], opposite: tuple[str, ...]) -> bool:
    return project in listed or (ALL in listed and project not in opposite)


def _with_projects(
    value: str, listed: tuple[str, ...], opposite: tuple[str, ...]
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return a list and its opposite, after one more value for the list. The later word about a project wins."""
    for word in re.findall(r"""[^\s,"']+""", value):
        if word == ALL:
            listed, opposite = (ALL,), ()
        elif word == ":none:":
            listed = ()
        else:
            name = canonicalize_name(word)
            listed, opposite = (*listed, name), tuple(other for other in opposite if other != name)
    return listed, opposite
