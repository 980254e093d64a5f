"""What the finder can tell the loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, Protocol

from pip_gpu.inputs.request import Request
from pip_gpu.matrix.framework import unknown_extension
from pip_gpu.matrix.rows import Row
from pip_gpu.model.reason import Reason
from pip_gpu.selection.model import InstalledBuild

if TYPE_CHECKING:
    from pip_gpu.resolve.known import Known


class Finding(Protocol):
    """One thing that a round of the loop has learned."""

    def added_to(self, known: Known) -> Known:
        """Return what is known with it."""


class NamedSources(NamedTuple):
    """The request, with a name and a version for each folder, archive or repository that has to be compiled."""

    request: Request

    def added_to(self, known: Known) -> Known:
        """Put it in the place of the request as it was written."""
        return replace(known.with_inputs(request=self.request), has_named_sources=True)


class NewExtension(NamedTuple):
    """A package is compiled against torch or CUDA, and so has a say in the choice."""

    name: str
    is_optional: bool
    present: InstalledBuild | None  # what is installed or pinned of it
    has_pure_wheel: bool = False

    def added_to(self, known: Known) -> Known:
        """Make room for its builds."""
        inputs = known.inputs
        if inputs.matrix.is_extension(self.name):
            return known
        matrix = inputs.matrix.with_extension(unknown_extension(self.name, self.is_optional, self.has_pure_wheel))
        installed = {**inputs.installed, self.name: self.present} if self.present else inputs.installed
        return known.with_inputs(matrix=matrix, installed=installed)


class NewBuild(NamedTuple):
    """What a wheel, its label or a source has shown of a build."""

    name: str
    row: Row

    def added_to(self, known: Known) -> Known:
        """Offer it to the selection."""
        return known.with_inputs(matrix=known.inputs.matrix.with_rows(self.name, self.row))


class RuledOut(NamedTuple):
    """Some builds cannot be had."""

    reasons: Sequence[Reason]

    def added_to(self, known: Known) -> Known:
        """Keep the selection from them."""
        return known.with_inputs(ruled_out=(*known.inputs.ruled_out, *self.reasons))


class NoCompilerWheels:
    """The sources lack NVIDIA's compiler, as a folder of wheels often does."""

    def added_to(self, known: Known) -> Known:
        """Leave only the compilers on this machine."""
        assert known.inputs.compilers
        return known.with_inputs(compilers=known.inputs.compilers._replace(wheels=False))
