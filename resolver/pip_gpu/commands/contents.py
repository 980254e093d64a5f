"""What goes into an exported file: every package with its hashes, or only as much as can be had."""

from __future__ import annotations

import textwrap
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from pip_gpu.commands.exporting import Exporter, Pins
from pip_gpu.commands.request import offline_torch_index
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError, NetworkError, PipGpuError, UsageError
from pip_gpu.export.context import with_hashes
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.extension_sources import ExtensionSources
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.machines.model import Target
from pip_gpu.resolve.lock import Lock
from pip_gpu.resolve.packages import with_addresses
from pip_gpu.resolve.unsolved import UnobtainableRequirement
from pip_gpu.selection.goal import read_goal
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.offline import plan_offline
from pip_gpu.solver.model import uses_uv


class Contents(NamedTuple):
    """The lock for a file, and notes on what it lacks."""

    lock: Lock
    hashed: bool = False
    gaps: tuple[str, ...] = ()


def hashed_contents(exporter: Exporter, target: Target, pins: Pins) -> Contents:
    """List every package, with the hashes of its files."""
    if not uses_uv(target):
        raise UsageError(f"A lock needs Python 3.6 or later, not {target.python}.", "Leave out --lock.")
    lock = with_hashes(exporter.lock(target, pins), exporter.request(target), exporter.index.http, exporter.reporter)
    return Contents(lock, hashed=True)


def short_contents(exporter: Exporter, target: Target, pins: Pins) -> Contents:
    """Pin the GPU packages from the matrix alone, unless sources are named, or other packages may bring some in."""
    options = exporter.options
    names_sources = options.index_url or options.find_links or options.no_index or exporter.written.settings
    inputs = selection_input(exporter.request(target), InstalledState(target, exporter.matrix))
    goal = read_goal(inputs)
    if not _has_routes(exporter, target) and (not uses_uv(target) or not (names_sources or goal.others or goal.named)):
        return Contents(_with_addresses(exporter, _offline(exporter, target, pins)))
    try:
        return Contents(exporter.lock(target, pins))
    except (NetworkError, UnobtainableRequirement) as error:
        return frameworks_only(exporter, target, pins, error)


def _with_addresses(exporter: Exporter, lock: Lock) -> Lock:
    """Look up the builds that only an address can name, as far as PyTorch's index answers."""
    builds = [choice.candidate for choice in lock.plan.choices if choice.candidate.needs_address]
    if not builds:
        return lock
    torch_index = TorchIndex(
        offline_torch_index(exporter.written, exporter.options, exporter.matrix), exporter.index, exporter.reporter
    )
    no_extensions = ExtensionSources((), False, exporter.index, exporter.reporter)
    catalogue = Catalogue(exporter.index, torch_index, no_extensions, lock.plan.target)
    found = (catalogue.on_torch_index(build.name, build.version, unlabelled=True) for build in builds)
    return replace(lock, plan=with_addresses(lock.plan, {file.project: file for file in found if file}))


def check_fit(exporter: Exporter, target: Target) -> None:
    """Check that something fits. The sources are asked only about what the matrix does not know."""
    _offline(exporter, target, {})
    inputs = selection_input(exporter.request(target), InstalledState(target, exporter.matrix))
    if uses_uv(target) and any(
        exporter.matrix.may_be_extension(line.name) or exporter.matrix.is_extension(line.name)
        for line in read_goal(inputs).others
    ):
        with suppress(NetworkError, InstallerError):
            exporter.lock(target, {})


def _offline(exporter: Exporter, target: Target, pins: Pins) -> Lock:
    """Return the plan alone, as `plan` would give it for a machine with nothing installed."""
    inputs = selection_input(exporter.request(target), InstalledState(target, exporter.matrix), pins)
    return Lock(plan_offline(inputs, bool(offline_torch_index(exporter.written, exporter.options, exporter.matrix))))


def frameworks_only(exporter: Exporter, target: Target, pins: Pins, error: PipGpuError) -> Contents:
    """Tell where the rest cannot be had, pin the named frameworks alone; never over a file that knows more,
    nor where plain pip could then take a package from the wrong index.
    """
    lock = _offline(exporter, target, pins)
    if pins or not lock.plan.choices or _has_routes(exporter, target) or exporter.index.sources.first_wins:
        raise error
    why = textwrap.shorten(error.message, 400, placeholder=" ...")
    gap = f"Only the named frameworks are pinned, since the rest could not be resolved. {why}"
    return Contents(lock, gaps=(gap,))


def _has_routes(exporter: Exporter, target: Target) -> bool:
    index = exporter.routed_index(target)
    return any(index.is_routed(line.name) for line in exporter.request(target).lines)
