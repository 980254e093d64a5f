"""The safety net around a change: whether it has room, making it, and undoing it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from pip_gpu.environment import recovery
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.journal import FileChanges, ForeignFolderError, Journal, JournalError, Manifest
from pip_gpu.errors import InstallerError, UsageError, VerificationError
from pip_gpu.files import human_size
from pip_gpu.interrupts import handlers_restored, ignore_interrupts
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import sweep


def recover(environment: Environment, reporter: Reporter) -> None:
    """Undo a run that was killed. The caller has exclusive access to the environment."""
    if not environment.site:
        return
    sweep(environment.root)
    journal = Journal(str(environment.libraries[0]))
    try:
        if journal.exists() and (account := recovery.recover(journal)):
            reporter.note(account)
    except (JournalError, OSError) as error:
        hint = f"To go on with the environment as it is, delete {journal.folder}."
        raise InstallerError(f"An earlier run was cut short, and cannot be undone: {error}.", hint) from None


def check_room(folder: str | os.PathLike[str], needed: int, purpose: str) -> None:
    """Raise InstallerError unless the disk under `folder` has `needed` bytes free."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InstallerError(
            f"Not enough disk space for {purpose}: {human_size(needed)} is needed, "
            f"and {folder} has {human_size(free)} free.",
            "Nothing was changed. Free some space, or use another disk (--venv, UV_CACHE_DIR, PIP_GPU_CACHE_DIR).",
        )


@contextmanager
def transaction(changes: FileChanges, doing: str, reporter: Reporter, keep_failed: bool = False) -> Iterator[None]:
    """Make the changes, and undo them if anything ends the block early. `keep_failed` spares a failed smoke test.

    Once the change is kept, interrupts are ignored: they could no longer mean that nothing was installed.
    """
    journal = Journal(changes.libraries[0])
    try:
        with reporter.step(doing):
            journal.apply(changes, _begin(journal, changes))
        yield
        ignore_interrupts()
    except BaseException as error:
        if keep_failed and isinstance(error, VerificationError):
            ignore_interrupts()
            journal.discard()
        else:
            _undo(journal, reporter)
        raise
    journal.discard()


def _begin(journal: Journal, changes: FileChanges) -> Manifest:
    try:
        return journal.begin(changes)
    except ForeignFolderError as error:
        raise UsageError(
            f"The install has to change {error}, which this user cannot write in.",
            "Nothing was changed. Make that folder yours, or install into another environment with --venv.",
        ) from None


def _undo(journal: Journal, reporter: Reporter) -> None:
    with handlers_restored():
        ignore_interrupts()  # a second Ctrl-C must not stop the repair of what the first one left
        if account := recovery.undo_failure(journal):
            reporter.note(account)
