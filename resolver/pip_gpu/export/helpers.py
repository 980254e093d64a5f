"""The helper distributions that go with a plan."""

from __future__ import annotations

from pip_gpu.building.helpers import HELPERS, Helper, compiler_paths, library_loader
from pip_gpu.selection.model import Plan


def helpers_of(plan: Plan) -> list[Helper]:
    """List those that its rules name, and those that let a package find its libraries or its compiler."""
    return [
        *(HELPERS[name] for name in plan.helpers),
        *(library_loader(*loader) for loader in plan.loaders),
        *(compiler_paths(*toolchain) for toolchain in plan.toolchains),
    ]
