"""One run at a time in an environment, and recovery from a run that was killed."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pip_gpu.environment.journal import Journal

LOCK_FILE = ".pip-gpu.lock"  # used only where a folder cannot be locked


@contextmanager
def mutex(prefix: str, waiting: Callable[[], None]) -> Iterator[tuple[int, ...]]:
    """Keep other runs out of the environment at `prefix`. Yields descriptors for a child to inherit.

    The lock is on the folder itself, so it leaves no file behind. A `python -m venv` that outlives a killed pip-gpu
    still holds it, so the next run does not start its recovery while that is writing.
    """
    with ExitStack() as stack:
        descriptor = _lock_folder(prefix, waiting)
        if descriptor is None:
            _lock_file(prefix, waiting, stack)
        else:
            stack.callback(os.close, descriptor)
        yield () if descriptor is None else (descriptor,)


def _lock_folder(prefix: str, waiting: Callable[[], None]) -> int | None:
    """Lock a folder, and return its descriptor. Windows and NFS cannot, which gives None."""
    if sys.platform == "win32":
        os.makedirs(prefix, exist_ok=True)
        return None
    import fcntl

    while True:
        os.makedirs(prefix, exist_ok=True)
        descriptor = os.open(prefix, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                waiting()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        except BaseException as error:
            os.close(descriptor)
            if isinstance(error, OSError):
                return None
            raise
        if os.path.exists(prefix) and os.path.samestat(os.fstat(descriptor), os.stat(prefix)):
            return descriptor
        os.close(descriptor)  # the run before us made this environment, failed, and removed it again


def _lock_file(prefix: str, waiting: Callable[[], None], stack: ExitStack) -> None:
    import filelock

    lock = filelock.FileLock(os.path.join(prefix, LOCK_FILE))
    try:
        stack.enter_context(lock.acquire(timeout=0))
    except filelock.Timeout:
        waiting()
        stack.enter_context(lock.acquire())


def recover_own_environment() -> str:
    """Undo a killed run in the environment that we run from, before its packages are imported; say what that did."""
    for entry in sys.path:
        if entry.endswith("-packages") and Journal(entry).exists():
            from pip_gpu.environment.recovery import recover

            with mutex(sys.prefix, lambda: None):
                return recover(Journal(entry))
    return ""
