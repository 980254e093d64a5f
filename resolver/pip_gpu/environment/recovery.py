"""Undoing a run that was killed, in an environment where people may have gone on working since.

Recovery touches only what that run changed and nobody has changed since. A package of the run also stays if it is
whole and later work rests on it.
"""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from pip_gpu.environment.journal import Journal, Manifest
from pip_gpu.environment.rollback import Scope, delete, project_name, project_of, roll_back

_METADATA_FOLDERS = (".dist-info", ".egg-info")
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
        """Whether its install was completed. The last thing that installers do is to add INSTALLER to the RECORD."""
        sources = (path for path in self.files if not path.endswith(".pyc"))
        return os.path.join(self.folder, "INSTALLER") in self.files and all(map(os.path.lexists, sources))


def recover(journal: Journal) -> str:
    """Undo the run that left a journal, and say what was done and what was kept. Empty if it had changed nothing."""
    manifest = journal.read()
    if not manifest:
        journal.discard()
        return ""
    survey = _Survey(manifest, journal.last_write(), journal.is_fully_written())
    scope = _Unclaimed(survey)
    undone = list(survey.undone())
    for package in survey.superseded():
        delete(package.folder, scope)
    roll_back(journal, manifest, scope)
    return _account(undone, survey, sorted(scope.edited))


class _Survey:
    """The packages of the killed run, those that others have changed since, and which of them stay."""

    def __init__(self, manifest: Manifest, last_write: float, fully_written: bool) -> None:
        self.manifest, self._last_write, self._fully_written = manifest, last_write, fully_written
        old_folders = [folder for folder in manifest.folders if self._is_metadata(folder)]
        self.outgoing = [_read_package(folder, manifest.backups) for folder in old_folders]
        self.incoming = [_read_package(folder, {}) for folder in sorted(manifest.incoming)]
        self.projects = {package.project for package in (*self.outgoing, *self.incoming)}
        self.later = [_read_package(folder, {}) for folder in self._present() if self._is_later(folder)]
        self.reasons = {package.project: f"{package}, which was installed since" for package in self.later}
        self.kept: list[_Package] = []  # of the incoming ones
        self._keep_what_was_changed()
        while self._keep_what_is_needed():
            pass

    def _is_metadata(self, path: str) -> bool:
        return path.endswith(_METADATA_FOLDERS) and os.path.dirname(path) in self.manifest.shared

    def _present(self) -> list[str]:
        folders = filter(os.path.isdir, self.manifest.shared)
        paths = (os.path.join(folder, name) for folder in folders for name in os.listdir(folder))
        return sorted(filter(self._is_metadata, paths))

    def _is_later(self, folder: str) -> bool:
        parent, name = os.path.split(folder)
        _, old_names = self.manifest.folders.get(parent, (0, []))
        if name.startswith("~"):  # pip's name for one that it is uninstalling
            return False
        is_known = name in old_names or folder in self.manifest.incoming
        return not is_known or self.is_newer(os.path.join(folder, "RECORD"))

    def is_newer(self, path: str) -> bool:
        """Whether a file was written after the killed run's last. Python writes bytecode without being asked."""
        with suppress(OSError):
            return os.lstat(path).st_mtime > self._last_write and not path.endswith(".pyc")
        return False

    def _undecided(self) -> list[_Package]:
        return [package for package in self.incoming if package.project not in self.reasons]

    def _keep(self, package: _Package, why: str) -> None:
        self.kept.append(package)
        self.reasons[package.project] = f"{package}, {why}"

    def _keep_what_was_changed(self) -> None:
        others = _files_of(self.later)
        for package in self._undecided():
            if self._fully_written and not os.path.isdir(package.folder):
                self.reasons[package.project] = f"the removal of {package}, which was done since"
            elif any(map(self.is_newer, package.files - others)) and package.is_whole():
                self._keep(package, "which was edited since")

    def _keep_what_is_needed(self) -> bool:
        """One round. Says whether it found any, since those have needs of their own."""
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
        """Why an incoming package should stay, as the end of a sentence; empty if nothing speaks for it."""
        if user := self._user(package):
            return f"which {user.project} needs"
        if partner := self._partner(package):
            return f"which was chosen together with {partner}"
        # Its old version was installed for the old version of what it needs.
        replaced = {old.project for old in self.outgoing}
        moved = sorted(package.requires & replaced & {kept.project for kept in self.kept})
        return f"which needs the new {moved[0]}" if moved and package.project in replaced else ""

    def _user(self, package: _Package) -> _Package | None:
        """A staying package that needs it. A need for `cupy` is met by cupy-cuda12x."""
        names = {package.project, re.sub(r"-(cuda|rocm)[-0-9x]+$", "", package.project)}
        return next((user for user in (*self.later, *self.kept) if names & user.requires), None)

    def _partner(self, package: _Package) -> str:
        """A staying project of the GPU stack, if the package belongs to that stack too."""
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
        """What the rollback is about to do to whole packages."""
        old_folders = {package.folder for package in self.outgoing}
        for package in self._undecided():
            if package.folder not in old_folders and os.path.lexists(package.folder):
                yield f"removed {package}"
        for package in self.outgoing:
            if package.project not in self.reasons:
                yield f"put back {package}"

    def unmet(self) -> Iterator[str]:
        """The needs of later work for packages that were too incomplete to keep."""
        replaced = {package.project for package in self.outgoing}
        for package in self._undecided():
            if package.project not in replaced and (user := self._user(package)):
                yield f"{user.project} needs {package.project}, which was never completely installed."


