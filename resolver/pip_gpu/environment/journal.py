"""The journal with which a failed or interrupted install is undone.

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
from typing import Any, NamedTuple

FOLDER = ".pip-gpu-journal"
FORMAT = 1
_MANIFEST = "manifest.json"
_UNLISTED = (".pyc", ".pth", ".egg-link")  # installers change these although no RECORD names them


class JournalError(Exception):
    """The journal cannot be read."""


def _inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def _inside_any(path: str, folders: Iterable[str]) -> bool:
    return any(_inside(path, folder) for folder in folders)


def _project(path: str) -> str:
    """The project that a .dist-info or .data folder belongs to; empty for any other path.

    A .data folder counts because uv unpacks it into site-packages before it moves the content.
    """
    name = os.path.basename(path)
    return name.partition("-")[0].lower() if name.endswith((".dist-info", ".data")) else ""


def _delete(path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)


class _Manifest(NamedTuple):
    """The content of manifest.json, with absolute paths."""

    bases: list[str]  # nothing outside these folders is ever changed
    shared: set[str]  # the install folders, where other packages have entries too
    folders: list[tuple[str, int, list[str]]]  # the path, mode and entries of each folder that existed, parents first
    expected: set[str]  # what the change was to write in shared folders, or outside site-packages
    projects: set[str]  # the projects that the change was to install or remove
    kept: list[str]  # the files that have a backup, which is named after its position in this list

    def covers(self, folder: str) -> bool:
        """Whether a folder is in the environment, also once symbolic links are followed."""
        return _inside_any(os.path.realpath(folder), self.bases)


class Journal:
    """A folder in site-packages that holds a manifest and backups. Call `begin`, then `discard` or `roll_back`."""

    def __init__(self, library: str) -> None:
        """`library` is the environment's site-packages: writable, and on the same file system as what is kept."""
        self._library = os.path.realpath(library)
        self.folder = os.path.join(self._library, FOLDER)

    def exists(self) -> bool:
        """Whether a change is under way, or was interrupted."""
        return os.path.lexists(self.folder)

    def begin(
        self, prefix: str, shared: Sequence[str], removed: Iterable[str], written: Iterable[str], scripts: str
    ) -> None:
        """Record the environment at `prefix`, before the files `removed` are deleted and those `written` are made.

        `shared` are the install folders, where other packages have entries too, and `scripts` is the one for
        commands. All paths are real and absolute.
        """
        bases = [prefix, *shared]
        removed = _files_within(removed, bases)
        written = _files_within(written, bases)
        folders = _touched_folders(removed | written, shared, bases)
        listings = {folder: _listing(folder) for folder in folders}

        os.makedirs(self.folder)
        kept = self._back_up(removed | written | _unlisted_files(listings), removed, scripts)
        manifest = {
            "format": FORMAT,
            "bases": list(map(self._relative, bases)),
            "shared": list(map(self._relative, shared)),
            "folders": {self._relative(folder): _folder_record(folder, names) for folder, names in listings.items()},
            "expected": sorted(map(self._relative, self._outside_packages(written | folders, shared))),
            "kept": list(map(self._relative, kept)),
        }
        self._write(manifest)

    def _back_up(self, paths: set[str], removed: set[str], scripts: str) -> list[str]:
        """Back up those of the paths that are files now, and return them in the order of their backups."""
        kept = [path for path in sorted(paths) if os.path.isfile(path) or os.path.islink(path)]
        for number, path in enumerate(kept):
            _keep(path, self._backup_path(number), link=_link_is_enough(path, removed, scripts))
        return kept

    def _backup_path(self, number: int) -> str:
        return os.path.join(self.folder, str(number))

    def _outside_packages(self, paths: set[str], shared: Sequence[str]) -> list[str]:
        """The paths that are directly in a shared folder, or not in site-packages at all."""
        return [path for path in paths if os.path.dirname(path) in shared or not _inside(path, self._library)]

    def _relative(self, path: str) -> str:
        """The manifest's paths are relative to site-packages, so that the environment can be moved or copied."""
        if _inside(path, self._library):
            return path[len(self._library) + 1 :]
        return os.path.relpath(path, self._library)

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._library, path))

    def _write(self, manifest: dict[str, Any]) -> None:
        """Write the manifest so that it appears whole or not at all."""
        draft = os.path.join(self.folder, "draft")
        with open(draft, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, os.path.join(self.folder, _MANIFEST))

    def discard(self) -> None:
        """Accept the environment as it is. The manifest is deleted first, so that a part of a journal is never used."""
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(self.folder, _MANIFEST))
        shutil.rmtree(self.folder, ignore_errors=True)

    def roll_back(self, after_crash: bool = False) -> bool:
        """Return the environment to what it was at `begin`, and say whether there was anything to undo.

        After a crash, what others have installed meanwhile is left alone.
        """
        document = self._read()
        if document is None:
            self.discard()
            return False
        manifest = self._parse(document)
        for folder, mode, names in manifest.folders:
            if manifest.covers(folder):
                _restore_folder(folder, mode)
                _delete_new_entries(folder, names, manifest, after_crash)
        for number, path in enumerate(manifest.kept):
            backup = self._backup_path(number)
            if os.path.lexists(backup) and manifest.covers(os.path.dirname(path)):
                _put_back(backup, path)
        self.discard()
        return True

    def _parse(self, document: dict[str, Any]) -> _Manifest:
        bases = list(map(self._absolute, document["bases"]))
        shared = set(map(self._absolute, document["shared"]))
        expected = set(map(self._absolute, document["expected"]))
        projects = {_project(path) for path in (*expected, *document["folders"])} - {""}
        folders = []
        for folder, record in document["folders"].items():
            if record is not None:  # a folder that did not exist is deleted as a new entry of its parent
                mode, names = record
                folders.append((self._absolute(folder), mode, names))
        kept = list(map(self._absolute, document["kept"]))
        return _Manifest(bases, shared, sorted(folders), expected, projects, kept)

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


