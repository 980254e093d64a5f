"""Letting uv fetch wheels before the first change.

uv unpacks a wheel into its cache while it arrives, checks its hash, and links its files into a staging folder that is
laid out as the environment is. Applying the change is then a matter of renaming files.
"""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urljoin

from pip_gpu.binaries.metadata import open_wheel
from pip_gpu.credentials import without_login
from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.history import fingerprint
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.packages import Destination, PreparedPackage, refuse_escapes
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.files import read_if_present, write_atomically
from pip_gpu.index.downloads import digest
from pip_gpu.index.listings import File, Index
from pip_gpu.index.tools import Invocation, uv_command, write_lines
from pip_gpu.index.uv_cache import UvCache
from pip_gpu.process import Result
from pip_gpu.scratch import scratch_folder

_IN_SITE_PACKAGES = re.compile(r"(?i)lib(?:64)?/(?:python[^/]*/)?site-packages/(.*)")
_RELOCATABLE = re.compile(r"(?m)^relocatable\s*=\s*true")
_NEVER_CHANGES = "max-age=365000000, immutable"  # it is known by its hash, whatever its server says about caching
_PARALLEL = 4
_UNPACKED = 1.7  # times the download, for CUDA's libraries
_LOOK_AT_DISK = 0.2  # seconds


def can_stage_for(environment: Environment) -> bool:
    """A package's list of its files holds relative paths, so the environment must be laid out as a venv is."""
    library, scripts = (
        os.path.relpath(path, environment.data) for path in (environment.libraries[0], environment.scripts)
    )
    depth, name = (2, "Scripts") if os.name == "nt" else (3, "bin")
    is_usual = len(environment.libraries) == 1 and len(Path(library).parts) == depth and scripts == name
    # In such a venv, a script names its Python by a path from its own folder, which would be the staging folder.
    is_relocatable = _RELOCATABLE.search(read_if_present(environment.prefix / "pyvenv.cfg"))
    return (is_usual or environment.scheme == "target") and not is_relocatable


