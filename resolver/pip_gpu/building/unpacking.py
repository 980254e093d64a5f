"""Unpacking a source archive without letting it write anywhere else."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

from pip_gpu.binaries.archive import MAX_TOTAL
from pip_gpu.errors import InstallerError


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack into `folder`, and return the top of the files: the archive's one folder, if it has only that."""
    folder = folder.resolve()
    try:
        (_unzip if zipfile.is_zipfile(archive) else _untar)(archive, folder)
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError) as error:
        raise InstallerError(f"Cannot unpack {archive.name}: {str(error).splitlines()[0]}.") from None
    entries = list(folder.iterdir())
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as zipped:
        _check_size(sum(member.file_size for member in zipped.infolist()))
        for member in zipped.infolist():
            if not member.is_dir():
                _write(zipped.open(member), _within(folder, member.filename), member.external_attr >> 16)


def _untar(archive: Path, folder: Path) -> None:
    size = 0
    with tarfile.open(archive) as tar:
        for member in tar:
            size += member.size
            _check_size(size)
            path = _within(folder, member.name)
            if member.issym():
                _link(path, member.linkname, folder)
            elif (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
                _write(content, path, member.mode)


def _check_size(size: int) -> None:
    if size > MAX_TOTAL:
        raise ValueError(f"its content is over the limit of {MAX_TOTAL >> 30} GiB")


def _within(folder: Path, name: str | Path) -> Path:
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(folder):
        raise ValueError(f"{name} would lie outside its folder")
    return path


def _write(content: IO[bytes], path: Path, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with content, open(path, "wb") as file:
        shutil.copyfileobj(content, file)
    if mode & 0o100:
        path.chmod(0o755)


def _link(path: Path, target: str, folder: Path) -> None:
    """Make a link, unless it leads outside the folder or the system does not allow it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(ValueError, OSError):
        _within(folder, path.parent / target)
        path.symlink_to(target)
