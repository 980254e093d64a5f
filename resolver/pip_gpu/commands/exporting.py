"""What `requirements` and `dockerfile` share: the lock for machines that are somewhere else."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.version import Version

from pip_gpu.building.tools import BuildTools, open_build_tools
from pip_gpu.commands.machines import describe_machines, find_environment, ready_to_plan
from pip_gpu.commands.regenerating import regenerating_command
from pip_gpu.commands.request import is_empty, offline_torch_index, request_for
from pip_gpu.commands.routing import routed
from pip_gpu.commands.sources import named_sources, open_resolver, projects_indexes, read_online, with_pip_constraints
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.export.context import ExportContext
from pip_gpu.export.requirements import check_writable, refuse_foreign
from pip_gpu.index.listings import Index
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.compilers import find_compilers
from pip_gpu.machines.model import Description, Target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter
from pip_gpu.resolve.lock import Lock
from pip_gpu.scratch import scratch_folder

_NOT_EXPORTED = ("--require-hashes", "--no-require-hashes", "--use-feature")

Pins = Mapping[str, Version]  # the versions in the file that is being written again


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
        """Return a described machine takes nothing from this one but its Python and its platform."""
        machines = describe_machines(self.options, self.matrix, self.environment, self.reporter)
        if linux_only:
            machines = [_on_linux(machine, self.environment.platform) for machine in machines]
        return ready_to_plan(machines, self.matrix, self.environment, self.options.names_machines)

    def context(self, command: str, target: Target) -> ExportContext:
        """Tell what the file needs to know besides its lock."""
        in_files = [pair for pair in self.written.settings if pair[0] not in _NOT_EXPORTED]
        return ExportContext(
            self.request(target),
            self.matrix,
            regenerating_command(command, self.words, self.options, target, self.is_for_all),
            [*named_sources(self.options), *projects_indexes(self.written, self.options).as_options(), *in_files],
            offline_torch_index(self.written, self.options, self.matrix),
            self.written.variables,
        )

    def writing_to(self, path: str) -> Exporter:
        """Return the same inputs, for the file of one group of the machines."""
        if not self.options.overwrite:
            refuse_foreign(path)
        return replace(self, options=replace(self.options, output=path), is_for_all=False)

    def request(self, target: Target) -> Request:
        """Return the requirements that hold on a target."""
        return request_for(self.written, self.options, target, self.matrix, may_override=self.may_override)

    def routed_index(self, target: Target) -> Index:
        """Give the index the routes that hold on a target."""
        return routed(self.index, self.written, self.options, target, self.matrix, self.environment.executable)

    def lock(self, target: Target, pins: Pins) -> Lock:
        """List every package, for a machine with nothing installed."""
        with scratch_folder() as scratch, self.locking(target, pins, scratch, will_build=False) as (lock, _):
            return lock

    @contextmanager
    def locking(self, target: Target, pins: Pins, scratch: Path, will_build: bool) -> Iterator[tuple[Lock, BuildTools]]:
        """Lock, and keep open the tools that have its sources. If they `will_build`, this machine's compilers count."""
        request = replace(self, written=with_pip_constraints(self.written, self.index.sources)).request(target)
        state = InstalledState(
            target, self.matrix, compilers=find_compilers(self.environment.prefix) if will_build else None
        )
        index = self.routed_index(target)
        working = WorkingSources(index, scratch)
        uv_fetches = not will_build  # what builds also downloads the wheels themselves
        with open_build_tools(self.environment, state, working, scratch, self.reporter, uv_fetches) as tools:
            resolver = open_resolver(self.options, tools, state, working, scratch, self.reporter, pins)
            yield resolver.lock(request), tools


def _on_linux(machine: Description, local_platform: str) -> Description:
    is_linux = (machine.platform or local_platform).startswith("linux")
    return machine if is_linux else replace(machine, platform="linux-x86_64")