class Staging:
    """Its folders last until `cleanup` ends."""

    def __init__(self, environment: Environment, index: Index, scratch: Path, cleanup: ExitStack) -> None:
        self._environment, self._index, self._scratch, self._cleanup = environment, index, scratch, cleanup
        self.cache = UvCache(index.sources, scratch)

    def stage(
        self, files: Sequence[File], advance: Callable[[int], None], distrust: bool
    ) -> list[PreparedPackage] | None:
        """None if uv fails. It does not tell why in a form that a program could use.

        Editing an installed file edits uv's cache through their link. With `distrust`, that is a failure too.
        """
        folder = self._cleanup.enter_context(scratch_folder(self._on_the_environments_disk())) / "staged"
        new = [file for file in files if not self.cache.has(file)]
        with _estimated_progress(self.cache.disk, sum(file.size or 0 for file in new), advance):
            result = self._while_checking(new, self._command(files, folder))
        packages = self._packages_in(folder, files, distrust) if result.ok else None
        if not packages:
            shutil.rmtree(folder, ignore_errors=True)  # it may have filled the environment's disk
        return packages

    def _packages_in(self, folder: Path, files: Sequence[File], distrust: bool) -> list[PreparedPackage] | None:
        sites = (
            [folder]
            if self._environment.scheme
            else [*folder.glob("[Ll]ib*/site-packages"), *folder.glob("lib*/*/site-packages")]
        )
        staged = {dist.name: dist for site in sites for dist in distributions_in(site)}
        if staged.keys() != {file.project for file in files}:
            return None
        if distrust and any(map(_has_edited_files, staged.values())):
            return None
        self._move_headers(folder, staged.values())
        for file in files:
            self.cache.note(file, fingerprint(staged[file.project].record))
        packages = [PreparedPackage(file.project, file.version, 0, (), staged={}) for file in files]
        # The first package stands for all the files, since a wheel may hold some that its own list leaves out.
        places = dict(self._destinations(folder))
        return [packages[0]._replace(destinations=tuple(places.values()), staged=places), *packages[1:]]

    def _while_checking(self, files: Sequence[File], invocation: Invocation) -> Result:
        """uv leaves out a file that is bound for outside the environment, without a word. We refuse such a wheel."""

        def check(file: File) -> None:
            with suppress(NetworkError, UsageError), open_wheel(file, self._index.http, may_download=False) as wheel:
                refuse_escapes(file.filename, wheel.costs)

        pool = ThreadPoolExecutor(_PARALLEL)
        try:
            checks = pool.map(check, files)
            result = invocation.run()
            list(checks)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return result

    def _move_headers(self, folder: Path, dists: Iterable[Distribution]) -> None:
        """uv has put them where a venv has them. Any other environment, such as conda's, has them beside Python.h."""
        environment = self._environment
        if environment.is_virtual or environment.scheme:
            return
        theirs = Path(os.path.relpath(environment.headers, environment.data)).as_posix()
        for headers in list(folder.glob("[Ii]nclude/site/python*")):
            as_in_a_venv = headers.relative_to(folder).as_posix()
            for project in list(headers.iterdir()):
                os.renames(project, folder / theirs / project.name)
            for record in (dist.info / "RECORD" for dist in dists):
                write_atomically(record, read_if_present(record).replace(f"../{as_in_a_venv}/", f"../{theirs}/"))

    def _on_the_environments_disk(self) -> Path:
        """Files get the group of a shared environment only if they are made in it."""
        root = self._environment.root
        existing = next(filter(Path.exists, (root, *root.parents)))
        is_apart = os.stat(existing).st_dev != os.stat(self._scratch).st_dev
        is_shared = os.stat(existing).st_mode & stat.S_ISGID
        return existing if (is_apart or is_shared) and os.access(existing, os.W_OK) else self._scratch

    def _destinations(self, folder: Path) -> Iterator[tuple[str, Destination]]:
        for parent, _, names in os.walk(folder):
            inner = Path(parent).relative_to(folder).as_posix()
            match = None if self._environment.scheme else _IN_SITE_PACKAGES.fullmatch(f"{inner}/")
            place, start = ("lib", match[1]) if match else ("data", f"{inner}/")
            for name in names:
                if (inner, name) != (".", ".lock"):  # uv's own
                    yield os.path.join(parent, name), Destination(place, start + name)

    def _command(self, files: Sequence[File], folder: Path) -> Invocation:
        """Each file is named with its index, so that uv's cache serves pip-gpu and plain uv alike."""
        indexes = {file.project: file.index or urljoin(file.url, ".") for file in files}
        lock = ['lock-version = "1.0"', 'created-by = "pip-gpu"']
        for file in files:
            lock += _lock_entry(file, indexes[file.project])
        settings, logins = self._index_settings(list(dict.fromkeys(indexes.values())))
        options: list[str | Path] = ["--no-deps", "--require-hashes", "--python", self._environment.executable]
        options += ["--target" if self._environment.scheme else "--prefix", folder]
        options += ["--config-file", write_lines(folder.parent / "uv.toml", settings)]
        sources = replace(self._index.sources, index_url=None, extra_index_urls=(), find_links=())
        requirements = write_lines(folder.parent / "pylock.toml", lock)
        command, env = uv_command(sources, "pip", "install", "-r", requirements, *options)
        return Invocation(command, {**env, **logins})

    def _index_settings(self, indexes: Sequence[str]) -> tuple[list[str], Mapping[str, str]]:
        """The lines of a uv.toml, and the variables that hold the logins."""
        lines: list[str] = []
        logins: dict[str, str] = {}
        for number, url in enumerate(indexes):
            lines += ["[[index]]", f'name = "n{number}"', f"url = {_quoted(without_login(url))}"]
            lines.append(f'cache-control = {{ files = "{_NEVER_CHANGES}" }}')
            if login := self._index.http.login_for(url):
                logins |= {f"UV_INDEX_N{number}_USERNAME": login[0], f"UV_INDEX_N{number}_PASSWORD": login[1]}
        return lines, logins


def _has_edited_files(dist: Distribution) -> bool:
    """Whether any differs from its hash in the RECORD."""

    def as_recorded(path: Path) -> str:
        return "sha256=" + base64.urlsafe_b64encode(bytes.fromhex(digest(path, "sha256"))).decode().rstrip("=")

    hashed = {path: dist.record[name] for name, path in dist.files.items() if dist.record[name].startswith("sha256=")}
    return any(path.is_file() and as_recorded(path) != recorded for path, recorded in hashed.items())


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


@contextmanager
def _estimated_progress(disk: Path, size: int, advance: Callable[[int], None]) -> Iterator[None]:
    """uv tells no program how far it has got, so the bar follows the growth of its cache's disk."""
    start, told, done = shutil.disk_usage(disk).used, 0, threading.Event()

    def follow() -> None:
        nonlocal told
        while not done.wait(_LOOK_AT_DISK):
            estimate = int(min((shutil.disk_usage(disk).used - start) / _UNPACKED, 0.99 * size))
            advance(max(0, estimate - told))
            told = max(told, estimate)

    thread = threading.Thread(target=follow)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    advance(size - told)


def move_in(packages: Sequence[PreparedPackage], environment: Environment) -> None:
    """Put the staged files where they belong. Folders are made anew, so that they get the environment's permissions."""
    places, made = {"lib": environment.libraries[0], "data": environment.data}, set()
    for path, (place, inner) in (pair for package in packages for pair in (package.staged or {}).items()):
        destination = os.path.join(places[place], inner)
        if (parent := os.path.dirname(destination)) not in made:
            os.makedirs(parent, exist_ok=True)
            made.add(parent)
        try:
            os.replace(path, destination)
        except OSError:  # across mounts. What is there may be linked to uv's cache, and must not be written to
            Path(destination).unlink(missing_ok=True)
            shutil.copy2(path, destination, follow_symlinks=False)
