"""pip and uv behind one interface. They only unpack: everything has been chosen and fetched before."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from pip_gpu.environment.packages import PreparedPackage, build_options
from pip_gpu.errors import UsageError
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import UV_OLDEST_PYTHON, failure, pip_command, uv_command
from pip_gpu.job import Job
from pip_gpu.locking.solvers import TIME_LIMIT, write_lines
from pip_gpu.process import run


class Installer(ABC):
    def __init__(self, job: Job, scratch: Path, lock: Sequence[int]) -> None:
        self._job, self._scratch, self._lock = job, scratch, lock
        self._sources = job.sources

    @abstractmethod
    def uninstall(self, names: Sequence[str]) -> None: ...

    def install(
        self, parcels: Sequence[PreparedPackage], again: Collection[str] = (), build_constraints: Sequence[str] = ()
    ) -> None:
        """`again` names those that are installed in the same version."""
        # Named by version, with their folders as the only source: given by path, `pip freeze` would print the path.
        if wheels := [parcel for parcel in parcels if parcel.wheel]:
            folders = list(dict.fromkeys(parcel.wheel.parent for parcel in wheels if parcel.wheel))
            sources = replace(self._sources, index_url=None, extra_index_urls=(), find_links=(), no_index=True)
            self._wheels(
                [f"{p.name}==={p.version}" for p in wheels],
                sources,
                folders,
                [p.name for p in wheels if p.name in again],
            )
        for parcel in parcels:
            if parcel.direct:
                settings = [f"--config-settings={setting}" for setting in parcel.direct.config_settings]
                self._direct(str(parcel.direct), parcel.name, settings, build_constraints)

    @abstractmethod
    def _wheels(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None: ...

    @abstractmethod
    def _direct(self, line: str, name: str, settings: list[str], build_constraints: Sequence[str]) -> None: ...

    def _run(self, invocation: tuple[list[str], dict[str, str]], stdin: str = "") -> None:
        result = run(invocation[0], TIME_LIMIT, invocation[1], stdin, self._lock)
        self._job.reporter.detail((result.stdout + result.stderr).strip())
        if not result.ok:
            raise failure("Installing", result)


class Uv(Installer):
    def _pip(
        self, sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        force = ["--break-system-packages"] * sources.break_system_packages
        return uv_command(sources, "pip", *arguments, *force, folders=folders)

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(self._pip(self._sources, "uninstall", "--python", self._job.environment.executable, *names))

    def _wheels(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None:
        options = [
            "--python",
            str(self._job.environment.executable),
            *(f"--reinstall-package={name}" for name in again),
        ]
        self._run(
            self._pip(sources, "install", "--no-deps", "--no-index", "-r", "-", *options, folders=folders),
            "\n".join(pins),
        )

    def _direct(self, line: str, name: str, settings: list[str], build_constraints: Sequence[str]) -> None:
        options = [
            *build_options(self._job, build_constraints, self._scratch),
            f"--reinstall-package={name}",
            *settings,
        ]
        self._run(self._pip(self._sources, "install", "--no-deps", "-r", "-", *options), line)


class Pip(Installer):
    def _install(
        self, sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()
    ) -> tuple[list[str], dict[str, str]]:
        options = ("install", "--no-deps", "--force-reinstall")
        return pip_command(sources, self._job.environment, *options, *arguments, folders=folders)

    def uninstall(self, names: Sequence[str]) -> None:
        self._run(pip_command(self._sources, self._job.environment, "uninstall", "--yes", *names))

    def _wheels(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None:
        self._run(self._install(sources, "-r", write_lines(self._scratch / "wheels.txt", pins), folders=folders))

    def _direct(self, line: str, name: str, settings: list[str], build_constraints: Sequence[str]) -> None:
        arguments = ["-e", line[3:]] if line.startswith("-e ") else [line]
        self._run(self._install(self._sources, "--use-pep517", *arguments, *settings))


def choose_installer(job: Job, scratch: Path, lock: Sequence[int]) -> Installer:
    python = job.environment.python
    if python.version >= UV_OLDEST_PYTHON:
        return (Pip if job.options.installer == "pip" else Uv)(job, scratch, lock)
    if job.options.installer == "uv":
        raise UsageError(f"uv cannot install into Python {python}.", "Use --installer pip, or leave the option out.")
    return Pip(job, scratch, lock)
