"""Locks for machines that are somewhere else, with nothing installed."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pip_gpu.building.tools import BuildTools, open_build_tools
from pip_gpu.commands.inputs import Inputs, Pins
from pip_gpu.commands.machines import describe_machines, find_environment, ready_to_plan
from pip_gpu.commands.request import is_empty
from pip_gpu.commands.routing import routed
from pip_gpu.commands.sources import open_resolver, read_online, with_pip_constraints
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import Index
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.machines.compilers import find_compilers
from pip_gpu.machines.model import Description, Target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter
from pip_gpu.resolve.lock import Lock
from pip_gpu.scratch import scratch_folder


@dataclass(frozen=True)
class LockMaker:
    """Locks one command's inputs for any target. The `environment` builds what has to be built."""

    inputs: Inputs
    environment: Environment
    index: Index
    reporter: Reporter

    @classmethod
    def open(cls, words: Sequence[str], options: Options, reporter: Reporter) -> LockMaker:
        """Read the requirements and the sources."""
        if any(map(os.path.isdir, options.requirement)):
            from pip_gpu.commands.repository import with_repository

            options = with_repository(options, reporter)
        environment = find_environment(options)
        written, sources = read_online(words, options, environment)
        if is_empty(written, options):
            raise UsageError("There are no requirements to write.", "Name a package, or use -r FILE.")
        index = Index(replace(sources, no_deps=False))  # that setting is about installing
        return cls(Inputs(written, options, load_matrix(options.matrix)), environment, index, reporter)

    def changed(self, **changes: Any) -> LockMaker:
        """Return one that has the same sources, and other values for some fields of the inputs."""
        return replace(self, inputs=replace(self.inputs, **changes))

    def machines(self, linux_only: bool = False) -> list[Description]:
        """Describe the machines to lock for. One that is named takes only its Python and its platform from this one."""
        options, matrix = self.inputs.options, self.inputs.matrix
        machines = describe_machines(options, matrix, self.environment, self.reporter)
        if linux_only:
            machines = [_on_linux(machine, self.environment.platform) for machine in machines]
        return ready_to_plan(machines, matrix, self.environment, options.names_machines)

    def routed_index(self, target: Target) -> Index:
        """Give the index the routes that hold on a target."""
        inputs = self.inputs
        return routed(self.index, inputs.written, inputs.options, target, inputs.matrix, self.environment.executable)

    def lock(self, target: Target, pins: Pins) -> Lock:
        """List every package. The `pins` stay where they can."""
        with scratch_folder() as scratch, self.locking(target, pins, scratch, will_build=False) as (lock, _):
            return lock

    @contextmanager
    def locking(self, target: Target, pins: Pins, scratch: Path, will_build: bool) -> Iterator[tuple[Lock, BuildTools]]:
        """Lock, and keep open the tools that have its sources. If they `will_build`, this machine's compilers count."""
        inputs = replace(self.inputs, written=with_pip_constraints(self.inputs.written, self.index.sources))
        request = inputs.request(target)
        compilers = find_compilers(self.environment.prefix) if will_build else None
        state = InstalledState(target, inputs.matrix, compilers=compilers)
        working = WorkingSources(self.routed_index(target), scratch)
        uv_fetches = not will_build  # what builds also downloads the wheels themselves
        with open_build_tools(self.environment, state, working, scratch, self.reporter, uv_fetches) as tools:
            resolver = open_resolver(inputs.options, tools, state, working, scratch, self.reporter, pins)
            yield resolver.lock(request), tools


def _on_linux(machine: Description, local_platform: str) -> Description:
    is_linux = (machine.platform or local_platform).startswith("linux")
    return machine if is_linux else replace(machine, platform="linux-x86_64")
