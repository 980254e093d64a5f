"""pip and uv behind one interface. They only unpack wheels into a staging folder, and never touch the environment."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

from pip_gpu.credentials import without_login
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.paths import files_under
from pip_gpu.environment.staged import StagingFolder
from pip_gpu.errors import UsageError
from pip_gpu.files import read_if_present
from pip_gpu.index.http import Http, local_path
from pip_gpu.index.listings import File
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import UV_OLDEST_PYTHON, Invocation, as_url, failure, pip_command, uv_command, write_lines
from pip_gpu.reporter import Reporter

_RELOCATABLE = re.compile(r"(?m)^relocatable\s*=\s*true")
_NEVER_CHANGES = "max-age=365000000, immutable"  # it is known by its hash, whatever its server says about caching


def uses_pip(installer: str, environment: Environment) -> bool:
    """Tell whether pip is to unpack the wheels: because --installer says so, or since the Python is too old for uv."""
    is_too_old = environment.python.version < UV_OLDEST_PYTHON
    if is_too_old and installer == "uv":
        raise UsageError(f"uv cannot install into Python {environment.python}.", "Leave out --installer.")
    return is_too_old or installer == "pip"


class Unpacker:
    """Fills staging folders for one environment. Each method raises InstallerError if the installer fails."""

    def __init__(self, environment: Environment, sources: Sources, reporter: Reporter) -> None:
        self._environment, self._reporter = environment, reporter
        self._sources = replace(sources, index_url=None, extra_index_urls=(), find_links=(), cutoff=None)

    def with_pip(self, wheels: Sequence[Path], folder: Path) -> StagingFolder:
        """Unpack local wheels with the environment's own pip, or with ours where it has none."""
        listed = write_lines(folder / "wheels.txt", map(as_url, wheels))
        options = ["--no-deps", "--no-index", "--ignore-installed", "--prefix", str(folder / "staged")]
        self._run(pip_command(self._sources, self._environment.pip(), "install", "-r", listed, *options), folder)
        return StagingFolder(folder / "staged", self._environment)

    def with_uv(self, wheels: Sequence[Path], folder: Path, afresh: bool) -> StagingFolder:
        """Unpack local wheels with uv; if `afresh`, without its cache."""
        listed = write_lines(folder / "wheels.txt", map(_for_uv, wheels))
        options = ["--no-index", "--no-cache", "--link-mode=hardlink"] if afresh else ["--no-index"]
        return self._uv_install(folder, ["-r", str(listed), *options], {})

    def from_urls(self, files: Sequence[File], folder: Path, http: Http, *options: str) -> StagingFolder:
        """Let uv fetch wheels. It unpacks each into its cache while it arrives, and checks its hash.

        Each file is named with its index, so that uv's cache serves pip-gpu and plain uv alike.
        """
        indexes = {file.project: file.index or urljoin(file.url, ".") for file in files}
        lock = ['lock-version = "1.0"', 'created-by = "pip-gpu"']
        for file in files:
            lock += _lock_entry(file, indexes[file.project])
        settings, logins = _index_settings(list(dict.fromkeys(indexes.values())), http)
        arguments = ["-r", str(write_lines(folder / "pylock.toml", lock)), "--require-hashes"]
        arguments += ["--config-file", str(write_lines(folder / "uv.toml", settings))]
        return self._uv_install(folder, [*arguments, *options], logins)

    def _uv_install(self, folder: Path, arguments: Sequence[str], variables: Mapping[str, str]) -> StagingFolder:
        environment, staged = self._environment, folder / "staged"
        place: list[str | Path] = ["--python", environment.executable, "--prefix", staged]
        if not environment.scheme and _RELOCATABLE.search(read_if_present(environment.prefix / "pyvenv.cfg")):
            # There a script names its Python by a path from its own folder, so it must be made in such a venv too.
            self._run(uv_command(self._sources, "venv", "--relocatable", staged, *place[:2]), folder)
            place = ["--python", staged]
        foreign = {*files_under(str(staged)), str(staged / ".lock")}
        command, env = uv_command(self._sources, "pip", "install", "--no-deps", *place, *arguments)
        self._run(Invocation(command, {**env, **variables}), folder)
        return StagingFolder(staged, environment, foreign)

    def _run(self, invocation: Invocation, folder: Path) -> None:
        temporary = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(folder))  # on one disk, and gone after a kill
        result = invocation._replace(env={**invocation.env, **temporary}).run()
        self._reporter.detail((result.stdout + result.stderr).strip())
        if not result.ok:
            raise failure("Unpacking the wheels", result)


def _for_uv(wheel: Path) -> str:
    """Name a wheel in a requirements file. There uv would take the server in a share's URL for a folder."""
    url = as_url(wheel)
    return url if url.startswith("file:///") else f"{wheel.name.partition('-')[0]} @ {local_path(url)}"


def _index_settings(indexes: Sequence[str], http: Http) -> tuple[list[str], dict[str, str]]:
    """Write the lines of a uv.toml, and the variables that hold the logins."""
    lines: list[str] = []
    logins: dict[str, str] = {}
    for number, url in enumerate(indexes):
        lines += ["[[index]]", f'name = "n{number}"', f"url = {_quoted(without_login(url))}"]
        lines.append(f'cache-control = {{ files = "{_NEVER_CHANGES}" }}')
        if login := http.login_for(url):
            logins |= {f"UV_INDEX_N{number}_USERNAME": login[0], f"UV_INDEX_N{number}_PASSWORD": login[1]}
    return lines, logins


def _quoted(text: object) -> str:
    return json.dumps(str(text), ensure_ascii=False)


def _lock_entry(file: File, index: str) -> list[str]:
    size = f", size = {file.size}" if file.size else ""  # uv starts with the largest
    wheel = f"name = {_quoted(file.filename)}, url = {_quoted(without_login(file.url))}{size}"
    return [
        "[[packages]]",
        f"name = {_quoted(file.project)}",
        f"version = {_quoted(file.version)}",
        f"index = {_quoted(without_login(index))}",
        f"wheels = [{{ {wheel}, hashes = {{ sha256 = {_quoted(file.sha256)} }} }}]",
    ]
