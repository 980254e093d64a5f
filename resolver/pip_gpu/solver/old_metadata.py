"""Releases whose metadata only an old pip accepts. The resolver is shown a mended copy."""

from __future__ import annotations

from contextlib import suppress

from packaging.version import InvalidVersion, Version

from pip_gpu.binaries.cache import read_metadata
from pip_gpu.errors import PipGpuError
from pip_gpu.index.listings import Index, best_wheel
from pip_gpu.inputs.lines import RequirementLine, as_old_pip_read
from pip_gpu.machines.tags import tag_ranks
from pip_gpu.solver.model import SolverInput, Stub


def mended_releases(solver_input: SolverInput, index: Index) -> list[Stub]:
    """Make a stub for each pinned release that has such metadata."""
    ranks, stubbed = tag_ranks(solver_input.target), {stub.name for stub in solver_input.stubs}

    def mended(line: RequirementLine) -> Stub | None:
        with suppress(PipGpuError, InvalidVersion):  # the resolver's own failure is explained later
            wheel = best_wheel(index.files(line.name, Version(line.pin or "")), ranks)
            requires = read_metadata(wheel, index).requires if wheel else ()
            if wheel and (valid := tuple(map(as_old_pip_read, requires))) != requires:
                return Stub(line.name, wheel.version, valid)
        return None

    lines = (*solver_input.requirements, *solver_input.constraints)
    pinned = {line.name: line for line in lines if line.pin and not line.url and line.name not in stubbed}
    return list(filter(None, index.map(mended, pinned.values())))
