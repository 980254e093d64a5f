"""The part that an environment, or a file that is being regenerated, takes in a selection."""

from __future__ import annotations

from collections.abc import Mapping

from packaging.version import Version

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.request import Request
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.model import InstalledBuild, SelectionInput
from pip_gpu.selection.requirements import NUMBERED_AS_CUDA


def selection_input(
    request: Request, state: InstalledState, pins: Mapping[str, Version] | None = None
) -> SelectionInput:
    """Make the input for a request on the state's target. `pins` are those of a file that is being regenerated."""
    installed = {dist.name: _installed_build(dist, request, state) for dist in (*state.frameworks, *state.extensions)}
    pinned = _pinned_builds(pins or {}, state.matrix)
    libraries = frozenset(dist.version.release[:2] for dist in state.nvrtc_wheels)
    return SelectionInput(
        request, state.target, state.matrix, {**pinned, **installed}, libraries, compilers=state.compilers
    )


def _installed_build(dist: Distribution, request: Request, state: InstalledState) -> InstalledBuild:
    family = state.matrix.family(dist.name)
    upgraded = family in map(state.matrix.family, request.upgraded)
    as_preferred = request.preferred.get(family) in (None, Version(dist.version.public))
    stays = as_preferred and not upgraded and dist.name not in state.mislabelled
    build = next(iter(state.builds_of(dist)), None)
    if build and state.matrix.is_extension(dist.name):
        return InstalledBuild(build.version, stays=stays, can_be_rebuilt=bool(dist.build_record), origin=build.origin)
    libraries = state.wheels_cuda(state.cuda_major(build)) if build and build.facts.cuda else ()
    return InstalledBuild(build.version if build else dist.version, libraries, stays)


def _pinned_builds(pins: Mapping[str, Version], matrix: Matrix) -> dict[str, InstalledBuild]:
    versions = (version for name, version in pins.items() if NUMBERED_AS_CUDA.fullmatch(name))
    libraries = next((version.release[:2] for version in versions), ())
    return {name: InstalledBuild(pins[name], libraries, on_disk=False) for name in pins if matrix.owner(name)}
