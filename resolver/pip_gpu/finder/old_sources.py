"""Old source packages, whose build scripts may import what today's setuptools no longer has."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import date
from typing import TYPE_CHECKING

from pip_gpu.finder.findings import Finding
from pip_gpu.index.listings import File
from pip_gpu.selection.model import SelectionInput

if TYPE_CHECKING:
    from pip_gpu.resolve.known import Known

_WITH_PKG_RESOURCES = "setuptools<81"
_PKG_RESOURCES_WENT = date(2026, 2, 6)


class OldBuildTools:
    """Some source has to be built that is from when setuptools had pkg_resources. A finding."""

    def added_to(self, known: Known) -> Known:
        """Hold every build environment to that."""
        return known.with_inputs(build_constraints=(_WITH_PKG_RESOURCES,))


def old_build_tools(days: Iterable[date | None], inputs: SelectionInput) -> list[Finding]:
    """Ask for them, if any of the days of some sources calls for that."""
    is_needed = not inputs.build_constraints and any(day and day < _PKG_RESOURCES_WENT for day in days)
    return [OldBuildTools()] if is_needed else []


def day_of_source(file: File | None) -> date | None:
    """Return the day on which a source archive was uploaded; None for a wheel."""
    return file.uploaded if file and not file.tags else None
