"""The Python environment that a command is about."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pip_gpu import payloads
from pip_gpu.environment.paths import RECORDS
from pip_gpu.errors import UsageError
from pip_gpu.machines.model import Description, Host, Python, Target
from pip_gpu.machines.system import System
from pip_gpu.machines.toolkit import find_toolkit
from pip_gpu.model.cuda import Numbers, numbers
from pip_gpu.process import own_pip, run

_PROBE_SECONDS = 30
_MACHINES = {"amd64": "x86_64"}
_SYSTEMS = {"win32": "windows", "darwin": "macos", "linux2": "linux"}


@dataclass(frozen=True)
class Environment:
    """An interpreter, and the folders that its packages go into."""

    executable: Path
    python: Python
    platform: str
    glibc: Numbers
    prefix: Path
    is_virtual: bool
    externally_managed: bool
    libraries: tuple[Path, ...]  # where packages are installed
    scripts: Path
    data: Path
    headers: Path  # where Python.h is, if it is installed
    site: tuple[Path, ...]  # where packages are imported from; with system site-packages, more than `libraries`
    bundled_wheels: tuple[Path, ...]
    user_folders: tuple[Path, ...] = ()  # the user's site-packages, scripts and base, where Python would look in them
    scheme: str = ""  # `user` or `target`, where packages go elsewhere than into the interpreter's own folders

    @property
    def root(self) -> Path:
        """The folder that holds all that an install changes."""
        return self.data if self.scheme else self.prefix

    @property
    def package_folder(self) -> Path | None:
        """Where its packages are, if the interpreter does not look there by itself."""
        return self.root if self.scheme == "target" else None

    @property
    def records(self) -> Path:
        """Where pip-gpu keeps what it has to remember about this environment."""
        return self.libraries[0] / RECORDS

    def for_the_user(self) -> Environment:
        """As pip's --user changes it."""
        if not self.user_folders:
            message = f"--user cannot be used with {self.executable}, which does not look in the user's site-packages."
            raise UsageError(message, "In a virtual environment, leave out --user.")
        library, scripts, base = self.user_folders
        site = tuple(dict.fromkeys([library, *self.site]))
        return replace(self, scheme="user", libraries=(library,), scripts=scripts, data=base, site=site)

    def in_folder(self, folder: Path) -> Environment:
        """As pip's --target changes it. What the interpreter has elsewhere does not count."""
        if folder.is_file():
            raise UsageError(f"--target {folder} is a file, not a folder.")
        return replace(
            self,
            scheme="target",
            libraries=(folder,),
            scripts=folder / "bin",
            data=folder,
            site=(folder,),
            externally_managed=False,
        )

    def serves(self, target: Target) -> bool:
        """Tell whether wheels for the target are wheels for this interpreter."""
        return (target.platform, str(target.python)) == (self.platform, str(self.python))

    def describe(self) -> Description:
        """Return the software of this machine, as the environment sees it."""
        return Description(Host(), self.platform, self.python, self.glibc, find_toolkit(System(), self.prefix))

    def pip(self) -> list[str]:
        """Return the words that start the environment's own pip, or ours where it has none."""
        for folder in self.site:
            # Started as a folder, pip puts its parent first on the path, and may take that for the environment's own.
            if (runner := folder / "pip" / "__pip-runner__.py").exists():
                return [str(self.executable), str(runner)]
            if (folder / "pip" / "__main__.py").exists():
                return [str(self.executable), str(folder / "pip")]
        return own_pip(str(self.executable))

    def emptied(self) -> Environment:
        """Tell what a new virtual environment of this interpreter would be like."""
        return replace(self, site=(), is_virtual=True, externally_managed=False)


def venv_python(prefix: Path) -> Path:
    """Tell where a virtual environment at `prefix` has its interpreter."""
    return prefix / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def interpreter_in(prefix: Path) -> Path | None:
    """Return the Python of the environment at `prefix`, if there is one."""
    names = ("Scripts/python.exe", "python.exe") if os.name == "nt" else ("bin/python", "bin/python3")
    return next((prefix / name for name in names if os.path.exists(prefix / name)), None)


