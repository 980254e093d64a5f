"""Returning an environment to what its journal recorded. That can be repeated, so it may itself be interrupted."""

from __future__ import annotations

import os
import re
import shutil
from contextlib import suppress

from pip_gpu.environment.journal import FOLDER, Journal, Manifest, inside_any


def project_name(name: str) -> str:
    """The canonical form of a project's name."""
    return re.sub(r"[-_.]+", "-", name).lower()


def project_of(path: str) -> str:
    """The project that a metadata folder, an .egg-link or a .data folder belongs to; empty for any other path.

    A .data folder counts because uv unpacks it into site-packages before it moves the content.
    """
    stem, suffix = os.path.splitext(os.path.basename(path))
    if suffix == ".egg-link":
        return project_name(stem)
    return project_name(stem.partition("-")[0]) if suffix in (".dist-info", ".egg-info", ".data") else ""


class Scope:
    """What a rollback may touch. Right after a failure nobody else has been at work, so that is everything."""

    def owns_new_entries(self, folder: str, manifest: Manifest) -> bool:
        """Whether what is new in a folder can be the change's, even where the manifest does not name it."""
        return inside_any(folder, manifest.shared)

    def may_delete(self, file: str) -> bool:
        """Whether a file that was not there before is the change's."""
        return True

    def may_restore(self, path: str) -> bool:
        """Whether a file or a folder that was there before is to be as it was."""
        return True


def roll_back(journal: Journal, manifest: Manifest, scope: Scope) -> None:
    """Delete what the change added, put back what it removed or overwrote, and discard the journal."""
    backups = {path: backup for path, backup in manifest.backups.items() if os.path.lexists(backup)}
    wanted = [path for path in backups if scope.may_restore(path)]
    journal.begin_rollback()
    for folder, (mode, names) in manifest.folders.items():
        is_link_to_a_file = os.path.islink(folder) and not os.path.isdir(folder)  # as uv's link mode `symlink` makes
        if not manifest.covers(os.path.dirname(folder) if is_link_to_a_file else folder):
            continue
        if scope.may_restore(folder):
            _restore_folder(folder, mode, scope)
        if os.path.isdir(folder):
            _delete_new_entries(folder, names, manifest, scope)
    for path in wanted:
        if manifest.covers(os.path.dirname(path)):
            _put_back(backups[path], path, scope)
    journal.discard()


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def delete(path: str, scope: Scope) -> None:
    """Delete a file, or a folder with its content, as far as the scope allows."""
    if not _is_folder(path):
        if scope.may_delete(path):
            os.unlink(path)
        return
    for name in os.listdir(path):
        delete(os.path.join(path, name), scope)
    if not os.listdir(path):
        os.rmdir(path)


def _restore_folder(folder: str, mode: int, scope: Scope) -> None:
    """Make a folder again if it was deleted, or replaced by a file."""
    if os.path.isdir(folder):
        return
    if os.path.lexists(folder):
        delete(folder, scope)
    if not os.path.lexists(folder) and os.path.isdir(os.path.dirname(folder)):
        os.mkdir(folder)
        os.chmod(folder, mode)


def _delete_new_entries(folder: str, old_names: list[str], manifest: Manifest, scope: Scope) -> None:
    """Delete what the change has added to a folder."""
    owns_all = scope.owns_new_entries(folder, manifest)
    for name in set(os.listdir(folder)) - {*old_names, FOLDER}:
        path = os.path.join(folder, name)
        temporary = name.startswith(("~", ".tmp")) or name.endswith(".tmp")
        unspread = name.endswith(".data") and project_of(name) in map(project_of, manifest.incoming)
        if owns_all or temporary or unspread or path in manifest.expected:
            delete(path, scope)


def _put_back(copy: str, path: str, scope: Scope) -> None:
    if _is_folder(path):
        delete(path, scope)
    if _is_folder(path) or not os.path.isdir(os.path.dirname(path)):  # someone else's work has taken its place
        return
    try:
        os.replace(copy, path)
    except OSError:  # the scripts folder may be on another file system
        with suppress(FileNotFoundError):
            os.unlink(path)
        shutil.copy2(copy, path, follow_symlinks=False)
