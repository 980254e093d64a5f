"""What has to be known of a wheel before an installer unpacks it."""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, NamedTuple, cast

from packaging.utils import parse_wheel_filename

from pip_gpu.binaries.archive import MAX_TOTAL
from pip_gpu.binaries.metadata import open_wheel
from pip_gpu.environment.records import read_record
from pip_gpu.errors import InstallerError, NetworkError, UsageError
from pip_gpu.index.http import Http
from pip_gpu.index.listings import File


class LocalWheel(NamedTuple):
    """A wheel on this disk, which is safe to unpack."""

    name: str
    path: Path
    size: int  # unpacked
    origin: Mapping[str, Any]  # its direct_url.json; empty for a release from an index
    label_in_name_only: bool  # its metadata has the version without the label, as flash-attn's has

    @classmethod
    def read(cls, path: Path, origin: Mapping[str, Any] | None = None) -> LocalWheel:
        """Raise InstallerError for a wheel that is damaged, or that would write outside the environment.

        One that pip-gpu has built or kept holds its own `origin`.
        """
        try:
            name, version, _, _ = parse_wheel_filename(path.name)
            with zipfile.ZipFile(path) as wheel:
                metadata = next(entry for entry in zipfile.Path(wheel).iterdir() if entry.name.endswith(".dist-info"))
                dist = PathDistribution(cast(Path, metadata))
                _refuse_escapes(path.name, [*wheel.namelist(), *(entry.name for entry in dist.entry_points)])
                size = sum(member.file_size for member in wheel.infolist())
                origin = origin or json.loads(dist.read_text("direct_url.json") or "{}")
        except (zipfile.BadZipFile, OSError, ValueError, TypeError, StopIteration) as error:
            fault = str(error) or "it has no metadata"
            raise InstallerError(f"{path} is not a readable wheel: {fault}.", "Nothing was changed.") from None
        if size > MAX_TOTAL:
            raise InstallerError(f"{path} unpacks to more than the limit of {MAX_TOTAL >> 30} GiB.")
        return cls(name, path, size, origin or {}, bool(version.local) and "+" not in metadata.name)


def refuse_remote_escapes(file: File, http: Http) -> None:
    """Check the names in a wheel that uv fetches. uv would leave out a file bound for elsewhere, without a word."""
    with suppress(NetworkError, UsageError), open_wheel(file, http, may_download=False) as wheel:
        _refuse_escapes(file.filename, wheel.costs)


def _refuse_escapes(wheel: str, members: Iterable[str]) -> None:
    for member in members:
        if member.startswith("/") or (".." in member and ".." in re.split(r"[/\\]", member)):
            raise InstallerError(f"{wheel} would write outside the environment: {member}.", "Nothing was changed.")


def record_of(file: File, http: Http) -> dict[str, str]:
    """Read the RECORD of a local or remote wheel. It is empty for a wheel that cannot be read."""
    with suppress(UsageError, OSError), open_wheel(file, http) as wheel:
        names: Iterator[str] = (name for name in wheel.costs if re.fullmatch(r"[^/]+\.dist-info/RECORD", name))
        for name in names:
            return read_record(b"".join(wheel.chunks(name)).decode("utf-8", "replace"))
    return {}
