"""The CUDA library wheels that a change leaves with nothing to serve."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from pip_gpu import shell
from pip_gpu.environment.library_use import libraries_for, unused_libraries
from pip_gpu.environment.state import InstalledState

ORPHANED = "nothing needs it any more"


class Orphans(NamedTuple):
    """Those to remove, and a word on any that stay only because the user asked for them."""

    unused: list[str]
    notes: list[str]


def orphans_of(
    outgoing: Collection[str],
    locked: Collection[str],
    wanted: Collection[str],
    state: InstalledState,
    own_folders: Collection[Path],
) -> Orphans:
    """Find the orphans of a change that removes or replaces the `outgoing` names.

    The `locked` and the `wanted` ones stay.
    """
    installed = state.distributions
    served = libraries_for((installed[name] for name in outgoing if name in installed), state)
    candidates = {name for name in served - {*outgoing, *locked} if installed[name].root in own_folders}
    if not candidates:
        return Orphans([], [])
    staying = [dist for name, dist in installed.items() if name not in outgoing]
    unused = unused_libraries(candidates, staying, {*locked, *wanted}, state)
    spared = unused_libraries(candidates.intersection(wanted), staying, locked, state)
    command = shell.join(["pip-gpu", "uninstall", *spared])
    note = f"Some library wheels are now unused, and stay since you asked for them.\nRun: {command}"
    return Orphans(unused, [note] if spared else [])
