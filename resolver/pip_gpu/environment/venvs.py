"""The environment to change: holding it, making it for --venv, and refusing one that is not ours to change."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pip_gpu.environment.interpreter import inspect_interpreter, interpreter_in
from pip_gpu.environment.journal import Journal
from pip_gpu.environment.mutex import exclusive
from pip_gpu.environment.packages import from_wheel
from pip_gpu.environment.transaction import recover, transaction
from pip_gpu.errors import InstallerError, UsageError
from pip_gpu.index.tools import UV_OLDEST_PYTHON
from pip_gpu.job import Job
from pip_gpu.machines.target import find_environment
from pip_gpu.outputs.installers import Uv
from pip_gpu.process import run

_VENV_SECONDS = 300


@contextmanager
def held(job: Job, create: bool = False) -> Iterator[tuple[int, ...]]:
    """Take our turn in the environment, recovered from any killed run. A --venv made here goes again on a failure."""
    venv = Path(os.path.abspath(job.options.venv)) if job.options.venv else None
    if venv and os.path.lexists(venv) and not venv.is_dir():
        raise UsageError(f"--venv {job.options.venv} is a file, not a folder.")
    if (venv and not create and not interpreter_in(venv)) or (not venv and not job.environment.site):
        yield ()
        return
    prefix = venv or job.environment.prefix
    new_folders = [folder for folder in (prefix, *prefix.parents) if not folder.exists()]
    with exclusive(
        str(prefix), lambda: job.reporter.note(f"Waiting for another pip-gpu that is using {prefix}")
    ) as lock:
        fresh = not set(os.listdir(prefix)) - {".pip-gpu.lock"}
        if venv:
            if not fresh and not interpreter_in(venv) and not (venv / "pyvenv.cfg").exists():
                raise UsageError(f"--venv {job.options.venv} holds other files, and is not a Python environment.")
            job.environment = find_environment(job.options)  # the run that we waited for may have made it
        recover(job.environment, job.reporter)
        try:
            yield lock
        except BaseException as error:
            if fresh and not getattr(error, "details", {}).get("kept"):
                for entry in prefix.iterdir():
                    shutil.rmtree(entry) if entry.is_dir() and not entry.is_symlink() else entry.unlink()
                with suppress(OSError):
                    for folder in new_folders:
                        folder.rmdir()
            raise


def check_changeable(job: Job) -> None:
    environment, options = job.environment, job.options
    files = [
        word
        for flag, paths in (("-r", options.requirement), ("-e", options.editable))
        for p in paths
        for word in (flag, p)
    ]
    elsewhere = shlex.join(["pip-gpu", "install", *job.requirements, *files, "--venv", ".venv"])
    if not environment.site and not options.venv:
        raise UsageError(
            "pip-gpu runs from a tool environment, and no other is active.", f"Activate one, or run: {elsewhere}"
        )
    if not job.for_this_environment:
        raise UsageError(
            f"The target is {job.target.software()}, but {environment.executable} "
            f"is Python {environment.python} on {environment.platform}.",
            "Name another interpreter with --python, or overrule a machine file's with --python-version. "
            "For another machine, use `pip-gpu requirements`.",
        )
    if environment.externally_managed and not job.sources.break_system_packages:
        raise UsageError(
            f"{environment.executable} is externally managed: its packages belong to the system.", f"Run: {elsewhere}"
        )
    library = next(
        folder for folder in (environment.libraries[0], *environment.libraries[0].parents) if folder.exists()
    )
    if environment.site and not options.dry_run and not os.access(library, os.W_OK):
        raise UsageError(f"{library} is not writable.", f"Run: {elsewhere}")


def create_venv(job: Job, scratch: Path, lock: tuple[int, ...]) -> None:
    """With pip in it, as `python -m venv` gives. Where uv can put it there, that saves some seconds."""
    base, folder = job.environment, os.path.abspath(job.options.venv)
    bundled = [wheel for place in base.bundled_wheels for wheel in sorted(place.glob("pip-*.whl"))][-1:]
    by_uv = base.python.version >= UV_OLDEST_PYTHON
    module = ["venv", *["--without-pip"] * by_uv] if base.python.version >= (3,) else ["virtualenv"]
    with job.reporter.step(f"Creating {job.options.venv}"):
        result = run([base.executable, "-B", "-m", *module, folder], _VENV_SECONDS, inherit=lock)
        executable = interpreter_in(Path(folder))
        if not result.ok or not executable:
            hint = "Python 2.7 needs `pip install 'virtualenv<20.22'` first." if module == ["virtualenv"] else ""
            raise InstallerError(f"Cannot create {folder}: {(result.stderr or result.stdout).strip()}", hint)
        job.environment = inspect_interpreter(executable)
        if by_uv and bundled:
            parcels = [from_wheel(bundled[0])]
            with transaction(job.environment, [], parcels, job.reporter):
                Uv(job, scratch, lock).install(parcels)


def recovered(job: Job) -> Job:
    """For commands that only read an environment: it must exist, and not be in the middle of a change."""
    if not job.environment.site:
        where = (
            f"There is no Python environment in {job.options.venv}."
            if job.options.venv
            else "No environment is active."
        )
        raise UsageError(where, "Name one with --python or --venv.")
    if Journal(str(job.environment.libraries[0])).exists():
        with held(job):
            pass
    return job
