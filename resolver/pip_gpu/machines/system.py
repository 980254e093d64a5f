"""A machine's files, variables and programs, as detection and the checks see them."""

from __future__ import annotations

import glob
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, Protocol

from pip_gpu import payloads
from pip_gpu.payloads.node_agent import QUERIES
from pip_gpu.process import Child, Result

_LDCONFIG_SECONDS = 5


class File(NamedTuple):
    """What a path leads to."""

    real_path: str
    size: int


class Program(Protocol):
    """One that has been started."""

    def wait(self, timeout: float) -> Result:
        """Wait for its end, and kill it after `timeout` seconds."""

    def kill(self) -> None:
        """End it, if it still runs."""


class System:
    """The machine that we run on. A cluster's `Node` answers the same questions about another."""

    def __init__(self) -> None:
        self.environ: Mapping[str, str] = os.environ
        self.is_windows = os.name == "nt"
        self.parallel_tests = max(2, os.cpu_count() or 1)

    def _ask(self, query: str, *arguments: object) -> Any:
        return QUERIES[query](*arguments)

    def read(self, path: str | PurePath) -> str:
        """Return a system file's text; empty if it is missing or closed to us."""
        return str(self._ask("read", str(path)))

    def read_all(self, pattern: str) -> dict[str, str]:
        """Return the text of every file that matches, by its path."""
        return dict(self._ask("read_all", pattern))

    def find(self, folder: str | PurePath, pattern: str) -> list[str]:
        """Return the paths in a folder that match."""
        return list(self._ask("find", f"{glob.escape(str(folder))}/{pattern}"))

    def which(self, program: str, path: str | None = None) -> str | None:
        """Tell where a program is, on `path` or else on PATH."""
        found: str | None = self._ask("which", program, path)
        return found

    def file(self, path: str | PurePath) -> File | None:
        """Look a path up; None if there is no such file or folder."""
        found = self._ask("stat", str(path))
        return File(*found) if found else None

    def start(self, command: Sequence[str], env: Mapping[str, str] | None = None, stdin: str = "") -> Program:
        """Start a program, which the same thread must wait for."""
        return Child(command, env, stdin)

    def run(self, command: Sequence[str], timeout: float) -> Result:
        """Run a program to its end."""
        return self.start(command).wait(timeout)

    def probe_driver(self, library: str, timeout: float) -> Result:
        """Ask `nvml` or `libcuda`, in a process of its own."""
        probe = os.path.join(payloads.FOLDER, "driver_probe.py")
        return self.run([sys.executable, "-ISB", probe, library, payloads.pynvml_file()], timeout)

    def scratch_folder(self) -> AbstractContextManager[PurePath]:
        """Return an empty folder, which is removed afterwards."""
        from pip_gpu.scratch import scratch_folder

        return scratch_folder()

    def payload_folder(self) -> str:
        """Tell where the smoke tests' programs are."""
        return payloads.FOLDER

    @cached_property
    def registered_libraries(self) -> str:
        """The list of those that the system's loader knows."""
        return self.run(["/sbin/ldconfig", "-p"], _LDCONFIG_SECONDS).stdout
