"""What an install is asked for, once all that would refuse it early has been checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pip_gpu.check.features import lack_of_build_tools
from pip_gpu.commands.machines import load_target
from pip_gpu.commands.refusals import check_changeable, check_serves, same_in_a_venv
from pip_gpu.commands.request import is_empty, request_for
from pip_gpu.commands.routing import routed
from pip_gpu.commands.sources import read_online, with_pip_constraints
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.export.wheelhouse import locks_of_wheelhouses
from pip_gpu.index.listings import Index
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import Target
from pip_gpu.machines.system import System
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter


def read_install_request(
    words: Sequence[str], options: Options, environment: Environment, matrix: Matrix, reporter: Reporter
) -> tuple[Request, Target, Index]:
    """Read what to install, for which machines and from where. With no requirement, a wheelhouse's lock is meant."""
    if not words and not (
        options.repository or options.requirement or options.editable or options.group or options.extra
    ):
        options = replace(options, requirement=tuple(locks_of_wheelhouses(options.find_links)))
    written, sources = read_online(words, options, environment)
    if is_empty(written, options):
        raise UsageError("Nothing to install.", "Name a package, as in `pip-gpu install cupy`, or use -r FILE.")

    target = load_target(options, matrix, environment, reporter)
    check_serves(environment, target)
    check_changeable(environment, sources, options, same_in_a_venv(words, options))
    written = with_pip_constraints(written, sources)
    request = request_for(written, options, target, matrix, sources.hashes_required_by, may_override=True)
    request = replace(request, is_for_install=True)
    if "compile" in request.needs and not options.on and (lack := lack_of_build_tools(environment, System())):
        raise NoFitError(f"--need compile cannot be met on this machine.\n{lack.with_fix}")
    return request, target, routed(Index(sources), written, options, target, matrix, environment.executable)