def _files_within(paths: Iterable[str], bases: Sequence[str]) -> set[str]:
    """The paths whose folder is inside one of `bases`, both as it is written and once symbolic links are followed."""
    paths = set(paths)
    allowed = set()
    for folder in {os.path.dirname(path) for path in paths}:
        if _inside_any(folder, bases) and _inside_any(os.path.realpath(folder), bases):
            allowed.add(folder)
    return {path for path in paths if os.path.dirname(path) in allowed}


def _touched_folders(files: set[str], shared: Sequence[str], bases: Sequence[str]) -> set[str]:
    """The shared folders, and each file's folder with its __pycache__ and its parents up to a base."""
    folders = set(shared)
    for folder in {os.path.dirname(path) for path in files}:
        folders.add(os.path.join(folder, "__pycache__"))
        while folder not in folders:
            folders.add(folder)
            if folder in bases:
                break
            folder = os.path.dirname(folder)
    return folders


def _listing(folder: str) -> list[str] | None:
    """The names in a folder, or None if it does not exist."""
    if not os.path.isdir(folder):
        return None
    return sorted(os.listdir(folder))


def _folder_record(folder: str, names: list[str] | None) -> tuple[int, list[str]] | None:
    if names is None:
        return None
    return os.stat(folder).st_mode, names


def _unlisted_files(listings: dict[str, list[str] | None]) -> set[str]:
    """The files in these folders that an installer may change although no RECORD names them."""
    files = set()
    for folder, names in listings.items():
        for name in names or ():
            if name.endswith(_UNLISTED):
                files.add(f"{folder}{os.sep}{name}")
    return files


def _link_is_enough(path: str, removed: set[str], scripts: str) -> bool:
    """A hard link preserves a file that will be unlinked. One that may be rewritten in place needs a copy."""
    if os.path.dirname(path) == scripts:
        return False
    if "__pycache__" in path:
        return True
    return path in removed and not path.endswith(_UNLISTED)


def _keep(path: str, copy: str, link: bool) -> None:
    if link and not os.path.islink(path):
        with suppress(OSError):  # some file systems have no hard links
            os.link(path, copy)
            return
    shutil.copy2(path, copy, follow_symlinks=False)


def _restore_folder(folder: str, mode: int) -> None:
    """Make a folder again if it was deleted, or replaced by a file."""
    if os.path.isdir(folder):
        return
    if os.path.lexists(folder):
        os.unlink(folder)
    os.mkdir(folder)
    os.chmod(folder, mode)


def _delete_new_entries(folder: str, old_names: list[str], manifest: _Manifest, after_crash: bool) -> None:
    """Delete what the change has added to a folder."""
    all_are_ours = _inside_any(folder, manifest.shared)
    if after_crash and folder in manifest.shared:  # others may have installed packages here since
        all_are_ours = False
    for name in set(os.listdir(folder)) - {*old_names, FOLDER}:
        path = os.path.join(folder, name)
        temporary = name.startswith(("~", ".tmp")) or name.endswith(".tmp")
        # Another version of a package that is being put back cannot stay, whoever installed it.
        other_version = _project(name) in manifest.projects
        if all_are_ours or temporary or other_version or path in manifest.expected:
            _delete(path)


def _put_back(copy: str, path: str) -> None:
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    try:
        os.replace(copy, path)
    except OSError:  # the scripts folder may be on another file system
        with suppress(FileNotFoundError):
            os.unlink(path)
        shutil.copy2(copy, path, follow_symlinks=False)
