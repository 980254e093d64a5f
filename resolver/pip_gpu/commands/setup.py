"""`setup`: an environment for a repository, with the packages and the Python of its time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pip_gpu.check.proof.imports import in_the_code, provided_modules
from pip_gpu.check.proof.report import Report
from pip_gpu.commands.install import install
from pip_gpu.commands.locks import LockMaker
from pip_gpu.commands.repository import Reading, read_for_target
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import inspect_interpreter, interpreter_in, venv_python
from pip_gpu.environment.pythons import find_python, may_fetch, obtain_python
from pip_gpu.environment.state import read_installed_state
from pip_gpu.errors import PipGpuError, UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.installing.installer import Installation
from pip_gpu.machines.model import Python, Target
from pip_gpu.machines.target import single_target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model.cuda import dotted
from pip_gpu.model.failed_import import FailedImport
from pip_gpu.reporter import Reporter
from pip_gpu.repository.code import Import
from pip_gpu.repository.needs import Repository
from pip_gpu.repository.pythons import Fit

_BUILD_FILES = ("pyproject.toml", "setup.py", "setup.cfg")


@dataclass(frozen=True)
class Setup:
    """What `setup` did, or in a dry run would do."""

    reading: Reading
    installation: Installation
    why_this_python: str
    unknown: Sequence[Import]  # the first import of each module that no package is known for
    unmended: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """Return what `setup --json` prints."""
        repository, day = self.reading.repository, self.reading.day
        return {
            **self.installation.to_json(),
            "ok": not self.unmended,
            "repository": {
                "files": list(repository.files),
                "added": [line.name for line in repository.added],
                "project": repository.project.name if repository.project else None,
                "date": day.day and str(day.day),
                "date_source": day.source,
                "python_version": str(self.installation.plan.target.python),
                "moves": list(self.installation.plan.moves),
                "unknown_imports": [{"module": one.top, "place": one.place} for one in self.unknown],
                "passed_over": list(repository.code.passed_over),
                "unmended": list(self.unmended),
            },
        }


def setup(folder: str, options: Options, reporter: Reporter) -> Setup:
    """Make the environment. One whose imports cannot all be mended is kept, since an edit may be all that it needs."""
    if options.user or options.target:
        raise UsageError("setup makes a virtual environment.", "Leave out --user and --target; --venv moves it.")
    venv = Path(os.path.abspath(options.venv or os.path.join(folder, ".venv")))
    is_there = bool(interpreter_in(venv))
    reading = read_for_target(folder, options, is_there or bool(options.python or options.python_version), reporter)
    options, repository = replace(reading.options, venv=str(venv)), reading.repository

    why = "that of the environment" if is_there else "as asked"
    if reading.pythons:
        fit = _first_to_be_had(reading.pythons, options.dry_run, reporter)
        options, why = replace(options, python_version=dotted(fit.version)), fit.why
        if options.dry_run and not _is_installed(fit):
            return Setup(reading, _without_an_interpreter(options, venv, reporter), f"{why}; uv would fetch it", (), ())

    done = install((), options, reporter)
    unmended = list(_unmended(done.verification, repository))
    if options.dry_run:
        return Setup(reading, done, why, (), ())
    if repository.project and not _has_project(repository, _installed(done.python, done.plan.target, options)):
        try:
            done = replace(done, changes=(*done.changes, *_install_project(repository, options, reporter).changes))
        except PipGpuError as error:
            unmended.append(f"The project itself could not be installed. {error.message}")
    provided = provided_modules(_installed(done.python, done.plan.target, options))
    unknown = {one.top: one for one in reversed(repository.imports) if one.top not in provided}
    return Setup(reading, done, why, sorted(unknown.values()), unmended)


def _python_of(fit: Fit) -> Python:
    return Python(fit.version)


def _is_installed(fit: Fit) -> bool:
    return find_python(_python_of(fit)) is not None


def _first_to_be_had(fits: Sequence[Fit], dry_run: bool, reporter: Reporter) -> Fit:
    """Take the best Python if it is installed or can be fetched, and else the best that is installed and has builds."""
    best = fits[0]
    if _is_installed(best) or (dry_run and may_fetch()):
        return best
    try:
        obtain_python(_python_of(best), reporter)
    except UsageError as error:
        reporter.detail(error.message)
        other = next((fit for fit in fits[1:] if not fit.lacks_builds and _is_installed(fit)), None)
        if not other:
            raise
        return other._replace(why=f"since {dotted(best.version)} is not installed, and uv could not fetch it")
    return best


def _without_an_interpreter(options: Options, venv: Path, reporter: Reporter) -> Installation:
    locks = LockMaker.open((), replace(options, venv=""), reporter)
    plan = locks.lock(single_target(locks.machines()), {}).plan
    reporter.plan(plan)
    return Installation(plan, venv_python(venv), dry_run=True)


def _installed(python: Path, target: Target, options: Options) -> list[Distribution]:
    state = read_installed_state(inspect_interpreter(python), target, load_matrix(options.matrix))
    return list(state.distributions.values())


def _has_project(repository: Repository, installed: Sequence[Distribution]) -> bool:
    """Tell whether the project runs from its folder, and has been installed since its build files last changed."""
    files = (repository.folder / name for name in _BUILD_FILES)
    changed = max((file.stat().st_mtime for file in files if file.exists()), default=0)
    return any(one.editable_folder == repository.folder and one.info.stat().st_mtime >= changed for one in installed)


def _install_project(repository: Repository, options: Options, reporter: Reporter) -> Installation:
    """Install it without its requirements, which are there already and may have had to leave its pins."""
    alone = replace(options, repository=None, retarget=False, requirement=(), group=(), extra=(), test=())
    alone = replace(alone, editable=(str(repository.folder),), no_deps=True, no_verify=True)
    with reporter.step("Installing the project itself"):
        return install((), alone, Reporter())


def _unmended(report: Report | None, repository: Repository) -> Iterator[str]:
    """Name, for each import that still fails, the line that an edit would have to change."""
    failures = {failure.error: failure for failure in reversed(report.failed_imports if report else ())}
    for failure in reversed(failures.values()):
        if failure.frames:
            last = failure.frames[-1]
            yield f"{last.member} of {last} fails at `{last.line}`: {failure.error}"
        elif statement := _failed_statement(failure, repository):
            yield f"{statement.place} cannot import {statement.target.replace(':', '.')}: {failure.error}"
        else:
            yield f"{failure.package} cannot be imported: {failure.error}"


def _failed_statement(failure: FailedImport, repository: Repository) -> Import | None:
    statements = [one for one in repository.imports if in_the_code(one.top) == failure.package]
    lacking = (one for one in statements if failure.name in one.target.replace(":", ".").split("."))
    return next(lacking, next(iter(statements), None))
