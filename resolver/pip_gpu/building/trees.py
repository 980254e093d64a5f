"""The files of a source package: a folder, an archive or a git repository. Nothing is fetched until it is needed."""

from __future__ import annotations

import hashlib
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from pip_gpu.building.unpacking import unpack
from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import InstallerError
from pip_gpu.files import digest
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.listings import File
from pip_gpu.index.tools import TIME_LIMIT, last_words
from pip_gpu.process import run

MAX_FILES = 50_000  # of a folder that are looked at. A research repository may hold a data set
_HASHED_UP_TO = 1 << 20  # a larger file is known by its size and time
_NOT_SOURCE = re.compile(r"\..*|__pycache__|_skbuild|node_modules|.*\.(egg|dist)-info")
_OUTPUT_FOLDERS = ("build", "dist")
_COMPILED = (".so", ".pyd", ".o")


class Tree(ABC):
    """A project's files."""

    url: str = ""  # that it was asked for by; empty for a release from an index

    @abstractmethod
    def identity(self) -> str:
        """Tell what changes whenever its files do; empty where that cannot be told."""

    @property
    @abstractmethod
    def root(self) -> Path:
        """The top of its files on this disk."""

    @abstractmethod
    def direct_url(self, editable: bool) -> dict[str, Any]:
        """Return the record of its origin that installers keep (PEP 610)."""

    @abstractmethod
    def make_ready(self, hashes: Sequence[str]) -> None:
        """Do what must come before its code runs. `hashes` are those that the user allows."""

    def lasting_url(self) -> str:
        """Return the URL that gives these files again."""
        return self.url

    @property
    def subdirectory(self) -> str:
        """Where its URL says that the project is."""
        return parse_qs(urlsplit(self.url).fragment).get("subdirectory", [""])[0]

    @property
    def project(self) -> Path:
        """The folder with its pyproject.toml or setup.py."""
        return self.root / self.subdirectory

    def _origin(self, address: str, **info: Any) -> dict[str, Any]:
        place = {"subdirectory": self.subdirectory} if self.subdirectory else {}
        return {"url": strip_credentials(address), **info, **place}


class Folder(Tree):
    """The user's own folder, which is built where it lies."""

    def __init__(self, url: str, path: Path) -> None:
        self.url, self._path = url, path

    def identity(self) -> str:
        """Return a digest of its sources, and of the git tag that its version may come from."""
        return self._digest

    @cached_property
    def _digest(self) -> str:
        state = hashlib.sha256(self._ask_git("describe", "--always", "--tags").encode())
        # Many build scripts write a version file, some with the time in it.
        generated = self._ask_git("ls-files", "--others", "--ignored", "--exclude-standard", "*version.py").splitlines()
        for count, path in enumerate(files_in(self._path)):
            if count == MAX_FILES:
                return ""
            name = path.relative_to(self._path).as_posix()
            if path.is_file() and not is_compiled(path) and path.suffix != ".pyc" and name not in generated:
                state.update(ascii((name, fingerprint_of(path))).encode())
        return state.hexdigest()

    def _ask_git(self, *arguments: str) -> str:
        return run(["git", "-C", self._path, *arguments], TIME_LIMIT).stdout if (self._path / ".git").exists() else ""

    @property
    def root(self) -> Path:
        """The folder itself."""
        return self._path

    def direct_url(self, editable: bool) -> dict[str, Any]:
        """Return the record of its origin that installers keep."""
        return self._origin(self._path.as_uri(), dir_info={"editable": True} if editable else {})

    def make_ready(self, hashes: Sequence[str]) -> None:
        """Do nothing, since a folder has no hash."""


def is_compiled(path: Path) -> bool:
    """Tell whether a file is of a kind that builds leave among the sources."""
    return path.name.endswith(_COMPILED)


def fingerprint_of(path: Path) -> str:
    """Describe a file by something that changes whenever its content does."""
    status = path.stat()
    if status.st_size <= _HASHED_UP_TO and path.is_file() and os.access(path, os.R_OK):
        return digest(path, "sha256")
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def files_in(root: Path) -> Iterator[Path]:
    """List a project's files in a fixed order, without hidden ones, environments, or the leavings of builds."""
    entered = set()
    for folder, folders, files in os.walk(root, followlinks=True):
        if os.path.realpath(folder) in entered:  # a link has led back
            folders.clear()
            continue
        entered.add(os.path.realpath(folder))
        skipped = _OUTPUT_FOLDERS if folder == str(root) else ()
        own = (name for name in folders if not _NOT_SOURCE.fullmatch(name) and name not in skipped)
        folders[:] = sorted(name for name in own if not _is_environment(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith("."))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / marker) for marker in ("pyvenv.cfg", "conda-meta", ".pip-gpu.lock"))


