"""Returning an environment to what its journal recorded. That can be repeated, so it may itself be interrupted."""

from __future__ import annotations

import os
from collections.abc import Collection
from contextlib import suppress
from typing import NamedTuple

from pip_gpu.environment.journal import Journal, Manifest
from pip_gpu.environment.paths import (
    DRAFT,
    ancestors,
    bytecode_of,
    files_under,
    is_below,
    is_file,
    move,
    new_saved_folder,
    place_in,
    prune,
    source_of,
)


class Spared(NamedTuple):
    """What a rollback leaves alone."""

    claimed: Collection[str]  # the files of the packages that stay
    retired: Collection[str]  # those of the earlier versions of these, which do not come back


class Leftovers(NamedTuple):
    """The files that were not the change's own, and are still there."""

    kept: list[str]
    saved: dict[str, str]  # by the place that each had to leave


def is_newer(path: str, manifest: Manifest) -> bool:
    """Tell whether a file was written after the change's own. Python writes bytecode without being asked."""
    with suppress(OSError):
        return os.lstat(path).st_mtime > manifest.last_write and source_of(path) == path
    return False


def roll_back(journal: Journal, manifest: Manifest, spared: Spared) -> Leftovers:
    """Delete what the change wrote, put back what it took out, and discard the journal."""
    journal.begin_rollback()
    made = _delete_own_files(manifest, spared)
    saved = _put_back(journal, manifest, spared)
    journal.discard()
    remaining = (path for folder in made if os.path.dirname(folder) not in made for path in files_under(folder))
    kept = {path for path in (*remaining, *manifest.written) if is_newer(path, manifest) and path not in spared.claimed}
    return Leftovers(sorted(kept - {*saved.values(), *manifest.backups}), saved)


def _delete_own_files(manifest: Manifest, spared: Spared) -> set[str]:
    """Delete the new files with their bytecode, and return the folders that the change made for them."""
    links = list(filter(os.path.islink, ancestors(map(os.path.dirname, manifest.written)) & manifest.backups.keys()))
    written = {path for path in manifest.written if not is_below(path, links)}  # the rest never arrived
    own = written | bytecode_of(written)
    for path in own - manifest.backups.keys():
        is_claimed = path in spared.claimed or source_of(path) in spared.claimed
        if is_file(path) and not is_claimed and not is_newer(path, manifest):
            os.unlink(path)
    for path in (*manifest.written, *manifest.backups):
        with suppress(OSError):
            os.unlink(path + DRAFT)
    made = ancestors(map(os.path.dirname, own)) - ancestors([*manifest.folders, *manifest.libraries])
    prune(made)
    return made


def _put_back(journal: Journal, manifest: Manifest, spared: Spared) -> dict[str, str]:
    """Restore the backups. Where someone's later work and a backup want the same place, one of them is saved."""
    folder, saved = new_saved_folder(journal.library), {}

    def save(file: str, path: str) -> None:
        saved[path] = place_in(folder, path, journal.library)
        os.makedirs(os.path.dirname(saved[path]), exist_ok=True)
        move(file, saved[path])

    for path, backup in manifest.backups.items():
        if not os.path.lexists(backup) or path in spared.retired or source_of(path) in spared.retired:
            continue
        if path in spared.claimed or not _make_room(path, manifest):
            save(backup, path)
            continue
        if is_newer(path, manifest):
            save(path, path)
        move(backup, path)
    return saved


def _make_room(path: str, manifest: Manifest) -> bool:
    """Make a file's folders again as they were. Tell whether it can have its place."""
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        if os.path.lexists(folder) or not _make_room(folder, manifest):
            return False
        os.mkdir(folder)
        os.chmod(folder, manifest.folders.get(folder, 0o755))
    return is_file(path) or not os.path.lexists(path)
