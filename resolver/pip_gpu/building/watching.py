"""Finding out what a build reads: from a watcher in its Python, and from the compilers' lists of dependencies."""

from __future__ import annotations

import json
import os
import re
import struct
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pip_gpu import payloads
from pip_gpu.environment.paths import files_under, source_of
from pip_gpu.files import read_if_present
from pip_gpu.payloads.build_watcher import LOG_VARIABLE

_WATCHER = "_pip_gpu_build_watcher"
_BUILD_FOLDERS = ("build", "_skbuild", "builddir")
_SCRIPT = re.compile(r"(GNU)?[Mm]akefile|CMakeLists\.txt|meson\.build|.*\.(mk|cmake|sh)")
_LOCAL_LIBRARIES = "/usr/local/lib"
_NINJA_HEADER, _NINJA_IS_EDGE = 16, 1 << 31


class Reads(NamedTuple):
    """What a build was seen to use."""

    files: set[str]  # some of which may not exist
    folders: set[str]  # whose entries it listed
    tested: set[str]  # the paths of which it asked whether they exist
    variables: set[str]
    programs: set[str]  # that it ran from the user's PATH
    is_complete: bool  # its Python could be watched
    has_compilers_word: bool  # a compiler has listed the headers that it read
    started: float


def install_watcher(site: Path) -> None:
    """Put the watcher into a build environment."""
    (site / f"{_WATCHER}.py").write_text(payloads.source_of("build_watcher"), encoding="utf-8")
    (site / f"{_WATCHER}.pth").write_text(f"import {_WATCHER}\n", encoding="ascii")


class Watch:
    """Collects the traces of one build."""

    def __init__(self, scratch: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._started = time.time()

    def variables(self) -> dict[str, str]:
        """Give the variables that make the watcher, gcc and clang write their traces."""
        variables = {LOG_VARIABLE: str(self._folder / "python")}
        variables |= {"CC_PRINT_HEADERS": "1", "CC_PRINT_HEADERS_FILE": str(self._folder / "clang")}
        if " " not in str(self._folder):  # gcc would take the rest for a target's name
            variables["SUNPRO_DEPENDENCIES"] = str(self._folder / "gcc")
        return variables

    def reads(self, project: Path, build_environment: Path) -> Reads:
        """Read the traces. A compiler that is asked for a dependency file writes that, and not our list."""
        notes = self._notes()
        commands = [Command(folder, words) for folder, *words in map(json.loads, notes["command"])]
        programs = {command.program for command in commands}
        headers = {*_in_makefile(self._folder / "gcc", project), *read_if_present(self._folder / "clang").splitlines()}
        for folder in (*(project / name for name in _BUILD_FOLDERS), *build_environment.glob("build-*")):
            headers.update(_in_dependency_files(folder, project))
            commands += (Command(str(path.parent), [read_if_present(path)]) for path in folder.rglob("build.ninja"))
        commands += [script for command in commands for script in command.scripts()]
        named = (path for command in commands for path in command.files())
        return Reads(
            files={*map(source_of, notes["file"]), *headers, *named},
            folders={*notes["folder"], *(path for command in commands for path in command.searched())},
            tested=notes["tested"],
            variables=notes["variable"],
            programs={name for name in programs if name and not any(build_environment.glob(f"venv/*/{name}"))},
            is_complete="started" in notes,
            has_compilers_word=bool(headers),
            started=self._started,
        )

    def _notes(self) -> dict[str, set[str]]:
        """Read the watcher's log. A file that the build wrote before it read it is no input."""
        notes: dict[str, set[str]] = defaultdict(set)
        for line in read_if_present(self._folder / "python").splitlines():
            with suppress(ValueError):
                kind, text = json.loads(line)
                if kind != "file" or text not in notes["written"]:
                    notes[kind].add(text)
        return notes


class Command(NamedTuple):
    """What a build has run, or the text of a script that it has."""

    folder: str
    arguments: Sequence[str]

    @property
    def program(self) -> str:
        """Its first word, if that is looked for on PATH."""
        first = " ".join(self.arguments).split()[:1]
        return first[0] if first and re.fullmatch(r"[\w.+-]+", first[0]) else ""

    def files(self) -> Iterator[str]:
        """List the files that it names, and the libraries that its -l options may."""
        words = self._words()
        places = [*self._values("-L"), *os.environ.get("LIBRARY_PATH", "").split(os.pathsep), _LOCAL_LIBRARIES]
        libraries = [f"lib{name}{end}" for name in self._values("-l") for end in (".a", ".so")]
        linked = (os.path.join(place, name) for place in places for name in libraries)
        return _resolved([*words, *linked], [Path(self.folder)])

    def searched(self) -> Iterator[str]:
        """List the folders in which a new file would be taken in place of another."""
        for place in (*self._values("-I"), *self._values("-L")):
            yield os.path.realpath(os.path.join(self.folder, place))

    def scripts(self) -> Iterator[Command]:
        """Read the scripts that it names."""
        for path in filter(is_script, map(Path, self.files())):
            yield Command(self.folder, [read_if_present(path)])

    def _words(self) -> set[str]:
        return {word for argument in self.arguments for word in (argument, *re.split(r"""[\s,="';()]+""", argument))}

    def _values(self, option: str) -> list[str]:
        return [word[2:] for word in self._words() if word.startswith(option) and word[2:]]


def is_script(path: Path) -> bool:
    """Tell whether a file holds commands for make, CMake, Meson or a shell."""
    return bool(_SCRIPT.fullmatch(path.name))


def _in_dependency_files(folder: Path, project: Path) -> Iterator[str]:
    for path in map(Path, files_under(str(folder))):
        if path.name == ".ninja_deps":
            yield from _resolved(_in_ninja_log(path.read_bytes()), [path.parent])
        elif path.suffix == ".d":
            yield from _in_makefile(path, project)


def _in_makefile(path: Path, project: Path) -> Iterator[str]:
    """List the prerequisites in the rules that gcc and nvcc write."""
    words = re.findall(r"(?:\\[ #]|\S)+", read_if_present(path).replace("\\\n", " "))
    names = {re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if not word.endswith(":")}
    return _resolved(names, [project, path.parent])


def _in_ninja_log(data: bytes) -> Iterator[str]:
    """List the paths in ninja's binary log, into which it moves each dependency file."""
    place = _NINJA_HEADER
    while place + 4 <= len(data):
        [size] = struct.unpack_from("<I", data, place)
        if not size & _NINJA_IS_EDGE:
            yield os.fsdecode(data[place + 4 : place + size].rstrip(b"\0"))  # a checksum follows
        place += 4 + (size & ~_NINJA_IS_EDGE)


def _resolved(names: Iterable[str], folders: Sequence[Path]) -> Iterator[str]:
    """Find files by names that may be relative. A step upwards is resolved, since it may follow a symbolic link."""
    paths = {os.path.join(folder, name) for name in names for folder in folders}
    for path in filter(os.path.isfile, paths):
        parent, name = os.path.split(path)
        yield os.path.join(os.path.realpath(parent), name) if ".." in parent else path
