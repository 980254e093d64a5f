"""`doctor`: examining an environment."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from pip_gpu.checks.doctor import Checkup, examine
from pip_gpu.commands.machines import find_environment, load_target
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.library_use import unused_libraries
from pip_gpu.environment.requested import Requested
from pip_gpu.environment.state import InstalledState, read_installed_state
from pip_gpu.environment.venvs import require_whole
from pip_gpu.inputs.options import Options
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter


class Examination(NamedTuple):
    """An environment, and what was found in it."""

    environment: Environment
    state: InstalledState
    checkup: Checkup


def doctor(options: Options, reporter: Reporter) -> Examination:
    """Examine the environment that the options mean, for their target."""
    matrix, environment = load_matrix(options.matrix), find_environment(options)
    require_whole(environment, options.venv, reporter)
    target = load_target(options, matrix, environment, reporter)
    state = with_extension_rows(read_installed_state(environment, target, matrix))
    checkup = examine_environment(state, environment, options)
    return Examination(environment, state, checkup._replace(leftovers=_leftovers(state, environment)))


def _leftovers(state: InstalledState, environment: Environment) -> tuple[Distribution, ...]:
    installed = state.distributions
    own = [name for name, dist in installed.items() if is_library(name) and dist.root in environment.libraries]
    wanted = Requested(environment).among(installed.values())
    return tuple(installed[name] for name in unused_libraries(own, installed.values(), wanted, state))


def environment_flags(environment: Environment) -> list[str]:
    """Those that name it in a suggested command."""
    place = {"": [], "user": ["--user"], "target": ["--target", str(environment.root)]}[environment.scheme]
    return ["--python", str(environment.executable), *place]


def examine_environment(state: InstalledState, environment: Environment, options: Options) -> Checkup:
    """The command in its fixes names the same environment and the same target."""
    flags = environment_flags(environment)
    driver = "" if options.machine and "driver" in options.fallbacks else options.driver
    for flag, values in (("--gpu", options.gpu), ("--driver", [driver]), ("--machine", options.machine)):
        flags += [word for value in values if value for word in (flag, value)]
    return examine(state, environment, flags)


def repair_options(options: Options) -> Options:
    """The options under which an install of a checkup's `repair` makes the smallest change."""
    return replace(options, requirement=(), editable=(), group=(), extra=(), upgrade=False, retarget=True)
