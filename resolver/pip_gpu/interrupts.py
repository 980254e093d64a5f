"""Moments at which Ctrl-C and SIGTERM must not stop us."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _signals() -> tuple[signal.Signals, ...]:
    """Only the main thread is ever interrupted."""
    return (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()


def ignore_interrupts() -> None:
    """Ignore them until the enclosing `handlers_restored` block ends, or else until the program does."""
    for number in _signals():
        signal.signal(number, signal.SIG_IGN)


@contextmanager
def handlers_restored() -> Iterator[None]:
    """After the block, interrupts are handled as they were before it."""
    before = {number: signal.getsignal(number) for number in _signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            if handler is not None:  # it was not set from Python
                signal.signal(number, handler)
