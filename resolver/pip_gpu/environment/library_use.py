"""Which of the installed CUDA library wheels something still uses."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.library_names import names_in, spellings_of
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.model.libraries import TOOLKIT_PACKAGE, is_library, shared_library

_LOADS_FOR_OTHERS = re.compile(r"cuda-pathfinder|pip-gpu(-.*)?")  # they name every library, and use none themselves


def libraries_for(dists: Iterable[Distribution], state: InstalledState) -> set[str]:
    """Name the installed library wheels that some packages declare, under any extra, or get from pip-gpu."""
    needs = (need for dist in dists for need in (*_declared(dist, state), *supplied(dist, state)))
    return set(filter(is_library, state.closure(need for need in needs if is_library(canonicalize_name(need.name)))[0]))


def _declared(dist: Distribution, state: InstalledState) -> list[Requirement]:
    """Nothing records with which extras a package was installed."""
    extras = {name for need in dist.requires for name in re.findall(r'extra == "([^"]+)"', str(need.marker))}
    return state.requirements_of(dist, () if is_library(dist.name) else extras)


def supplied(dist: Distribution, state: InstalledState) -> list[Requirement]:
    """List what pip-gpu adds for an installed build, which does not declare it."""
    builds = state.builds_of(dist) if state.matrix.owner(dist.name) else []
    if not builds or not builds[0].facts.cuda:
        return []
    build, framework = builds[0], state.framework_of(dist)
    major = state.cuda_major(build)
    loaded = (library.name for library in map(shared_library, build.facts.needs) if library)
    wheels = [
        state.matrix.library_wheel(name, major) for name in (*framework.libraries, *framework.also_brings, *loaded)
    ]
    templates = (text for rule in framework.rules if rule.selects(build) for text in rule.requires)
    added = [text.replace("{major}", str(major)).replace("{version}", str(build.release)) for text in templates]
    return parse_requirements([*wheels, *added, *([TOOLKIT_PACKAGE] if framework.libraries else [])])


def unused_libraries(
    among: Collection[str], staying: Collection[Distribution], wanted: Collection[str], state: InstalledState
) -> list[str]:
    """List those `among` some library wheels that can go, while the `staying` packages and the `wanted` names stay."""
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
    """Find those of the unused ones that some package may load. When in doubt, that is a yes."""
    users = [dist for dist in users if not is_library(dist.name) and not _LOADS_FOR_OTHERS.fullmatch(dist.name)]
    named = {name for dist in users for name in names_in(dist) - _file_names(dist)}
    named -= {name for dist in others for name in _file_names(dist) if _has_a_version(name)}
    return [dist for dist in map(state.distributions.__getitem__, unused) if named & spellings_of(dist)]


def _file_names(dist: Distribution) -> set[str]:
    return set(map(os.path.basename, dist.record))


def _has_a_version(file_name: str) -> bool:
    return bool(re.search(r"\.so\.[0-9]|[0-9]\.dll", file_name))
