"""The three parts that turn sources into wheels, opened together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pip_gpu.building.builder import Builder
from pip_gpu.building.cuda_builder import CudaBuilder
from pip_gpu.building.source_package import SourcePackages
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.index.tools import uses_uv_cache
from pip_gpu.index.working import WorkingSources
from pip_gpu.reporter import Reporter


class BuildTools(NamedTuple):
    """One reads sources, one runs any backend, and one compiles for the GPU and caches the result."""

    packages: SourcePackages
    builder: Builder
    cuda: CudaBuilder


@contextmanager
def open_build_tools(
    environment: Environment,
    state: InstalledState,
    working: WorkingSources,
    scratch: Path,
    reporter: Reporter,
    uv_fetches: bool,
) -> Iterator[BuildTools]:
    """Open them. If `uv_fetches` the command's wheels, it fetches those of the builds too, and torch only once."""
    index = working.index
    uv_fetches = uv_fetches and uses_uv_cache(index.sources)  # without that, it would fetch torch for each build anew
    with Builder(environment, state, working, scratch, reporter, uv_fetches) as builder:
        cuda = CudaBuilder(builder, environment, state, index, scratch, reporter)
        yield BuildTools(SourcePackages(index, scratch), builder, cuda)
