"""What a build has read besides what its key names. Its result is reused only while all of that is the same."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pip_gpu.building.trees import MAX_FILES, Folder, Tree, files_in, fingerprint_of, is_compiled
from pip_gpu.building.watching import Reads
from pip_gpu.environment.paths import inside_any
from pip_gpu.files import read_if_present

# These differ from one shell or environment to the next, or say only how fast or how loud to build.
WITHOUT_EFFECT = re.compile(
    r"MAX_JOBS|NVCC_THREADS|CMAKE_BUILD_PARALLEL_LEVEL|VERBOSE|(LD_LIBRARY_|PYTHON)?PATH|VIRTUAL_ENV|CONDA_.*"
    r"|CUDA_(HOME|PATH|VISIBLE_DEVICES)|HOME|(OLD)?PWD|TMPDIR|TE?MP|TERM|COLUMNS|LINES|LANG(UAGE)?|LC_.*|SHLVL|_"
    r"|(NO|FORCE)_COLOR|(PIP|UV|SSH|XDG|PYTEST)_.*"
)
_SYSTEM_FOLDERS = ("/proc", "/sys", "/dev")
_SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|cu|hip|pyx)")
_SCRIPT = re.compile(r"(GNU)?[Mm]akefile|CMakeLists\.txt|meson\.build|.*\.(mk|cmake|sh)")
_VARIABLE = re.compile(r"""(?:["'$({]|^)([A-Z][A-Z0-9_]{1,60})\b""", re.MULTILINE)


class Inputs(NamedTuple):
    """Each input, with a fingerprint. A variable's value may be a secret, so it is hashed too."""

    files: dict[str, str]
    variables: dict[str, str]
    project: str  # the user's own folder, if it is one
    compiled: list[str]  # the libraries and objects there, which its key leaves out since builds write them

    @property
    def digest(self) -> str:
        """A short name for all of them."""
        return _hashed(json.dumps(self, sort_keys=True))

    def are_unchanged(self) -> bool:
        """Tell whether a build would read the same now."""
        return (
            all(_value_of(name) == value for name, value in self.variables.items())
            and all(_state_of(path) == state for path, state in self.files.items())
            and (not self.project or _compiled_in(Path(self.project)) == self.compiled)
        )

    @classmethod
    def read(cls, path: Path) -> Inputs | None:
        """Read them from the cache, where a damaged entry is none."""
        with suppress(ValueError, TypeError):
            files, variables, project, compiled = json.loads(read_if_present(path))
            return cls(dict(files), dict(variables), str(project), list(compiled))
        return None


def inputs_of(reads: Reads, tree: Tree, known: Sequence[Path], has_compiled: bool) -> Inputs | None:
    """Fingerprint what a build has read, outside the folders whose content is `known`. None if that is in doubt."""
    is_folder = isinstance(tree, Folder)
    own = list(islice(files_in(tree.project), MAX_FILES))
    lacks_headers = has_compiled and not reads.has_compilers_word and any(map(_includes_headers, own))
    if is_folder and (lacks_headers or not reads.is_complete):
        return None
    ignored = [*_SYSTEM_FOLDERS, *map(str, known), *map(os.path.realpath, known)]
    files = {path for path in reads.files if not inside_any(path, ignored) and ".git" not in Path(path).parts}
    folders = {path for path in reads.folders if not inside_any(path, [*ignored, str(tree.root)])}
    outside = (path for path in files if not inside_any(path, [str(tree.root)]))
    if any(os.path.getmtime(path) > reads.started for path in outside if os.path.exists(path)):
        return None  # it was saved while the build ran
    compiled = _compiled_in(tree.project) if is_folder else []
    scripts = [
        path for path in own if _SCRIPT.fullmatch(path.name) or (path.suffix == ".py" and str(path) in reads.files)
    ]
    names = {*reads.variables, *(name for path in scripts for name in _VARIABLE.findall(read_if_present(path)))}
    return Inputs(
        files={path: _state_of(path) for path in (*files, *folders, *compiled)},
        variables={name: _value_of(name) for name in names if not WITHOUT_EFFECT.fullmatch(name)},
        project=str(tree.project) if is_folder else "",
        compiled=compiled,
    )


def _includes_headers(path: Path) -> bool:
    return bool(
        _SOURCE.fullmatch(path.name) and re.search(r"(?m)^\s*(#\s*include|cimport|from)\b", read_if_present(path))
    )


def _compiled_in(project: Path) -> list[str]:
    files: Iterator[Path] = islice(files_in(project), MAX_FILES)
    return [str(path) for path in files if is_compiled(path)]


def _state_of(path: str) -> str:
    with suppress(OSError):
        return _hashed(ascii(sorted(os.listdir(path)))) if os.path.isdir(path) else fingerprint_of(Path(path))
    return ""


def _value_of(name: str) -> str:
    return _hashed(ascii(os.environ[name])) if name in os.environ else ""


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
