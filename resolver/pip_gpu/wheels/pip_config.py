"""The user's pip configuration. uv does not read it, so it is read once here and handed to both installers."""

from __future__ import annotations

import ast
import configparser
import os
import re
from functools import cache
from pathlib import Path

from pip_gpu.errors import InstallerError, UsageError
from pip_gpu.process import own_pip, run
from pip_gpu.wheels.sources import Sources

_TIME_LIMIT = 60
_MAX_RETRIES = 10
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@cache
def default_index_url() -> str:
    """The index that pip uses when nothing is configured."""
    env = {**without_pip_settings(), "COLUMNS": "1000", "NO_COLOR": "1"}
    result = run([*own_pip(), "download", "--help"], _TIME_LIMIT, env)
    match = re.search(r"--index-url.*?(https://[^\s)]+)", result.stdout, re.DOTALL)
    if not match:
        raise InstallerError("pip did not name its default index.", "Give the index with --index-url.")
    return match[1]


def without_pip_settings() -> dict[str, str]:
    """This process's variables, such that a pip started with them sees no configuration."""
    return {**{k: v for k, v in os.environ.items() if not k.startswith("PIP_")}, "PIP_CONFIG_FILE": os.devnull}


def read_pip_config(prefix: Path | None = None) -> Sources:
    """What `pip install` would use, with the pip.conf of the environment at `prefix`."""
    result = run([*own_pip(), "config", "list"], _TIME_LIMIT, {**os.environ, "PYTHONIOENCODING": "utf-8"})
    if not result.ok:
        raise UsageError(f"pip cannot read its configuration: {(result.stderr + result.stdout).strip()}")
    listed = re.findall(r"^([^.\n]+)\.([\w-]+)=(['\"].*)$", result.stdout.replace("\r", ""), re.MULTILINE)
    entries = [(section, key, ast.literal_eval(value)) for section, key, value in listed] + _site_entries(prefix)
    values = {
        _ALIASES.get(key, key): value
        for wanted in ("global", "install", ":env:")
        for section, key, value in entries
        if section == wanted and value
    }

    def words(key: str, separators: str = r"\s") -> tuple[str, ...]:
        return tuple(re.findall(f"[^{separators}]+", values.get(key, "")))

    def switch(key: str) -> bool:
        return values.get(key, "").lower() in ("1", "true", "yes", "on", "y", "t")

    def path(key: str) -> str | None:
        return os.path.expanduser(values[key]) if key in values else None

    try:
        timeout = float(values.get("timeout", Sources.timeout))
        retries = min(int(values.get("retries", Sources.retries)), _MAX_RETRIES)
    except ValueError as error:
        raise UsageError(f"pip's timeout and retries settings must be numbers: {error}.") from None
    return Sources(
        index_url=values.get("index-url"),
        extra_index_urls=words("extra-index-url"),
        find_links=words("find-links"),
        no_index=switch("no-index"),
        pre=switch("pre"),
        only_binary=words("only-binary", r"\s,"),
        no_binary=words("no-binary", r"\s,"),
        constraint_files=words("constraint"),
        trusted_hosts=words("trusted-host"),
        cert=path("cert"),
        client_cert=path("client-cert"),
        proxy=values.get("proxy"),
        timeout=timeout,
        retries=retries,
        no_cache="no-cache-dir" in values,  # pip takes any value of this one as "no cache"
        break_system_packages=switch("break-system-packages"),
    )


def _site_entries(prefix: Path | None) -> list[tuple[str, str, str]]:
    if prefix is None or os.environ.get("PIP_CONFIG_FILE") == os.devnull:
        return []
    path = prefix / ("pip.ini" if os.name == "nt" else "pip.conf")
    parser = configparser.RawConfigParser()
    try:
        parser.read(path, encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise UsageError(f"Cannot read {path}: it is not a pip configuration file ({type(error).__name__}).") from None
    return [(name, key.replace("_", "-"), value) for name in parser.sections() for key, value in parser.items(name)]
