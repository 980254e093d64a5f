"""Undoing a change, in an environment where people may have been at work during it or since.

Only what the change did, and nobody has changed since, is undone. After a killed run, a package of that run also stays
if it is whole and later work rests on it.
"""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pip_gpu.environment.journal import Journal, Manifest, metadata_folders
from pip_gpu.environment.paths import files_under, project_name, project_of, prune
from pip_gpu.environment.rollback import Leftovers, Spared, is_newer, roll_back

_MAX_FILES_NAMED = 20


class _Package(NamedTuple):
    """One version of a project, as its metadata folder tells it."""

    folder: str
    files: frozenset[str]  # with the metadata's own
    requires: frozenset[str]  # the projects that it may need, under any marker or extra

    @property
    def project(self) -> str:
        return project_of(self.folder)

    def __str__(self) -> str:
        version = os.path.splitext(os.path.basename(self.folder))[0].split("-")[1:2]
        return " ".join([self.project, *version])

    def is_whole(self) -> bool:
        """Tell whether its install was completed. A wheel's own RECORD does not list INSTALLER."""
        sources = (path for path in self.files if not path.endswith(".pyc"))
        return os.path.join(self.folder, "INSTALLER") in self.files and all(map(os.path.lexists, sources))


def recover(journal: Journal) -> str:
    """Undo the run that left a journal, and say what was done and what was kept. Empty if it had changed nothing."""
    manifest = journal.read()
    if not manifest:
        journal.discard()
        return ""
    survey = _Survey(manifest)
    survey.keep_what_later_work_rests_on(journal.is_fully_written())
    undone = [f"  {text}" for text in survey.undone()]
    kept = _undo(journal, survey)
    outcome = "and is undone as far as later work allows" if kept else "and is now undone"
    lines = [f"An earlier run was cut short, {outcome}.", *undone, *kept]
    lines += (f"{user} needs {name}, which was never completely installed." for user, name in survey.unmet())
    if survey.kept:
        lines.append("What was kept of that run has not been tested: `pip-gpu verify` does that.")
    return "\n".join(lines)


def undo_failure(journal: Journal) -> str:
    """Undo this run's own change, and say what was kept. Empty if it had changed nothing."""
    manifest = journal.read()
    if not manifest:
        journal.discard()
        return ""
    survey = _Survey(manifest)
    kept = _undo(journal, survey)
    if not kept:
        return "Rolled back: the environment is as it was."
    unmet = (f"{user} needs {name}, which is gone again." for user, name in survey.unmet())
    return "\n".join(["Rolled back, but for what was done in the meantime.", *kept, *unmet])


def _undo(journal: Journal, survey: _Survey) -> list[str]:
    """Roll back, and return a line for each thing that stays."""
    for package in survey.superseded():
        for path in list(files_under(package.folder)):
            os.unlink(path)
        prune([package.folder])
    leftovers = roll_back(journal, survey.manifest, survey.spared())
    return [f"  kept {text}" for text in (*survey.reasons.values(), *_about_files(leftovers))]


def _about_files(leftovers: Leftovers) -> list[str]:
    lines = [f"{path}, which was written since" for path in leftovers.kept]
    lines += [f"another version of {path}, as {place}" for path, place in leftovers.saved.items()]
    if len(lines) > _MAX_FILES_NAMED:
        lines[_MAX_FILES_NAMED:] = [f"{len(lines) - _MAX_FILES_NAMED} more such files"]
    return lines


