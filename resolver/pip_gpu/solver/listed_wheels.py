"""The wheels of an answer, as uv lists them from the index pages that it has just read.

Those pages come to tens of megabytes for a large stack, and with this list ours need not be read.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomli
from packaging.version import Version

from pip_gpu.index.listings import File
from pip_gpu.index.pages import entry_at, upload_day

ListedWheels = dict[tuple[str, Version], list[File]]


def listed_wheels(pylock: str, index: str) -> ListedWheels:
    """Read the wheels that a pylock.toml has for each release. `index` is where they are."""
    listed: ListedWheels = {}
    with suppress(ValueError, LookupError, TypeError):
        for package in tomli.loads(pylock)["packages"]:
            files = list(_files(package.get("wheels", ()), index))
            if files and all(file.sha256 for file in files):
                listed[files[0].project, files[0].version] = files
    return listed


def _files(wheels: list[dict[str, Any]], index: str) -> Iterator[File]:
    for wheel in wheels:
        url, sha256 = wheel.get("url", ""), wheel.get("hashes", {}).get("sha256")
        known = {"sha256": sha256, "size": wheel.get("size"), "uploaded": upload_day(wheel), "index": index}
        if file := File.named(entry_at(url)["filename"], url, **known):
            yield file
