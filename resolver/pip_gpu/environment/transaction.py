"""The safety net around a change: what it puts at risk, whether it has room, and undoing it."""

from __future__ import annotations

import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.journal import Journal, JournalError
from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.errors import InstallerError, VerificationError
from pip_gpu.files import human_size, read_if_present
from pip_gpu.reporter import Reporter


def recover(environment: Environment, reporter: Reporter) -> None:
    """Undo a run that was killed. The caller has exclusive access to the environment."""
    journal = Journal(str(environment.libraries[0]))
    try:
        if environment.site and journal.exists() and journal.roll_back(after_crash=True):
            reporter.note("An earlier run was cut short; the environment is back as it was before that run.")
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
            "Nothing was changed. Free some space, or use another disk (--venv, PIP_GPU_CACHE_DIR).",
        )


@contextmanager
def transaction(
    environment: Environment,
    outgoing: Sequence[Distribution],
    incoming: Sequence[PreparedPackage],
    reporter: Reporter,
    keep_failed: bool = False,
) -> Iterator[None]:
    """Whatever ends the block early, the environment goes back. `keep_failed` spares a failed smoke test only."""
    journal = Journal(str(environment.libraries[0]))
    try:
        _begin(journal, environment, outgoing, incoming)
        yield
    except BaseException as error:
        with _uninterrupted():
            if keep_failed and isinstance(error, VerificationError):
                journal.discard()
            elif journal.roll_back():
                reporter.note("Rolled back: the environment is as it was.")
        raise
    with _uninterrupted():
        journal.discard()


def _begin(
    journal: Journal, environment: Environment, outgoing: Sequence[Distribution], incoming: Sequence[PreparedPackage]
) -> None:
    library, scripts, prefix = map(os.path.realpath, (environment.libraries[0], environment.scripts, environment.data))
    os.makedirs(library, exist_ok=True)
    check_room(library, sum(package.size for package in incoming), "the packages")
    python = "python{}.{}".format(*environment.python.version)
    places = {"lib": library, "scripts": scripts, "data": prefix, "headers": f"{prefix}/include/site/{python}"}
    destinations = (destination for package in incoming for destination in package.destinations)
    written = [os.path.normpath(os.path.join(places[place], path)) for place, path in destinations]
    removed = [path for dist in outgoing for path in _files_of(dist)]
    shared = list(dict.fromkeys([*map(os.path.realpath, environment.libraries), scripts]))
    journal.begin(prefix, shared, removed, written, scripts)


def _files_of(dist: Distribution) -> Iterable[str]:
    """What an installer may remove with a distribution. Without a list of its files, that is whole packages."""
    root = os.path.realpath(dist.root)
    yield from (os.path.normpath(os.path.join(root, name)) for name in dist.record)
    packages = [] if dist.record else read_if_present(dist.info / "top_level.txt").split()
    for top in (os.path.normpath(os.path.join(root, name)) for name in (dist.info.name, *packages)):
        yield from (top, f"{top}.py")
        yield from (os.path.join(folder, name) for folder, _, names in os.walk(top) for name in names)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """A second Ctrl-C must not stop the repair of what the first one left."""
    signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = [(number, signal.signal(number, signal.SIG_IGN)) for number in signals]
    try:
        yield
    finally:
        for number, handler in before:
            signal.signal(number, handler)
