"""A folder with every file of a lock, from which pip-gpu and plain pip install with no network."""

from __future__ import annotations

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from pip_gpu.building.helpers import is_helper
from pip_gpu.building.tiny_wheels import write_wheel
from pip_gpu.errors import UsageError
from pip_gpu.export import formats
from pip_gpu.export.context import ExportContext
from pip_gpu.export.header import header, recorded_command, recorded_target
from pip_gpu.export.helpers import helpers_of
from pip_gpu.export.requirements import RequirementsFile, save
from pip_gpu.fetching.wheels import LocalWheel
from pip_gpu.files import digest, read_if_present
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import File
from pip_gpu.resolve.lock import Lock, LockedPackage

LOCK = "requirements.txt"
_KEEP_OR_OVERWRITE = "Give -d another folder, or add --overwrite."


def _is_ours(lock: Path) -> bool:
    return "#   pip-gpu download" in read_if_present(lock)


def locks_of_wheelhouses(find_links: Sequence[str]) -> Iterator[str]:
    """Return the locks in those of some places that `pip-gpu download` has filled."""
    folders = filter(None, map(local_path, find_links))
    return (str(folder / LOCK) for folder in folders if _is_ours(folder / LOCK))


class Wheelhouse:
    """One such folder."""

    def __init__(self, folder: Path, overwrite: bool = False) -> None:
        """Raise UsageError for a folder that cannot be one. With `overwrite`, files of the user's may be replaced."""
        self.folder, self.lock, self._overwrite = folder, folder / LOCK, overwrite
        existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise UsageError(f"Cannot write in {folder}: {existing} is a file, or is read-only.")
        if self.lock.exists() and not _is_ours(self.lock) and not overwrite:
            raise UsageError(f"{self.lock} is not pip-gpu's, and would be overwritten.", _KEEP_OR_OVERWRITE)

    def recorded_command(self) -> list[str]:
        """Read the arguments of the `download` that wrote the lock; none if the folder is to start afresh."""
        return [] if self._overwrite else recorded_command(read_if_present(self.lock), "download") or []

    def refuse_other_target(self, lock: Lock) -> None:
        """Raise UsageError if a lock for other machines would displace the folder's."""
        earlier, now = (
            recorded_target(read_if_present(self.lock)),
            recorded_target("\n".join(header(lock.plan, (), ()))),
        )
        if self._overwrite or earlier in ("", now):
            return
        pins = RequirementsFile(str(self.lock), "requirements", True).existing_pins()
        software = {text.rpartition("(")[2].partition(", glibc")[0] for text in (earlier, now)}
        lost = (name for name, version in pins.items() if lock.versions.get(name, version) != version)
        gone = (name for name in pins if name not in (*lock.versions, *lock.aliases) and not is_helper(name))
        if len(software) > 1 or any(lost) or any(gone):
            message = f"{self.folder} was filled for {earlier}, and its lock would no longer serve that."
            raise UsageError(message, f"Name those machines too. {_KEEP_OR_OVERWRITE}")

    def refuse_to_replace(self, path: Path) -> None:
        """Raise UsageError for a file that is whole, such as a patched wheel."""
        if not self._overwrite and path.is_file() and _is_a_whole_archive(path):
            message = f"{path} differs from the file of that name that belongs in the lock, and would be overwritten."
            raise UsageError(message, f"To lock your own file, name it by its path. {_KEEP_OR_OVERWRITE}")

    def add(self, wheel: Path, extras: tuple[str, ...] = (), name: str = "") -> LockedPackage:
        """Copy in a wheel that was made here, perhaps under another file `name`. It may replace our earlier build."""
        path, sha256 = self.folder / (name or wheel.name), digest(wheel, "sha256")
        present = digest(path, "sha256") if path.is_file() else ""
        if present != sha256:
            if present not in read_if_present(self.lock):
                self.refuse_to_replace(path)
            draft = path.with_name(f"{path.name}.part")
            shutil.copyfile(wheel, draft)
            os.replace(draft, path)
        return self.entry(path.name, sha256, extras)

    def entry(self, filename: str, sha256: str, extras: tuple[str, ...] = ()) -> LockedPackage:
        """Return the package of a file that is here.

        pip passes over a wheel whose metadata lacks the label in its name.
        """
        path = self.folder / filename
        file = File.named(filename, path.absolute().as_uri(), sha256=sha256)
        assert file
        if file.tags and file.version.local and LocalWheel.read(path).label_in_name_only:
            name, _, *tags = filename.split("-")
            return self.add(path, extras, "-".join([name, file.version.public, *tags]))
        return LockedPackage(file.project, file.version, (file,), extras=extras)

    def add_our_own(self, lock: Lock, scratch: Path, context: ExportContext) -> list[LockedPackage]:
        """Add the helpers; and for plain pip, an empty wheel for each name such as `cupy` that a build answers to."""
        wheels = [helper.write(scratch) for helper in helpers_of(lock.plan)]
        for alias in lock.aliases:
            wheels.append(write_wheel(scratch, alias, str(_version_behind(alias, lock, context))))
        return list(map(self.add, wheels))

    def write_lock(
        self, lock: Lock, packages: Sequence[LockedPackage], context: ExportContext, notes: Sequence[str]
    ) -> None:
        """Write the folder's lock. It names no source, so the folder can be moved."""
        entries = (formats.hashed_entry(one, lock.plan, context) for one in sorted(packages, key=lambda one: one.name))
        lines = [*header(lock.plan, context.command, notes), "", *(" \\\n    ".join(entry) for entry in entries), ""]
        save(str(self.lock), "\n".join(lines if all(map(str.isascii, lines)) else ["# coding: utf-8", *lines]))


def _is_a_whole_archive(path: Path) -> bool:
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                return archive.testzip() is None
        with tarfile.open(path) as tar:
            return bool(tar.getmembers())
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, OSError):
        return False


def _version_behind(alias: str, lock: Lock, context: ExportContext) -> Version:
    frameworks = ((choice, context.matrix.owner(choice.candidate.name)) for choice in lock.plan.choices)
    return next(choice.candidate.release for choice, one in frameworks if one and alias in (one.name, *one.replaces))
