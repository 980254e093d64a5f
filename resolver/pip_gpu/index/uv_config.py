"""The indexes in the user's configuration of uv."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pip_gpu.files import read_if_present
from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.positions import Positions
from pip_gpu.inputs.projects.uv import uv_indexes


class UvConfig(NamedTuple):
    """What pip-gpu takes from it."""

    indexes: Indexes
    main_is_local: bool  # a variable or the project names the main index, and not merely the user's own file
    trusted_hosts: tuple[str, ...]
    keyring_provider: str


def read_uv_config() -> UvConfig:
    """Variables beat the project's file, which beats the user's, which beats the system's."""
    local, general = [_variables()], []
    if named := os.environ.get("UV_CONFIG_FILE"):
        local.append(Table.read(Path(named)))
    elif os.environ.get("UV_NO_CONFIG", "0").lower() in ("", "0", "false"):
        local += _of_the_project()
        general = list(map(Table.read, _general_files()))
    tables, indexes = [*local, *general], Indexes()
    for table in tables:
        indexes = indexes.over(uv_indexes(table))
    strategy = next(filter(None, (table.value("index-strategy", str) for table in tables)), "")
    providers = (one.value("keyring-provider", str) for table in tables for one in (table.table("pip"), table))
    return UvConfig(
        indexes._replace(torch_root="", first_wins=indexes.first_wins and not strategy.startswith("unsafe")),
        any(uv_indexes(table).main for table in local),
        tuple(host.rpartition("://")[2] for table in tables for host in table.texts("allow-insecure-host")),
        next(filter(None, providers), ""),
    )


def _variables() -> Table:
    """As a uv.toml would say the same."""

    def words(name: str) -> list[str]:
        return os.environ.get(name, "").split()

    def index(word: str, is_default: bool) -> dict[str, object]:
        name, _, url = word.partition("=") if "=" in word.partition(":")[0] else ("", "", word)
        return {"name": name, "url": url, "default": is_default}

    indexes = [index(word, False) for word in words("UV_INDEX") + words("UV_EXTRA_INDEX_URL")]
    indexes += [index(word, True) for word in (words("UV_DEFAULT_INDEX") or words("UV_INDEX_URL"))]
    settings = {
        "index": indexes,
        "find-links": list(filter(None, os.environ.get("UV_FIND_LINKS", "").split(","))),
        "index-strategy": os.environ.get("UV_INDEX_STRATEGY", ""),
        "allow-insecure-host": words("UV_INSECURE_HOST"),
        "keyring-provider": os.environ.get("UV_KEYRING_PROVIDER", ""),
    }
    return Table(settings, "uv's variables", Positions(""))


def _of_the_project() -> Iterator[Table]:
    """Read the nearest project's settings.

    A pyproject.toml that does not mention uv is not parsed, so it cannot fail.
    """
    for folder in (Path.cwd(), *Path.cwd().parents):
        if os.path.isfile(folder / "uv.toml"):
            yield Table.read(folder / "uv.toml")
            return
        if "tool.uv" in read_if_present(folder / "pyproject.toml").replace("\0", ""):
            yield Table.read(folder / "pyproject.toml").table("tool", "uv")
            return


def _general_files() -> list[Path]:
    if os.name == "nt":
        folders = [os.environ.get("APPDATA", ""), os.environ.get("PROGRAMDATA", "")]
    else:
        users = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
        folders = [users, *(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    return [Path(folder, "uv", "uv.toml") for folder in folders if folder]
