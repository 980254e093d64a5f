"""Temporary folders that are cleared away even if their run is killed: the next run does it."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "pip-gpu-"
_MARKER = ".scratch"  # only a folder with this file is ever swept, and its run holds the file for as long as it lives


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Return a new folder in `parent`, or else in the system's place for them."""
    parent = parent or Path(tempfile.gettempdir())
    sweep(parent)
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=parent))
    try:
        with _marked(folder):
            yield folder
    finally:
        _remove(folder)


@contextmanager
def _marked(folder: Path) -> Iterator[None]:
    if sys.platform == "win32":  # an open file cannot be renamed, which does for a lock
        with open(folder / _MARKER, "x"):
            yield
        return
    import fcntl

    with open(folder / "unlocked", "x") as marker:
        with suppress(OSError):  # on a file system without locks, the folder is never swept
            fcntl.flock(marker, fcntl.LOCK_EX)
            os.rename(marker.name, folder / _MARKER)
        yield


def sweep(parent: Path) -> None:
    """Remove this user's scratch folders whose runs have ended."""
    with suppress(OSError):
        for folder in [parent / name for name in os.listdir(parent) if name.startswith(_PREFIX)]:
            with suppress(OSError):
                _require_abandoned(folder)
                _remove(folder)


def _require_abandoned(folder: Path) -> None:
    """Raises OSError for a folder that is in use, or is not a scratch folder of this user's."""
    if sys.platform == "win32":
        os.rename(folder / _MARKER, folder / _MARKER)
        return
    import fcntl

    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise PermissionError(folder)
    with open(folder / _MARKER, "r+") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _remove(folder: Path) -> None:
    """Remove a scratch folder.

    The marker goes last, so that what cannot be deleted now is tried again by a later run.
    """
    with suppress(OSError):
        for entry in list(folder.iterdir()):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry, ignore_errors=True)
            elif entry.name != _MARKER:
                with suppress(OSError):
                    entry.unlink()
        if set(os.listdir(folder)) <= {_MARKER}:
            shutil.rmtree(folder)