class _Survey:
    """The packages of a change, those that others have installed since, and which of them stay."""

    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        old_folders = sorted(manifest.packages & manifest.folders.keys())
        self.outgoing = [_read_package(folder, manifest.backups) for folder in old_folders]
        self.incoming = [_read_package(folder, {}) for folder in sorted(manifest.incoming)]
        self.projects = {package.project for package in (*self.outgoing, *self.incoming)}
        present = sorted(metadata_folders(manifest.libraries))
        self.later = [_read_package(folder, {}) for folder in present if self._is_later(folder)]
        self.reasons = {package.project: f"{package}, which was installed since" for package in self.later}
        self.kept: list[_Package] = []  # of the incoming ones

    def _is_later(self, folder: str) -> bool:
        if os.path.basename(folder).startswith("~"):  # pip's name for one that it is uninstalling
            return False
        is_known = folder in self.manifest.packages or folder in self.manifest.incoming
        return not is_known or self._is_newer(os.path.join(folder, "RECORD"))

    def _is_newer(self, path: str) -> bool:
        return is_newer(path, self.manifest)

    def keep_what_later_work_rests_on(self, fully_written: bool) -> None:
        """Keep the incoming packages that were edited or removed since, and those that the staying ones need."""
        self._keep_what_was_changed(fully_written)
        while self._keep_what_is_needed():
            pass

    def spared(self) -> Spared:
        """Name the files that the rollback leaves as they are."""
        returning = _files_of(package for package in self.outgoing if package.project not in self.reasons)
        return Spared(claimed=_files_of([*self.later, *self.kept]), retired=_files_of(self.outgoing) - returning)

    def _undecided(self) -> list[_Package]:
        return [package for package in self.incoming if package.project not in self.reasons]

    def _keep(self, package: _Package, why: str) -> None:
        self.kept.append(package)
        self.reasons[package.project] = f"{package}, {why}"

    def _keep_what_was_changed(self, fully_written: bool) -> None:
        others = _files_of(self.later)
        for package in self._undecided():
            if fully_written and not os.path.isdir(package.folder):
                self.reasons[package.project] = f"the removal of {package}, which was done since"
            elif any(map(self._is_newer, package.files - others)) and package.is_whole():
                self._keep(package, "which was edited since")

    def _keep_what_is_needed(self) -> bool:
        """Keep the packages that are needed now. Tell whether there were any, since those have needs of their own."""
        decided = len(self.reasons)
        for package in self._undecided():
            if (why := self._need_for(package)) and package.is_whole():
                self._keep(package, why)
        replaced = {package.project for package in self.incoming}
        for package in self.outgoing:
            is_gone = package.project not in replaced and not os.path.lexists(package.folder)
            if is_gone and (partner := self._partner(package)):
                self.reasons.setdefault(package.project, f"the removal of {package}, which made way for {partner}")
        return len(self.reasons) > decided

    def _need_for(self, package: _Package) -> str:
        """Tell why an incoming package should stay, as the end of a sentence; empty if nothing speaks for it."""
        if user := self._user(package):
            return f"which {user.project} needs"
        if partner := self._partner(package):
            return f"which was chosen together with {partner}"
        # Its old version was installed for the old version of what it needs.
        replaced = {old.project for old in self.outgoing}
        moved = sorted(package.requires & replaced & {kept.project for kept in self.kept})
        return f"which needs the new {moved[0]}" if moved and package.project in replaced else ""

    def _user(self, package: _Package) -> _Package | None:
        """Return a staying package that needs it. A need for `cupy` is met by cupy-cuda12x."""
        names = {package.project, re.sub(r"-(cuda|rocm)[-0-9x]+$", "", package.project)}
        return next((user for user in (*self.later, *self.kept) if names & user.requires), None)

    def _partner(self, package: _Package) -> str:
        """Return a staying project of the GPU stack, if the package belongs to that stack too."""
        stack = self.projects if self.manifest.stack is None else self.manifest.stack
        # Without a stated stack, only a package that is needed ties the rest to it.
        staying = self.kept if self.manifest.stack is None else [*self.later, *self.kept]
        partners = (other.project for other in staying if other.project in stack)
        return next(partners, "") if package.project in stack else ""

    def superseded(self) -> list[_Package]:
        """Old versions whose metadata is still there, beside the version that stays."""
        staying = {package.folder for package in (*self.later, *self.kept)}
        old = (package for package in self.outgoing if package.project in self.reasons)
        return [package for package in old if package.folder not in staying and os.path.lexists(package.folder)]

    def undone(self) -> Iterator[str]:
        """Tell what the rollback is about to do to whole packages."""
        old_folders = {package.folder for package in self.outgoing}
        for package in self._undecided():
            if package.folder not in old_folders and os.path.lexists(package.folder):
                yield f"removed {package}"
        for package in self.outgoing:
            if package.project not in self.reasons:
                yield f"put back {package}"

    def unmet(self) -> Iterator[tuple[str, str]]:
        """Pair each project of the change that goes with a staying one that needs it."""
        replaced = {package.project for package in self.outgoing}
        for package in self._undecided():
            if package.project not in replaced and (user := self._user(package)):
                yield user.project, package.project


def _files_of(packages: Iterable[_Package]) -> set[str]:
    return {path for package in packages for path in package.files}


def _read_package(folder: str, backups: dict[str, str]) -> _Package:
    """Read a metadata folder. Given the journal's `backups`, it is read as it was before the run."""

    def lines(name: str) -> list[str]:
        path = os.path.join(folder, name)
        backup = backups.get(path, "")
        with (
            suppress(OSError),
            open(backup if os.path.exists(backup) else path, encoding="utf-8", errors="replace") as file,
        ):
            return file.read().replace("\0", "").splitlines()
        return []

    root = os.path.dirname(folder)
    files = [os.path.join(root, row[0]) for row in csv.reader(lines("RECORD")) if row]
    files += [os.path.join(folder, name) for name in lines("installed-files.txt")]
    files += [path for path in backups if os.path.dirname(path) == folder]
    needs = (re.match(r"Requires-Dist: *([\w.-]+)", line) for line in lines("METADATA"))
    requires = frozenset(project_name(need[1]) for need in needs if need)
    return _Package(folder, frozenset(map(os.path.normpath, files)), requires)