class _Unclaimed(Scope):
    """The files that belong to no package which stays, and that nobody has written since."""

    def __init__(self, survey: _Survey) -> None:
        self._survey, self._manifest = survey, survey.manifest
        self._claimed = _files_of([*survey.later, *survey.kept])
        self._returning = _files_of(package for package in survey.outgoing if package.project not in survey.reasons)
        self._retired = _files_of(survey.outgoing) - self._returning
        self._retired_folders = _folders_of(self._retired) - _folders_of(self._returning)
        self._undone = survey.projects - survey.reasons.keys()
        self.edited: set[str] = set()  # the files that were spared only for being new

    def owns_new_entries(self, folder: str, manifest: Manifest) -> bool:
        return folder not in manifest.shared and super().owns_new_entries(folder, manifest)

    def may_delete(self, file: str) -> bool:
        if file in self._claimed or _source(file) in self._claimed:
            return False
        if self._survey.is_newer(file):
            self.edited.add(file)
            return False
        return True

    def may_restore(self, path: str) -> bool:
        if path in self._manifest.folders:
            return path not in self._retired_folders
        if path in self._retired or _source(path) in self._retired or not self.may_delete(path):
            return False
        return path in self._returning or self._may_have_changed(path)

    def _may_have_changed(self, path: str) -> bool:
        """Whether the run can have changed a file that was not the outgoing packages' own."""
        if path.endswith(".pyc"):
            return _source(path) in self._manifest.backups or os.path.exists(_source(path))
        if path.endswith(".egg-link"):
            return project_of(path) in self._undone
        if os.path.basename(path) == "easy-install.pth":
            links = (name for name in self._manifest.backups if name.endswith(".egg-link"))
            return any(project_of(link) in self._undone for link in links)
        return path in self._manifest.expected or not path.endswith(".pth")


def _source(path: str) -> str:
    """The module that a .pyc file was compiled from; any other path as it is."""
    if not path.endswith(".pyc"):
        return path
    folder, name = os.path.split(path)
    package = os.path.dirname(folder) if os.path.basename(folder) == "__pycache__" else folder
    return os.path.join(package, name.partition(".")[0] + ".py")


def _files_of(packages: Iterable[_Package]) -> set[str]:
    return {path for package in packages for path in package.files}


def _folders_of(files: Iterable[str]) -> set[str]:
    """Every folder above the files."""
    folders = set()
    for folder in set(map(os.path.dirname, files)):
        while folder not in folders:
            folders.add(folder)
            folder = os.path.dirname(folder)
    return folders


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


def _account(undone: Sequence[str], survey: _Survey, edited: Sequence[str]) -> str:
    kept = [*survey.reasons.values(), *(f"{path}, which was written since" for path in edited[:_MAX_FILES_NAMED])]
    if len(edited) > _MAX_FILES_NAMED:
        kept.append(f"{len(edited) - _MAX_FILES_NAMED} more such files")
    outcome = "and is undone as far as later work allows" if kept else "and is now undone"
    lines = [f"An earlier run was cut short, {outcome}."]
    lines += [f"  {text}" for text in undone]
    lines += [f"  kept {text}" for text in kept]
    lines += survey.unmet()
    if survey.kept:
        lines.append("What was kept of that run has not been tested: `pip-gpu verify` does that.")
    return "\n".join(lines)
