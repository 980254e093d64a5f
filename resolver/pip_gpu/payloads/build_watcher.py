"""Note which files, folders and variables a build's Python processes read.

A .pth file in the build environment starts it. Each note is a line of JSON in the log that a variable names.
"""

import json
import os
import pathlib
import sys

MYPY = False
if MYPY:
    from typing import Any, Iterator, Set, Tuple

LOG_VARIABLE = "PIP_GPU_BUILD_READS"
_noted = set()  # type: Set[Tuple[str, str]]


class _Listed(str):
    """A variable's name that came from going through all of them, as a build does to pass them on."""


def note(kind, text):
    # type: (str, str) -> None
    """Append a line, unless this process has written it before."""
    if (kind, text) not in _noted:
        _noted.add((kind, text))
        _log.write((json.dumps([kind, text]) + "\n").encode())


def note_path(kind, path, folder=""):
    # type: (str, Any, Any) -> None
    """Note a file or a folder, unless it is Python's own or is given by its descriptor."""
    if isinstance(path, (str, bytes, os.PathLike)):
        path = os.path.abspath(os.path.join(os.fsdecode(folder or ""), os.fsdecode(path)))
        if not path.startswith((sys.prefix + os.sep, os.path.dirname(os.__file__) + os.sep)):
            note(kind, path)


def on_event(event, arguments):
    # type: (str, Tuple[Any, ...]) -> None
    """Take one of Python's audit events."""
    try:
        if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL):
            note_path("written", arguments[0])
        elif event == "open" and not arguments[2] & os.O_WRONLY:
            note_path("file", arguments[0])
        elif event in ("os.listdir", "os.scandir"):
            note_path("folder", arguments[0])
        elif event == "subprocess.Popen":
            words = [arguments[1]] if isinstance(arguments[1], (str, bytes, os.PathLike)) else arguments[1]
            note("command", json.dumps([os.path.abspath(arguments[2] or ""), *map(os.fsdecode, words)]))
        elif event == "os.system":
            note("command", json.dumps([os.getcwd(), os.fsdecode(arguments[0])]))
    except (OSError, TypeError, ValueError):  # the call itself will complain
        pass


def watch_tests(owner, *names):
    # type: (Any, str) -> None
    """Wrap functions such as os.path.exists, for which Python has no audit event."""

    def watched(function):
        # type: (Any) -> Any
        def test(path, *arguments, **options):
            # type: (Any, Any, Any) -> Any
            note_path("tested", path)
            return function(path, *arguments, **options)

        return test

    for name in names:
        setattr(owner, name, watched(getattr(owner, name)))


class _WatchedVariables(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name):
        # type: (str) -> Any
        if isinstance(name, (str, bytes)) and not isinstance(name, _Listed):
            note("variable", os.fsdecode(name))
        return super().__getitem__(name)

    def __iter__(self):
        # type: () -> Iterator[str]
        return (_Listed(name) if isinstance(name, str) else name for name in super().__iter__())


if os.environ.get(LOG_VARIABLE) and hasattr(sys, "addaudithook") and __name__ == "_pip_gpu_build_watcher":
    _log = open(os.environ[LOG_VARIABLE], "ab", buffering=0)  # noqa: SIM115 (for as long as the process lives)
    os.environ.__class__ = getattr(os, "environb", os.environ).__class__ = _WatchedVariables
    watch_tests(os.path, "exists", "isfile", "isdir")
    watch_tests(pathlib.Path, "exists", "is_file", "is_dir")
    sys.addaudithook(on_event)  # type: ignore[attr-defined,unused-ignore]
    note("started", "")
