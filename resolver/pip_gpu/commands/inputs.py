"""What a command was given, and all that follows from it without asking any source."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from pip_gpu.commands.request import offline_torch_index, request_for
from pip_gpu.environment.state import InstalledState
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request
from pip_gpu.inputs.requirements_files import WrittenRequest
from pip_gpu.machines.model import Description, Target
from pip_gpu.machines.target import single_target
from pip_gpu.matrix.model import Matrix
from pip_gpu.selection.groups import Group, split
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.model import Plan, SelectionInput
from pip_gpu.selection.offline import plan_offline, select_offline
from pip_gpu.selection.search import Selection

Pins = Mapping[str, Version]  # the versions in the file that is being written again


@dataclass(frozen=True)
class Inputs:
    """The requirements as they were written, the options and the matrix. They hold for any target."""

    written: WrittenRequest
    options: Options
    matrix: Matrix
    may_override: bool = False  # the project's own tool will install the result

    @property
    def torch_index(self) -> str | None:
        """The root of PyTorch's index, unless that is switched off."""
        return offline_torch_index(self.written, self.options, self.matrix)

    def request(self, target: Target) -> Request:
        """Return the requirements that hold on a target."""
        return request_for(self.written, self.options, target, self.matrix, may_override=self.may_override)

    def selection_input(self, target: Target, pins: Pins | None = None) -> SelectionInput:
        """Return what there is to choose from, for a target with nothing installed."""
        return selection_input(self.request(target), InstalledState(target, self.matrix), pins)

    def plan(self, target: Target, pins: Pins | None = None) -> Plan:
        """Choose from the matrix alone, for a target with nothing installed."""
        return plan_offline(self.selection_input(target, pins), bool(self.torch_index))

    def groups(self, machines: Sequence[Description]) -> list[Group]:
        """Return the fewest groups of machines that can each share a plan."""

        def select_for(some: list[Description]) -> Selection:
            return select_offline(self.selection_input(single_target(some)), bool(self.torch_index))

        return split(machines, self.matrix, select_for)
