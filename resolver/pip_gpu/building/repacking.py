"""Making a wheel of an installed package."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from pip_gpu.building.tiny_wheels import write_wheel
from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.paths import files_under

_WRITTEN_AT_INSTALL = re.compile(r"\.pyc$|\.dist-info/(INSTALLER|REQUESTED|RECORD|direct_url\.json|uv_\w+\.json)$")


def repack(dist: Distribution, environment: Environment, folder: Path) -> Path:
    """Write the wheel. Its name says that any Python can install it, so it is good only where it came from."""
    info = (
        dist.info.name
        if dist.info.suffix == ".dist-info"
        else f"{dist.name.replace('-', '_')}-{dist.version}.dist-info"
    )
    paths = dict(_members(dist, environment, info.removesuffix(".dist-info")))
    files = {member: path.read_bytes() for member, path in paths.items()}
    if (dist.info / "entry_points.txt").is_file():
        files[f"{info}/entry_points.txt"] = (dist.info / "entry_points.txt").read_bytes()
    if dist.pointer and dist.editable_folder:
        files[f"__editable__.{dist.name}.pth"] = os.fsencode(dist.info.parent) + b"\n"
    if dist.origin:
        files[f"{info}/direct_url.json"] = json.dumps(
            {**dist.direct_url, "url": strip_credentials(dist.origin)}
        ).encode()
    programs = {member for member, path in paths.items() if path.stat().st_mode & 0o100}
    return write_wheel(folder, dist.name, str(dist.version), map(str, dist.requires), files, programs, info)


def _members(dist: Distribution, environment: Environment, stem: str) -> Iterator[tuple[str, Path]]:
    """Name its files as a wheel does. An installer writes the scripts for the entry points anew."""
    if dist.pointer and dist.pointer.suffix == ".egg":
        files = map(Path, files_under(str(dist.pointer)))
        yield from (
            (file.relative_to(dist.pointer).as_posix(), file) for file in files if dist.info not in file.parents
        )
    for name in dist.record:
        file = Path(os.path.normpath(dist.root / name))
        if _WRITTEN_AT_INSTALL.search(name) or ".egg-info" in name or not file.is_file():
            continue
        if file.parent == environment.scripts:
            if file.name.removesuffix(".exe") not in dist.commands:
                yield f"{stem}.data/scripts/{file.name}", file
        elif file.is_relative_to(dist.root):
            yield file.relative_to(dist.root).as_posix(), file
        elif file.is_relative_to(environment.data):
            yield f"{stem}.data/data/{file.relative_to(environment.data).as_posix()}", file
