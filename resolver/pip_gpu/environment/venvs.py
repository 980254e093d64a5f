"""The environment to change: exclusive access to it, and making it for --venv."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from pip_gpu.environment.interpreter import Environment, inspect_interpreter, interpreter_in
from pip_gpu.environment.journal import Journal
from pip_gpu.environment.mutex import LOCK_FILE, mutex
from pip_gpu.environment.paths import files_under
from pip_gpu.environment.transaction import recover
from pip_gpu.errors import InstallerError, UsageError
from pip_gpu.index.tools import UV_OLDEST_PYTHON
from pip_gpu.process import run
from pip_gpu.reporter import Reporter

_VENV_SECONDS = 300
_UNFINISHED = ".pip-gpu-unfinished"  # in a virtual environment until it is complete; it names the base interpreter


class Access(NamedTuple):
    """An environment that no other pip-gpu is using."""

    environment: Environment
    descriptors: tuple[int, ...]  # of the mutex, for `python -m venv` to inherit
    made: set[str]  # the files of a new virtual environment, once it is complete


@contextmanager
def exclusive_access(environment: Environment, venv: str, reporter: Reporter, create: bool = False) -> Iterator[Access]:
    """Wait for the environment, and undo any run that was killed in it.

    `venv` is the folder that --venv names. With `create`, it need not exist; and a failure then removes it again,
    unless something was kept or saved there.
    """
    if venv and os.path.lexists(venv) and not os.path.isdir(venv):
        raise UsageError(f"--venv {venv} is a file, not a folder.")
    is_absent = not environment.site or not environment.root.exists()
    if is_absent and not (create and (venv or environment.scheme)):
        yield Access(environment, (), set())
        return
    prefix = Path(os.path.abspath(venv)) if venv else environment.root
    new_folders = [folder for folder in (prefix, *prefix.parents) if not folder.exists()]
    waiting = f"Waiting for another pip-gpu that is using {prefix}"
    is_discarded = False
    try:
        with mutex(str(prefix), lambda: reporter.note(waiting)) as descriptors:
            was_empty = not set(os.listdir(prefix)) - {LOCK_FILE, _UNFINISHED}
            if venv:
                environment = _as_it_is_now(environment, venv, was_empty)
            recover(environment, reporter)
            access = Access(environment, descriptors, set())
            try:
                yield access
            except BaseException:
                if is_discarded := was_empty and _holds_nothing_more(prefix, access.made):
                    _empty(prefix)
                raise
    finally:
        if is_discarded:
            _remove(prefix, new_folders)


def _as_it_is_now(environment: Environment, venv: str, is_empty: bool) -> Environment:
    """Return the run that we waited for may have made the virtual environment, or removed it."""
    prefix = Path(os.path.abspath(venv))
    if executable := interpreter_in(prefix):
        return environment if environment.site else inspect_interpreter(executable)
    if not is_empty and not (prefix / "pyvenv.cfg").exists() and not is_unfinished(prefix):
        raise UsageError(f"--venv {venv} holds other files, and is not a Python environment.")
    return environment.emptied()


def _holds_nothing_more(prefix: Path, made: set[str]) -> bool:
    """Tell whether a folder that was empty has only the files of a new virtual environment."""
    files = (path for path in files_under(str(prefix)) if not path.endswith((".pyc", LOCK_FILE)))
    return is_unfinished(prefix) or made.issuperset(files)


def _empty(prefix: Path) -> None:
    """Delete all but the lock, which is still held. A failure to do so must not hide the failure that led here."""
    for entry in list(prefix.iterdir()):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry, ignore_errors=True)
        elif entry.name != LOCK_FILE:
            with suppress(OSError):
                entry.unlink()


def _remove(prefix: Path, new_folders: Sequence[Path]) -> None:
    with suppress(OSError):
        (prefix / LOCK_FILE).unlink(missing_ok=True)
        for folder in new_folders:
            folder.rmdir()


def require_whole(environment: Environment, venv: str, reporter: Reporter) -> None:
    """Make sure, for a command that only reads an environment, that it exists and is not in the middle of a change."""
    if not environment.site:
        where = f"There is no Python environment in {venv}." if venv else "No environment is active."
        raise UsageError(where, "Name one with --python or --venv.")
    if Journal(str(environment.libraries[0])).exists():
        with exclusive_access(environment, venv, reporter):
            pass


def is_unfinished(prefix: Path) -> bool:
    """Tell whether the run that was making a virtual environment was killed."""
    return (prefix / _UNFINISHED).exists()


@contextmanager
def creating_venv(access: Access, prefix: Path) -> Iterator[tuple[Environment, Path | None]]:
    """Make a virtual environment, or complete an unfinished one, where nothing is deleted.

    Where uv can put pip into it, which saves some seconds, the block is given pip's wheel to install.
    """
    base, marker = access.environment, prefix / _UNFINISHED
    if base.site:  # the unfinished one itself, which cannot be its own base
        base = inspect_interpreter(Path(os.fsdecode(marker.read_bytes())))
    else:
        marker.write_bytes(os.fsencode(base.executable))
    by_uv = base.python.version >= UV_OLDEST_PYTHON
    module, hint = ["venv", "--without-pip"] if by_uv else ["venv"], ""
    if base.python.version < (3,):
        module, hint = ["virtualenv"], "Python 2.7 needs `pip install 'virtualenv<20.22'` first."
    result = run([base.executable, "-B", "-m", *module, prefix], _VENV_SECONDS, inherit=access.descriptors)
    executable = interpreter_in(prefix)
    if not result.ok or not executable:
        raise InstallerError(f"Cannot create {prefix}: {(result.stderr or result.stdout).strip()}", hint)
    environment = inspect_interpreter(executable)
    pips = [wheel for place in base.bundled_wheels for wheel in sorted(place.glob("pip-*.whl"))]
    lacks_pip = by_uv and not (environment.libraries[0] / "pip").exists()
    yield environment, pips[-1] if lacks_pip and pips else None
    access.made.update(files_under(str(prefix)))
    marker.unlink()
