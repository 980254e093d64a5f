"""Other packages with CUDA code of their own: a warning, before the download, when one lacks the target's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pip_gpu.binaries.cache import read_wheel
from pip_gpu.compat.verdicts import judge
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.listings import File, Index
from pip_gpu.locking.model import LockedPackage
from pip_gpu.locking.solvers import Solution

BUDGET = 32 << 20  # bytes read from one wheel
_PARALLEL = 4
# Some wheels carry a library for each CUDA or generation and pick one, so `partial` is worded with care.
_OUTLOOKS = {"none": "will not run", "partial": "may not run"}


def extension_warnings(
    packages: Sequence[LockedPackage], solution: Solution, state: InstalledState, index: Index
) -> list[str]:
    """Only compiled wheels that depend on a GPU package, or are named like one, are read. Others cost nothing."""
    users = {name for one in solution.packages if state.is_gpu_package(one.name) for name in one.needed_by}
    files = (package.files[0] for package in packages if package.files and not state.is_gpu_package(package.name))
    suspects = [file for file in files if _is_compiled(file) and (file.project in users or _is_named_for_gpus(file))]
    with ThreadPoolExecutor(_PARALLEL) as pool:
        warnings = pool.map(lambda file: _warning(file, state, index), suspects if state.target.gpus else [])
        return list(filter(None, warnings))


def _is_compiled(file: File) -> bool:
    return any(tag.platform != "any" for tag in file.tags)


def _is_named_for_gpus(file: File) -> bool:
    return bool(re.search(r"cuda|gpu|[-+]cu[0-9]", f"{file.project}-{file.version}"))


def _warning(file: File, state: InstalledState, index: Index) -> str | None:
    try:
        facts = read_wheel(file, index, None, BUDGET).scan.exact_facts(state.matrix)
    except (NetworkError, UsageError):
        return None  # the download will say what is wrong with it
    verdicts = judge(file.project, file.version, facts, state.target, state.matrix) if facts.libraries else []
    for word, outlook in _OUTLOOKS.items():
        for one in verdicts:
            if one.verdict == word:
                return f"{file.project} {file.version} {outlook} on {one.gpu}: {one.reason}."
    return None
