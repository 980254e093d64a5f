"""What pip-gpu asks of a machine.

On this machine its functions are called. On a node it runs as a program: it is sent over standard input, answers one
line of JSON with another, and ends, with all that it started, when its input does. A node may have only Python 3.6.
"""

import glob
import json
import os
import select
import shutil
import signal
import sys
import threading
import time

MYPY = False
if MYPY:
    from typing import IO, Any, Callable, Dict, List, Optional, Set, Tuple

KEPT_OUTPUT = 4 << 20  # bytes, from the end of each stream
AFTER_A_KILL = 2  # seconds; a process that is stuck inside a hung driver is then left behind


def read(path):
    # type: (str) -> str
    """Empty if the file is missing or closed to us."""
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read().strip()
    except OSError:
        return ""


def find(pattern):
    # type: (str) -> List[str]
    """List the paths that match, in order."""
    return sorted(glob.glob(pattern))


def read_all(pattern):
    # type: (str) -> Dict[str, str]
    """Read the text of each file that matches."""
    return {path: read(path) for path in find(pattern)}


def which(program, path):
    # type: (str, Optional[str]) -> Optional[str]
    """Tell where a program is, on `path` or else on PATH."""
    return shutil.which(program, path=path)


def stat(path):
    # type: (str) -> Optional[Tuple[str, int]]
    """Return the path behind any symbolic links, and the size. None if there is no such file."""
    try:
        return os.path.realpath(path), os.stat(path).st_size
    except (OSError, ValueError):
        return None


QUERIES = {query.__name__: query for query in (read, find, read_all, which, stat)}  # type: Dict[str, Any]


def greeting():
    # type: () -> Dict[str, Any]
    """Return what a node says first."""
    try:
        libc = os.confstr("CS_GNU_LIBC_VERSION") or ""
    except (OSError, ValueError):
        libc = ""
    return {
        "platform": "%s-%s" % (sys.platform, os.uname().machine),
        "glibc": libc.partition("glibc ")[2],
        "processors": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1,
        "environ": dict(os.environ),
    }


def in_background(function, *arguments):
    # type: (Callable[..., object], Any) -> threading.Thread
    """Call a function in a thread that does not keep the program alive."""
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def keep_end(stream, kept):
    # type: (IO[bytes], bytearray) -> None
    """Read a stream until it closes."""
    for chunk in iter(lambda: os.read(stream.fileno(), 1 << 16), b""):
        kept += chunk
        del kept[:-KEPT_OUTPUT]


def feed(stream, text):
    # type: (IO[bytes], str) -> None
    """Write a program's whole input, unless it stops reading."""
    try:
        with stream:
            stream.write(text.encode("utf-8"))
    except OSError:
        pass


def kill_group(leader):
    # type: (int) -> None
    """End a program and what it started."""
    try:
        os.killpg(leader, signal.SIGKILL)
    except OSError:
        pass


def become_script(source, argument, output):
    # type: (str, str, int) -> None
    """In a forked process: let go of the connection, run the code, and exit."""
    try:
        os.setsid()
        for descriptor in (0, 1, 2):
            os.dup2(output, descriptor)
        sys.argv = ["-", argument]
        exec(source, {"__name__": "__main__"})
        sys.stdout.flush()
        os._exit(0)
    finally:
        os._exit(1)


class Agent:
    """Answers requests. Each answer starts with `marker`, which tells it from a login's banners."""

    def __init__(self, marker):
        # type: (str) -> None
        self.marker = marker
        self.printing = threading.Lock()
        self.starting = threading.Lock()  # held for good once the agent is ending
        self.running = set()  # type: Set[int]
        self.folders = []  # type: List[str]
        self.operations = dict(QUERIES, run=self.run, run_script=self.run_script, make_folder=self.make_folder)

    def run(self, command, timeout, env, stdin):
        # type: (List[str], float, Optional[Dict[str, str]], str) -> Tuple[Optional[int], str, str]
        """Return the exit status, which is None after a time-out, and what the program printed."""
        import subprocess

        pipe = subprocess.PIPE
        with self.starting:
            try:
                child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=env, start_new_session=True)
            except OSError as error:
                return 127, "", str(error.strerror)
            self.running.add(child.pid)
        out, err = bytearray(), bytearray()
        in_background(feed, child.stdin, stdin)
        readers = [in_background(keep_end, child.stdout, out), in_background(keep_end, child.stderr, err)]
        try:
            status = child.wait(timeout)  # type: Optional[int]
        except subprocess.TimeoutExpired:
            status = None
        kill_group(child.pid)
        self.running.discard(child.pid)
        for reader in readers:
            reader.join(AFTER_A_KILL)
        return status, out.decode("utf-8", "replace"), err.decode("utf-8", "replace")

    def run_script(self, source, argument, timeout):
        # type: (str, str, float) -> Tuple[Optional[int], str, str]
        """As `run`, for Python code. A copy of this process runs it, which is far cheaper than a new Python."""
        reading, writing = os.pipe()
        child = os.fork()
        if not child:
            become_script(source, argument, writing)
        os.close(writing)
        self.running.add(child)
        printed, deadline = bytearray(), time.monotonic() + timeout
        status = None  # type: Optional[int]
        while status is None and select.select([reading], [], [], max(0, deadline - time.monotonic()))[0]:
            chunk = os.read(reading, 1 << 16)
            printed += chunk
            if not chunk:
                ending = os.waitpid(child, 0)[1]
                status = os.WEXITSTATUS(ending) if os.WIFEXITED(ending) else -os.WTERMSIG(ending)
        os.close(reading)
        kill_group(child)
        self.running.discard(child)
        return status, printed.decode("utf-8", "replace"), ""

    def make_folder(self, files):
        # type: (Dict[str, str]) -> str
        """Make a folder with these files, which lasts as long as the agent."""
        import tempfile

        with self.starting:
            folder = tempfile.mkdtemp(prefix="pip-gpu-")
            self.folders.append(folder)
            for name, text in files.items():
                with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                    file.write(text)
        return folder

    def answer(self, number, operation, arguments):
        # type: (int, Callable[..., object], List[Any]) -> None
        """Carry out one request, and print its result or why there is none."""
        try:
            reply = {"number": number, "result": operation(*arguments)}
        except Exception as error:
            reply = {"number": number, "error": str(error)}
        with self.printing:
            sys.stdout.write("\n" + self.marker + json.dumps(reply) + "\n")
            sys.stdout.flush()

    def serve(self):
        # type: () -> None
        """Until the input ends, or a scheduler or a dropped connection says so."""
        for ending in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(ending, signal.default_int_handler)
        try:
            self.answer(0, greeting, [])
            for line in sys.stdin:
                number, name, arguments = json.loads(line)
                if name == "run":  # only these come several at a time
                    in_background(self.answer, number, self.run, arguments)
                else:
                    self.answer(number, self.operations[name], arguments)
        finally:
            self.leave()

    def leave(self):
        # type: () -> None
        """Leave nothing behind."""
        for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(ending, signal.SIG_IGN)
        self.starting.acquire()
        for leader in list(self.running):
            kill_group(leader)
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)


if __name__ == "__main__":
    Agent(input()).serve()
