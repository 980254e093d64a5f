"""The pieces that a Dockerfile's steps are made of. Text from outside is quoted for the shell."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

FOLDER = "/opt/pip-gpu"
SMOKE_TEST = f"{FOLDER}/smoke-test.pyz"
MIRROR_ARGUMENT = ["# --build-arg PIP_INDEX_URL=... uses a mirror.", "ARG PIP_INDEX_URL"]


def run_step(*commands: str) -> list[str]:
    """Make one layer, which fails if any of the commands does."""
    return ["RUN " + " \\\n && ".join(commands)]


def writing(path: str, lines: Sequence[str], ending: str = "\\n") -> str:
    """Return the command that writes a file."""
    return " \\\n      ".join([f"printf '%s{ending}'", *map(shlex.quote, lines), f"> {path}"])


def pip_install(python: str, arguments: str) -> str:
    """Return the command that installs into the image's own Python."""
    return f"PIP_BREAK_SYSTEM_PACKAGES=1 {python} -m pip install --no-cache-dir {arguments}"
