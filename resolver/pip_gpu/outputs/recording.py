"""What is noted of each change, for `undo` and for later removals of unused libraries."""

from __future__ import annotations

import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from pip_gpu.building.helpers import is_helper
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.history import History, LastChange, Snapshot
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.requested import Requested
from pip_gpu.errors import UsageError
from pip_gpu.index.http import local_path
from pip_gpu.index.sources import Sources
from pip_gpu.reporter import Reporter

MAX_KEPT = 50_000_000  # bytes of a package that is kept as a wheel


class Recorder:
    """Call `before` while the outgoing packages are still there, and `after` once the change is kept."""

    def __init__(
        self, environment: Environment, sources: Sources, scratch: Path, reporter: Reporter, asked: Collection[str] = ()
    ) -> None:
        """`asked` are the names that count from now on as the user's own wish."""
        self._environment, self._sources, self._scratch, self._reporter = environment, sources, scratch, reporter
        self._history, self._requested, self._asked = History(environment), Requested(environment), asked
        self._change = LastChange([], [], [], [])
        self._wheels: list[Path] = []

    def before(self, outgoing: Sequence[Distribution]) -> None:
        """Note them, and keep a wheel of each that may be nowhere else."""
        snapshots = list({dist.name: Snapshot.of(dist) for dist in outgoing}.values())
        self._change = LastChange(snapshots, [], self._folders(), sorted(self._requested.among(outgoing)))
        for dist in filter(_is_worth_keeping, {dist.name: dist for dist in outgoing}.values()):
            from pip_gpu.building.repacking import repack

            with suppress(OSError):  # it is unreadable, and so no loss
                self._wheels.append(repack(dist, self._environment, Path(tempfile.mkdtemp(dir=self._scratch))))

    def _folders(self) -> list[str]:
        """A file in a folder is installed from there, and never enters the cache."""
        paths = filter(None, map(local_path, self._sources.find_links))
        folders = [str(path.expanduser().absolute()) for path in paths]
        with suppress(UsageError):
            folders += earlier.folders if (earlier := self._history.read()) else []
        return [folder for folder in dict.fromkeys(folders) if Path(folder).is_dir()]

    def after(self, incoming: Collection[str]) -> None:
        """Without any package coming or going, the last change stays the one to undo."""
        outgoing = {one.name for one in self._change.before}
        self._requested.update(self._asked, set(incoming) - outgoing, outgoing - set(incoming))
        try:
            if incoming or outgoing:
                self._history.write(self._change, incoming, self._wheels)
        except OSError as error:
            self._reporter.note(f"warning: This change cannot be undone, since its record was not written: {error}.")


def _is_worth_keeping(dist: Distribution) -> bool:
    is_from_no_index = dist.origin or dist.build_record or is_helper(dist.name)
    return bool(is_from_no_index) and dist.info.suffix == ".dist-info" and dist.size <= MAX_KEPT
