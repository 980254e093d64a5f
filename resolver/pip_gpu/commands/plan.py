"""`plan`: the choice, from the matrix alone."""

from __future__ import annotations

from collections.abc import Sequence

from pip_gpu.commands.inputs import Inputs
from pip_gpu.commands.machines import find_environment, load_machines
from pip_gpu.commands.request import is_empty, read_request
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.state import InstalledState, read_installed_state
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.machines.target import single_target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter
from pip_gpu.selection.groups import with_groups
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Plan
from pip_gpu.selection.offline import plan_offline


def plan(words: Sequence[str], options: Options, reporter: Reporter) -> Plan:
    """Choose the builds. What is installed counts, unless the plan is for other machines or another Python."""
    written = read_request(words, options)
    if is_empty(written, options):
        raise UsageError("Nothing to plan.", "Name a package, as in `pip-gpu plan cupy`, or use -r FILE.")
    matrix, environment = load_matrix(options.matrix), find_environment(options)
    inputs = Inputs(written, options, matrix)
    machines = load_machines(options, matrix, environment, reporter)
    try:
        target = single_target(machines)
        request = inputs.request(target)
        if environment.serves(target) and not options.machine:
            state = read_installed_state(environment, target, matrix, request.lines)
            if any(_concerns_extensions(line.name, state) for line in request.lines):
                state = with_extension_rows(state)
        else:
            state = InstalledState(target, matrix)
        return plan_offline(selection_input(request, state), bool(inputs.torch_index))
    except NoFitError as error:
        raise with_groups(error, inputs.groups(machines)) from None


def _concerns_extensions(name: str, state: InstalledState) -> bool:
    """Reading the installed libraries takes time. It pays for one of their packages, or of their torch's."""
    framework = state.matrix.owner(name)
    if framework and not framework.extension:
        return "torch" in state.distributions and "torch" in (framework.name, *framework.needed)
    return "torch" in state.distributions or name in state.distributions
