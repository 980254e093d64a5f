"""A connection to a node, through a program that joins our pipes to its Python: ssh or srun."""

from __future__ import annotations

import itertools
import json
import os
import subprocess
import threading
from collections import deque
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, TimeoutError
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import PurePath, PurePosixPath
from queue import SimpleQueue
from typing import IO, Any, NamedTuple

from pip_gpu import payloads
from pip_gpu.machines.system import Program, System
from pip_gpu.payloads.node_agent import in_background
from pip_gpu.process import Result
from pip_gpu.shell import printable

# It runs the first line of its input, which is the agent. Every shell passes these words on unchanged.
BOOTSTRAP = ("python3", "-ISB", "-c", "exec(eval(input()))")
_LONGEST_ANSWER = 64 << 20
_KEPT_LINES, _LONGEST_LINE = 20, 400  # of what the program and the login print besides
_TO_CLOSE = 3  # seconds


class NodeLost(Exception):
    """A node gave no answer. `ending` tells how the connection ended, with no status if it is merely slow."""

    def __init__(self, ending: Result) -> None:
        super().__init__(ending.stderr)
        self.ending = ending


class Greeting(NamedTuple):
    """What a node tells without being asked."""

    platform: str  # as in linux-x86_64
    glibc: str  # empty with another C library
    processors: int
    environ: dict[str, str]


class Node(System):
    """Another machine, on which payloads/node_agent.py answers. Any question may raise NodeLost."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], patience: float) -> None:
        """`patience` is the seconds that an answer may take, on top of the work that it asks for."""
        super().__init__()
        self.is_windows = False
        self._patience = patience
        self._marker = os.urandom(8).hex()
        self._numbers = itertools.count(1)
        self._answers: dict[int, Future[Any]] = {0: Future()}
        self._outgoing: SimpleQueue[str] = SimpleQueue()
        self._said: deque[str] = deque(maxlen=_KEPT_LINES)
        self._ending: Result | None = None
        self._has_answered = False
        self._lock = threading.Lock()
        pipe = subprocess.PIPE
        # In a session of its own it has no terminal to prompt on, and Ctrl-C reaches only us.
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
        self._outgoing.put(f"{payloads.source_of('node_agent')!a}\n{self._marker}\n")
        self._stderr_reader = in_background(self._read_remarks, self._process.stderr)
        in_background(self._write_requests, self._process.stdin)
        in_background(self._read_answers, self._process.stdout)

    def greet(self, timeout: float) -> Greeting:
        """Wait until the agent runs: for a login, or for a job to leave the queue."""
        greeting = Greeting(**self._wait(self._answers[0], timeout))
        self._has_answered = True
        self.environ, self.parallel_tests = greeting.environ, greeting.processors
        return greeting

    def abandon(self) -> None:
        """Make every question fail at once, also those that other threads are waiting on."""
        self._give_up(Result(1, "", "interrupted"))

    def close(self) -> bool:
        """End the agent, or stop waiting for it. False if the program had to be ended by a signal."""
        self._outgoing.put("")
        if self._ends_within(_TO_CLOSE if self._has_answered else 0):
            return True
        self._process.terminate()
        if not self._ends_within(_TO_CLOSE):
            self._process.kill()
        return False

    def _ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        return self._process.returncode is not None

    def _ask(self, query: str, *arguments: object) -> Any:
        return self._call(query, arguments, 0)

    def _call(self, operation: str, arguments: Sequence[object], seconds: float) -> Any:
        answer: Future[Any] = Future()
        with self._lock:
            if self._ending:
                raise NodeLost(self._ending)
            number = next(self._numbers)
            self._answers[number] = answer
        self._outgoing.put(json.dumps([number, operation, arguments]) + "\n")
        return self._wait(answer, seconds + self._patience)

    def _wait(self, answer: Future[Any], timeout: float) -> Any:
        try:
            return answer.result(timeout)
        except TimeoutError:
            raise NodeLost(Result(None, "", "\n".join(self._said))) from None

    def _write_requests(self, stdin: IO[bytes]) -> None:
        with suppress(OSError), stdin:
            for text in iter(self._outgoing.get, ""):
                stdin.write(text.encode("ascii"))
                stdin.flush()

    def _read_remarks(self, stderr: IO[bytes]) -> None:
        with stderr:
            for line in iter(lambda: stderr.readline(_LONGEST_LINE), b""):
                if remark := printable(line.decode("utf-8", "replace")):
                    self._said.append(remark)

    def _read_answers(self, stdout: IO[bytes]) -> None:
        """Read the agent's answers. A line without the marker is a banner, or the chatter of a login script."""
        with stdout:
            for line in iter(lambda: stdout.readline(_LONGEST_ANSWER), b""):
                if answer := line.partition(self._marker.encode())[2]:
                    self._deliver(answer)
        status = self._process.wait()
        self._stderr_reader.join(_TO_CLOSE)
        self._give_up(Result(status, "", "\n".join(self._said)))

    def _deliver(self, answer: bytes) -> None:
        try:
            reply = json.loads(answer)
            if "error" in reply:
                self._give_up(Result(1, "", printable(reply["error"])))
            with self._lock:
                if not self._ending:
                    self._answers[reply["number"]].set_result(reply["result"])
        except (ValueError, KeyError, TypeError):
            self._give_up(Result(1, "", "another program's output got into its answer"))

    def _give_up(self, ending: Result) -> None:
        with self._lock:
            self._ending = self._ending or ending
            for answer in self._answers.values():
                if not answer.done():
                    answer.set_exception(NodeLost(self._ending))

    def start(self, command: Sequence[str], env: Mapping[str, str] | None = None, stdin: str = "") -> Program:
        """Prepare a program on the node. It starts when it is waited for."""
        return _RemoteProgram(self, command, env, stdin)

    def probe_driver(self, library: str, timeout: float) -> Result:
        """Send the probe's text over, with nvidia-ml-py's where it takes that."""
        script = (payloads.pynvml_as_code() if library == "nvml" else "") + payloads.source_of("driver_probe")
        return Result(*self._call("run_script", [script, library, timeout], timeout))

    def scratch_folder(self) -> AbstractContextManager[PurePath]:
        """Make a folder on the node, which the agent removes as it ends."""
        return nullcontext(PurePosixPath(self._ask("make_folder", {})))

    def payload_folder(self) -> str:
        """They are sent over, since pip-gpu itself need not be on a shared file system."""
        return str(self._ask("make_folder", {f"{name}.py": payloads.source_of(name) for name in payloads.names()}))


class _RemoteProgram(NamedTuple):
    node: Node
    command: Sequence[str]
    env: Mapping[str, str] | None
    stdin: str

    def wait(self, timeout: float) -> Result:
        return Result(*self.node._call("run", [self.command, timeout, self.env, self.stdin], timeout))

    def kill(self) -> None:
        """Closing the node ends all of its programs."""
