"""Migrating a journal of format 1, which pip-gpu 0.1 wrote.

It does not name the files that its installer wrote. It lists each folder as it was, so they are what is new there and
older than the installer's end. It also has backups of files that the installer might have changed, and did not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

from pip_gpu.environment.journal import FOLDER, Journal, Manifest
from pip_gpu.environment.paths import files_under, inside_any, is_metadata, project_of, source_of

_AFTER_LAST_BEAT = 0.5  # seconds for which a killed installer may have gone on after it last touched the marker


def migrated(document: dict[str, Any], journal: Journal) -> Manifest:
    """Work out the manifest of today's format."""
    old = _FirstFormat(document, journal)
    return Manifest(
        libraries=old.shared,
        packages={path for path in old.entries if is_metadata(path) and os.path.dirname(path) in old.shared},
        folders={folder: record[0] for folder, record in old.records.items() if record},
        written=set(old.written()),
        backups={path: backup for path, backup in old.backups.items() if old.may_have_changed(path)},
        incoming=old.incoming,
        stack=set(document["stack"]) if "stack" in document else None,
        last_write=old.last_write,
    )


class _FirstFormat:
    def __init__(self, document: dict[str, Any], journal: Journal) -> None:
        absolute = journal.absolute
        self.shared = set(map(absolute, document["shared"]))
        self.expected = set(map(absolute, document["expected"]))
        self.records = {absolute(folder): record for folder, record in document["folders"].items()}
        self.listed = [folder for folder, record in self.records.items() if record]
        self.entries = {os.path.join(folder, name) for folder in self.listed for name in self.records[folder][1]}
        self.backups = {absolute(path): os.path.join(journal.folder, str(n)) for n, path in enumerate(document["kept"])}
        self.last_write = journal.last_write() + (0 if journal.is_fully_written() else _AFTER_LAST_BEAT)
        packages = {one for one in self.records if is_metadata(one) and os.path.dirname(one) in self.shared}
        self.incoming = {*map(absolute, document.get("incoming", ())), *packages.difference(self.listed)}
        self.projects = set(map(project_of, packages))

    def written(self) -> Iterator[str]:
        for folder in filter(os.path.isdir, self.listed):
            paths = (os.path.join(folder, name) for name in os.listdir(folder) if name != FOLDER)
            for entry in filter(self._is_the_installers, paths):
                yield from (path for path in files_under(entry) if os.lstat(path).st_mtime <= self.last_write)

    def _is_the_installers(self, entry: str) -> bool:
        folder, name = os.path.split(entry)
        if entry in self.entries:
            return False
        is_in_a_package = folder not in self.shared and inside_any(folder, self.shared)
        is_temporary = name.startswith(("~", ".tmp")) or name.endswith(".tmp")
        is_unspread = name.endswith(".data") and project_of(name) in self.projects
        return entry in self.expected or is_in_a_package or is_temporary or is_unspread

    def may_have_changed(self, path: str) -> bool:
        name = os.path.basename(path)
        if name.endswith(".pyc"):
            return source_of(path) in self.backups
        if name.endswith(".egg-link"):
            return project_of(name) in self.projects
        if name == "easy-install.pth":
            return any(self.may_have_changed(link) for link in self.backups if link.endswith(".egg-link"))
        return not name.endswith(".pth") or path in self.expected or self._is_in_a_record(name)

    def _is_in_a_record(self, name: str) -> bool:
        for path, backup in self.backups.items():
            if os.path.basename(path) == "RECORD":
                with open(backup if os.path.exists(backup) else path, encoding="utf-8", errors="replace") as record:
                    if any(line.startswith(f"{name},") for line in record):
                        return True
        return False
