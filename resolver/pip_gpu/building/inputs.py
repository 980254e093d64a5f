"""What a build has read besides what its key names. Its result is reused only while all of that is the same."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pip_gpu.building.trees import MAX_FILES, Folder, Tree, files_in, fingerprint_of, is_compiled
from pip_gpu.building.watching import Reads, is_script
from pip_gpu.environment.paths import inside_any
from pip_gpu.files import read_if_present
from pip_gpu.process import run

# These differ from one shell or environment to the next, or say only how fast or how loud to build.
WITHOUT_EFFECT = re.compile(
    r"MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL|VERBOSE|(LD_LIBRARY_|PYTHON)?PATH|VIRTUAL_ENV|CONDA_.*"
    r"|CUDA_(HOME|PATH|VISIBLE_DEVICES)|HOME|(OLD)?PWD|TMPDIR|TE?MP|TERM|COLUMNS|LINES|LANG(UAGE)?|LC_.*|SHLVL|_"
    r"|(NO|FORCE)_COLOR|(PIP|UV|SSH|XDG|PYTEST)_.*"
)
_FOR_SCRIPTS = ("CONDA_PREFIX", "HOME")  # of those, the ones by which a project's own script may look for libraries
_GIT_SECONDS = 60
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev")
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|cu|hip|pyx)")
_VARIABLE = re.compile(r"""(?:["'$({]|^)([A-Z][A-Z0-9_]{1,60})\b""", re.MULTILINE)


class Inputs(NamedTuple):
    """The fingerprints of the inputs: by kind, and then by name. None shows a value, which may be a secret."""

    fingerprints: dict[str, dict[str, str]]

    @classmethod
    def now(cls, **names: Iterable[str]) -> Inputs:
        """Take the fingerprints of some inputs of each kind."""
        return cls({kind: {name: _KINDS[kind](name) for name in names[kind]} for kind in names})

    @property
    def digest(self) -> str:
        """A short name for all of them."""
        return _hashed(json.dumps(self, sort_keys=True))

    def are_unchanged(self) -> bool:
        """Tell whether a build would read the same now."""
        return self == Inputs.now(**self.fingerprints)

    @classmethod
    def decode(cls, stored: list[Any]) -> Inputs:
        """Make them from their entry in the cache."""
        return cls({kind: dict(stored[0][kind]) for kind in _KINDS})


def inputs_of(reads: Reads, tree: Tree, known: Sequence[Path], has_compiled: bool) -> Inputs | None:
    """Fingerprint what a build has read, outside the folders whose content is `known`. None if that is in doubt."""
    is_folder = isinstance(tree, Folder)
    own = list(islice(files_in(tree.project), MAX_FILES))
    lacks_headers = has_compiled and not reads.has_compilers_word and any(map(_includes_headers, own))
    if is_folder and (lacks_headers or not reads.is_complete):
        return None

    ignored = [*_SYSTEM_FOLDERS, *map(str, known), *map(os.path.realpath, known)]
    files = {path for path in reads.files if not inside_any(path, ignored) and ".git" not in Path(path).parts}
    outside = {path for path in files if not inside_any(path, [str(tree.root)])}
    if any(os.path.getmtime(path) > reads.started for path in outside if os.path.exists(path)):
        return None  # it was saved while the build ran

    modules = (Path(path) for path in (*reads.files.intersection(map(str, own)), *outside) if path.endswith(".py"))
    named = _variables_named_in([*filter(is_script, own), *modules])
    effective = (name for name in (*reads.variables, *named) if not WITHOUT_EFFECT.fullmatch(name))
    project = [str(tree.project)] if is_folder else []
    return Inputs.now(
        files=files,
        folders=(path for path in reads.folders if not inside_any(path, [*ignored, str(tree.root)])),
        tested=(path for path in reads.tested if not inside_any(path, ignored)),
        variables=[*effective, *named.intersection(_FOR_SCRIPTS)],
        programs=reads.programs,
        commits=project if "git" in reads.programs else [],
        libraries=project,
    )


def _variables_named_in(scripts: Iterable[Path]) -> set[str]:
    return {name for path in scripts for name in _VARIABLE.findall(read_if_present(path))}


def _includes_headers(path: Path) -> bool:
    return bool(
        _SOURCE.fullmatch(path.name) and re.search(r"(?m)^\s*(#\s*include|cimport|from)\b", read_if_present(path))
    )


def _content(path: str) -> str:
    with suppress(OSError):
        return _hashed(sorted(os.listdir(path))) if os.path.isdir(path) else fingerprint_of(Path(path))
    return ""


def _existence(path: str) -> str:
    return "exists" if os.path.exists(path) else ""


def _value(name: str) -> str:
    """Hash a variable. A name that ends in an underscore stands for all that start with it."""
    is_prefix = name.endswith("_")
    return _hashed(
        sorted(pair for pair in os.environ.items() if pair[0] == name or (is_prefix and pair[0].startswith(name)))
    )


def _program(name: str) -> str:
    path = shutil.which(name)
    return _hashed([os.path.realpath(path), _content(path)]) if path else ""


def _commit(project: str) -> str:
    return _hashed(run(["git", "-C", project, "describe", "--always", "--long", "--tags"], _GIT_SECONDS).stdout)


def _libraries(project: str) -> str:
    """Hash the libraries and objects in the user's folder, which its key leaves out since builds write them."""
    compiled = filter(is_compiled, islice(files_in(Path(project)), MAX_FILES))
    return _hashed([(str(path), _content(str(path))) for path in compiled])


def _hashed(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


_KINDS: dict[str, Callable[[str], str]] = {
    "files": _content,
    "folders": _content,
    "tested": _existence,
    "variables": _value,
    "programs": _program,
    "commits": _commit,
    "libraries": _libraries,
}
