"""What to know about the place that an install goes into."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pip_gpu import shell
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.inputs.projects.tools import Tool, tools_of
from pip_gpu.inputs.requirements_files import read_requirements
from pip_gpu.machines.tags import markers
from pip_gpu.outputs.helpers import helpers_of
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


def refuse_to_overwrite(incoming: Sequence[PreparedPackage], state: InstalledState, environment: Environment) -> None:
    """A --target folder often holds the user's own code. As in pip, only -U replaces what belongs to no package."""
    owned = {name.replace("../", "") for dist in state.distributions.values() for name in dist.record}
    for package in incoming:
        for place, path in package.destinations:
            name = posixpath.normpath(path)
            is_foreign = place in ("lib", "data") and name not in owned and not name.endswith(".pyc")
            if is_foreign and (environment.root / name).is_file():
                hint = "Nothing was changed. Move it away, or let -U replace it."
                raise UsageError(f"The install would overwrite {environment.root / name}, which no package owns.", hint)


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
    """Whether the project's lock has the very builds of the plan."""
    if not (folder / tool.lock_file).is_file():
        return False
    lines = read_requirements(files=[str(folder / tool.lock_file)]).for_target(markers(plan.target)).lines
    return {(pin.name, pin.pin) for pin in plan.pins} <= {(line.name, line.pin) for line in lines}
