"""Which tool manages a project."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from pip_gpu.errors import UsageError
from pip_gpu.files import read_text


class Tool(NamedTuple):
    """A project manager."""

    name: str
    title: str
    sync: str  # the command that makes an environment what the lock says
    signs: str  # a pattern for its tables in pyproject.toml

    @property
    def lock_file(self) -> str:
        """The name of its lock."""
        return f"{self.name}.lock"


TOOLS = {
    "uv": Tool("uv", "uv", "uv sync", r"tool\.uv\b"),
    "poetry": Tool("poetry", "Poetry", "poetry install", r"tool\.poetry\b"),
    "pdm": Tool("pdm", "PDM", "pdm sync", r"tool\.pdm(?!\.(build|version)\b)\b"),
}


def tools_of(folder: Path) -> list[Tool]:
    """Find a project's tools: those with a lock there, else those with tables, else one that has left another sign."""
    if locked := [tool for tool in TOOLS.values() if (folder / tool.lock_file).is_file()]:
        return locked
    text = read_text(folder / "pyproject.toml", "project file")
    if configured := [tool for tool in TOOLS.values() if re.search(rf"(?m)^\s*\[*\s*{tool.signs}", text)]:
        return configured
    own_files = {"uv.toml": "uv", "poetry.toml": "poetry", "pdm.toml": "pdm", ".pdm-python": "pdm"}
    backends = {"uv_build": "uv", "poetry.core.masonry": "poetry", "pdm.backend": "pdm"}
    names = [name for file, name in own_files.items() if (folder / file).exists()]
    return [TOOLS[name] for name in names or [name for backend, name in backends.items() if backend in text]][:1]


def tool_for(folder: Path, named: str) -> Tool:
    """Return the `named` one, or else the project's. A project that shows no sign of any gets uv."""
    if named and named.lower() not in TOOLS:
        raise UsageError(f"Unknown tool {named!r}.", f"Choose from {', '.join(TOOLS)}.")
    tools = [TOOLS[named.lower()]] if named else tools_of(folder) or [TOOLS["uv"]]
    if len(tools) > 1:
        both = " and ".join(tool.title for tool in tools)
        raise UsageError(f"{folder} has the files of {both}.", f"Choose one, as in --tool {tools[0].name}.")
    return tools[0]
