"""HTTP with the user's certificates, proxy and credentials, a time limit and bounded retries."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import NetworkError
from pip_gpu.files import path_of_url
from pip_gpu.index.sources import Sources
from pip_gpu.index.trust import tls_context

if TYPE_CHECKING:  # slow to import, and an install from a folder, or with nothing to do, never needs it
    import ssl

    import requests
    from requests.adapters import HTTPAdapter

_CHUNK = 1 << 18


class Unauthorized(NetworkError):
    """A server wants a login that it was not given."""


def local_path(location: str) -> Path | None:
    """Return the path behind a `file:` URL or a plain path; None for a network URL."""
    if location.startswith("file:"):
        return path_of_url(location)
    return None if "://" in location else Path(location)


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url)
    return parts.scheme, parts.netloc.rpartition("@")[2].lower()


class Http:
    """Makes all requests to the user's sources."""

    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._setting_up = threading.Lock()
        self._logins: dict[tuple[str, str], tuple[str, str]] = {}
        for url in (sources.index_url or "", *sources.extra_index_urls, *sources.find_links):
            self.remember_login(url)

    def _new_session(self, adapter: type[HTTPAdapter]) -> requests.Session:
        from requests import Session
        from requests.adapters import Retry

        session = Session()
        retry = Retry(self._sources.retries, backoff_factor=0.25, status_forcelist=(429, 500, 502, 503, 504))
        retry.respect_retry_after_header = False  # a server must not be able to park us for an hour
        for scheme in ("http://", "https://"):
            session.mount(scheme, adapter(max_retries=retry, pool_maxsize=16))
        return session

    @cached_property
    def _trusting_session(self) -> requests.Session:
        """For a --trusted-host. It is apart, since switching verification off does so for a whole TLS context."""
        from requests.adapters import HTTPAdapter

        warnings.filterwarnings("ignore", module="urllib3.connectionpool")  # its one warning: unverified HTTPS
        return self._new_session(HTTPAdapter)

    @cached_property
    def _verifying_session(self) -> requests.Session:
        from requests.adapters import HTTPAdapter

        class WithSystemStore(HTTPAdapter):
            def build_connection_pool_key_attributes(self, request: Any, verify: Any, cert: Any = None) -> Any:
                host, options = super().build_connection_pool_key_attributes(request, True, cert)
                return host, {**options, "ssl_context": context()} if host["scheme"] == "https" else options

            def cert_verify(self, conn: Any, url: str, verify: Any, cert: Any) -> None:
                """Keep urllib3 from reading certificates.

                The context has the certificates already. Given a file, urllib3 would read it for each connection.
                """
                super().cert_verify(conn, url, True, cert)  # type: ignore[no-untyped-call]
                conn.ca_certs = None

        def context() -> ssl.SSLContext:  # it is slow to make, and plain HTTP needs none
            with self._setting_up:
                return self._tls_context

        return self._new_session(WithSystemStore)

    @cached_property
    def _tls_context(self) -> ssl.SSLContext:
        return tls_context(self._sources.cert)

    def login_for(self, url: str) -> tuple[str, str] | None:
        """Return the user and the password for a URL's server, if a source has given any."""
        self.remember_login(url)
        return self._logins.get(_origin(url))

    def remember_login(self, url: str) -> None:
        """Files are linked without the index's credentials; they apply to that server and to no other."""
        parts = urlsplit(url)
        if parts.username:
            self._logins[_origin(url)] = unquote(parts.username), unquote(parts.password or "")

    def get(self, url: str, headers: dict[str, str] | None = None, accept: tuple[int, ...] = ()) -> requests.Response:
        """Start a streamed request. An error status raises, unless it is in `accept`."""
        sources = self._sources
        try:
            trusted = bool({urlsplit(url).hostname, _origin(url)[1]} & set(sources.trusted_hosts))
            session = self._trusting_session if trusted else self._verifying_session
            response = session.get(
                url,
                headers=headers,
                auth=self.login_for(url),
                verify=not trusted,
                cert=sources.client_cert,
                proxies={"http": sources.proxy, "https": sources.proxy} if sources.proxy else None,
                timeout=sources.timeout,
                stream=True,
            )
        except (OSError, ValueError) as error:
            raise NetworkError(f"Cannot fetch {strip_credentials(url)}: {_cause(error)}.") from None
        if response.status_code >= 400 and response.status_code not in accept:
            response.close()
            kind = Unauthorized if response.status_code == 401 else NetworkError
            raise kind(f"{strip_credentials(url)} answered {response.status_code} {response.reason}.")
        return response


def chunks(response: requests.Response) -> Iterator[bytes]:
    """Return a response's content, as it arrives."""
    try:
        with response:
            yield from response.iter_content(_CHUNK)
    except OSError as error:
        raise NetworkError(f"The download of {strip_credentials(response.url)} broke off: {_cause(error)}.") from None


def body(response: requests.Response, limit: int) -> bytes:
    """Return a response's content, of at most `limit` bytes."""
    data = bytearray()
    for chunk in chunks(response):
        data += chunk
        if len(data) > limit:
            raise NetworkError(f"{strip_credentials(response.url)} sent more than the {limit} bytes expected.")
    return bytes(data)


def _cause(error: BaseException) -> str:
    """Return the innermost of the exceptions that requests and urllib3 wrap around each other."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
