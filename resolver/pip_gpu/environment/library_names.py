"""The ways in which a package's binaries, programs and modules can name a CUDA library that it does not declare."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu.environment.distributions import Distribution

_MAY_LOAD = re.compile(r"(.*\.(so(\.[0-9.]+)?|dll|pyd|exe|bin|py|sh|json|ya?ml|toml|cfg|ini))|[^.]+|.*[0-9]")
_LIBRARY_FILE = re.compile(r"lib([\w-]+)\.so(?:\.[0-9]+)*|([\w-]+?)(?:64_[\w]+)?\.dll")
# Each pattern starts with fixed text, which keeps the search through gigabytes quick.
_FILE_NAME = re.compile(rb"lib[cn][\w-]{2,40}\.so(?:\.[0-9]+)*")
_DLL_NAME = re.compile(rb"[cn][\w-]{2,40}\.dll")
_LOADER = re.compile(rb"CDLL|cdll|WinDLL|dlopen|find_library|dynamic_lib")
_QUOTED_WORD = re.compile(rb"""["']([cn]\w{2,40})["']""")  # from which a module with a loader may put a name together
_IN_PYTHON = re.compile(
    rb"""(?:find_library|load_library|LoadLibrary|dynamic_lib|CDLL)\(\s*f?["'](?:lib)?(\w+)["']"""
    rb"""|["']lib([cn]\w+)["'{%]|\bnvidia(?:\.|/|\\\\| import |["']\s*[,/]\s*["'])(\w+)"""
)


def spellings_of(library: Distribution) -> set[str]:
    """List all that a library wheel's files can be asked for by: with a version or without, or by their folder."""
    spellings = set()
    for path in library.record:
        name = os.path.basename(path)
        if match := _LIBRARY_FILE.fullmatch(name):
            stem = match[1] or match[2]
            spellings |= {name, stem, f"lib{stem}.so", f"{stem}.dll", *path.split("/")[1:2]}
    return spellings


def names_in(dist: Distribution) -> set[str]:
    """Collect what may be the names of libraries from the files of a package."""
    paths = {*dist.files.values(), *(dist.root / name for name in dist.record)}
    if project := dist.editable_folder:
        paths.update(_files_in(project))
    return {name for path in paths if _MAY_LOAD.fullmatch(path.name) for name in _names_in_file(path)}


def _files_in(project: Path) -> Iterator[Path]:
    """List those in folders that Python could import, less any environment that is kept there."""
    for parent, folders, names in os.walk(project):
        is_an_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_an_environment else filter(str.isidentifier, folders)
        yield from (Path(parent, name) for name in names)


def _names_in_file(path: Path) -> Iterator[str]:
    with (
        suppress(OSError, ValueError),  # it is gone, or empty
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        yield from map(bytes.decode, _FILE_NAME.findall(content))
        if content.find(b".dll") >= 0:
            yield from map(bytes.decode, _DLL_NAME.findall(content))
        if path.suffix == ".py" and any(content.find(word) >= 0 for word in (b"nvidia", b"ctypes", b"cffi", b"_lib")):
            yield from (b"".join(groups).decode() for groups in _IN_PYTHON.findall(content))
            yield from map(bytes.decode, _QUOTED_WORD.findall(content) if _LOADER.search(content) else ())
