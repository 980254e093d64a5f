"""What goes into an exported file: every package with its hashes, or only as much as can be had."""

from __future__ import annotations

import textwrap
from contextlib import suppress
from typing import NamedTuple

from pip_gpu.commands.inputs import Pins
from pip_gpu.commands.locks import LockMaker
from pip_gpu.errors import InstallerError, NetworkError, PipGpuError, UsageError
from pip_gpu.export.context import with_hashes
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.machines.model import Target
from pip_gpu.resolve.lock import Lock
from pip_gpu.resolve.packages import with_addresses
from pip_gpu.resolve.unsolved import UnobtainableRequirement
from pip_gpu.selection.goal import read_goal
from pip_gpu.selection.model import Plan
from pip_gpu.solver.model import uses_uv


class Contents(NamedTuple):
    """The lock for a file, and notes on what it lacks."""

    lock: Lock
    hashed: bool = False
    gaps: tuple[str, ...] = ()


def hashed_contents(locks: LockMaker, target: Target, pins: Pins) -> Contents:
    """List every package, with the hashes of its files."""
    if not uses_uv(target):
        raise UsageError(f"A lock needs Python 3.6 or later, not {target.python}.", "Leave out --lock.")
    lock = with_hashes(locks.lock(target, pins), locks.inputs.request(target), locks.index.http, locks.reporter)
    return Contents(lock, hashed=True)


def short_contents(locks: LockMaker, target: Target, pins: Pins) -> Contents:
    """Pin the GPU packages from the matrix alone, unless sources are named, or other packages may bring some in."""
    inputs, options = locks.inputs, locks.inputs.options
    names_sources = options.index_url or options.find_links or options.no_index or inputs.written.settings
    goal = read_goal(inputs.selection_input(target))
    can_tell_more = uses_uv(target) and (names_sources or goal.others or goal.named or inputs.request(target).as_of)
    if not _has_routes(locks, target) and not can_tell_more:
        return Contents(Lock(_with_addresses(locks, inputs.plan(target, pins))))
    try:
        return Contents(locks.lock(target, pins))
    except (NetworkError, UnobtainableRequirement) as error:
        return frameworks_only(locks, target, pins, error)


def _with_addresses(locks: LockMaker, plan: Plan) -> Plan:
    """Look up the builds that only an address can name, as far as PyTorch's index answers."""
    builds = [choice.candidate for choice in plan.choices if choice.candidate.needs_address]
    if not builds:
        return plan
    torch_index = TorchIndex(locks.inputs.torch_index, locks.index, locks.reporter)
    catalogue = Catalogue.of_indexes(locks.index, torch_index, plan.target, locks.reporter)
    found = (catalogue.on_torch_index(build.name, build.version, unlabelled=True) for build in builds)
    return with_addresses(plan, {file.project: file for file in found if file})


def check_fit(locks: LockMaker, target: Target) -> None:
    """Check that something fits. The sources are asked only about what the matrix does not know."""
    inputs, matrix = locks.inputs, locks.inputs.matrix
    inputs.plan(target)
    others = [line.name for line in read_goal(inputs.selection_input(target)).others]
    if uses_uv(target) and any(matrix.may_be_extension(name) or matrix.is_extension(name) for name in others):
        with suppress(NetworkError, InstallerError):
            locks.lock(target, {})


def frameworks_only(locks: LockMaker, target: Target, pins: Pins, error: PipGpuError) -> Contents:
    """Pin the named frameworks alone, since an error keeps the rest from being resolved.

    That error is raised if the file knows more already, or if plain pip could take a package from the wrong index.
    """
    plan = locks.inputs.plan(target, pins)
    if pins or not plan.choices or _has_routes(locks, target) or locks.index.sources.first_wins:
        raise error
    why = textwrap.shorten(error.message, 400, placeholder=" ...")
    gap = f"Only the named frameworks are pinned, since the rest could not be resolved. {why}"
    return Contents(Lock(plan), gaps=(gap,))


def _has_routes(locks: LockMaker, target: Target) -> bool:
    index = locks.routed_index(target)
    return any(index.is_routed(line.name) for line in locks.inputs.request(target).lines)
