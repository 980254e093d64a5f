"""Finding an interpreter by its version, or fetching one."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu.environment.interpreter import Environment, inspect_interpreter
from pip_gpu.errors import UsageError
from pip_gpu.index.tools import last_words, uv_program
from pip_gpu.machines.model import Python
from pip_gpu.process import run
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder

_SEARCH_SECONDS = 60


def find_python(python: Python) -> Environment | None:
    """Return the first one that works. pyenv has a shim for each of its versions, which fails unless that is active."""
    for executable in _candidates(python):
        with suppress(UsageError):
            environment = inspect_interpreter(executable)
            if str(environment.python) == str(python):
                return environment
    return None


def not_found(python: Python, why: str = "") -> UsageError:
    """Make the error for a Python that is not there."""
    return UsageError(f"No working Python {python} was found.{why}", "Install it, or give --python the path of one.")


def may_fetch() -> bool:
    """Tell whether uv's variable lets it fetch a Python unasked. Its configuration files may still forbid that."""
    return os.environ.get("UV_PYTHON_DOWNLOADS", "").lower() not in ("never", "manual", "false", "0")


def obtain_python(python: Python, reporter: Reporter) -> Environment:
    """Find a Python, or else have uv fetch it, as it does for a new environment and as far as its settings permit."""
    if found := find_python(python):
        return found
    with reporter.step(f"Fetching Python {python}"), scratch_folder() as scratch:
        # In a folder of its own, no project's settings can send uv elsewhere for it.
        result = run([uv_program(), "venv", "--quiet", "--directory", scratch, "--python", str(python), "probe"])
    if result.ok and (found := find_python(python)):
        return found
    raise not_found(python, f" uv did not fetch one:\n{last_words(result)}")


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
