"""Moments at which Ctrl-C, `kill` and a dropped connection must not stop us."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


def _signals() -> tuple[signal.Signals, ...]:
    """List the signals that ask us to stop. Only the main thread ever gets them."""
    if threading.current_thread() is not threading.main_thread():
        return ()
    return tuple(number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP"))


def interrupt_as_for_ctrl_c() -> None:
    """Turn each of them into KeyboardInterrupt. One that is ignored, as under nohup, stays so."""
    for number in _signals():
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt_once)


def _interrupt_once(number: int, frame: object) -> None:
    """Interrupt the work, only once.

    A dropped connection sends its signal twice, and the second must not stop the rollback.
    """
    signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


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
