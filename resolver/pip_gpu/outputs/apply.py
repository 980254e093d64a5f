"""Making an environment what a lock says: first prepare everything, then apply it as one transaction."""

from __future__ import annotations

import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.source import Builder
from pip_gpu.building.workshop import Workshop
from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.packages import PreparedPackage, from_trial_install, from_wheel, same_content
from pip_gpu.environment.state import InstalledState
from pip_gpu.environment.transaction import transaction
from pip_gpu.errors import VerificationError
from pip_gpu.fetching.staging import Staging, move_in
from pip_gpu.fetching.supply import Supply
from pip_gpu.index.listings import Index
from pip_gpu.inputs.request import Request
from pip_gpu.outputs.changes import Changes
from pip_gpu.outputs.installers import Installer
from pip_gpu.outputs.recording import Recorder
from pip_gpu.reporter import Reporter


class Preparation:
    """Everything that can fail before the first change: downloads, their hashes, and builds."""

    def __init__(
        self,
        changes: Changes,
        jobs: Sequence[BuildJob],
        request: Request,
        index: Index,
        staging: Staging | None,
        scratch: Path,
        reporter: Reporter,
    ) -> None:
        """Asks the sources for the sizes of the files, and fetches nothing yet. `jobs` give some of the packages."""
        self._changes, self._jobs, self._request = changes, jobs, request
        self._scratch, self._reporter = scratch, reporter
        compiled = {job.build.name for job in jobs}
        self._others = [package for package in changes.install if package.name not in compiled]
        files = [package.files[0] for package in self._others if not package.direct]
        hashes = {file.project: request.hashes_for(file.project, file.version) for file in files}
        self._supply = Supply(files, hashes, index, staging, scratch, reporter)
        self.download_size = self._supply.download_size

    def prepare(self, state: InstalledState, builder: Builder, workshop: Workshop) -> list[PreparedPackage]:
        """The packages to install. A URL or a folder whose build is what is installed already is left out."""
        staged, paths = self._supply.obtain(distrust=state.is_distrusted)
        wheels = list(map(workshop.wheel, self._jobs))
        with self._reporter.step("Preparing the packages"):
            for file, path in paths.items():
                lines = [line for line in self._request.lines if line.name == file.project]
                wheels.append(path if file.tags else builder.build_archive(path, lines))
            wheels += [helper.write(self._scratch) for helper in self._changes.helpers]
            return [*staged, *map(from_wheel, wheels), *self._changed_direct(state, builder)]

    def _changed_direct(self, state: InstalledState, builder: Builder) -> Iterator[PreparedPackage]:
        for line in (package.direct for package in self._others if package.direct):
            built = builder.build_direct(line)
            present = state.distributions.get(built.name)
            if not present or state.is_distrusted or not same_content(present, built):
                yield from_trial_install(built, line)


@contextmanager
def applied(
    incoming: Sequence[PreparedPackage],
    remove: Collection[str],
    installer: Installer,
    builder: Builder,
    recorder: Recorder,
    reporter: Reporter,
    stack: Collection[str],
    keep_failed: bool = False,
) -> Iterator[None]:
    """Make the changes. If that or the block fails they are undone, except for a smoke test under `keep_failed`.

    `stack` names the GPU packages among them.
    """
    environment, names = installer.environment, [package.name for package in incoming]
    if not incoming and not remove:
        yield
        recorder.after(names)
        return
    # Not from the installed state, which has one version of each name: a damaged environment may hold two.
    present = (dist for folder in environment.libraries for dist in distributions_in(folder))
    outgoing = [dist for dist in present if dist.name in (*remove, *names)]
    recorder.before(outgoing)
    doing, count = ("Installing", len(incoming)) if incoming else ("Removing", len(remove))
    try:
        with transaction(environment, outgoing, incoming, reporter, stack, keep_failed) as journal:
            with reporter.step(f"{doing} {count} package{'' if count == 1 else 's'}"), journal.writing():
                _change(incoming, remove, outgoing, installer, builder)
            yield
    except VerificationError:
        if keep_failed:
            recorder.after(names)
        raise
    recorder.after(names)


def _change(
    incoming: Sequence[PreparedPackage],
    remove: Collection[str],
    outgoing: Sequence[Distribution],
    installer: Installer,
    builder: Builder,
) -> None:
    """All removals come first, since packages share files."""
    again = set()
    for dist in outgoing:
        if dist.name not in remove and dist.info.suffix == ".dist-info" and not dist.record:
            shutil.rmtree(dist.info)  # no installer removes what lists no files; the new ones overwrite the old
        else:
            again.add(dist.name)
    staged = [package for package in incoming if package.staged is not None]
    if names := [*remove, *(package.name for package in staged if package.name in again)]:
        installer.uninstall(names)
    if wheels := [package for package in incoming if package.wheel]:
        is_repair = any((one.name, one.version) == (dist.name, dist.version) for one in wheels for dist in outgoing)
        installer.install_wheels(wheels, again, is_repair)
    move_in(staged, installer.environment)
    for package in incoming:
        if package.direct:
            installer.install_direct(package.direct, package.name, builder)
