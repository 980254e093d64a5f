"""The environment in which a source package is built: the locked torch, the build tools and the CUDA compiler."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name

from pip_gpu.building.cuda_home import cuda_variables
from pip_gpu.building.watching import install_watcher
from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.interpreter import Environment, inspect_interpreter, venv_python
from pip_gpu.environment.paths import move
from pip_gpu.environment.staged import Staged
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import binary_options, failure, uv_command, write_lines
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.model.libraries import is_library
from pip_gpu.rules.source import Compiler

# Without bytecode, each import of torch would be slow.
_NOT_INHERITED = ("PYTHONHOME", "PYTHONPATH", "PYTHONDONTWRITEBYTECODE")


class ScratchEnvironment:
    """A virtual environment of the same interpreter as the user's."""

    def __init__(self, folder: Path, users: Environment, sources: Sources, constraints: Sequence[str]) -> None:
        """Make it, empty. `constraints` hold for the build requirements."""
        self.folder, self._users, self._sources, self._constraints = folder, users, sources, constraints
        self.python = venv_python(folder / "venv")
        self._uv("Making the build environment", "venv", folder / "venv", "--python", users.executable)
        self.environment = inspect_interpreter(self.python)
        self._site = self.environment.libraries[0]
        install_watcher(self._site)

    def borrow(self, distributions: Iterable[Distribution]) -> None:
        """Link to installed packages file by file, so that nothing which is added here can land among theirs."""
        for dist in distributions:
            for name in _with_bytecode(dist):
                _link(dist.root / name, self._site / name)

    def take(self, staged: Staged) -> None:
        """Move staged packages in."""
        for folder in set(map(os.path.dirname, staged.files)):
            os.makedirs(folder, exist_ok=True)
        for destination, path in staged.files.items():
            move(path, destination)

    def require(self, requirements: Iterable[str]) -> None:
        """Install build requirements. torch and its libraries stay as they are, whatever those depend on."""
        present = {dist.name: dist.version for dist in distributions_in(self._site)}
        needs = parse_requirements(requirements)
        if "torch" in present:
            needs = [need for need in needs if canonicalize_name(need.name) != "torch"]
        if not needs:
            return
        named = {need.name for need in needs}  # the compiler's parts among them
        held = (
            name
            for name in present
            if "torch" in present and (name == "torch" or is_library(name)) and name not in named
        )
        ours = write_lines(
            self.folder / "held.txt", [*(f"{name}=={present[name]}" for name in held), *self._constraints]
        )
        options = [word for file in (str(ours), *self._sources.build_constraint_files) for word in ("-c", file)]
        options += binary_options(self._sources, [need.name for need in needs if is_library(need.name)])
        self._install(*options, *(["--no-index"] if self._sources.no_index else []), stdin="\n".join(map(str, needs)))

    def _install(self, *options: str, stdin: str) -> None:
        arguments = ("pip", "install", "--python", str(self.python), "--no-sources", "-r", "-", *options)
        self._uv("Installing the build requirements", *arguments, stdin=stdin)

    def _uv(self, doing: str, *arguments: str | Path, stdin: str = "") -> None:
        result = uv_command(self._sources, *arguments).run(stdin)
        if not result.ok:
            raise failure(doing, result)

    def variables(self, compiler: Compiler | None) -> dict[str, str]:
        """This process's variables, changed so that a build finds this environment and that compiler."""
        env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        env |= {"VIRTUAL_ENV": str(self.folder / "venv"), "PYTHONUNBUFFERED": "1", "PYTHONIOENCODING": "utf-8"}
        env.setdefault("DIST_EXTRA_CONFIG", str(self._setuptools_settings()))
        if compiler:
            env |= cuda_variables(compiler, self._site)
        env["PATH"] = os.pathsep.join([str(self.python.parent), env.get("PATH", ""), str(self._users.scripts)])
        return env

    def plain_variables(self, python: Path) -> dict[str, str]:
        """Give the variables for a build with no GPU code, which keeps the user's PYTHONPATH."""
        env = {"DIST_EXTRA_CONFIG": str(self._setuptools_settings()), **os.environ, "PYTHONIOENCODING": "utf-8"}
        env["PATH"] = os.pathsep.join([str(python.parent), env.get("PATH", ""), str(self._users.scripts)])
        return env

    def _setuptools_settings(self) -> Path:
        """Give setuptools its own build folder, so that it takes no objects that were built for another torch."""
        fresh = Path(tempfile.mkdtemp(prefix="build-", dir=self.folder))
        return write_lines(fresh / "setuptools.cfg", ["[build]", f"build_base = {str(fresh).replace('%', '%%')}"])


def _with_bytecode(dist: Distribution) -> Iterator[str]:
    """Return a package's files, and the bytecode that was written since.

    One that lists no files is linked as a folder.
    """
    names = [name for name in dist.record if not name.startswith(("..", "/"))]
    yield from names or (dist.info.name, dist.name.replace("-", "_"))
    for folder in {os.path.join(os.path.dirname(name), "__pycache__") for name in names if name.endswith(".py")}:
        with suppress(OSError):
            yield from (os.path.join(folder, name) for name in os.listdir(dist.root / folder))


def _link(original: Path, link: Path) -> None:
    """Windows may not allow links."""
    if os.path.lexists(link) or not os.path.exists(original):
        return
    link.parent.mkdir(parents=True, exist_ok=True)
    try:
        link.symlink_to(original)
    except OSError:
        (shutil.copytree if original.is_dir() else shutil.copy2)(original, link)
