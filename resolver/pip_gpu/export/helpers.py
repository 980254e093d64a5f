"""The helper distributions that go with a plan."""

from __future__ import annotations

from pip_gpu.building.helpers import HELPERS, Helper, library_loader
from pip_gpu.selection.model import Plan


def helpers_of(plan: Plan) -> list[Helper]:
    """List those that its rules name, and a loader for each package that needs one."""
    return [*(HELPERS[name] for name in plan.helpers), *(library_loader(*loader) for loader in plan.loaders)]