class Archive(Tree):
    """A source archive, from an index or a URL."""

    def __init__(self, file: File, downloads: Downloads, scratch: Path, url: str = "") -> None:
        self.url, self._file, self._downloads, self._scratch = url, file, downloads, scratch

    def identity(self) -> str:
        """Return its SHA-256."""
        return self._file.sha256 or digest(self._fetched(()), "sha256")

    @cached_property
    def root(self) -> Path:
        """Where it is unpacked."""
        return unpack(self._fetched(()), Path(tempfile.mkdtemp(dir=self._scratch)))

    def direct_url(self, editable: bool) -> dict[str, Any]:
        """Return the record of its origin that installers keep; none for a release from an index."""
        if not self.url:
            return {}
        return self._origin(self._file.url, archive_info={"hashes": {"sha256": self.identity()}})

    def make_ready(self, hashes: Sequence[str]) -> None:
        """Check its hash."""
        self._fetched(hashes)

    def _fetched(self, hashes: Sequence[str]) -> Path:
        self._downloads.fetch_all([self._file], {self._file.project: hashes}, lambda size: None)
        return self._downloads.path(self._file)


class Repository(Tree):
    """One commit of a git repository, by a URL such as git+https://host/repo.git@v1."""

    def __init__(self, url: str, scratch: Path) -> None:
        self.url, self._scratch = url, scratch
        address = url.removeprefix("git+").partition("#")[0]
        has_revision = "@" in urlsplit(address).path
        self._address, _, revision = address.rpartition("@") if has_revision else (address, "", "")
        self._revision = unquote(revision)

    def identity(self) -> str:
        """Return its commit."""
        return self._listed_commit or self._git(self.root, "rev-parse", "HEAD")

    @cached_property
    def _listed_commit(self) -> str:
        """Empty for a shortened commit, which only a clone can tell."""
        if re.fullmatch("[0-9a-f]{40}", self._revision):
            return self._revision
        name = self._revision or "HEAD"
        listing = self._git(self._scratch, "ls-remote", "--", self._address, name, f"{name}^{{}}")
        commits = {ref: commit for commit, _, ref in (line.partition("\t") for line in listing.splitlines())}
        refs = (f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", name)
        return next(filter(None, map(commits.get, refs)), "")

    @cached_property
    def root(self) -> Path:
        """A clone, with the history that a version may come from and the files of this commit only."""
        commit = self._listed_commit
        if not commit and not re.fullmatch("[0-9a-f]{4,}", self._revision):
            raise InstallerError(f"{self._address} has no branch or tag {self._revision or 'HEAD'}.")
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        self._git(folder, "clone", "--filter=blob:none", "--no-checkout", "--", self._address, ".")
        if self._revision.startswith("refs/"):  # as for a pull request, which a clone leaves out
            self._git(folder, "fetch", "origin", self._revision)
        self._git(folder, "checkout", "--detach", commit or self._revision)
        return folder

    def direct_url(self, editable: bool) -> dict[str, Any]:
        """Return the record of its origin that installers keep."""
        revision = {"requested_revision": self._revision} if self._revision else {}
        return self._origin(self._address, vcs_info={"vcs": "git", "commit_id": self.identity(), **revision})

    def lasting_url(self) -> str:
        """Return the URL with the commit in place of a branch."""
        _, mark, fragment = self.url.partition("#")
        return f"git+{self._address}@{self.identity()}{mark}{fragment}"

    def make_ready(self, hashes: Sequence[str]) -> None:
        """Fetch its submodules."""
        if (self.root / ".gitmodules").exists():
            self._git(self.root, "submodule", "update", "--init", "--recursive")

    def _git(self, folder: Path, *arguments: str) -> str:
        # A hook's variables would point git at the repository that the hook belongs to.
        env = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
        result = run(["git", "-C", folder, *arguments], TIME_LIMIT, env)
        if not result.ok:
            raise InstallerError(f"git cannot fetch {self._address}.\n{last_words(result)}")
        return result.stdout.strip()
