"""Finding an interpreter by its version."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu.environment.interpreter import Environment, inspect_interpreter
from pip_gpu.errors import UsageError
from pip_gpu.index.tools import uv_program
from pip_gpu.machines.model import Python
from pip_gpu.process import run

_SEARCH_SECONDS = 60


def find_python(python: Python) -> Environment:
    """Return the first one that works. pyenv has a shim for each of its versions, which fails unless that is active."""
    for executable in _candidates(python):
        with suppress(UsageError):
            environment = inspect_interpreter(executable)
            if str(environment.python) == str(python):
                return environment
    raise UsageError(f"No working Python {python} was found.", "Install it, or give --python the path of one.")


def _candidates(python: Python) -> Iterator[Path]:
    """List those on PATH, then pyenv's own, then any that uv knows of, as it does those in the Windows registry."""
    command = f"python{python}"
    for folder in os.get_exec_path():
        if found := shutil.which(command, path=folder):
            yield Path(os.path.abspath(found))
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from sorted(pyenv.glob(f"versions/[0-9]*/bin/{command}"), reverse=True)
    search = [uv_program(), "python", "find", "--no-config", "--no-project", "--system", "--no-python-downloads"]
    result = run([*search, str(python)], _SEARCH_SECONDS)
    if result.ok:
        yield Path(result.stdout.strip())
