"""Which of a request's packages may come only from an index of their own, on one target."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pip_gpu.commands.request import offline_torch_index
from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import UsageError
from pip_gpu.index.keyrings import with_keyring_login
from pip_gpu.index.listings import Index
from pip_gpu.index.pip_config import is_default_index
from pip_gpu.inputs.indexes import Route
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library


def routed(
    index: Index, written: WrittenRequest, options: Options, target: Target, matrix: Matrix, python: Path
) -> Index:
    """Give an index the request's routes. `python` is the environment's, whose keyring may have their logins."""
    provider = index.sources.keyring_provider
    routes = dict.fromkeys(_routes(written, options, target, matrix))
    with_logins = [route._replace(url=with_keyring_login(route.url, provider, python)) for route in routes]
    return index.with_routes(with_logins, is_planned=lambda name: bool(matrix.owner(name)) or is_library(name))


def _routes(written: WrittenRequest, options: Options, target: Target, matrix: Matrix) -> Iterator[Route]:
    holding = written.for_target(markers(target))
    lines = [line for line in (*holding.lines, *holding.constraints) if line.route]
    hashed = {line.name for line in lines if line.hashes}
    for route in (*written.indexes.routes, *filter(None, (line.route for line in lines))):
        if not route.url.startswith(matrix.torch_index):
            yield route._replace(url="") if is_default_index(route.url) else route
        elif not _only_names_a_backend(route, matrix) and route.projects not in hashed:
            yield _at_the_torch_index(route, offline_torch_index(written, options, matrix), matrix)


def _only_names_a_backend(route: Route, matrix: Matrix) -> bool:
    """Tell whether a route to PyTorch's own index is one for the GPU packages, whose files the plan chooses."""
    known = (name for name in matrix.frameworks if route.is_for(name))
    return bool(matrix.owner(route.projects) or is_library(route.projects) or any(known))


def _at_the_torch_index(route: Route, root: str | None, matrix: Matrix) -> Route:
    """Let --torch-index decide how PyTorch's own index is reached."""
    if not root:
        raise UsageError(
            f"The project takes {route.projects} from {strip_credentials(route.url)}, and that index is switched off.",
            "Name a copy of it with --torch-index.",
        )
    return route._replace(url=root + route.url.removeprefix(matrix.torch_index))
