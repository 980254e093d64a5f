"""A lock in the standard form of PEP 751, and the reading of one."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tomlkit
from packaging.markers import Marker
from packaging.pylock import Package, PackageSdist, PackageWheel, Pylock, PylockValidationError
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import UsageError
from pip_gpu.export.context import ExportContext
from pip_gpu.files import parse_toml
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import File
from pip_gpu.machines.tags import markers
from pip_gpu.resolve.lock import Lock, LockedPackage


def pylock_lines(lock: Lock, context: ExportContext, path: str) -> list[str]:
    """`path` is where the file will lie. Local wheels are named relative to it."""
    known, folder = markers(lock.plan.target), Path(os.path.abspath(path or "pylock.toml")).parent
    pylock = Pylock(
        lock_version=Version("1.0"),
        created_by="pip-gpu",
        requires_python=SpecifierSet(f"=={known['python_version']}.*"),
        environments=[Marker(" and ".join(f"{key} == '{known[key]}'" for key in ("sys_platform", "platform_machine")))],
        packages=[_package(package, folder, context) for package in lock.packages if package.files],
    )
    return tomlkit.dumps(pylock.to_dict()).splitlines()


def _package(package: LockedPackage, folder: Path, context: ExportContext) -> Package:
    name, best = canonicalize_name(package.name), package.files[0]
    if not best.tags:
        return Package(name=name, version=package.version, sdist=PackageSdist(**_fields(best, folder, context)))
    files = {file.filename: file for file in package.files}
    wheels = [PackageWheel(**_fields(files[filename], folder, context)) for filename in sorted(files)]
    return Package(name=name, version=package.version, wheels=wheels)


def _fields(file: File, folder: Path, context: ExportContext) -> dict[str, Any]:
    fields = {"name": file.filename, "hashes": {"sha256": file.sha256}}
    if path := local_path(file.url):
        return {**fields, "path": _relative(path, folder).as_posix()}
    return {**fields, "url": strip_credentials(context.public(file.url))}


def _relative(path: Path, folder: Path) -> Path:
    """No relative path leads to another drive."""
    return Path(os.path.relpath(path, folder)) if path.drive.lower() == folder.drive.lower() else path


def read_pylock(text: str, path: str) -> Pylock:
    """Raises UsageError unless the text of the file at `path` is a valid lock."""
    try:
        return Pylock.from_dict(parse_toml(text, path, "lock file"))
    except PylockValidationError as error:
        raise UsageError(f"{path} is not a valid pylock file: {error}.") from None


def pinned_versions(pylock: Pylock) -> dict[str, Version]:
    """Return the version of each package that has one."""
    return {package.name: package.version for package in pylock.packages if package.version}


def substance(pylock: Pylock) -> list[str]:
    """Tell what a lock says, whatever its layout: a line for the target, and one for each file."""
    lines = [f"Python {pylock.requires_python} where {' or '.join(map(str, pylock.environments or ()))}"]
    for package in pylock.packages:
        files: list[PackageWheel | PackageSdist | None] = [*(package.wheels or ()), package.sdist]
        for file in filter(None, files):
            lines.append(f"{package.name}=={package.version} @ {file.url or file.path} --hash={dict(file.hashes)}")
    return lines
