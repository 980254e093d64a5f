"""`detect`: what is known about the target."""

from __future__ import annotations

from pip_gpu.commands.machines import describe_machines, find_environment
from pip_gpu.inputs.options import Options
from pip_gpu.machines.model import Target
from pip_gpu.machines.target import combine, with_defaults
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter


def detect(options: Options, reporter: Reporter) -> Target:
    """Describe the machines as they stand, with no driver assumed."""
    environment = find_environment(options)
    machines = describe_machines(options, load_matrix(options.matrix), environment, reporter)
    if options.machine or options.on:
        return combine(machines)
    local = environment.describe()
    return combine([with_defaults(machine, local, elsewhere=False) for machine in machines])
