"""Building source packages that have no GPU code, as an installer would, before that environment is touched."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import (
    binary_options,
    failure,
    isolation_options,
    uv_build_constraints,
    uv_command,
    write_lines,
)
from pip_gpu.inputs.lines import RequirementLine


class Builder:
    """Runs uv's builds in folders under a scratch folder."""

    def __init__(self, python: Path, sources: Sources, constraints: Sequence[str], scratch: Path) -> None:
        """`python` is the environment's interpreter, and `constraints` hold for the build requirements."""
        self._python, self._sources, self._constraints, self._scratch = python, sources, constraints, scratch

    def uv_options(self) -> list[str | Path]:
        """What uv needs in order to build as this builder does."""
        constraints = write_lines(self._scratch / "build-constraints.txt", self._constraints)
        options: list[str | Path] = ["--python", self._python, "--no-sources"]
        options += [*uv_build_constraints(self._sources, constraints), *isolation_options(self._sources)]
        return [*options, "--no-index"] if self._sources.no_index else options

    def build_archive(self, archive: Path, lines: Sequence[RequirementLine]) -> Path:
        """The wheel that a source archive gives. `lines` are those that ask for it."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        options = [*self.uv_options(), *(option for line in lines for option in config_options(line))]
        result = uv_command(self._sources, "build", "--wheel", archive, "-o", folder, *options).run()
        if not result.ok:
            raise failure(f"Building {archive.name}", result)
        return next(folder.glob("*.whl"))

    def build_direct(self, line: RequirementLine) -> Distribution:
        """Install a URL or a folder into a scratch folder. That fetches and builds it, and shows its name and files."""
        folder = Path(tempfile.mkdtemp(dir=self._scratch))
        options = [*self.uv_options(), *binary_options(self._sources), *config_options(line)]
        if line.url.startswith("file:"):
            options.append("--reinstall")  # uv does not notice a change in a folder's code
        invocation = uv_command(self._sources, "pip", "install", "--no-deps", "--target", folder, "-r", "-", *options)
        result = invocation.run(" --hash=".join([str(line), *line.hashes]))
        if not result.ok:
            raise failure(f"Preparing {line.written}", result)
        return distributions_in(folder)[0]


def config_options(line: RequirementLine) -> list[str]:
    """A line's settings for its build backend, for pip and uv alike."""
    return [f"--config-settings={setting}" for setting in line.config_settings]
