"""The journal with which a failed or interrupted install is undone.

Before the first change, the journal lists every folder that the change will touch, and keeps every file that it may
remove or overwrite. Nothing else is looked at, which keeps it fast and, in a Docker build, keeps untouched files out
of the new layer. `rollback` uses it at once, and `recovery` after a run was killed.

These three modules use only the standard library: the environment to recover may be the one that pip-gpu runs from.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

FOLDER = ".pip-gpu-journal"
FORMAT = 1
UNLISTED = (".pyc", ".pth", ".egg-link")  # installers change these although no RECORD names them
_MANIFEST = "manifest.json"
# An empty file, whose time says until when the installer was writing. It gets the second name once that has ended well.
_WRITING, _WRITTEN = "writing", "written"
_HEARTBEAT = 0.1  # seconds
_AFTER_LAST_BEAT = 0.5  # for how long a killed installer may have gone on


class JournalError(Exception):
    """The journal cannot be read."""


class ForeignFolderError(Exception):
    """The change would write in a folder that is closed to this user. The argument is its path."""


def inside_any(path: str, folders: Iterable[str]) -> bool:
    """Whether a path is one of the folders, or lies in one."""
    return any(path == folder or path.startswith(folder.rstrip(os.sep) + os.sep) for folder in folders)


class FileChanges(NamedTuple):
    """What an installer is about to do. All paths are real and absolute."""

    prefix: str  # the environment
    shared: Sequence[str]  # the install folders, where other packages have entries too
    scripts: str  # the one of those that holds commands
    removed: Iterable[str]
    written: Iterable[str]
    stack: Iterable[str] = ()  # the projects that work only as a set, whatever their metadata says


class Manifest(NamedTuple):
    """The content of manifest.json, with absolute paths."""

    bases: list[str]  # nothing outside these folders is ever changed
    shared: set[str]
    folders: dict[str, tuple[int, list[str]]]  # the mode and the entries of each folder that existed, parents first
    expected: set[str]  # what the change was to touch in shared folders, or outside site-packages
    backups: dict[str, str]  # by the file that each is a copy of
    incoming: set[str]  # the .dist-info folders that the change was to write
    stack: set[str] | None  # None where the journal does not say

    def covers(self, folder: str) -> bool:
        """Whether a folder is in the environment, also once symbolic links are followed."""
        return inside_any(os.path.realpath(folder), self.bases)


class Journal:
    """A folder in site-packages that holds a manifest and backups. Call `begin`, and in the end `discard`."""

    def __init__(self, library: str) -> None:
        """`library` is the environment's site-packages: writable, and on the same file system as what is kept."""
        self._library = os.path.realpath(library)
        self.folder = os.path.join(self._library, FOLDER)

    def exists(self) -> bool:
        """Whether a change is under way, or was interrupted."""
        return os.path.lexists(self.folder)

    def begin(self, changes: FileChanges) -> None:
        """Record the environment, and return once that record is on the disk.

        Raises ForeignFolderError for a change that could be neither finished nor undone.
        """
        shared, bases = changes.shared, [changes.prefix, *changes.shared]
        removed = _files_within(changes.removed, bases)
        written = _files_within(changes.written, bases)
        folders = _touched_folders(removed | written, shared, bases)
        listings = {folder: _listing(folder) for folder in folders}
        _require_writable(removed | written | _bytecode_of(removed, listings))

        os.makedirs(self.folder)
        kept = self._back_up(removed | written | _unlisted_files(listings), removed, changes.scripts)
        incoming = {folder for folder in map(os.path.dirname, written) if _is_metadata(folder, shared)}
        manifest = {
            "format": FORMAT,
            "bases": list(map(self._relative, bases)),
            "shared": list(map(self._relative, shared)),
            "folders": {self._relative(folder): _folder_record(folder, names) for folder, names in listings.items()},
            "expected": sorted(map(self._relative, self._outside_packages(written | folders, shared))),
            "kept": list(map(self._relative, kept)),
            "incoming": sorted(map(self._relative, incoming)),
            "stack": sorted(changes.stack),
        }
        open(self._path(_WRITING), "x").close()
        self._write(manifest)

    def _path(self, name: object) -> str:
        return os.path.join(self.folder, str(name))

    def _back_up(self, paths: set[str], removed: set[str], scripts: str) -> list[str]:
        """Back up those of the paths that are files now. Each backup is named after its place in the returned list."""
        kept = [path for path in sorted(paths) if os.path.isfile(path) or os.path.islink(path)]
        for number, path in enumerate(kept):
            _keep(path, self._path(number), link=_link_is_enough(path, removed, scripts))
        return kept

    def _outside_packages(self, paths: set[str], shared: Sequence[str]) -> list[str]:
        """The paths that are directly in a shared folder, or not in site-packages at all."""
        return [path for path in paths if os.path.dirname(path) in shared or not inside_any(path, [self._library])]

    def _relative(self, path: str) -> str:
        """The manifest's paths are relative to site-packages, so that the environment can be moved or copied."""
        if inside_any(path, [self._library]):
            return path[len(self._library) + 1 :]
        return os.path.relpath(path, self._library)

    def _absolute(self, path: str) -> str:
        return os.path.normpath(os.path.join(self._library, path))

    def _write(self, manifest: dict[str, Any]) -> None:
        """Write the manifest so that it appears whole or not at all, and never before the backups that it names."""
        draft = self._path("draft")
        with open(draft, "w", encoding="utf-8") as file:
            file.write(json.dumps(manifest))
            file.flush()
            os.fsync(file.fileno())
        _sync_folder(self.folder)
        os.replace(draft, self._path(_MANIFEST))
        _sync_folder(self.folder)
        _sync_folder(self._library)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Keep the time while an installer runs, so that its files can be told from later ones if the run is killed."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(_HEARTBEAT):
                with suppress(OSError):
                    os.utime(self._path(_WRITING))

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield
        finally:
            ended.set()
            heart.join()
            os.utime(self._path(_WRITING))
        os.replace(self._path(_WRITING), self._path(_WRITTEN))

    def is_fully_written(self) -> bool:
        """Whether the installer did all of its work, and no rollback has begun."""
        return os.path.exists(self._path(_WRITTEN))

    def begin_rollback(self) -> None:
        """From now on, a package of the change may be missing because of us."""
        with suppress(FileNotFoundError):
            os.replace(self._path(_WRITTEN), self._path(_WRITING))

    def last_write(self) -> float:
        """The time after which the change wrote nothing. It is infinite where the journal does not say."""
        if self.is_fully_written():
            return os.path.getmtime(self._path(_WRITTEN))
        if os.path.exists(self._path(_WRITING)):
            return os.path.getmtime(self._path(_WRITING)) + _AFTER_LAST_BEAT
        return math.inf

    def discard(self) -> None:
        """Accept the environment as it is. The manifest is deleted first, so that a part of a journal is never used."""
        with suppress(FileNotFoundError):
            os.unlink(self._path(_MANIFEST))
            _sync_folder(self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def read(self) -> Manifest | None:
        """None if the journal was never completed, in which case nothing was changed."""
        path = self._path(_MANIFEST)
        try:
            with open(path, encoding="utf-8") as file:
                document = dict(json.load(file))
            if (stated := document.get("format")) != FORMAT:
                raise JournalError(f"{path} has format {stated!r}, and this pip-gpu reads format {FORMAT}")
            return self._parse(document)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise JournalError(f"{path} is damaged ({error})") from None

    def _parse(self, document: dict[str, Any]) -> Manifest:
        shared = set(map(self._absolute, document["shared"]))
        records = {self._absolute(folder): record for folder, record in document["folders"].items()}
        # "incoming" and "stack" are optional.
        incoming = {folder for folder, record in records.items() if not record and _is_metadata(folder, shared)}
        incoming.update(map(self._absolute, document.get("incoming", ())))
        return Manifest(
            bases=list(map(self._absolute, document["bases"])),
            shared=shared,
            folders={folder: (record[0], record[1]) for folder, record in sorted(records.items()) if record},
            expected=set(map(self._absolute, document["expected"])),
            backups={self._absolute(path): self._path(number) for number, path in enumerate(document["kept"])},
            incoming=incoming,
            stack=set(document["stack"]) if "stack" in document else None,
        )


def _is_metadata(folder: str, shared: Iterable[str]) -> bool:
    return folder.endswith(".dist-info") and os.path.dirname(folder) in shared


def _files_within(paths: Iterable[str], bases: Sequence[str]) -> set[str]:
    """The paths whose folder is inside one of `bases`, both as it is written and once symbolic links are followed."""
    paths = set(paths)
    allowed = set()
    for folder in {os.path.dirname(path) for path in paths}:
        if inside_any(folder, bases) and inside_any(os.path.realpath(folder), bases):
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
    try:
        return sorted(os.listdir(folder))
    except PermissionError:
        raise ForeignFolderError(folder) from None


def _bytecode_of(removed: set[str], listings: dict[str, list[str] | None]) -> set[str]:
    """The cached files that go with the removed modules. Running Python once with sudo leaves some of root's."""
    files: set[str] = set()
    for folder, names in listings.items():
        package, name = os.path.split(folder)
        if name == "__pycache__":
            cached = (name for name in names or () if os.path.join(package, name.partition(".")[0] + ".py") in removed)
            files.update(os.path.join(folder, name) for name in cached)
    return files


def _require_writable(files: set[str]) -> None:
    """Files are made and deleted by the right to write in their folder."""
    for folder in sorted({os.path.dirname(path) for path in files}):
        while not os.path.isdir(folder):
            folder = os.path.dirname(folder)
        if not os.access(folder, os.W_OK | os.X_OK):
            raise ForeignFolderError(folder)


def _folder_record(folder: str, names: list[str] | None) -> tuple[int, list[str]] | None:
    if names is None:
        return None
    return os.stat(folder).st_mode, names


def _unlisted_files(listings: dict[str, list[str] | None]) -> set[str]:
    """The files in these folders that an installer may change although no RECORD names them."""
    files: set[str] = set()
    for folder, names in listings.items():
        if names and os.access(folder, os.W_OK):
            files.update(f"{folder}{os.sep}{name}" for name in names if name.endswith(UNLISTED))
    return files


def _link_is_enough(path: str, removed: set[str], scripts: str) -> bool:
    """A hard link preserves a file that will be unlinked. One that may be rewritten in place needs a copy."""
    if os.path.dirname(path) == scripts or is_locked(path):
        return False
    if "__pycache__" in path:
        return True
    return path in removed and not path.endswith(UNLISTED)


def is_locked(path: str) -> bool:
    """Whether a file is a program or a library that some process has loaded, so that Windows cannot delete it."""
    if os.name != "nt" or not path.lower().endswith((".pyd", ".dll", ".exe")) or not os.access(path, os.W_OK):
        return False
    try:
        open(path, "r+b").close()
    except PermissionError:
        return True
    return False


def _keep(path: str, copy: str, link: bool) -> None:
    if os.path.islink(path):
        shutil.copy2(path, copy, follow_symlinks=False)
        return
    if link:
        with suppress(OSError):  # some file systems have no hard links
            os.link(path, copy)
            return
    shutil.copyfile(path, copy)
    with open(copy, "r+b") as file:
        os.fsync(file.fileno())
    shutil.copystat(path, copy)


def _sync_folder(folder: str) -> None:
    """Put a folder's entries on the disk. Windows and some network file systems have no such call."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
