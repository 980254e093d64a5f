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
from pip_gpu.environment.transaction import recover
from pip_gpu.errors import InstallerError, UsageError
from pip_gpu.index.tools import UV_OLDEST_PYTHON
from pip_gpu.process import run
from pip_gpu.reporter import Reporter

_VENV_SECONDS = 300


class Access(NamedTuple):
    """An environment that no other pip-gpu is using."""

    environment: Environment
    descriptors: tuple[int, ...] = ()  # of the mutex, for the programs that change the environment to inherit


@contextmanager
def exclusive_access(environment: Environment, venv: str, reporter: Reporter, create: bool = False) -> Iterator[Access]:
    """Wait for the environment, and undo any run that was killed in it.

    `venv` is the folder that --venv names. With `create`, it need not exist; and a failure then removes it again.
    """
    if venv and os.path.lexists(venv) and not os.path.isdir(venv):
        raise UsageError(f"--venv {venv} is a file, not a folder.")
    if not environment.site and not (venv and create):
        yield Access(environment)
        return
    prefix = Path(os.path.abspath(venv)) if venv else environment.prefix
    new_folders = [folder for folder in (prefix, *prefix.parents) if not folder.exists()]
    waiting = f"Waiting for another pip-gpu that is using {prefix}"
    with mutex(str(prefix), lambda: reporter.note(waiting)) as descriptors:
        was_empty = not set(os.listdir(prefix)) - {LOCK_FILE}
        if venv:
            environment = _as_it_is_now(environment, venv, was_empty)
        recover(environment, reporter)
        try:
            yield Access(environment, descriptors)
        except BaseException as error:
            if was_empty and not getattr(error, "details", {}).get("kept"):
                _remove(prefix, new_folders)
            raise


def _as_it_is_now(environment: Environment, venv: str, is_empty: bool) -> Environment:
    """The run that we waited for may have made the virtual environment, or removed it."""
    prefix = Path(os.path.abspath(venv))
    if executable := interpreter_in(prefix):
        return environment if environment.site else inspect_interpreter(executable)
    if not is_empty and not (prefix / "pyvenv.cfg").exists():
        raise UsageError(f"--venv {venv} holds other files, and is not a Python environment.")
    return environment.emptied()


def _remove(prefix: Path, new_folders: Sequence[Path]) -> None:
    for entry in prefix.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    with suppress(OSError):
        for folder in new_folders:
            folder.rmdir()


def require_whole(environment: Environment, venv: str, reporter: Reporter) -> None:
    """For commands that only read an environment: it must exist, and not be in the middle of a change."""
    if not environment.site:
        where = f"There is no Python environment in {venv}." if venv else "No environment is active."
        raise UsageError(where, "Name one with --python or --venv.")
    if Journal(str(environment.libraries[0])).exists():
        with exclusive_access(environment, venv, reporter):
            pass


def create_venv(base: Environment, venv: str, descriptors: Sequence[int]) -> tuple[Environment, Path | None]:
    """Make a virtual environment. Where uv can put pip into it, which saves some seconds, pip's wheel is returned."""
    folder = os.path.abspath(venv)
    by_uv = base.python.version >= UV_OLDEST_PYTHON
    module, hint = ["venv", "--without-pip"] if by_uv else ["venv"], ""
    if base.python.version < (3,):
        module, hint = ["virtualenv"], "Python 2.7 needs `pip install 'virtualenv<20.22'` first."
    result = run([base.executable, "-B", "-m", *module, folder], _VENV_SECONDS, inherit=descriptors)
    executable = interpreter_in(Path(folder))
    if not result.ok or not executable:
        raise InstallerError(f"Cannot create {folder}: {(result.stderr or result.stdout).strip()}", hint)
    pips = [wheel for place in base.bundled_wheels for wheel in sorted(place.glob("pip-*.whl"))]
    return inspect_interpreter(executable), pips[-1] if by_uv and pips else None
