"""How the library tells its caller what it is doing. This one is silent; the command line has one that prints."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pip_gpu.selection.model import Plan


class Reporter:
    """Told of progress and of notes, and does nothing with them."""

    def note(self, text: str) -> None:
        """Something that the user should see."""

    def plan(self, plan: Plan) -> None:
        """Show the plan that an install is about to carry out."""

    def detail(self, text: str) -> None:
        """Something for -v."""

    def status(self, text: str) -> None:
        """Show how far the running step has got."""

    @contextmanager
    def step(self, text: str, size: int | None = None) -> Iterator[Callable[[int], None]]:
        """Work that may take a while. With `size`, the yielded function is told of each batch of bytes done."""
        yield lambda done: None