def is_tool_environment(prefix: Path) -> bool:
    """Tell whether pipx, `uv tool` or uvx made this environment for one program."""
    marked = any(os.path.exists(prefix / name) for name in ("pipx_metadata.json", "uv-receipt.toml"))
    return marked or any(re.fullmatch(r"(archive|environments|builds)-v[0-9]+", part) for part in prefix.parts[-3:])


def locate(python: str) -> Path:
    """Read a --python value: an interpreter, its environment's folder, or a command."""
    path = Path(os.path.expanduser(python))
    found = interpreter_in(path) if os.path.isdir(path) else shutil.which(str(path)) or shutil.which(f"python{python}")
    if not found and not os.path.isfile(path):
        raise UsageError(f"There is no Python interpreter at {python}.", "Give --python the path of one.")
    return Path(os.path.abspath(found or path))


def active_interpreter() -> Path | None:
    """Return the environment that the user is in. None when all there is belongs to a tool."""
    for folder in filter(None, (os.environ.get("VIRTUAL_ENV"), _active_conda())):
        if not is_tool_environment(Path(folder)):
            return locate(folder)
    if not is_tool_environment(Path(sys.prefix)):
        return Path(sys.executable)
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in ("python", "python3"))
    return next((Path(path) for path in filter(None, found) if not is_tool_environment(Path(path).parent.parent)), None)


def _active_conda() -> str | None:
    """conda activates its base in every shell, which says less about what the user means than the venv we run from."""
    in_own_venv = sys.prefix != sys.base_prefix and not is_tool_environment(Path(sys.prefix))
    return None if os.environ.get("CONDA_DEFAULT_ENV") == "base" and in_own_venv else os.environ.get("CONDA_PREFIX")


def inspect_interpreter(executable: Path) -> Environment:
    """Ask an interpreter about itself. Raises UsageError unless it is a working CPython."""
    if executable == Path(sys.executable):
        from pip_gpu.payloads.interpreter_probe import describe

        facts = describe()
    else:
        facts = _probe(executable)
    if facts["implementation"] != "CPython":
        raise UsageError(f"{executable} is {facts['implementation']}; GPU wheels are built for CPython only.")
    machine = facts["machine"].lower()
    glibc = re.match(r"[0-9]+\.[0-9]+", facts["glibc"])
    libraries = tuple({os.path.realpath(facts[key]): Path(facts[key]) for key in ("platlib", "purelib")}.values())
    return Environment(
        executable=executable,
        python=Python(tuple(facts["version"]), facts["abi_flags"]),
        platform=f"{_SYSTEMS.get(facts['system'], facts['system'])}-{_MACHINES.get(machine, machine)}",
        glibc=numbers(glibc[0]) if glibc else (),
        prefix=Path(facts["prefix"]),
        is_virtual=facts["virtual"],
        externally_managed=facts["managed"] and not facts["virtual"],
        libraries=libraries,
        scripts=Path(facts["scripts"]),
        data=Path(facts["data"]),
        headers=Path(facts["headers"]),
        site=tuple(dict.fromkeys([*libraries, *map(Path, facts["site"])])),
        bundled_wheels=tuple(map(Path, facts["bundled_wheels"])),
        user_folders=tuple(map(Path, facts["user_folders"])),
    )


def _probe(executable: Path) -> dict[str, Any]:
    result = run([executable, "-B", "-E", os.path.join(payloads.FOLDER, "interpreter_probe.py")], _PROBE_SECONDS)
    try:
        facts = {key: _from_bytes(value) for key, value in json.loads(result.stdout.splitlines()[-1]).items()}
        return {"implementation": facts["implementation"], **facts}
    except (IndexError, ValueError, KeyError, AttributeError):
        said = result.stderr.strip().rpartition("\n")[2][:200] or f"it {result.ending()} and gave no answer"
        raise UsageError(f"{executable} is not a working Python interpreter: {said}.") from None


def _from_bytes(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_from_bytes, value))
    return os.fsdecode(value.encode("latin-1")) if isinstance(value, str) else value
