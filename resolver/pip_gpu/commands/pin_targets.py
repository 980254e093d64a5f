"""The machines that a project is pinned for, and the fewest sets of builds that serve them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet

from pip_gpu.commands.inputs import Pins
from pip_gpu.commands.locks import LockMaker
from pip_gpu.commands.machines import describe_machines, find_environment, probe_this_machine, ready_to_plan
from pip_gpu.environment.interpreter import interpreter_in
from pip_gpu.errors import NoFitError
from pip_gpu.export.context import without_secrets
from pip_gpu.export.pins.record import Record
from pip_gpu.export.pins.sets import allows_python
from pip_gpu.files import read_if_present
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.options import Options, load_options
from pip_gpu.inputs.projects.pyproject import Pyproject
from pip_gpu.machines.model import Description, Host, Target
from pip_gpu.machines.target import single_target, with_defaults
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model.cuda import dotted
from pip_gpu.resolve.lock import Lock
from pip_gpu.selection.groups import with_groups

# The options that are noted in the project: those that go with its machines, and those that hold for any.
_OF_THE_MACHINES = ("gpu", "machine", "on", "driver", "platform", "python_version", "glibc", "backend", "toolkit")
_DETECTED = ("gpu", "driver", "platform")
_OF_THE_PROJECT = ("tool", "group", "extra", "need", "accept", "extension_index", "allow_cpu", "retarget", "as_of")


def with_recorded(options: Options, record: Record, folder: Path) -> Options:
    """Return the options of the last `pin`, under those of this one.

    Machines that are named now replace its machines.
    """
    keys = (*_OF_THE_PROJECT, *(() if options.names_machines else _OF_THE_MACHINES))
    recorded = {key: record.options[key] for key in keys if key in record.options and not getattr(options, key)}
    checked = load_options(recorded)
    values = {key: getattr(checked, key) for key in recorded}
    if "machine" in values:
        values["machine"] = tuple(str(folder / path) for path in checked.machine)
    return replace(options, **values)


def with_detected(options: Options, record: Record) -> Options:
    """Let the machine that `pin` ran on stand in for this one, in a check where there is no GPU, as in CI."""
    if options.names_machines or "detected_gpu" not in record.options:
        return options
    if probe_this_machine(options, load_matrix(options.matrix), find_environment(options)).gpus:
        return options
    then = load_options({key: record.options.get(f"detected_{key}") for key in _DETECTED})
    return replace(options, **{key: getattr(options, key) or getattr(then, key) for key in _DETECTED})


def to_record(options: Options, folder: Path, target: Target) -> dict[str, Any]:
    """Note the options. Paths start at the project's folder, so that they hold in any checkout."""
    machines = (Path(os.path.relpath(path, folder)).as_posix() for path in options.machine if path != "-")
    portable = replace(
        options, machine=tuple(machines), extension_index=tuple(map(without_secrets, options.extension_index))
    )
    values = {key: getattr(portable, key) for key in (*_OF_THE_MACHINES, *_OF_THE_PROJECT)}
    if not options.names_machines:
        detected = (tuple(map(dotted, target.capabilities)), target.driver, target.platform)
        values |= {f"detected_{key}": value for key, value in zip(_DETECTED, detected)}
    return {key: list(value) if isinstance(value, tuple) else value for key, value in values.items() if value}


def with_projects_python(options: Options, project: Pyproject, here: Sequence[int]) -> Options:
    """Take the Python of the project's environment, or of .python-version, or the nearest that it allows."""
    folder = project.table.folder
    if options.python or options.venv or options.python_version:
        return options
    if interpreter_in(folder / ".venv"):
        return replace(options, venv=str(folder / ".venv"))
    if named := re.search(r"(?m)^(?:cpython[-@])?(3\.[0-9]+)", read_if_present(folder / ".python-version")):
        return replace(options, python_version=named[1])
    allowed = [minor for minor in range(6, 30) if allows_python(SpecifierSet(project.python), minor)]
    nearest = min(allowed, key=lambda minor: abs(minor - here[1]), default=here[1])
    return options if nearest == here[1] else replace(options, python_version=f"3.{nearest}")


def _has_no_gpu(host: Host) -> bool:
    """Tell whether a described machine has no GPU. A report that has a driver and names no GPU is merely cut short."""
    has_a_driver = (host.driver or host.cuda) and ("driver", "--driver") not in host.found_by
    return bool(host.label) and not host.node and not host.gpus and not has_a_driver


class Sets:
    """Locks a project for its machines."""

    def __init__(self, locks: LockMaker, versions_for: Callable[[Target], Pins]) -> None:
        """`versions_for` gives the versions to keep, if they fit."""
        self._locks, self._versions_for = locks, versions_for

    def locks(self) -> list[Lock]:
        """Make one lock if that serves all. A machine with no GPU gets its own, as --allow-cpu does among several."""
        locks = self._locks
        options, environment = locks.inputs.options, locks.environment
        described = describe_machines(options, locks.inputs.matrix, environment, locks.reporter)
        bare = [one for one in described if _has_no_gpu(one.host)]
        elsewhere = options.names_machines
        machines = ready_to_plan(
            [one for one in described if one not in bare], locks.inputs.matrix, environment, elsewhere
        )
        for_gpus = self._for_gpus(machines) if machines else []
        platforms = [lock.plan.target.platform for lock in for_gpus]
        if not bare and options.allow_cpu and len(set(platforms)) < len(platforms):
            bare = [replace(machines[0], host=Host())]
        by_platform = {one.platform: one for one in (with_defaults(one, environment.describe(), True) for one in bare)}
        on_cpu = locks.changed(options=replace(options, backend="cpu", allow_cpu=True))
        return [*(self._lock([replace(one, host=Host())], on_cpu) for one in by_platform.values()), *for_gpus]

    def _lock(self, machines: Sequence[Description], locks: LockMaker) -> Lock:
        target = single_target(machines)
        return locks.lock(target, self._versions_for(target))

    def _for_gpus(self, machines: Sequence[Description]) -> list[Lock]:
        locks = self._locks
        try:
            return [self._lock(machines, locks)]
        except NoFitError as error:
            brought_in = tuple(self._frameworks(machines)) if len(machines) > 1 else ()
            written = locks.inputs.written
            groups = replace(locks.inputs, written=replace(written, lines=(*written.lines, *brought_in))).groups(
                machines
            )
            if not groups or not all(group.builds for group in groups):
                raise with_groups(error, groups) from None
        return [self._lock(group.machines, locks) for group in groups]

    def _frameworks(self, machines: Sequence[Description]) -> Iterator[RequirementLine]:
        """Name the frameworks that only a dependency asks for, which the matrix cannot see."""
        for machine in (machines[0], machines[-1]):
            with suppress(NoFitError):
                choices = self._lock([machine], self._locks).plan.choices
                yield from (RequirementLine(choice.candidate.family) for choice in choices if not choice.candidate.url)
                return
