"""Starting uv and pip with the user's sources. Index URLs travel in variables, where no process list shows them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pip_gpu.errors import InstallerError
from pip_gpu.index.http import local_path
from pip_gpu.index.pip_config import without_pip_settings
from pip_gpu.index.sources import ALL, Sources
from pip_gpu.index.trust import uv_trust
from pip_gpu.process import Result, run

UV_OLDEST_PYTHON = (3, 6)
TIME_LIMIT = 3600  # seconds; resolving and installing can mean building source packages

# uv's other variables would give it sources or rules that pip and our own downloads do not share.
_UV_KEPT = (
    "UV_CACHE",
    "UV_NO_CACHE",
    "UV_LINK_MODE",
    "UV_CONCURRENT",
    "UV_COMPILE",
    "UV_NATIVE_TLS",
    "UV_SYSTEM_CERTS",
)


@cache
def uv_program() -> str:
    """Return the path of the uv that came with pip-gpu, or else of any."""
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
        raise InstallerError("uv, which resolves dependencies, is missing.", "Reinstall pip-gpu.") from None


def as_url(location: str | Path) -> str:
    """Return a URL as it is, and a path as a file: URL."""
    path = local_path(str(location))
    if not path:
        return str(location)
    path = path.expanduser().absolute()
    if path.drive.lower().startswith("\\\\localhost\\"):  # in a URL, that server of a share would mean no server
        return path.resolve().as_uri().replace("file://localhost/", "file://127.0.0.1/")
    return path.as_uri()


def _find_links(sources: Sources, folders: Sequence[Path]) -> list[str]:
    """pip passes over a folder that is missing; uv would stop."""
    urls = [*map(as_url, folders), *map(as_url, sources.find_links)]
    return [url for url in urls if not (path := local_path(url)) or path.exists()]


class Invocation(NamedTuple):
    """A command line, and the variables to run it with."""

    command: list[str]
    env: dict[str, str]

    def run(self, stdin: str = "") -> Result:
        """Run it to its end."""
        return run(self.command, TIME_LIMIT, self.env, stdin)


def uv_command(sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()) -> Invocation:
    """uv with pip's sources and none of its own configuration. `folders` are further places with wheels."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_") or name.startswith(_UV_KEPT)}
    settings = {
        "UV_INDEX_URL": sources.index_url and as_url(sources.index_url),
        "UV_EXTRA_INDEX_URL": " ".join(map(as_url, sources.extra_index_urls)),
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in _find_links(sources, folders)),
        "UV_INDEX_STRATEGY": "first-index" if sources.first_wins else "unsafe-best-match",  # the second is pip's way
        "UV_EXCLUDE_NEWER": sources.cutoff and sources.cutoff.moment.isoformat(timespec="seconds"),
        "UV_CACHE_DIR": str(uv_cache_folder()),
        "UV_NO_CACHE": _switch(not uses_uv_cache(sources)),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        **_uv_network_settings(sources),
    }
    command = [uv_program(), "--no-config", "--color=never", "--no-progress", *map(str, arguments)]
    return Invocation(command, {**env, **_given(settings)})


def _uv_network_settings(sources: Sources) -> dict[str, str | None]:
    return {
        "UV_INSECURE_HOST": " ".join(sources.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(sources.timeout))),
        "UV_HTTP_RETRIES": str(sources.retries),
        **uv_trust(sources.cert),
        "SSL_CLIENT_CERT": sources.client_cert,
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), sources.proxy),
    }


def _switch(on: bool) -> str:
    return "1" if on else ""


def _given(settings: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in settings.items() if value}


def uses_uv_cache(sources: Sources) -> bool:
    """If not, uv works in a temporary folder."""
    return not sources.no_cache and _uv_cache_is_writable()


def uv_cache_folder() -> Path:
    """Tell where the user's own uv keeps its cache."""
    return Path(os.environ.get("UV_CACHE_DIR") or _configured_uv_cache()).absolute()


