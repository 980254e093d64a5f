"""HTTP with the user's certificates, proxy and credentials, a time limit and bounded retries."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from pip_gpu.errors import NetworkError, strip_credentials
from pip_gpu.index.sources import Sources

if TYPE_CHECKING:  # slow to import, and an install from a folder, or with nothing to do, never needs it
    import requests

_CHUNK = 1 << 18


def local_path(location: str) -> Path | None:
    """The path behind a `file:` URL or a plain path; None for a network URL."""
    if location.startswith("file:"):
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(location).path))
    return None if "://" in location else Path(location)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


class Http:
    """One session for all requests to the user's sources."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        for url in (sources.index_url or "", *sources.extra_index_urls, *sources.find_links):
            self.remember_login(url)

    @cached_property
    def _session(self) -> requests.Session:
        from requests import Session
        from requests.adapters import HTTPAdapter, Retry

        session = Session()
        retry = Retry(self._sources.retries, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504))
        retry.respect_retry_after_header = False  # a server must not be able to park us for an hour
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=retry, pool_maxsize=16))
        return session

    def remember_login(self, url: str) -> None:
        """Files are linked without the index's credentials; they apply to that server and to no other."""
        parts = urlsplit(url)
        if parts.username:
            self._logins[_origin(url)] = unquote(parts.username), unquote(parts.password or "")

    def get(self, url: str, headers: dict[str, str] | None = None, accept: tuple[int, ...] = ()) -> requests.Response:
        """Start a streamed request. An error status raises, unless it is in `accept`."""
        sources = self._sources
        try:
            self.remember_login(url)
            trusted = bool({urlsplit(url).hostname, _origin(url)[1]} & set(sources.trusted_hosts))
            if trusted:
                warnings.filterwarnings("ignore", module="urllib3.connectionpool")  # its one warning: unverified HTTPS
            response = self._session.get(
                url,
                headers=headers,
                auth=self._logins.get(_origin(url)),
                verify=False if trusted else sources.cert or True,
                cert=sources.client_cert,
                proxies={"http": sources.proxy, "https": sources.proxy} if sources.proxy else None,
                timeout=sources.timeout,
                stream=True,
            )
        except (OSError, ValueError) as error:
            raise NetworkError(f"Cannot fetch {strip_credentials(url)}: {_cause(error)}.") from None
        if response.status_code >= 400 and response.status_code not in accept:
            response.close()
            raise NetworkError(f"{strip_credentials(url)} answered {response.status_code} {response.reason}.")
        return response


def chunks(response: requests.Response) -> Iterator[bytes]:
    """A response's content, as it arrives."""
    try:
        with response:
            yield from response.iter_content(_CHUNK)
    except OSError as error:
        raise NetworkError(f"The download of {strip_credentials(response.url)} broke off: {_cause(error)}.") from None


def body(response: requests.Response, limit: int) -> bytes:
    """A response's content, of at most `limit` bytes."""
    data = bytearray()
    for chunk in chunks(response):
        data += chunk
        if len(data) > limit:
            raise NetworkError(f"{strip_credentials(response.url)} sent more than the {limit} bytes expected.")
    return bytes(data)


def _cause(error: BaseException) -> str:
    """The innermost of the exceptions that requests and urllib3 wrap around each other."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
