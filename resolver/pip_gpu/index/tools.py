"""Starting uv and pip with the user's sources. Index URLs travel in variables, where no process list shows them."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import InstallerError, NetworkError, PipGpuError
from pip_gpu.index.http import local_path
from pip_gpu.index.pip_config import without_pip_settings
from pip_gpu.index.sources import Sources
from pip_gpu.process import Result, own_pip

UV_OLDEST_PYTHON = (3, 6)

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
_NETWORK_WORDS = ("Failed to fetch", "Failed to download", "Request failed", "HTTP status", "Retrying (")


@cache
def _uv_program() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError):
        if found := shutil.which("uv"):
            return found
        raise InstallerError("uv, which resolves dependencies, is missing.", "Reinstall pip-gpu.") from None


def as_url(location: str | Path) -> str:
    path = local_path(str(location))
    return path.expanduser().absolute().as_uri() if path else str(location)


def _find_links(sources: Sources, folders: Sequence[Path]) -> list[str]:
    """pip passes over a folder that is missing; uv would stop."""
    urls = [*map(as_url, folders), *map(as_url, sources.find_links)]
    return [url for url in urls if not (path := local_path(url)) or path.exists()]


def uv_command(
    sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()
) -> tuple[list[str], dict[str, str]]:
    env = {k: v for k, v in os.environ.items() if not k.startswith("UV_") or k.startswith(_UV_KEPT)}
    cert = sources.cert or env.get("REQUESTS_CA_BUNDLE") or env.get("CURL_CA_BUNDLE")
    settings = {
        "UV_INDEX_URL": sources.index_url and as_url(sources.index_url),
        "UV_EXTRA_INDEX_URL": " ".join(map(as_url, sources.extra_index_urls)),
        "UV_FIND_LINKS": ",".join(url.replace(",", "%2C") for url in _find_links(sources, folders)),
        "UV_INDEX_STRATEGY": "unsafe-best-match",  # pip's way: the best version among all indexes
        "UV_INSECURE_HOST": " ".join(sources.trusted_hosts),
        "UV_HTTP_TIMEOUT": str(max(1, round(sources.timeout))),
        "UV_HTTP_RETRIES": str(sources.retries),
        "UV_NO_CACHE": "1" if sources.no_cache or not _uv_cache_is_writable() else "",
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_NO_WRAP": "1",
        "SSL_CERT_DIR" if cert and os.path.isdir(cert) else "SSL_CERT_FILE": cert,
        "SSL_CLIENT_CERT": sources.client_cert,
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), sources.proxy),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    env.update((key, value) for key, value in settings.items() if value)
    return [_uv_program(), "--no-config", "--color=never", "--no-progress", *map(str, arguments)], env


@cache
def _uv_cache_is_writable() -> bool:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(os.environ.get("UV_CACHE_DIR") or Path(home, "uv")).absolute()
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
    return existing.is_dir() and os.access(existing, os.W_OK)


def pip_command(
    sources: Sources, environment: Environment, *arguments: str | Path, folders: Sequence[Path] = ()
) -> tuple[list[str], dict[str, str]]:
    """The environment's own pip, or ours where it has none."""
    theirs = next((folder / "pip" for folder in environment.site if (folder / "pip" / "__main__.py").exists()), None)
    program = (
        [str(environment.executable), str(theirs)] if theirs else [*own_pip(), "--python", str(environment.executable)]
    )
    settings = {
        "PIP_INDEX_URL": sources.index_url and as_url(sources.index_url),
        "PIP_EXTRA_INDEX_URL": " ".join(map(as_url, sources.extra_index_urls)),
        "PIP_FIND_LINKS": " ".join(_find_links(sources, folders)),
        "PIP_NO_INDEX": "1" if sources.no_index else "",
        "PIP_PRE": "1" if sources.pre else "",
        "PIP_TRUSTED_HOST": " ".join(sources.trusted_hosts),
        "PIP_CERT": sources.cert,
        "PIP_CLIENT_CERT": sources.client_cert,
        "PIP_PROXY": sources.proxy,
        "PIP_TIMEOUT": str(sources.timeout),
        "PIP_RETRIES": str(sources.retries),
        "PIP_NO_CACHE_DIR": "off" if sources.no_cache else "",
        "PIP_BREAK_SYSTEM_PACKAGES": "1" if sources.break_system_packages else "",
        **dict.fromkeys(("PIP_DISABLE_PIP_VERSION_CHECK", "PIP_NO_INPUT", "PYTHONDONTWRITEBYTECODE"), "1"),
    }
    env = {**without_pip_settings(), **{key: value for key, value in settings.items() if value}}
    return [*program, *map(str, arguments)], env


def binary_options(sources: Sources, only_binary: Sequence[str] = ()) -> list[str]:
    options = [f"--only-binary={name}" for name in (*sources.only_binary, *only_binary)]
    return options + [f"--no-binary={name}" for name in sources.no_binary]


def failure(doing: str, result: Result) -> PipGpuError:
    said = "\n".join((result.stderr.strip() or result.stdout.strip()).splitlines()[-30:])
    kind = NetworkError if any(word in said for word in _NETWORK_WORDS) else InstallerError
    return kind(f"{doing} failed: the installer {result.ending()}.\n{said}")
