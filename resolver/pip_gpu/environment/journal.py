"""The record from which an environment returns to what it was.

Before the first change, the journal lists every folder that the change will touch, and keeps every file that it may
remove or overwrite. Rolling back deletes what is new in those folders and puts the kept files back; it can be
repeated, so it may itself be interrupted. Nothing else is looked at, which keeps it fast and, in a Docker build,
keeps untouched files out of the new layer.

Only the standard library is used: the environment to recover may be the one that pip-gpu runs from.
"""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

FOLDER = ".pip-gpu-journal"
FORMAT = 1
_MANIFEST = "manifest.json"
_UNLISTED = (".pyc", ".pth", ".egg-link")  # installers change these although no RECORD names them


class JournalError(Exception):
    """The journal cannot be read."""


def _inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _project(path: str) -> str:
    """Whose .dist-info or .data folder a path is; empty if it is neither. uv unpacks the latter in place at first."""
    name = os.path.basename(path)
    return name.partition("-")[0].lower() if name.endswith((".dist-info", ".data")) else ""


def _delete(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)


class Journal:
    def __init__(self, library: str) -> None:
        """`library` is the environment's site-packages: writable, and on the same file system as what is kept."""
        self._library = os.path.realpath(library)
        self.folder = os.path.join(self._library, FOLDER)

    def exists(self) -> bool:
        return os.path.lexists(self.folder)

    def begin(
        self, prefix: str, shared: Sequence[str], removed: Iterable[str], written: Iterable[str], scripts: str
    ) -> None:
        """`shared` are the install folders, where other packages have entries too. All paths are real and absolute."""
        bases = [prefix, *shared]
        real_folders: dict[str, bool] = {}

        def ours(path: str) -> bool:
            folder = os.path.dirname(path)
            if folder not in real_folders:
                real_folders[folder] = any(_inside(os.path.realpath(folder), base) for base in bases)
            return real_folders[folder] and any(_inside(folder, base) for base in bases)

        removed, written = set(filter(ours, removed)), set(filter(ours, written))
        folders = set(shared)
        for folder in {os.path.dirname(path) for path in removed | written}:
            folders.add(os.path.join(folder, "__pycache__"))
            while folder not in folders:
                folders.add(folder)
                folder = folder if folder in bases else os.path.dirname(folder)

        listings = {f: sorted(os.listdir(f)) if os.path.isdir(f) else None for f in folders}
        unlisted = {
            f"{f}{os.sep}{name}" for f, names in listings.items() for name in names or () if name.endswith(_UNLISTED)
        }
        os.makedirs(self.folder)
        kept = [path for path in sorted(removed | written | unlisted) if os.path.isfile(path) or os.path.islink(path)]
        for number, path in enumerate(kept):
            # A link is enough for a file that will be unlinked. Some are rewritten in place, and need a copy.
            unlinked = path in removed or "__pycache__" in path
            in_place = os.path.dirname(path) == scripts or (path.endswith(_UNLISTED) and "__pycache__" not in path)
            _keep(path, os.path.join(self.folder, str(number)), link=unlinked and not in_place)

        def relative(path: str) -> str:  # so that the journal still holds if the environment is moved or copied
            return (
                path[len(self._library) + 1 :] if _inside(path, self._library) else os.path.relpath(path, self._library)
            )

        expected = {
            path for path in written | folders if os.path.dirname(path) in shared or not _inside(path, self._library)
        }
        manifest = {
            "format": FORMAT,
            "bases": list(map(relative, bases)),
            "shared": list(map(relative, shared)),
            "folders": {relative(f): None if n is None else [os.stat(f).st_mode, n] for f, n in listings.items()},
            "expected": sorted(map(relative, expected)),
            "kept": list(map(relative, kept)),
        }
        draft = os.path.join(self.folder, "draft")
        with open(draft, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, os.path.join(self.folder, _MANIFEST))

    def discard(self) -> None:
        """Accept the environment as it is. The manifest goes first: without it, the rest is only litter."""
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, _MANIFEST))
        shutil.rmtree(self.folder, ignore_errors=True)

    def roll_back(self, after_crash: bool = False) -> bool:
        """False if there was nothing to undo. After a crash, what others have installed meanwhile is left alone."""
        manifest = self._read()
        if manifest is None:
            self.discard()
            return False

        def absolute(path: str) -> str:
            return os.path.normpath(os.path.join(self._library, path))

        bases, shared = list(map(absolute, manifest["bases"])), set(map(absolute, manifest["shared"]))
        expected = set(map(absolute, manifest["expected"]))

        involved = {_project(path) for path in (*expected, *manifest["folders"])} - {""}

        def safe(folder: str) -> bool:
            return any(_inside(os.path.realpath(folder), base) for base in bases)

        for folder, before in sorted((absolute(name), before) for name, before in manifest["folders"].items()):
            if before is None or not safe(folder):
                continue  # a new folder goes with its parent's new entries
            mode, names = before
            if not os.path.isdir(folder):
                if os.path.lexists(folder):
                    os.unlink(folder)
                os.mkdir(folder)
                os.chmod(folder, mode)
            in_package = folder not in shared and any(_inside(folder, one) for one in shared)
            for name in set(os.listdir(folder)) - {*names, FOLDER}:
                path = os.path.join(folder, name)
                temporary = name.startswith(("~", ".tmp")) or name.endswith(".tmp")
                # Another version of a package that is being put back cannot stay, whoever installed it.
                ours = in_package or temporary or path in expected or _project(name) in involved
                if ours or (folder in shared and not after_crash):
                    _delete(path)
        for number, path in enumerate(map(absolute, manifest["kept"])):
            copy = os.path.join(self.folder, str(number))
            if os.path.lexists(copy) and safe(os.path.dirname(path)):
                _put_back(copy, path)
        self.discard()
        return True

    def _read(self) -> dict[str, Any] | None:
        path = os.path.join(self.folder, _MANIFEST)
        try:
            with open(path, encoding="utf-8") as file:
                manifest = dict(json.load(file))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError) as error:
            raise JournalError(f"{path} is damaged ({error})") from None
        if manifest.get("format") != FORMAT:
            raise JournalError(f"{path} has format {manifest.get('format')!r}, and this pip-gpu reads format {FORMAT}")
        return manifest


def _keep(path: str, copy: str, link: bool) -> None:
    if link and not os.path.islink(path):
        with suppress(OSError):  # some file systems have no hard links
            os.link(path, copy)
            return
    shutil.copy2(path, copy, follow_symlinks=False)


def _put_back(copy: str, path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    try:
        os.replace(copy, path)
    except OSError:  # the scripts folder may be on another file system
        with suppress(FileNotFoundError):
            os.unlink(path)
        shutil.copy2(copy, path, follow_symlinks=False)
