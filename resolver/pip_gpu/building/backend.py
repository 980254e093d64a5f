"""Calling a project's build backend (PEP 517), with all that it prints in one log."""

from __future__ import annotations

import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from pyproject_hooks import (
    BackendUnavailable,
    BuildBackendHookCaller,
    BuildBackendWarning,
    HookMissing,
    UnsupportedOperation,
)

from pip_gpu.building.source_package import SourcePackage
from pip_gpu.building.static_metadata import Declared, in_metadata_folder
from pip_gpu.process import Result, run_logged

_NINJA_STEP = re.compile(r"(?m)^\[([0-9]+)/([0-9]+)\]")
_MAKE_STEP = re.compile(r"(?m)^\[ *([0-9]+%)\]")
_COMPILER_CALL = re.compile(r" -c (?:\S*[/\\])?([\w.-]+\.(?:cu|cpp|cc|c)) ")  # setuptools itself counts nothing


class BackendFailed(Exception):
    """A hook failed. The log says why."""


class Backend:
    """One project's backend, in one environment."""

    def __init__(
        self,
        package: SourcePackage,
        python: Path,
        variables: Callable[[], Mapping[str, str]],
        config_settings: Sequence[str],
        log: Path,
        progress: Callable[[str], None],
    ) -> None:
        """`variables` gives the environment for each call. `progress` is told of each step of the compilers."""
        self._package, self._python, self._variables = package, python, variables
        self._settings, self._log, self._progress = _as_dictionary(config_settings), log, progress

    def requirements(self, editable: bool) -> list[str]:
        """Tell what it needs besides the requirements that the project declares."""
        with self._hooks() as hooks:
            hook = hooks.get_requires_for_build_editable if editable else hooks.get_requires_for_build_wheel
            return list(hook(self._settings))

    def metadata(self, scratch: Path) -> Declared | None:
        """Ask for the project's metadata; None if the backend can tell that only by building."""
        folder = Path(tempfile.mkdtemp(dir=scratch))
        with self._hooks() as hooks:
            try:
                name = hooks.prepare_metadata_for_build_wheel(str(folder), self._settings, _allow_fallback=False)
            except HookMissing:
                return None
        return in_metadata_folder(folder / name)

    def wheel(self, scratch: Path, editable: bool) -> Path:
        """Build it."""
        folder = tempfile.mkdtemp(dir=scratch)
        with self._hooks() as hooks:
            return Path(folder, (hooks.build_editable if editable else hooks.build_wheel)(folder, self._settings))

    @contextmanager
    def _hooks(self) -> Iterator[BuildBackendHookCaller]:
        scripts, project = self._package.scripts, str(self._package.tree.project)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", BuildBackendWarning)  # the backend's own, which are not for our users
                python = str(self._python)
                yield BuildBackendHookCaller(project, scripts.backend, scripts.backend_path, self._run, python)
        except BackendUnavailable as error:
            raise self._failed(error.traceback or f"error: {error}") from None
        except HookMissing as error:
            raise self._failed(f"error: its build backend has no {error.hook_name}") from None
        except (UnsupportedOperation, ValueError) as error:
            raise self._failed(f"error: {error}") from None

    def _run(self, cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None) -> None:
        returncode = run_logged(cmd, cwd, {**self._variables(), **(extra_environ or {})}, self._log, self._on_output)
        if returncode:
            raise self._failed(f"The build backend {Result(returncode, '', '').ending()}.")

    def _on_output(self, text: str) -> None:
        if progress := progress_in(text):
            self._progress(progress)

    def _failed(self, last_words: str) -> BackendFailed:
        with open(self._log, "a", encoding="utf-8") as log:
            print(last_words, file=log)
        return BackendFailed()


def progress_in(output: str) -> str:
    """Tell how far a build has got, by its latest output. Empty if that does not tell."""
    if steps := _NINJA_STEP.findall(output):
        done, total = steps[-1]
        return f"{done} of {total} steps"
    if shares := _MAKE_STEP.findall(output):
        return str(shares[-1])
    files = _COMPILER_CALL.findall(output)
    return f"compiling {files[-1]}" if files else ""


def _as_dictionary(settings: Sequence[str]) -> dict[str, str | list[str]] | None:
    """As in pip, a key that is given twice has a list of values."""
    values: dict[str, list[str]] = {}
    for key, _, value in (setting.partition("=") for setting in settings):
        values.setdefault(key, []).append(value)
    return {key: some[0] if len(some) == 1 else some for key, some in values.items()} or None
