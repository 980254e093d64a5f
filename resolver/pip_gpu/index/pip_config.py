"""The user's pip configuration. uv does not read it, so it is read once here and handed to both installers."""

from __future__ import annotations

import configparser
import os
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

from pip_gpu.errors import InstallerError, UsageError
from pip_gpu.files import cache_folder, read_if_present, read_text, write_atomically
from pip_gpu.index.sources import Sources
from pip_gpu.process import own_pip, run

_TIME_LIMIT = 60
_MAX_RETRIES = 10
_ALIASES = {"default-timeout": "timeout", "pypi-url": "index-url"}


@cache
def default_index_url() -> str:
    """The index that pip uses when nothing is configured. pip is slow to start, so its answer is kept."""
    folder = cache_folder("pip")
    if folder and re.fullmatch(r"https://[\w./-]+", known := read_if_present(folder / "default-index")):
        return known
    env = {**without_pip_settings(), "COLUMNS": "1000", "NO_COLOR": "1"}
    result = run([*own_pip(), "download", "--help"], _TIME_LIMIT, env)
    match = re.search(r"--index-url.*?(https://[^\s)]+)", result.stdout, re.DOTALL)
    if not match:
        raise InstallerError("pip did not name its default index.", "Give the index with --index-url.")
    if folder:
        with suppress(OSError):
            write_atomically(folder / "default-index", match[1])
    return match[1]


def without_pip_settings() -> dict[str, str]:
    """This process's environment variables, changed so that a pip started with them sees no configuration."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PIP_")}
    variables["PIP_CONFIG_FILE"] = os.devnull
    return variables


def read_pip_config(prefix: Path | None = None) -> Sources:
    """What `pip install` would use, with the pip.conf of the environment at `prefix`."""
    values = _settings(prefix)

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


def _settings(prefix: Path | None) -> dict[str, str]:
    """pip's settings by name. A variable beats the [install] section of any file, which beats [global]."""
    entries = []
    for path in _config_files(prefix):
        entries += _entries(path)
    for name, value in os.environ.items():
        if name.startswith("PIP_"):
            key = name.removeprefix("PIP_").lower().replace("_", "-")
            entries.append((":env:", key, value))

    settings = {}
    for wanted in ("global", "install", ":env:"):
        for section, key, value in entries:
            if section == wanted and value:
                settings[_ALIASES.get(key, key)] = value
    return settings


def _config_files(prefix: Path | None) -> list[Path]:
    """Where pip's documentation says that it looks, weakest first. Asking pip itself would take a third of a second."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    folders = _system_folders()
    if not os.path.exists(named):  # the named file replaces the user's
        folders += _user_folders()
    if prefix:
        folders.append(prefix)
    file_name = "pip.ini" if os.name == "nt" else "pip.conf"
    files = [folder / file_name for folder in folders]
    if named:
        files.append(Path(named))
    return files


def _system_folders() -> list[Path]:
    if sys.platform == "win32":
        return [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"), "pip")]
    xdg_folders = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    folders = [Path(folder, "pip") for folder in xdg_folders]
    folders.append(Path("/etc"))
    if sys.platform == "darwin":
        folders.append(Path("/Library/Application Support/pip"))
    return folders


def _user_folders() -> list[Path]:
    home = Path(os.path.expanduser("~"))
    if sys.platform == "win32":
        return [home / "pip", Path(os.environ.get("APPDATA", home), "pip")]
    folders = [home / ".pip", Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "pip")]
    if sys.platform == "darwin":
        folders.append(home / "Library/Application Support/pip")
    return folders


def _entries(path: Path) -> list[tuple[str, str, str]]:
    """The section, key and value of each setting in a file. A missing or unreadable file has none."""
    parser = configparser.RawConfigParser()
    try:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            parser.read_string(read_text(path, "pip configuration file"))
    except configparser.Error as error:  # its own message would quote the line, which may hold a password
        raise UsageError(f"{path} is not a valid pip configuration file ({type(error).__name__}).") from None
    return [(name, key.replace("_", "-"), value) for name in parser.sections() for key, value in parser.items(name)]
