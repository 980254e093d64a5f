"""`diagnose`: the causes of a log."""

from __future__ import annotations

from collections.abc import Iterable

from pip_gpu.check.diagnose import causes_of_log as causes
from pip_gpu.check.diagnose.causes_of_log import Diagnosis, LocalMachine
from pip_gpu.check.diagnose.fixes import FixPlanner
from pip_gpu.commands.doctor import examine_environment
from pip_gpu.commands.machines import find_environment, load_target, overrides_of
from pip_gpu.commands.request import torch_index_root
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import read_installed_state
from pip_gpu.errors import PipGpuError
from pip_gpu.inputs.options import Options
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter


def diagnose(pieces: Iterable[str], options: Options, reporter: Reporter) -> Diagnosis:
    """Find the causes in a log. `pieces` are the log's text, in order."""
    matrix = load_matrix(options.matrix)
    symptoms = causes.read_symptoms(pieces, matrix)
    if not symptoms:
        return Diagnosis()
    environment = find_environment(options)
    local = None if options.log_only else _local_machine(options, matrix, environment, reporter)
    return causes.diagnose(symptoms, fix_planner(options, matrix, environment), local)


def fix_planner(options: Options, matrix: Matrix, environment: Environment) -> FixPlanner:
    """Plans for a log's machine, taking what the log leaves open from the options and from here."""
    torch_index = bool(torch_index_root(options, matrix, options.no_index))
    return FixPlanner(matrix, environment.describe(), overrides_of(options), torch_index)


def _local_machine(
    options: Options, matrix: Matrix, environment: Environment, reporter: Reporter
) -> LocalMachine | None:
    """Examine this machine. If it cannot be made out, return None, so that the log is still diagnosed."""
    try:
        state = read_installed_state(environment, load_target(options, matrix, environment, reporter), matrix)
    except PipGpuError:
        return None
    return LocalMachine(state.target, examine_environment(state, environment, options))
