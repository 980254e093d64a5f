"""What to know about the place that an install goes into."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pip_gpu import shell
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import UsageError
from pip_gpu.export.helpers import helpers_of
from pip_gpu.inputs.projects.tools import Tool, tools_of
from pip_gpu.inputs.requirements_files import read_requirements
from pip_gpu.machines.tags import markers
from pip_gpu.selection.model import Plan


def about_the_place(plan: Plan, environment: Environment) -> Iterator[str]:
    """Warnings that the install may not have its effect there, or not for long."""
    if environment.scheme == "target" and (helpers := helpers_of(plan)):
        yield (
            f"{helpers[0].framework} needs a .pth file, and Python runs none in a folder on PYTHONPATH. "
            "Install into a virtual environment, or with --no-verify and add the folder with site.addsitedir."
        )
    if plan.choices and not environment.scheme:
        with suppress(UsageError):  # a broken project file is no reason to stop an install
            yield from _about_the_next_sync(plan, environment)


def _about_the_next_sync(plan: Plan, environment: Environment) -> Iterator[str]:
    folders = (environment.prefix.parent, Path.cwd(), *Path.cwd().parents)
    folder = next((folder for folder in folders if os.path.isfile(folder / "pyproject.toml")), None)
    for tool in tools_of(folder)[:1] if folder else ():
        assert folder
        if not _is_locked_so(plan, folder, tool):
            command = shell.join(["pip-gpu", "pin", *([] if folder == Path.cwd() else [str(folder)])])
            yield (
                f"{folder} is managed by {tool.title}. In its environment, the next `{tool.sync}` would undo this "
                f"install, and may bring builds that cannot run here. To make the choice the project's own:\n{command}"
            )


def _is_locked_so(plan: Plan, folder: Path, tool: Tool) -> bool:
    """Tell whether the project's lock has the very builds of the plan."""
    if not (folder / tool.lock_file).is_file():
        return False
    lines = read_requirements(files=[str(folder / tool.lock_file)]).for_target(markers(plan.target)).lines
    return {(pin.name, pin.pin) for pin in plan.pins} <= {(line.name, line.pin) for line in lines}
