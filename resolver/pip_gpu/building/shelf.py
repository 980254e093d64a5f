"""The cache of builds. Each entry is a folder that is named after a job's key and the inputs that its build read."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pip_gpu.building.inputs import Inputs
from pip_gpu.caches import read_entry, write_entry

_INPUTS = "inputs.json"


class Shelf:
    """The entries in one folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def current(self, key: str) -> Iterator[Path]:
        """List the entries for a key whose inputs are all as they were."""
        for entry in sorted(self._folder.glob(f"{key}-*")) if key else ():
            inputs = read_entry(entry / _INPUTS, Inputs.decode)
            if inputs and inputs.are_unchanged():
                yield entry

    def new_entry(self, key: str, inputs: Inputs | None) -> Path | None:
        """Make the folder for a result, unless it could not be told later whether that is still right."""
        if not key or not inputs:
            return None
        entry = self._folder / f"{key}-{inputs.digest}"
        entry.mkdir(exist_ok=True)
        write_entry(entry / _INPUTS, inputs)
        return entry
