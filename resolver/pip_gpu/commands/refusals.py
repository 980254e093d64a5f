"""The environments that pip-gpu does not change, and what to do instead."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from pip_gpu import shell
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import UsageError
from pip_gpu.index.sources import Sources
from pip_gpu.inputs.options import Options, RequestOptions
from pip_gpu.machines.model import Target


def check_serves(environment: Environment, target: Target) -> None:
    """Refuse an environment that the target's wheels are not for."""
    if not environment.serves(target):
        raise UsageError(
            f"The target is {target.software()}, but {environment.executable} "
            f"is Python {environment.python} on {environment.platform}.",
            "Name another interpreter with --python, or overrule a machine file's with --python-version. "
            "For another machine, use `pip-gpu requirements`.",
        )


def check_changeable(environment: Environment, sources: Sources, options: Options, instead: str = "") -> None:
    """Refuse an environment that is not ours to change. `instead` is a command that would work."""
    hint = f"Run: {instead}" if instead else ""
    if not environment.site and not options.venv:
        message = "pip-gpu runs from a tool environment, and no other is active."
        raise UsageError(message, f"Activate one, or run: {instead}")
    if environment.externally_managed and not sources.break_system_packages:
        raise UsageError(f"{environment.executable} is externally managed: its packages belong to the system.", hint)
    library = next(filter(Path.exists, (environment.libraries[0], *environment.libraries[0].parents)))
    if environment.site and not options.dry_run and not os.access(library, os.W_OK):
        raise UsageError(f"{library} is not writable.", hint)
    if sources.require_virtualenv and environment.site and not environment.is_virtual:
        message = f"{environment.executable} is not in a virtual environment, and pip's require-virtualenv is set."
        raise UsageError(message, hint)
    if sources.dry_run and not options.dry_run:
        raise UsageError("pip's dry-run setting is on.", "Add --dry-run; or to go ahead this once, set PIP_DRY_RUN=0.")


def same_in_a_venv(words: Sequence[str], options: RequestOptions) -> str:
    """Return the command that makes the same install into a new virtual environment."""
    command = ["pip-gpu", "install", *words]
    for flag, paths in (("-r", options.requirement), ("-e", options.editable)):
        command += [word for path in paths for word in (flag, path)]
    return shell.join([*command, "--venv", ".venv"])