@cache
def _configured_uv_cache() -> str:
    """uv reads that from its uv.toml, unless the file is broken."""
    command = [uv_program(), "--color=never", "cache", "dir"]
    env = {name: value for name, value in os.environ.items() if name != "UV_NO_CACHE"}
    return (run(command, TIME_LIMIT, env).stdout or run([*command, "--no-config"], TIME_LIMIT, env).stdout).strip()


def _uv_cache_is_writable() -> bool:
    path = uv_cache_folder()
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    return existing.is_dir() and os.access(existing, os.W_OK)


def pip_command(sources: Sources, pip: Sequence[str], *arguments: str | Path) -> Invocation:
    """Return the pip that the words in `pip` start, with these sources and no other configuration."""
    settings = {
        "PIP_INDEX_URL": sources.index_url and as_url(sources.index_url),
        "PIP_EXTRA_INDEX_URL": " ".join(map(as_url, sources.extra_index_urls)),
        "PIP_FIND_LINKS": " ".join(_find_links(sources, ())),
        "PIP_NO_INDEX": _switch(sources.no_index),
        "PIP_PRE": _switch(ALL in sources.all_releases),
        "PIP_UPLOADED_PRIOR_TO": sources.cutoff and sources.cutoff.moment.isoformat(timespec="seconds"),
        "PIP_BUILD_CONSTRAINT": " ".join(sources.build_constraint_files),
        "PIP_TRUSTED_HOST": " ".join(sources.trusted_hosts),
        "PIP_CERT": sources.cert,
        "PIP_CLIENT_CERT": sources.client_cert,
        "PIP_PROXY": sources.proxy,
        "PIP_TIMEOUT": str(sources.timeout),
        "PIP_RETRIES": str(sources.retries),
        "PIP_NO_CACHE_DIR": "off" if sources.no_cache else "",
        **dict.fromkeys(("PIP_DISABLE_PIP_VERSION_CHECK", "PIP_NO_INPUT", "PYTHONDONTWRITEBYTECODE"), "1"),
    }
    return Invocation([*pip, *map(str, arguments)], {**without_pip_settings(), **_given(settings)})


def binary_options(sources: Sources, only_binary: Sequence[str] = ()) -> list[str]:
    """Return the --only-binary and --no-binary options, for pip and uv alike. `only_binary` overrules the settings."""
    sources = sources.with_settings(("--only-binary", name) for name in only_binary)
    options = [f"--only-binary={name}" for name in sources.only_binary]
    return options + [f"--no-binary={name}" for name in sources.no_binary]


def uv_build_constraints(sources: Sources, ours: Path) -> list[str]:
    """Return the options that name our file of build constraints, and the user's."""
    return [word for file in (str(ours), *sources.build_constraint_files) for word in ("-b", file)]


def isolation_options(sources: Sources) -> list[str]:
    """Return the options for build isolation, for pip and uv alike."""
    return ["--no-build-isolation"] if sources.no_build_isolation else []


def uv_prerelease_options(sources: Sources) -> list[str]:
    """pip's --pre, --all-releases and --only-final, as uv spells them."""
    options = []
    for names, mode in ((sources.all_releases, "allow"), (sources.only_final, "disallow")):
        options += [f"--prerelease={mode}" if name == ALL else f"--prerelease-package={name}={mode}" for name in names]
    return options


def write_lines(path: Path, lines: Iterable[object]) -> Path:
    """Write a requirements or constraints file for pip or uv to read."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def last_words(result: Result) -> str:
    """Return the end of what a failed pip or uv printed. It is for people to read, and never decides anything."""
    return "\n".join((result.stderr.strip() or result.stdout.strip()).splitlines()[-30:])


def failure(doing: str, result: Result) -> InstallerError:
    """Return the error for a pip or uv that failed."""
    return InstallerError(f"{doing} failed: the installer {result.ending()}.\n{last_words(result)}")
