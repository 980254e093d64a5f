"""The whole of an install: plan, resolve, fetch, change, verify, and keep or roll back."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from pip_gpu.building import helpers
from pip_gpu.checks.report import FailedChecks, Report
from pip_gpu.checks.verify import run_checks
from pip_gpu.environment import packages as parcels
from pip_gpu.environment.distributions import distributions_in, installed
from pip_gpu.environment.packages import PreparedPackage
from pip_gpu.environment.state import InstalledState
from pip_gpu.environment.transaction import check_room, transaction
from pip_gpu.environment.venvs import check_changeable, create_venv, held
from pip_gpu.errors import InstallerError, NoFitError, UsageError, redact
from pip_gpu.files import cache_folder, human_size
from pip_gpu.index.downloads import Downloads
from pip_gpu.index.listings import File
from pip_gpu.job import Job
from pip_gpu.locking.loop import Resolution, Resolver
from pip_gpu.outputs.changes import Changes, allowed_hashes, changes_for, settled_plan
from pip_gpu.outputs.installers import choose_installer
from pip_gpu.selection.model import Plan

MAX_BUILDS = 3  # tried in all, when the smoke test blames the build


class Change(NamedTuple):
    action: str  # install, replace, repair or remove
    name: str
    version: str | None
    old_version: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        versions = " -> ".join(dict.fromkeys(filter(None, (self.old_version, self.version))))
        return f"{self.action} {self.name} {versions}".strip() + (f" ({self.reason})" if self.reason else "")


@dataclass(frozen=True)
class Installation:
    plan: Plan
    python: Path  # the environment's interpreter
    changes: tuple[Change, ...] = ()
    download_size: int = 0
    verification: Report | None = None
    dry_run: bool = False

    def to_json(self) -> dict[str, Any]:
        return {
            **self.plan.to_json(),
            "ok": True,
            "dry_run": self.dry_run,
            "python": str(self.python),
            "changes": [change._asdict() for change in self.changes],
            "download_size": self.download_size,
            "verification": self.verification.to_json() if self.verification else None,
        }


def install(job: Job) -> Installation:
    request = job.written_request
    if not (request.lines or job.options.requirement):
        raise UsageError("Nothing to install.", "Name a package, as in `pip-gpu install cupy`, or use -r FILE.")
    try:
        with (
            held(job, create=not job.options.dry_run) as lock,
            tempfile.TemporaryDirectory(prefix="pip-gpu-") as scratch,
        ):
            check_changeable(job)
            return _Install(job, Path(scratch), lock).run()
    except BrokenPipeError:  # the reader of our output left, which is no failure of the installer
        raise
    except OSError as error:
        raise InstallerError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.") from None


class _Install:
    def __init__(self, job: Job, scratch: Path, lock: tuple[int, ...]) -> None:
        self._job, self._scratch, self._lock = job, scratch, lock
        self._reporter = job.reporter

    def run(self) -> Installation:
        job = self._job
        history = InstalledState(job, installed(job.environment))
        if plan := settled_plan(job, history):
            self._reporter.plan(plan)
            return Installation(
                plan, job.environment.executable, verification=self._verify(plan), dry_run=job.options.dry_run
            )
        if not job.environment.site and not job.options.dry_run:
            create_venv(job, self._scratch, self._lock)
            history = InstalledState(job, installed(job.environment))
        resolver = Resolver(job, history, self._scratch)
        resolution = resolver.resolve()
        notes: list[str] = []
        while True:
            try:
                return self._attempt(resolution, resolver, history, notes)
            except FailedChecks as failure:
                report = failure.report
                culprit = next((c for c in resolution.plan.choices if c.build.framework == report.culprit), None)
                if not culprit or job.options.keep_failed or len(notes) + 1 >= MAX_BUILDS:
                    raise
                notes.append(f"{culprit.build.label} failed its smoke test: {report.failures[0].summary}")
                resolver.exclude(culprit, "failed its smoke test")
                try:
                    resolution = resolver.resolve()
                except NoFitError:
                    raise failure from None
                self._reporter.note(f"{notes[-1]}\nTrying the next build ({len(notes) + 1} of at most {MAX_BUILDS}).")

    def _attempt(
        self, resolution: Resolution, resolver: Resolver, history: InstalledState, notes: list[str]
    ) -> Installation:
        job = self._job
        changes = changes_for(resolution, history)
        hashes = allowed_hashes(job, resolution.plan, changes.install)
        cache = None if job.sources.no_cache else cache_folder("wheels")
        downloads = Downloads(job.index.http, cache or self._scratch, self._scratch)
        with self._reporter.step("Finding the files"):
            indexed = [item for item in changes.install if not item.direct]
            choices = zip(indexed, resolver.files_of(indexed))
            files = downloads.sized([self._pick(found, hashes.get(item.name, ()), resolver) for item, found in choices])
            doubts = resolver.doubts_about(files)
        plan = replace(resolution.plan, warnings=(*resolution.plan.warnings, *notes, *changes.warnings, *doubts))
        size = sum(file.size or 0 for file in files if not downloads.is_here(file))
        self._reporter.plan(plan)
        if job.options.dry_run:
            versions = [(item.name or redact(str(item.direct)), item.version) for item in changes.install]
            versions += [(helpers.distribution(helper), Version(helpers.VERSION)) for helper in changes.helpers]
            return Installation(
                plan, job.environment.executable, _listed(versions, changes, history), size, dry_run=True
            )

        for name, reason in changes.remove.items():
            self._reporter.note(f"Will remove {history.installed[name]}: {reason}.")
        check_room(cache or self._scratch, size, "the downloads")
        if size:
            self._reporter.note(f"Downloading {human_size(size)}")
        with self._reporter.step("Fetching the files" if size else "Checking the files", size or None) as advance:
            downloads.fetch_all(files, hashes, advance)
        with self._reporter.step("Preparing the packages"):
            incoming = self._prepare([downloads.path(file) for file in files], changes, plan, history)
        report = self._change(incoming, changes, plan)
        listed = _listed([(parcel.name, parcel.version) for parcel in incoming], changes, history)
        return Installation(plan, job.environment.executable, listed, size, report)

    def _pick(self, files: list[File], hashes: Sequence[str], resolver: Resolver) -> File:
        no_binary = {":all:", files[0].project} & set(self._job.sources.no_binary)
        files = [file for file in files if not (no_binary and file.tags)] or files
        best = resolver.catalogue.best([file for file in files if f"sha256:{file.sha256}" in hashes] or files)
        return best or files[0]

    def _prepare(
        self, paths: list[Path], changes: Changes, plan: Plan, history: InstalledState
    ) -> list[PreparedPackage]:
        job, scratch, constraints = self._job, self._scratch, plan.build_constraints
        incoming = [
            parcels.from_wheel(path) if path.suffix == ".whl" else parcels.from_source(path, job, constraints, scratch)
            for path in (*paths, *(helpers.write_helper(helper, scratch) for helper in changes.helpers))
        ]
        for line in (item.direct for item in changes.install if item.direct):
            parcel, built = parcels.build_direct(line, job, constraints, scratch)
            if parcel.name not in history.installed or not parcels.same_content(history.installed[parcel.name], built):
                incoming.append(parcel)
        return incoming

    def _change(self, incoming: list[PreparedPackage], changes: Changes, plan: Plan) -> Report | None:
        job = self._job
        if not incoming and not changes.remove:
            return self._verify(plan)
        installer = choose_installer(job, self._scratch, self._lock)
        leaving = {*changes.remove, *(parcel.name for parcel in incoming)}
        # Not from the history, which has one version of each name: a damaged environment may hold two.
        outgoing = [d for folder in job.environment.libraries for d in distributions_in(folder) if d.name in leaving]
        with transaction(job.environment, outgoing, incoming, self._reporter, job.options.keep_failed):
            with self._reporter.step(f"Installing {len(incoming)} package{'s' * (len(incoming) != 1)}"):
                if changes.remove:
                    installer.uninstall(list(changes.remove))
                installer.install(incoming, {dist.name for dist in outgoing}, plan.build_constraints)
            return self._verify(plan)

    def _verify(self, plan: Plan) -> Report | None:
        job = self._job
        if job.options.no_verify or job.options.dry_run or not plan.choices:
            return None
        report = run_checks(job, [choice.build.framework for choice in plan.choices], cpu=plan.cpu)
        if not report.ok:
            raise FailedChecks(report, kept=job.options.keep_failed)
        return report


def _listed(versions: Sequence[tuple[str, object]], changes: Changes, history: InstalledState) -> tuple[Change, ...]:
    had = {name: str(dist.version) for name, dist in history.installed.items()}
    listed = [Change("remove", name, None, had[name], reason) for name, reason in changes.remove.items()]
    for name, version in sorted(versions, key=lambda pair: pair[0]):
        new = str(version) if version else None
        action = "install" if name not in had else "repair" if had[name] == new else "replace"
        listed.append(Change(action, name, new, had.get(name)))
    return tuple(listed)
