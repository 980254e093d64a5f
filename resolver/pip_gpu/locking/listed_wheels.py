"""The wheels of an answer, as uv lists them from the index pages that it has just read.

Those pages come to tens of megabytes for a large stack. Where uv's list leaves no choice, ours need not be read.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomli
from packaging.version import Version

from pip_gpu.index.listings import File
from pip_gpu.index.pages import entry_at


def sole_wheels(pylock: str, index: str) -> dict[tuple[str, Version], File]:
    """The releases of a pylock.toml that have one wheel for the target, with a hash. `index` is where they are."""
    with suppress(ValueError, LookupError, TypeError):
        return {(file.project, file.version): file for file in _sole_wheels(tomli.loads(pylock)["packages"], index)}
    return {}


def _sole_wheels(packages: list[dict[str, Any]], index: str) -> Iterator[File]:
    for [wheel] in (package["wheels"] for package in packages if len(package.get("wheels", ())) == 1):
        url, sha256 = wheel.get("url", ""), wheel.get("hashes", {}).get("sha256")
        file = File.named(entry_at(url)["filename"], url, sha256=sha256, size=wheel.get("size"), index=index)
        if file and sha256:
            yield file
