"""Locks that have something to compile: what a package's code says, and what must be rebuilt, each take another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.workshop import Workshop
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError, NoFitError, PipGpuError
from pip_gpu.locking.model import Lock
from pip_gpu.locking.rebuilds import leaving_stale, stale_builds, with_reasons, with_rebuilds
from pip_gpu.locking.source_rows import SourceRows
from pip_gpu.selection.model import SelectionInput

_MAX_LOCKS = 5  # for one request. Each further one follows from what some package's code has said


class SourceLocks:
    """Locks again until the lock has the true metadata of every source in it."""

    def __init__(
        self, lock_once: Callable[[SelectionInput], Lock], rows: SourceRows, workshop: Workshop, state: InstalledState
    ) -> None:
        self._lock_once, self._rows, self._workshop, self._state = lock_once, rows, workshop, state
        self._asked: set[tuple[object, str]] = set()  # each package whose code has run, with the torch that it had

    def lock(self, given: SelectionInput) -> Lock:
        """What pip-gpu built against a torch that goes is built again, where that can be done."""
        lock = self._with_true_metadata(given)
        rebuilt: list[Distribution] = []
        obstacles = {}
        for dist in stale_builds(lock, self._state):
            if dist.name in given.request.accepted:
                continue
            try:
                attempt = self._with_true_metadata(with_rebuilds(given, [*rebuilt, dist]))
                self._workshop.warnings(attempt.jobs)
            except PipGpuError as error:
                obstacles[dist.name] = error.message
            else:
                lock, rebuilt = attempt, [*rebuilt, dist]
        return leaving_stale(with_reasons(lock, rebuilt), stale_builds(lock, self._state), obstacles)

    def _with_true_metadata(self, given: SelectionInput) -> Lock:
        for _ in range(_MAX_LOCKS):
            try:
                lock = self._lock_once(given)
            except (NoFitError, InstallerError):
                if not self._learn_apart(given):
                    raise
                continue
            direct = (package.direct for package in lock.packages if package.direct)
            unplanned = [line for line in direct if line not in [job.build.line for job in lock.jobs]]
            if not self._rows.add_found(unplanned, given) and not self._learn(lock, given):
                return lock
        raise InstallerError("The build scripts of the source packages ask for another torch each time that they run.")

    def _learn_apart(self, given: SelectionInput) -> bool:
        """The request may have failed only because a name or a version was made up. Lock those sources with less."""
        request, matrix = given.request, given.matrix
        unread = [line for line in request.lines if self._rows.is_unread(line, given)]
        lines = (*unread, *(line for line in request.lines if matrix.is_framework(line.name) and line not in unread))
        constraints = tuple(line for line in request.constraints if matrix.is_framework(line.name))
        if not unread or (len(lines), constraints) == (len(request.lines), request.constraints):
            return False
        apart = replace(given, request=replace(request, lines=lines, constraints=constraints))
        return self._learn(self._lock_once(apart), apart)

    def _learn(self, lock: Lock, given: SelectionInput) -> bool:
        """Ask each source whose files do not state its metadata. True if any says otherwise than its row."""
        jobs = [job for job in lock.jobs if self._must_ask(job, given)]
        self._asked |= {(job.package, job.build.torch) for job in jobs}
        if jobs and not self._workshop.environment.serves(given.target):
            packages = [job.package for job in jobs]
            jobs = [job for job in self._lock_once(self._for_this_python(given, jobs)).jobs if job.package in packages]
        changed = [self._rows.learn(job.package, self._workshop.metadata(job)) for job in jobs]
        return any(changed)

    def _must_ask(self, job: BuildJob, given: SelectionInput) -> bool:
        """The PKG-INFO of a package that the matrix knows can be trusted, whatever its format."""
        build = job.build
        if not build.recipe.is_read or job.package.declared.is_final or (job.package, build.torch) in self._asked:
            return False
        owner = given.matrix.owner(build.name)
        return bool(build.line.url or not owner or not owner.is_known or not job.package.declared.name)

    def _for_this_python(self, given: SelectionInput, jobs: list[BuildJob]) -> SelectionInput:
        """Code can run only here, so for a target with another Python it gets a torch that this one can import."""
        here, request = self._workshop.environment, given.request
        target = replace(given.target, platform=here.platform, python=here.python, glibc=here.glibc or None)
        lines = (
            *(job.build.line for job in jobs),
            *(line for line in request.lines if line.name == "torch" and not line.url),
        )
        if here.platform.startswith("macos"):
            target, request = target.without_gpus(), replace(request, backend="cpu")
        return replace(given, target=target, request=replace(request, lines=lines))
