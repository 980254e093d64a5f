"""The safety net around a change: what it puts at risk, whether it has room, and undoing it."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pip_gpu.environment import recovery
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.journal import FileChanges, ForeignFolderError, Journal, JournalError, is_locked
from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.environment.rollback import Scope, roll_back
from pip_gpu.errors import InstallerError, UsageError, VerificationError
from pip_gpu.files import human_size, read_if_present
from pip_gpu.interrupts import handlers_restored, ignore_interrupts
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder, sweep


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
    """Raises InstallerError unless the disk under `folder` has `needed` bytes free."""
    free = shutil.disk_usage(folder).free
    if needed > free:
        raise InstallerError(
            f"Not enough disk space for {purpose}: {human_size(needed)} is needed, "
            f"and {folder} has {human_size(free)} free.",
            "Nothing was changed. Free some space, or use another disk (--venv, UV_CACHE_DIR, PIP_GPU_CACHE_DIR).",
        )


@contextmanager
def transaction(
    environment: Environment,
    outgoing: Sequence[Distribution],
    incoming: Sequence[PreparedPackage],
    reporter: Reporter,
    stack: Iterable[str] = (),
    keep_failed: bool = False,
) -> Iterator[Journal]:
    """Whatever ends the block early, the environment goes back. `keep_failed` spares a failed smoke test only.

    The installer is to run under the journal's `writing`. `stack` names the projects that work only as a set.
    Once the change is kept, interrupts are ignored: they could no longer mean that nothing was installed.
    """
    journal = Journal(str(environment.libraries[0]))
    changes = _file_changes(environment, outgoing, incoming)._replace(stack=stack)
    try:
        _begin(journal, changes, sum(package.size for package in incoming))
        with _locked_files_set_aside(changes, environment.root):
            yield journal
        ignore_interrupts()
    except BaseException as error:
        if keep_failed and isinstance(error, VerificationError):
            ignore_interrupts()
            journal.discard()
        else:
            _undo(journal, reporter)
        raise
    journal.discard()


def _begin(journal: Journal, changes: FileChanges, size: int) -> None:
    library = os.path.dirname(journal.folder)
    os.makedirs(library, exist_ok=True)
    check_room(library, size, "the packages")
    try:
        journal.begin(changes)
    except ForeignFolderError as error:
        raise UsageError(
            f"The install has to change {error}, which this user cannot write in.",
            "Nothing was changed. Make that folder yours, or install into another environment with --venv.",
        ) from None


def _undo(journal: Journal, reporter: Reporter) -> None:
    with handlers_restored():
        ignore_interrupts()  # a second Ctrl-C must not stop the repair of what the first one left
        if manifest := journal.read():
            roll_back(journal, manifest, Scope())
            reporter.note("Rolled back: the environment is as it was.")
        else:
            journal.discard()


@contextmanager
def _locked_files_set_aside(changes: FileChanges, prefix: Path) -> Iterator[None]:
    """Windows cannot delete a loaded library, such as one of pip-gpu's own, but it can move it out of the way."""
    with ExitStack() as stack:
        if locked := sorted(filter(is_locked, {*changes.removed, *changes.written})):
            folder = stack.enter_context(scratch_folder(prefix))
            for number, path in enumerate(locked):
                os.rename(path, folder / str(number))
        yield


def _file_changes(
    environment: Environment, outgoing: Sequence[Distribution], incoming: Sequence[PreparedPackage]
) -> FileChanges:
    library, scripts, prefix = map(os.path.realpath, (environment.libraries[0], environment.scripts, environment.data))
    python = "python{}.{}".format(*environment.python.version)
    headers = {"": f"site/{python}", "user": python, "target": ""}[environment.scheme]
    places = {"lib": library, "scripts": scripts, "data": prefix, "headers": os.path.join(prefix, "include", headers)}
    if not environment.is_virtual and not environment.scheme:
        places["headers"] = os.path.realpath(environment.headers)
    destinations = (destination for package in incoming for destination in package.destinations)
    written = [os.path.normpath(os.path.join(places[place], path)) for place, path in destinations]
    removed = [path for dist in outgoing for path in _files_of(dist)]
    shared = list(dict.fromkeys([*map(os.path.realpath, environment.libraries), scripts]))
    return FileChanges(prefix, shared, scripts, removed, written)


def _files_of(dist: Distribution) -> Iterable[str]:
    """What an installer may remove with a distribution. Without a list of its files, that is whole packages."""
    root = os.path.realpath(dist.root)
    yield from (os.path.normpath(os.path.join(root, name)) for name in dist.record)
    packages = [] if dist.record else read_if_present(dist.info / "top_level.txt").split()
    for top in (os.path.normpath(os.path.join(root, name)) for name in (dist.info.name, *packages)):
        yield from (top, f"{top}.py")
        yield from (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)
