"""What `requirements` and `dockerfile` share: the lock for machines that are somewhere else."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from pip_gpu.building.workshop import Workshop
from pip_gpu.commands.machines import describe_machines, find_environment, ready_to_plan
from pip_gpu.commands.regenerating import regenerating_command
from pip_gpu.commands.request import is_empty, offline_torch_index, request_for
from pip_gpu.commands.routing import routed
from pip_gpu.commands.sources import named_sources, open_resolver, projects_indexes, read_online, with_pip_constraints
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError, NetworkError, PipGpuError, UsageError
from pip_gpu.index.extension_sources import ExtensionSources
from pip_gpu.index.listings import Index
from pip_gpu.index.torch_index import TorchIndex
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.locking.model import Lock
from pip_gpu.locking.packages import with_addresses
from pip_gpu.locking.solvers import uses_uv
from pip_gpu.locking.unsolved import UnobtainableRequirement
from pip_gpu.machines.compilers import find_compilers
from pip_gpu.machines.model import Description, Target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.outputs.export import ExportContext, with_hashes
from pip_gpu.outputs.requirements import check_writable, refuse_foreign
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder
from pip_gpu.selection.goal import read_goal
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.offline import plan_offline

_NOT_EXPORTED = ("--require-hashes", "--no-require-hashes", "--use-feature")

Pins = Mapping[str, Version]  # the versions in the file that is being written again


class Contents(NamedTuple):
    """The lock for a file, and notes on what it lacks."""

    lock: Lock
    hashed: bool = False
    gaps: tuple[str, ...] = ()


@dataclass(frozen=True)
class Exporter:
    """One command's inputs, from which a lock can be made for any target."""

    words: Sequence[str]
    options: Options
    written: WrittenRequest
    environment: Environment
    matrix: Matrix
    index: Index
    reporter: Reporter
    is_for_all: bool = True  # the file serves all the machines, and not one group of them
    may_override: bool = False  # the project's own tool will install the result

    @classmethod
    def open(cls, words: Sequence[str], options: Options, reporter: Reporter) -> Exporter:
        """Read the inputs. Before any work, the output must be a file that can be written."""
        environment = find_environment(options)
        written, sources = read_online(words, options, environment)
        if is_empty(written, options):
            raise UsageError("There are no requirements to write.", "Name a package, or use -r FILE.")
        if options.output:
            check_writable(options.output, (*written.files, *options.machine))
        if options.output and not options.check and not options.overwrite:
            refuse_foreign(options.output)
        index = Index(replace(sources, no_deps=False))  # that setting is about installing
        return cls(words, options, written, environment, load_matrix(options.matrix), index, reporter)

    def machines(self, linux_only: bool = False) -> list[Description]:
        """A described machine takes nothing from this one but its Python and its platform."""
        machines = describe_machines(self.options, self.matrix, self.environment, self.reporter)
        if linux_only:
            machines = [_on_linux(machine, self.environment.platform) for machine in machines]
        return ready_to_plan(machines, self.matrix, self.environment, self.options.names_machines)

    def context(self, command: str, target: Target) -> ExportContext:
        """What the file needs to know besides its lock."""
        in_files = [pair for pair in self.written.settings if pair[0] not in _NOT_EXPORTED]
        return ExportContext(
            self.request(target),
            self.matrix,
            regenerating_command(command, self.words, self.options, target, self.is_for_all),
            [*named_sources(self.options), *projects_indexes(self.written, self.options).as_options(), *in_files],
            offline_torch_index(self.written, self.options, self.matrix),
            self.written.variables,
        )

    def hashed(self, target: Target, pins: Pins) -> Contents:
        """Every package, with the hashes of its files."""
        if not uses_uv(target):
            raise UsageError(f"A lock needs Python 3.6 or later, not {target.python}.", "Leave out --lock.")
        lock = with_hashes(self.lock(target, pins), self.request(target), self.index.http, self.reporter)
        return Contents(lock, hashed=True)

    def short(self, target: Target, pins: Pins) -> Contents:
        """From the matrix alone, unless sources are named, or other packages may bring frameworks in."""
        options = self.options
        names_sources = options.index_url or options.find_links or options.no_index or self.written.settings
        given = selection_input(self.request(target), InstalledState(target, self.matrix))
        goal = read_goal(given)
        if not self._has_routes(target) and (not uses_uv(target) or not (names_sources or goal.others or goal.named)):
            return Contents(self._with_addresses(self.offline(target, pins)))
        try:
            return Contents(self.lock(target, pins))
        except (NetworkError, UnobtainableRequirement) as error:
            return self.frameworks_only(target, pins, error)

    def _with_addresses(self, lock: Lock) -> Lock:
        """Look up the builds that only an address can name, as far as PyTorch's index answers."""
        builds = [choice.candidate for choice in lock.plan.choices if choice.candidate.needs_address]
        if not builds:
            return lock
        torch_index = TorchIndex(
            offline_torch_index(self.written, self.options, self.matrix), self.index, self.reporter
        )
        no_extensions = ExtensionSources((), False, self.index, self.reporter)
        catalogue = Catalogue(self.index, torch_index, no_extensions, lock.plan.target)
        found = (catalogue.on_torch_index(build.name, build.version, unlabelled=True) for build in builds)
        return replace(lock, plan=with_addresses(lock.plan, {file.project: file for file in found if file}))

    def check_fit(self, target: Target) -> None:
        """Raises NoFitError where nothing fits. The sources are asked only about what the matrix does not know."""
        self.offline(target, {})
        given = selection_input(self.request(target), InstalledState(target, self.matrix))
        if uses_uv(target) and any(
            self.matrix.may_be_extension(line.name) or self.matrix.is_extension(line.name)
            for line in read_goal(given).others
        ):
            with suppress(NetworkError, InstallerError):
                self.lock(target, {})

    def offline(self, target: Target, pins: Pins) -> Lock:
        """The plan alone, as `plan` would give it for a machine with nothing installed."""
        given = selection_input(self.request(target), InstalledState(target, self.matrix), pins)
        return Lock(plan_offline(given, bool(offline_torch_index(self.written, self.options, self.matrix))))

    def frameworks_only(self, target: Target, pins: Pins, error: PipGpuError) -> Contents:
        """Where the rest cannot be had, pin the named frameworks alone; never over a file that knows more,
        nor where plain pip could then take a package from the wrong index.
        """
        lock = self.offline(target, pins)
        if pins or not lock.plan.choices or self._has_routes(target) or self.index.sources.first_wins:
            raise error
        why = textwrap.shorten(error.message, 400, placeholder=" ...")
        gap = f"Only the named frameworks are pinned, since the rest could not be resolved. {why}"
        return Contents(lock, gaps=(gap,))

    def writing_to(self, path: str) -> Exporter:
        """The same inputs, for the file of one group of the machines."""
        if not self.options.overwrite:
            refuse_foreign(path)
        return replace(self, options=replace(self.options, output=path), is_for_all=False)

    def request(self, target: Target) -> Request:
        """The requirements that hold on a target."""
        return request_for(self.written, self.options, target, self.matrix, may_override=self.may_override)

    def _routed(self, target: Target) -> Index:
        return routed(self.index, self.written, self.options, target, self.matrix, self.environment.executable)

    def _has_routes(self, target: Target) -> bool:
        index = self._routed(target)
        return any(index.is_routed(line.name) for line in self.request(target).lines)

    def lock(self, target: Target, pins: Pins) -> Lock:
        """Every package, for a machine with nothing installed."""
        with scratch_folder() as scratch, self.locking(target, pins, scratch, will_build=False) as (lock, _):
            return lock

    @contextmanager
    def locking(self, target: Target, pins: Pins, scratch: Path, will_build: bool) -> Iterator[tuple[Lock, Workshop]]:
        """The lock, and the workshop that has its sources. If that `will_build`, this machine's compilers count."""
        request = replace(self, written=with_pip_constraints(self.written, self.index.sources)).request(target)
        state = InstalledState(
            target, self.matrix, compilers=find_compilers(self.environment.prefix) if will_build else None
        )
        index = self._routed(target)
        working = WorkingSources(index, scratch)
        uv_fetches = not will_build  # what builds also downloads the wheels themselves
        workshop = Workshop(self.environment, state, working, scratch, self.reporter, will_build, uv_fetches)
        with workshop.builder:
            resolver = open_resolver(self.options, workshop, state, index, working, scratch, self.reporter, pins)
            yield resolver.lock(request), workshop


def _on_linux(machine: Description, local_platform: str) -> Description:
    is_linux = (machine.platform or local_platform).startswith("linux")
    return machine if is_linux else replace(machine, platform="linux-x86_64")
