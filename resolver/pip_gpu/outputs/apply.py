"""Making an environment what a lock says: first prepare everything, then apply it as one transaction."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pip_gpu.building.source import Builder
from pip_gpu.environment.distributions import distributions_in
from pip_gpu.environment.packages import PreparedPackage, from_trial_install, from_wheel, same_content
from pip_gpu.environment.state import InstalledState
from pip_gpu.environment.transaction import check_room, transaction
from pip_gpu.files import cache_folder, human_size
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.listings import Index
from pip_gpu.inputs.request import Request
from pip_gpu.outputs.changes import Changes
from pip_gpu.outputs.installers import Installer
from pip_gpu.reporter import Reporter


class Preparation:
    """Everything that can fail before the first change: downloads, their hashes, and builds."""

    def __init__(self, changes: Changes, index: Index, scratch: Path, reporter: Reporter) -> None:
        """Asks the sources for the sizes of the files, and fetches nothing yet."""
        self._changes, self._scratch, self._reporter = changes, scratch, reporter
        self._cache = (None if index.sources.no_cache else cache_folder("wheels")) or scratch
        self._downloads = Downloads(index.http, self._cache, scratch)
        with reporter.step("Finding the files"):
            self._files = self._downloads.sized([one.files[0] for one in changes.install if not one.direct])
        self.download_size = sum(file.size or 0 for file in self._files if not self._downloads.is_here(file))

    def prepare(self, request: Request, state: InstalledState, builder: Builder) -> list[PreparedPackage]:
        """The packages to install. A URL or a folder whose build is what is installed already is left out."""
        self._fetch(request)
        with self._reporter.step("Preparing the packages"):
            paths = [self._downloads.path(file) for file in self._files]
            wheels = [path if path.suffix == ".whl" else builder.build_archive(path) for path in paths]
            wheels += [helper.write(self._scratch) for helper in self._changes.helpers]
            return [*map(from_wheel, wheels), *self._changed_direct(state, builder)]

    def _fetch(self, request: Request) -> None:
        size = self.download_size
        check_room(self._cache, size, "the downloads")
        if size:
            self._reporter.note(f"Downloading {human_size(size)}")
        hashes = {file.project: request.hashes_for(file.project, file.version) for file in self._files}
        with self._reporter.step("Fetching the files" if size else "Checking the files", size or None) as advance:
            self._downloads.fetch_all(self._files, hashes, advance)

    def _changed_direct(self, state: InstalledState, builder: Builder) -> Iterator[PreparedPackage]:
        for line in (package.direct for package in self._changes.install if package.direct):
            built = builder.build_direct(line)
            present = state.distributions.get(built.name)
            if not present or not same_content(present, built):
                yield from_trial_install(built, line)


@contextmanager
def applied(
    incoming: Sequence[PreparedPackage],
    remove: Collection[str],
    installer: Installer,
    builder: Builder,
    reporter: Reporter,
    stack: Collection[str],
    keep_failed: bool = False,
) -> Iterator[None]:
    """Make the changes. If that or the block fails they are undone, except for a smoke test under `keep_failed`.

    `stack` names the GPU packages among them.
    """
    if not incoming and not remove:
        yield
        return
    environment, leaving = installer.environment, {*remove, *(package.name for package in incoming)}
    # Not from the installed state, which has one version of each name: a damaged environment may hold two.
    outgoing = [dist for folder in environment.libraries for dist in distributions_in(folder) if dist.name in leaving]
    with transaction(environment, outgoing, incoming, reporter, stack, keep_failed) as journal:
        with reporter.step(f"Installing {len(incoming)} package{'' if len(incoming) == 1 else 's'}"), journal.writing():
            if remove:
                installer.uninstall(list(remove))
            _install(incoming, {dist.name for dist in outgoing}, installer, builder)
        yield


def _install(incoming: Sequence[PreparedPackage], again: set[str], installer: Installer, builder: Builder) -> None:
    if wheels := [package for package in incoming if package.wheel]:
        installer.install_wheels(wheels, again)
    for package in incoming:
        if package.direct:
            installer.install_direct(package.direct, package.name, builder)
