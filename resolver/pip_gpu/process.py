"""The one place that runs other programs."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from pip_gpu import lifetime

_MAX_OUTPUT = 32 << 20
_WINDOWS_EXCEPTIONS = 0x80000000  # Windows reports a crash as an exit status from here on
_LOOK_AT_LOG = 0.5  # seconds
_KILL_WAIT = 2  # a process stuck inside a hung driver cannot be killed, so it is left behind


class Result(NamedTuple):
    """How a program ended, and what it printed."""

    returncode: int | None  # None when the time limit ran out
    stdout: str
    stderr: str

    @property
    def ok(self) -> bool:
        """Whether it exited with status 0."""
        return self.returncode == 0

    @property
    def crashed(self) -> bool:
        """Whether a signal or an unhandled exception of the system ended it."""
        return self.returncode is not None and not 0 <= self.returncode < _WINDOWS_EXCEPTIONS

    def ending(self) -> str:
        """Tell how the program ended, as the rest of a sentence."""
        if self.returncode is None:
            return "did not finish in time"
        if self.returncode < 0:
            return f"crashed ({signal.strsignal(-self.returncode)})"
        if self.crashed:
            return f"crashed (exception 0x{self.returncode:X})"
        return f"exited with status {self.returncode}"


class Child:
    """A running program, which the thread that starts it must wait for.

    Its output goes to files, so nothing that it leaves behind can block us.
    """

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        inherit: Sequence[int] = (),
    ) -> None:
        import tempfile

        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115 (closed in wait())
        self._process: subprocess.Popen[bytes] | None = None
        with tempfile.TemporaryFile() as source:
            source.write(stdin.encode("utf-8", "surrogateescape"))
            source.seek(0)
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=source,
                    stdout=self._out,
                    stderr=self._err,
                    env=env,
                    pass_fds=inherit if os.name == "posix" else (),
                    preexec_fn=lifetime.before_start(),
                )
                lifetime.after_start(self._process.pid)
            except (OSError, ValueError) as error:
                self._err.write(f"{getattr(error, 'strerror', None) or error}".encode())

    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the end. On a time-out or an interrupt, the program is killed first."""
        returncode: int | None = 127
        with self._out, self._err:
            if self._process:
                waiter = threading.Thread(target=self._process.wait, daemon=True)  # Popen's own time limit polls
                try:
                    waiter.start()
                    waiter.join(timeout)
                    returncode = self._process.returncode
                finally:
                    self.kill()
            return Result(returncode, _text(self._out), _text(self._err))

    def kill(self) -> None:
        """End the program, if it still runs."""
        if self._process and self._process.poll() is None:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_KILL_WAIT)


def _text(file: IO[bytes]) -> str:
    file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_OUTPUT))
    return file.read().decode("utf-8", "replace")


def run(
    command: Sequence[str | os.PathLike[str]],
    timeout: float | None = None,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
    inherit: Sequence[int] = (),
) -> Result:
    """Run a program to its end. One that cannot be started gives status 127 and the reason on stderr."""
    return Child(command, env, stdin, inherit).wait(timeout)


def run_logged(
    command: Sequence[str], cwd: str | None, env: Mapping[str, str], log: Path, on_output: Callable[[str], None]
) -> int:
    """Run a program that starts many others, and append all that they print to a log. An interrupt ends them all."""
    with open(log, "ab") as output, open(log, "rb") as reader:
        reader.seek(0, os.SEEK_END)
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=cwd,
            env=env,
            start_new_session=True,
            preexec_fn=lifetime.before_start(),
        )
        lifetime.after_start(process.pid)
        try:
            while process.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_LOOK_AT_LOG)
                on_output(reader.read().decode("utf-8", "replace"))
        except BaseException:
            lifetime.end_family(process.pid)
            process.wait()
            raise
    return process.returncode


def own_pip(python: str = sys.executable) -> list[str]:
    """Return the words that run our own pip in an interpreter.

    This is the script behind `pip --python`, without the parent process that would outlast a kill. `python -m pip`
    would let a pip.py in the current folder stand in for it.
    """
    from importlib.util import find_spec

    spec = find_spec("pip")
    if not spec or not spec.origin:
        return [python, "-m", "pip"]
    return [python, os.path.join(os.path.dirname(spec.origin), "__pip-runner__.py")]
