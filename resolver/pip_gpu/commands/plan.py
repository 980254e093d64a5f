"""`plan`: the choice, from the matrix alone."""

from __future__ import annotations

from collections.abc import Sequence

from pip_gpu.commands.machines import find_environment, load_machines
from pip_gpu.commands.request import is_empty, offline_torch_index, read_request, request_for
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.state import InstalledState, read_installed_state
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.model import Description
from pip_gpu.machines.target import single_target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter
from pip_gpu.selection.groups import Group, split, with_groups
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Plan
from pip_gpu.selection.offline import plan_offline, select_offline
from pip_gpu.selection.search import Selection


def plan(words: Sequence[str], options: Options, reporter: Reporter) -> Plan:
    """Tell what is installed counts, unless the plan is for other machines or another Python."""
    written = read_request(words, options)
    if is_empty(written, options):
        raise UsageError("Nothing to plan.", "Name a package, as in `pip-gpu plan cupy`, or use -r FILE.")
    matrix, environment = load_matrix(options.matrix), find_environment(options)
    machines = load_machines(options, matrix, environment, reporter)
    try:
        target = single_target(machines)
        request = request_for(written, options, target, matrix)
        if environment.serves(target) and not options.machine:
            state = read_installed_state(environment, target, matrix, request.lines)
            if any(_concerns_extensions(line.name, state) for line in request.lines):
                state = with_extension_rows(state)
        else:
            state = InstalledState(target, matrix)
        return plan_offline(selection_input(request, state), bool(offline_torch_index(written, options, matrix)))
    except NoFitError as error:
        raise with_groups(error, groups_of(machines, written, options, matrix)) from None


def groups_of(
    machines: Sequence[Description], written: WrittenRequest, options: Options, matrix: Matrix
) -> list[Group]:
    """Return the fewest groups of machines that can each share a plan."""

    def select_for(some: list[Description]) -> Selection:
        target = single_target(some)
        given = selection_input(request_for(written, options, target, matrix), InstalledState(target, matrix))
        return select_offline(given, bool(offline_torch_index(written, options, matrix)))

    return split(machines, matrix, select_for)


def _concerns_extensions(name: str, state: InstalledState) -> bool:
    """Reading the installed libraries takes time. It pays for one of their packages, or of their torch's."""
    framework = state.matrix.owner(name)
    if framework and not framework.extension:
        return "torch" in state.distributions and "torch" in (framework.name, *framework.needed)
    return "torch" in state.distributions or name in state.distributions
