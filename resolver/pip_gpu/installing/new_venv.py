"""Making a virtual environment, with pip in it, as `python -m venv` does."""

from __future__ import annotations

import os
from pathlib import Path

from pip_gpu.environment.journal import FileChanges
from pip_gpu.environment.transaction import transaction
from pip_gpu.environment.venvs import Access, creating_venv
from pip_gpu.fetching.fetcher import Fetcher
from pip_gpu.fetching.wheels import LocalWheel
from pip_gpu.index.listings import Index
from pip_gpu.interrupts import handlers_restored
from pip_gpu.reporter import Reporter


def with_new_venv(access: Access, venv: str, index: Index, scratch: Path, reporter: Reporter) -> Access:
    """Make the environment, and return the access to that."""
    creation = creating_venv(access, Path(os.path.abspath(venv)))
    with reporter.step(f"Creating {venv}"), creation as (environment, pip_wheel):
        with Fetcher(environment, index, scratch, reporter) as fetcher:
            staged = fetcher.stage((), {}, [LocalWheel.read(pip_wheel)] if pip_wheel else [])
            changes = FileChanges([str(environment.libraries[0])], [str(environment.prefix)], (), staged.files)
            # The install itself is still to come, and can be interrupted.
            with handlers_restored(), transaction(changes, "Installing pip", reporter):
                pass
        return access._replace(environment=environment)
