"""Which of the installed CUDA library wheels something still uses."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.matrix.libraries import TOOLKIT_PACKAGE, is_library, shared_library

_BINARY = re.compile(r".*\.(so(\.[0-9.]+)?|dll|pyd)")
_NAME_OF_A_LIBRARY = re.compile(rb"lib[cn][\w-]{2,40}\.so(?:\.[0-9]+)*")
_NAME_OF_A_DLL = re.compile(rb"[cn][\w-]{2,40}\.dll")


def libraries_for(dists: Iterable[Distribution], state: InstalledState) -> set[str]:
    """The installed library wheels that some packages declare, under any extra, or that pip-gpu supplies them with."""
    needs = (need for dist in dists for need in (*_declared(dist, state), *_supplied(dist, state)))
    return set(filter(is_library, state.closure(need for need in needs if is_library(canonicalize_name(need.name)))[0]))


def _declared(dist: Distribution, state: InstalledState) -> list[Requirement]:
    """Nothing records with which extras a package was installed."""
    extras = {name for need in dist.requires for name in re.findall(r'extra == "([^"]+)"', str(need.marker))}
    return state.requirements_of(dist, () if is_library(dist.name) else extras)


def _supplied(dist: Distribution, state: InstalledState) -> list[Requirement]:
    builds = state.builds_of(dist) if state.matrix.owner(dist.name) else []
    if not builds or not builds[0].cuda:
        return []
    build, framework = builds[0], state.framework_of(dist)
    major = state.cuda_major(build)
    loaded = (library.name for library in map(shared_library, build.row.loads) if library)
    wheels = [
        state.matrix.library_wheel(name, major) for name in (*framework.libraries, *framework.also_brings, *loaded)
    ]
    templates = (text for rule in framework.rules if rule.selects(build) for text in rule.requires)
    added = [text.replace("{major}", str(major)).replace("{version}", str(build.version)) for text in templates]
    return parse_requirements([*wheels, *added, *([TOOLKIT_PACKAGE] if framework.libraries else [])])


def unused_libraries(
    among: Collection[str], staying: Collection[Distribution], wanted: Collection[str], state: InstalledState
) -> list[str]:
    """Those `among` some library wheels that can go, while the `staying` packages and the `wanted` names stay."""
    users = [dist for dist in staying if not is_library(dist.name) or dist.name in wanted]
    unused = set(among) - set(wanted) - libraries_for(users, state)
    if not unused:
        return []
    others = [dist for dist in staying if is_library(dist.name) and dist.name not in unused]
    held = [dist for dist in map(state.distributions.__getitem__, unused) if _shares_files(dist, others)]
    held += _loaded(unused, others, [dist for dist in users if dist not in state.frameworks], state)
    return sorted(unused - {dist.name for dist in held} - libraries_for(held, state))


def _shares_files(dist: Distribution, others: Iterable[Distribution]) -> bool:
    own = {name for name in dist.record if not name.endswith((".pyc", "__init__.py"))}
    return any(not own.isdisjoint(other.record) for other in others)


def _loaded(
    unused: Collection[str], others: Iterable[Distribution], users: Iterable[Distribution], state: InstalledState
) -> list[Distribution]:
    """Those of the unused ones that have a file which a binary links or opens, and that no other wheel has."""
    users = [dist for dist in users if not is_library(dist.name)]
    named = {name for dist in users for name in _named_in(dist) - _file_names(dist)}
    named -= {name for dist in others for name in _file_names(dist)}
    return [dist for dist in map(state.distributions.__getitem__, unused) if named & _file_names(dist)]


def _file_names(dist: Distribution) -> set[str]:
    return set(map(os.path.basename, dist.record))


def _named_in(dist: Distribution) -> set[str]:
    binaries = [path for name, path in dist.files.items() if _BINARY.fullmatch(name)]
    if project := dist.editable_folder:
        binaries += _binaries_in(project)
    return {name for path in binaries for name in _library_names(path)}


def _binaries_in(project: Path) -> Iterator[Path]:
    """Those in folders that Python could import, less any environment that is kept there."""
    for parent, folders, names in os.walk(project):
        is_an_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_an_environment else filter(str.isidentifier, folders)
        yield from (Path(parent, name) for name in names if _BINARY.fullmatch(name))


def _library_names(binary: Path) -> Iterator[str]:
    pattern = _NAME_OF_A_DLL if binary.suffix in (".dll", ".pyd") else _NAME_OF_A_LIBRARY
    with (
        suppress(OSError, ValueError),  # it is gone, or empty
        open(binary, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        yield from map(bytes.decode, pattern.findall(content))
