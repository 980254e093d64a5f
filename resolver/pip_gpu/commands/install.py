"""`install`: lock, prepare, apply, verify; then keep it, or roll back and try what may cure it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from pip_gpu.building.tools import open_build_tools
from pip_gpu.commands.install_attempts import until_one_passes
from pip_gpu.commands.install_proof import InstallProof
from pip_gpu.commands.install_request import read_install_request
from pip_gpu.commands.machines import fetch_missing_python, find_environment
from pip_gpu.commands.sources import open_resolver
from pip_gpu.commands.verify import Proof, own_tests
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.interpreter import venv_python
from pip_gpu.environment.requested import Requested
from pip_gpu.environment.state import read_installed_state
from pip_gpu.environment.venvs import Access, exclusive_access, is_unfinished
from pip_gpu.errors import InstallerError
from pip_gpu.fetching.unpackers import uses_pip
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.installing.installer import Installation, Installer, Manner
from pip_gpu.installing.new_venv import with_new_venv
from pip_gpu.matrix.load import load_matrix
from pip_gpu.reporter import Reporter
from pip_gpu.resolve.without_dependencies import holding_the_frameworks
from pip_gpu.scratch import scratch_folder


def install(
    words: Sequence[str], options: Options, reporter: Reporter, unwanted: Mapping[str, str] = {}
) -> Installation:
    """Install and prove a request. After an error the environment is as it was, unless only a node has failed.

    The `unwanted` packages go in the same change, each for the sake of one of the request's.
    """
    if not options.dry_run:
        fetch_missing_python(options, reporter)
    try:
        with (
            exclusive_access(find_environment(options), options.venv, reporter, create=not options.dry_run) as access,
            scratch_folder() as scratch,
        ):
            done = _install(words, options, unwanted, access, scratch, reporter)
    except OSError as error:
        raise InstallerError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.") from None
    if options.dry_run and not access.environment.site:  # a new --venv does not exist yet
        return replace(done, python=venv_python(Path(os.path.abspath(options.venv))))
    return done


def _install(
    words: Sequence[str],
    options: Options,
    unwanted: Mapping[str, str],
    access: Access,
    scratch: Path,
    reporter: Reporter,
) -> Installation:
    environment, matrix = access.environment, load_matrix(options.matrix)
    request, target, index = read_install_request(words, options, environment, matrix, reporter)
    if not options.dry_run and (not environment.site or is_unfinished(environment.prefix)):
        venv = options.venv or str(environment.prefix)
        environment = with_new_venv(access, venv, index, scratch, reporter).environment

    named = [line.name for line in request.lines if matrix.may_be_extension(line.name)]
    state = with_extension_rows(read_installed_state(environment, target, matrix, request.lines), named)
    state = replace(state, is_distrusted=options.force_reinstall, unwanted=unwanted)
    if index.sources.no_deps:
        request = holding_the_frameworks(request, state)

    working = WorkingSources(index, scratch)
    proof = Proof(environment, target.hosts, matrix, options, reporter)
    proof = replace(proof, tests=own_tests(options))
    prover = InstallProof(proof, state, state.reached_by(request.lines), index.sources.no_deps)
    uv_fetches = not uses_pip(options.installer, environment)
    with open_build_tools(environment, state, working, scratch, reporter, uv_fetches) as tools:
        tests = own_tests(options, Requested(environment).tests) if options.test else None
        overwrite = options.upgrade or options.force_reinstall
        manner = Manner(options.installer, options.dry_run, options.keep_failed, overwrite, tests)
        installer = Installer(request, environment, state, index, tools, manner, reporter)
        resolver = cache(partial(open_resolver, options, tools, state, working, scratch, reporter))
        return until_one_passes(resolver, installer, prover, scratch)
