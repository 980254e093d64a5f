"""The certificates that TLS trusts. As for pip, they are the system's, certifi's, and any that the user names."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pip_gpu.files import cache_folder, read_if_present, write_atomically

if TYPE_CHECKING:
    import ssl

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_LINUX_STORES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/cert.pem",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
)


def named_certificates(cert: str | None) -> str | None:
    """Return the file or folder in pip's `cert` setting, or else in the variables that requests reads."""
    return cert or os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")


def tls_context(cert: str | None) -> ssl.SSLContext:
    """Return a context that trusts the system's store, certifi's and the named certificates, all read once."""
    import ssl

    import certifi

    named = named_certificates(cert)
    if named and not os.path.exists(named):
        raise FileNotFoundError(f"there are no certificates at {named}")
    files = [certifi.where()]
    folders: list[str] = []
    if named:
        (folders if os.path.isdir(named) else files).append(named)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if sys.platform == "linux":  # truststore would read the store again for each connection
        system = ssl.get_default_verify_paths()
        files += filter(None, (system.cafile, *_linux_store()))
        folders += filter(None, [system.capath])
    elif sys.version_info >= (3, 10):
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    else:
        context.load_default_certs()
    context.load_verify_locations(cadata=_certificates_in(files))
    for folder in folders:
        context.load_verify_locations(capath=folder)
    return context


def _certificates_in(files: Iterable[str]) -> str:
    """Read each certificate once, since the stores have most of them in common and every one takes time to load."""
    found = (match for file in files for match in _CERTIFICATE.findall(read_if_present(Path(file))))
    return "".join(f"{certificate}\n" for certificate in dict.fromkeys(found))


def _linux_store() -> list[str]:
    return [path for path in _LINUX_STORES if os.path.isfile(path)][:1]


def uv_trust(cert: str | None) -> dict[str, str]:
    """Return the variables that make uv trust the same.

    A file that it is given replaces all else, so it gets one with all.
    """
    named = list(filter(None, (named_certificates(cert), os.environ.get("SSL_CERT_FILE"))))
    folders = [path for path in (*named, os.environ.get("SSL_CERT_DIR", "")) if os.path.isdir(path)]
    files = [path for path in named if os.path.isfile(path)]
    stores = _linux_store()
    if files or folders:
        return {"SSL_CERT_FILE": _bundle([*files, *stores]), "SSL_CERT_DIR": os.pathsep.join(folders)}
    if stores or sys.platform != "linux":
        return {"UV_SYSTEM_CERTS": "1", "UV_NATIVE_TLS": "1"}  # the second is its name in older releases
    return {}  # a bare image, where only uv's own roots are left


def _bundle(files: list[str]) -> str:
    """Write one file with these certificates and certifi's.

    Without a cache to write it in, the first file has to do.
    """
    import hashlib

    import certifi

    paths = list(dict.fromkeys(map(os.path.realpath, (*files, certifi.where()))))
    folder = cache_folder("certificates")
    if not folder:
        return paths[0]
    text = _certificates_in(paths)
    bundle = folder / f"{hashlib.sha256(text.encode()).hexdigest()[:32]}.pem"
    if not bundle.exists():
        write_atomically(bundle, text)
    return str(bundle)
