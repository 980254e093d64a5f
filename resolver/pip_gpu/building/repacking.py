"""Making a wheel of an installed package."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator
from importlib.metadata import PathDistribution
from pathlib import Path

from pip_gpu.building.tiny_wheels import record_line
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment

_WRITTEN_AT_INSTALL = re.compile(r"\.pyc$|\.dist-info/(INSTALLER|REQUESTED|RECORD|uv_\w+\.json)$")


def repack(dist: Distribution, environment: Environment, folder: Path) -> Path:
    """Its name says that any Python can install it, so it is good only for the environment that it came from."""
    stem = dist.info.name.removesuffix(".dist-info")
    path, lines = folder / f"{dist.name.replace('-', '_')}-{dist.version}-py2.py3-none-any.whl", []
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as wheel:
        for member, file in _members(dist, environment, stem):
            wheel.write(file, member)
            lines.append(record_line(member, file.read_bytes()))
        record = f"{dist.info.name}/RECORD"
        wheel.writestr(record, "".join(f"{line}\n" for line in (*lines, f"{record},,")))
    return path


def _members(dist: Distribution, environment: Environment, stem: str) -> Iterator[tuple[str, Path]]:
    """An installer writes the scripts for the entry points anew."""
    launchers = {entry.name for entry in PathDistribution(dist.info).entry_points}
    for name in dist.record:
        file = Path(os.path.normpath(dist.root / name))
        if _WRITTEN_AT_INSTALL.search(name) or not file.is_file():
            continue
        if file.parent == environment.scripts:
            if file.name.removesuffix(".exe") not in launchers:
                yield f"{stem}.data/scripts/{file.name}", file
        elif file.is_relative_to(dist.root):
            yield file.relative_to(dist.root).as_posix(), file
        elif file.is_relative_to(environment.data):
            yield f"{stem}.data/data/{file.relative_to(environment.data).as_posix()}", file
