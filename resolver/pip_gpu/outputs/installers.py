"""pip and uv behind one interface. They only unpack: everything has been chosen and fetched before."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from pip_gpu.building.source import Builder, config_options
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.environment.venvs import Access
from pip_gpu.errors import UsageError
from pip_gpu.fetching.staging import Staging, can_stage_for
from pip_gpu.index.listings import Index
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import (
    UV_OLDEST_PYTHON,
    Invocation,
    as_url,
    failure,
    isolation_options,
    pip_command,
    uv_command,
    write_lines,
)
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.process import own_pip
from pip_gpu.reporter import Reporter


class Installer(ABC):
    """Changes one environment."""

    def __init__(self, access: Access, sources: Sources, scratch: Path, reporter: Reporter) -> None:
        self.environment, self._descriptors = access
        self._sources, self._scratch, self._reporter = sources, scratch, reporter

    @abstractmethod
    def uninstall(self, names: Sequence[str]) -> None:
        """Remove these packages, and no others."""

    def install_wheels(
        self, packages: Sequence[PreparedPackage], again: Collection[str] = (), is_repair: bool = False
    ) -> None:
        """`again` names those that are installed already. A repair avoids uv's cache, which shares their files."""
        # Named by version, with their folders as the only source: given by path, `pip freeze` would print the path.
        folders = list(dict.fromkeys(package.wheel.parent for package in packages if package.wheel))
        sources = replace(self._sources, index_url=None, extra_index_urls=(), find_links=(), no_index=True)
        sources = replace(sources, no_cache=sources.no_cache or is_repair)
        pins = list(map(_pin, packages))
        self._install_pins(pins, sources, folders, [package.name for package in packages if package.name in again])

    @abstractmethod
    def install_direct(self, line: RequirementLine, name: str, builder: Builder) -> None:
        """Install a URL or a folder, so that the environment records where it came from."""

    @abstractmethod
    def _install_pins(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None: ...

    def _run(self, invocation: Invocation, stdin: str = "") -> None:
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self._scratch))  # a killed pip leaves its files there
        result = invocation._replace(env={**invocation.env, **temporary}).run(stdin, self._descriptors)
        self._reporter.detail((result.stdout + result.stderr).strip())
        if not result.ok:
            raise failure("Installing", result)


class Uv(Installer):
    """`uv pip`, for Python 3.6 and later."""

    def uninstall(self, names: Sequence[str]) -> None:
        """Remove these packages, and no others."""
        self._run(self._uv_pip(self._sources, "uninstall", "--python", self.environment.executable, *names))

    def install_direct(self, line: RequirementLine, name: str, builder: Builder) -> None:
        """Install a URL or a folder, which uv has built and cached by now."""
        options = [*builder.uv_options(), f"--reinstall-package={name}", *config_options(line)]
        self._run(self._uv_pip(self._sources, "install", "--no-deps", "-r", "-", *options), str(line))

    def _install_pins(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None:
        options = ["--no-deps", "--no-index", "--python", str(self.environment.executable)]
        options += [f"--reinstall-package={name}" for name in again]
        self._run(self._uv_pip(sources, "install", "-r", "-", *options, folders=folders), "\n".join(pins))

    def _uv_pip(self, sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()) -> Invocation:
        force = ["--break-system-packages"] if sources.break_system_packages else []
        place = ["--target", str(self.environment.root)] if self.environment.scheme == "target" else []
        return uv_command(sources, "pip", *arguments, *force, *place, folders=folders)


class Pip(Installer):
    """The environment's own pip, or ours where it has none."""

    def uninstall(self, names: Sequence[str]) -> None:
        """Remove these packages, and no others."""
        self._run(self._pip(self._sources, "uninstall", "--yes", *names))

    def install_direct(self, line: RequirementLine, name: str, builder: Builder) -> None:
        """Install a URL or a folder, which pip builds for itself."""
        what = ["-e", str(line).removeprefix("-e ")] if line.editable else [str(line)]
        options = [*config_options(line), *isolation_options(self._sources)]
        self._run(self._pip_install(self._sources, "--use-pep517", *what, *options))

    def _install_pins(self, pins: list[str], sources: Sources, folders: list[Path], again: list[str]) -> None:
        self._run(self._pip_install(sources, "-r", write_lines(self._scratch / "wheels.txt", pins), folders=folders))

    def _pip_install(self, sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()) -> Invocation:
        options = ("install", "--no-deps", "--force-reinstall", *(["--user"] if self.environment.scheme else []))
        return self._pip(sources, *options, *arguments, folders=folders)

    def _pip(self, sources: Sources, *arguments: str | Path, folders: Sequence[Path] = ()) -> Invocation:
        pip = self.environment.pip()
        if self.environment.scheme == "user" and self.environment.is_virtual:
            # From a virtual environment pip removes nothing outside it, so the base interpreter has to run it.
            pip = own_pip(str(self.environment.executable.resolve()))
            sources = replace(sources, break_system_packages=True)
        return pip_command(sources, pip, *arguments, folders=folders)


def stages(name: str, environment: Environment) -> bool:
    """Whether uv is the installer that --installer means, and can stage for that environment."""
    return installer_for(name, environment) is Uv and can_stage_for(environment)


def staging_for(name: str, environment: Environment, index: Index, scratch: Path, cleanup: ExitStack) -> Staging | None:
    """None unless the installer `stages`."""
    return Staging(environment, index, scratch, cleanup) if stages(name, environment) else None


def _pin(package: PreparedPackage) -> str:
    """pip takes a wheel whose name and metadata disagree only by its path."""
    if package.wheel and package.label_in_name_only:
        return f"{package.name} @ {as_url(package.wheel)}"
    spelled = package.wheel.name.split("-")[1] if package.wheel else package.version  # as in Unidecode-0.04.21
    # `===` compares text, and keeps out a build with a label. The installers disagree on which text.
    return f"{package.name}{'===' if spelled == str(package.version) else '=='}{package.version}"


def installer_for(name: str, environment: Environment) -> type[Installer]:
    """The installer that --installer means. Only pip knows --user, and only uv can uninstall from a --target."""
    python = environment.python
    if environment.scheme == "user":
        return Pip
    if environment.scheme == "target":
        name = "uv"
    if python.version >= UV_OLDEST_PYTHON:
        return Pip if name == "pip" else Uv
    if name == "uv":
        raise UsageError(f"uv cannot install into Python {python}.", "Leave out --installer and --target.")
    return Pip
