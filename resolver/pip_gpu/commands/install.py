"""`install`: lock, prepare, apply, verify; then keep it, or roll back and try the next build."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from pip_gpu.building.helpers import is_helper
from pip_gpu.building.workshop import Workshop
from pip_gpu.checks.extensions import installed_extensions
from pip_gpu.checks.features import lack_of_build_tools
from pip_gpu.checks.report import FailedChecks, Report, with_excuses
from pip_gpu.checks.verify import Subjects, subjects
from pip_gpu.commands.machines import find_environment, load_target
from pip_gpu.commands.refusals import check_changeable, check_serves, same_in_a_venv
from pip_gpu.commands.request import is_empty, request_for
from pip_gpu.commands.routing import routed
from pip_gpu.commands.sources import open_resolver, read_online, with_pip_constraints
from pip_gpu.commands.verify import Proof
from pip_gpu.environment.extensions import with_extension_rows
from pip_gpu.environment.interpreter import venv_python
from pip_gpu.environment.journal import FileChanges
from pip_gpu.environment.library_use import libraries_for
from pip_gpu.environment.requested import Requested
from pip_gpu.environment.staged import Staged
from pip_gpu.environment.state import InstalledState, read_installed_state
from pip_gpu.environment.transaction import transaction
from pip_gpu.environment.venvs import Access, creating_venv, exclusive_access, is_unfinished
from pip_gpu.errors import InstallerError, NoFitError, UsageError
from pip_gpu.fetching.fetcher import Fetcher
from pip_gpu.fetching.unpackers import uses_pip
from pip_gpu.fetching.wheels import LocalWheel
from pip_gpu.index.listings import Index
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request
from pip_gpu.interrupts import handlers_restored
from pip_gpu.locking.loop import Resolver
from pip_gpu.locking.model import Lock
from pip_gpu.locking.settled import settled_lock
from pip_gpu.locking.without_dependencies import holding_the_frameworks, without_dependencies
from pip_gpu.machines.system import System
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model.evidence import Stated
from pip_gpu.model.libraries import is_library
from pip_gpu.model.reason import Reason
from pip_gpu.outputs.apply import Policy, applied
from pip_gpu.outputs.changes import Change, Changes, changes_for, require_all_hashes, require_named_hashes
from pip_gpu.outputs.orphans import ORPHANED
from pip_gpu.outputs.places import about_the_place
from pip_gpu.outputs.preparing import Preparation
from pip_gpu.outputs.recording import Recorder
from pip_gpu.outputs.wheelhouse import locks_of_wheelhouses
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder
from pip_gpu.selection.model import Plan

_NOT_IN_A_FREEZE = {"pip", "setuptools", "wheel"}
MAX_BUILDS = 3  # tried in all, when the smoke test blames the build


@dataclass(frozen=True)
class Installation:
    """What an install did, or in a dry run would do."""

    plan: Plan
    python: Path  # the environment's interpreter
    changes: tuple[Change, ...] = ()
    download_size: int = 0
    verification: Report | None = None
    dry_run: bool = False

    def to_json(self) -> dict[str, Any]:
        """What `install --json` prints."""
        return {
            **self.plan.to_json(),
            "ok": True,
            "dry_run": self.dry_run,
            "python": str(self.python),
            "changes": [change._asdict() for change in self.changes],
            "download_size": self.download_size,
            "verification": self.verification.to_json() if self.verification else None,
        }


def install(words: Sequence[str], options: Options, reporter: Reporter) -> Installation:
    """After any error, the environment is as it was; unless all that failed is a node of a cluster."""
    try:
        with (
            exclusive_access(find_environment(options), options.venv, reporter, create=not options.dry_run) as access,
            scratch_folder() as scratch,
        ):
            return _install(words, options, access, scratch, reporter)
    except OSError as error:
        raise InstallerError(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.") from None


def _install(words: Sequence[str], options: Options, access: Access, scratch: Path, reporter: Reporter) -> Installation:
    environment, matrix = access.environment, load_matrix(options.matrix)
    if not words and not (options.requirement or options.editable or options.group or options.extra):
        options = replace(options, requirement=tuple(locks_of_wheelhouses(options.find_links)))
    written, sources = read_online(words, options, environment)
    if is_empty(written, options):
        raise UsageError("Nothing to install.", "Name a package, as in `pip-gpu install cupy`, or use -r FILE.")
    target = load_target(options, matrix, environment, reporter)
    check_serves(environment, target)
    check_changeable(environment, sources, options, same_in_a_venv(words, options))
    written = with_pip_constraints(written, sources)
    request = request_for(written, options, target, matrix, sources.hashes_required_by, may_override=True)
    if "compile" in request.needs and not options.on and (lack := lack_of_build_tools(environment, System())):
        raise NoFitError(f"--need compile cannot be met on this machine.\n{lack.with_fix}")
    if not options.dry_run and (not environment.site or is_unfinished(environment.prefix)):
        access = _with_new_venv(access, options.venv or str(environment.prefix), Index(sources), scratch, reporter)
    state = with_extension_rows(
        read_installed_state(access.environment, target, matrix, request.lines),
        [line.name for line in request.lines if matrix.may_be_extension(line.name)],
    )

    state = replace(state, is_distrusted=options.force_reinstall)
    if sources.no_deps:
        request = holding_the_frameworks(request, state)

    index = routed(Index(sources), written, options, target, matrix, environment.executable)
    working = WorkingSources(index, scratch)
    uv_fetches = not uses_pip(options.installer, access.environment)
    workshop = Workshop(access.environment, state, working, scratch, reporter, will_build=True, uv_fetches=uv_fetches)
    attempts = _Attempts(request, state, access, index, working, workshop, options, scratch, reporter)
    settled = settled_lock(request, state)
    if settled and attempts.changes_for(settled).is_empty:
        return attempts.carry_out(settled)
    require_named_hashes(request, state)
    with workshop.builder:
        return attempts.until_one_passes(open_resolver(options, workshop, state, index, working, scratch, reporter))


@dataclass(frozen=True)
class _Attempts:
    """Carries out locks for one request in one environment. One that fails leaves the environment as `state` has it."""

    request: Request
    state: InstalledState
    access: Access
    index: Index
    working: WorkingSources
    workshop: Workshop
    options: Options
    scratch: Path
    reporter: Reporter

    @property
    def _python(self) -> Path:
        """The environment's interpreter. In a dry run, that of a new --venv does not exist yet."""
        environment = self.access.environment
        return environment.executable if environment.site else venv_python(Path(os.path.abspath(self.options.venv)))

    def changes_for(self, lock: Lock) -> Changes:
        """Under --no-deps, nothing is known of what the new packages need, so every library stays."""
        environment, installed = self.access.environment, self.state.distributions
        if self.index.sources.no_deps:
            return changes_for(lock, self.state, environment.libraries, None)
        return changes_for(lock, self.state, environment.libraries, Requested(environment).among(installed.values()))

    def _asked_for(self, lock: Lock) -> set[str]:
        """The library wheels that the user named; and those that were here for no package's sake, and now serve one."""
        installed = self.state.distributions
        adopted = {package.name for package in lock.packages if is_library(package.name) and package.name in installed}
        if adopted:
            adopted -= libraries_for((dist for name, dist in installed.items() if not is_library(name)), self.state)
        named = {line.name for line in self.request.lines}
        # A freeze lists every package, but for those that the plan adds or that `pip freeze` leaves out.
        unlisted = {one.name for one in lock.packages if one.needed_by and one.name not in named} - _NOT_IN_A_FREEZE
        is_frozen = self.request.is_frozen and (not unlisted or bool(self.request.hashed))
        return adopted if is_frozen else adopted | named

    def until_one_passes(self, resolver: Resolver) -> Installation:
        """When the smoke test blames a build, rule that out and lock again."""
        lock = resolver.lock(self.request)
        failed: list[Reason] = []
        while True:
            try:
                return self.carry_out(lock, list(map(str, failed)))
            except FailedChecks as failure:
                culprit = _blamed(failure.report, lock.plan)
                is_final = self.options.keep_failed or self.index.sources.no_deps or len(failed) + 1 >= MAX_BUILDS
                if not culprit or is_final:
                    raise
                failed.append(culprit)
                try:
                    lock = resolver.lock(self.request, failed)
                except NoFitError:
                    raise failure from None
                self.reporter.note(f"{culprit}\nTrying the next build ({len(failed) + 1} of at most {MAX_BUILDS}).")

    def carry_out(self, lock: Lock, warnings: Sequence[str] = ()) -> Installation:
        """Raises FailedChecks if the result does not pass its smoke test."""
        environment, options = self.access.environment, self.options
        if self.index.sources.no_deps:
            lock = without_dependencies(lock, self.request, self.state)
        lock = lock.with_jobs([job for job in lock.jobs if not self.workshop.is_installed(job)])
        changes = self.changes_for(lock)
        require_all_hashes(self.request, lock.plan, changes.install)
        about_builds = self.workshop.warnings(lock.jobs)
        warnings = [*warnings, *changes.warnings, *about_builds, *about_the_place(lock.plan, environment)]
        plan = replace(lock.plan, warnings=(*lock.plan.warnings, *warnings))
        self.reporter.plan(plan)

        uv_fetches = not lock.jobs or self.workshop.uv_fetches  # or else our own downloads serve the builds too
        thorough = self.state.is_distrusted or self.request.require_hashes
        fetcher = Fetcher(environment, self.index, self.scratch, self.reporter, options.installer, uv_fetches, thorough)
        with fetcher:
            preparation = Preparation(changes, lock, self.request, self.state, fetcher, self.workshop)
            if options.dry_run:
                listed = changes.listed(changes.expected(), self.state)
                return Installation(plan, self._python, listed, preparation.download_size(), dry_run=True)
            for name, reason in changes.remove.items():
                if reason != ORPHANED:
                    self.reporter.note(f"Will remove {self.state.distributions[name]}: {reason}.")
            incoming = preparation.stage(self.scratch)
            report = self._apply_and_verify(incoming, changes.remove, replace(lock, plan=plan), fetcher)
        if report and report.faulty_nodes:
            raise FailedChecks(report, kept=True)
        listed = changes.listed([(name, dist.version) for name, dist in incoming.packages.items()], self.state)
        return Installation(plan, self._python, listed, fetcher.downloaded, report)

    def _apply_and_verify(
        self, incoming: Staged, remove: Collection[str], lock: Lock, fetcher: Fetcher
    ) -> Report | None:
        environment, options, plan = self.access.environment, self.options, lock.plan
        known_to_fail = (choice.candidate.name for choice in plan.choices if choice.is_known_to_fail)
        accepted = (*options.accept, *known_to_fail, *lock.stale)
        matrix = load_matrix(options.matrix)  # without the rows of what was installed before
        proof = Proof(
            environment, plan.target.hosts, matrix, replace(options, accept=accepted), self.reporter, plan.cpu
        )
        changing = {*remove, *incoming.packages}
        excused = self._broken_before(proof, changing)
        recorder = Recorder(environment, self.index.sources, self.scratch, self._asked_for(lock))
        if not changing:
            report = self._verify(proof, plan, excused)
            recorder.note_wishes()
            return report
        # A --target folder and the user's own bin hold much that is no package's. As in pip, -U replaces that.
        may_overwrite = not environment.scheme or self.request.upgrade
        policy = Policy(_gpu_stack(changing, plan, self.state), may_overwrite, options.keep_failed)
        with applied(environment, incoming, remove, recorder, policy, fetcher.new_folder(), self.reporter):
            return self._verify(proof, plan, excused)

    def _broken_before(self, proof: Proof, changing: set[str]) -> frozenset[str]:
        """The extensions that this install has nothing to do with, and cannot be blamed for.

        Where it changes what they stand on, that is those which fail already, so they are tested first.
        """
        state = self.state
        concerned = changing | state.reached_by(self.request.lines)
        untouched = [dist for dist in installed_extensions(state) if dist.name not in concerned]
        moves_ground = any(state.is_gpu_package(name) for name in changing & state.distributions.keys())
        if not untouched or not moves_ground or self.options.no_verify:
            return frozenset(dist.name for dist in untouched)
        report = replace(proof, options=replace(self.options, need=())).run(Subjects({}, untouched), state)
        return frozenset(check.package for check in report.failures if check.package != "driver")

    def _verify(self, proof: Proof, plan: Plan, excused: frozenset[str]) -> Report | None:
        """The plan's frameworks, less any that was accepted and so is known to fail; and every extension."""
        if self.options.no_verify:
            return None
        state = proof.read_state()
        names = [choice.candidate.family for choice in plan.frameworks if not choice.candidate.accepted]
        frameworks = subjects(names, state, proof.environment.executable).frameworks if names else {}
        extensions = installed_extensions(state)
        if not frameworks and not extensions:
            return None
        report = proof.run(Subjects(frameworks, extensions), state)
        optional = {choice.candidate.name for choice in plan.choices if choice.candidate.is_optional}
        report = with_excuses(report, excused, optional)
        if report.blocking:
            raise FailedChecks(report, kept=self.options.keep_failed)
        return report


def _gpu_stack(names: set[str], plan: Plan, state: InstalledState) -> set[str]:
    """Those of the names that were chosen as a set: the builds, their libraries, and our helpers."""
    chosen = {choice.candidate.name for choice in plan.choices}
    added = {Requirement(text).name for text in plan.additions}
    return {name for name in names if name in chosen | added or state.is_gpu_package(name) or is_helper(name)}


def _blamed(report: Report, plan: Plan) -> Reason | None:
    for choice in plan.choices:
        if report.culprit in (choice.candidate.family, choice.candidate.name):
            cause = report.causes[0].code if report.causes else "arch-mismatch"
            evidence = Stated(f"failed its smoke test: {report.blocking[0].summary}")
            return Reason((choice.candidate,), cause, evidence)
    return None


def _with_new_venv(access: Access, venv: str, index: Index, scratch: Path, reporter: Reporter) -> Access:
    """Make the environment, with pip in it, as `python -m venv` does."""
    creation = creating_venv(access, Path(os.path.abspath(venv)))
    with reporter.step(f"Creating {venv}"), creation as (environment, pip_wheel):
        with Fetcher(environment, index, scratch, reporter) as fetcher:
            staged = fetcher.stage((), {}, [LocalWheel.read(pip_wheel)] if pip_wheel else [])
            changes = FileChanges([str(environment.libraries[0])], [str(environment.prefix)], (), staged.files)
            # The install itself is still to come, and can be interrupted.
            with handlers_restored(), transaction(changes, "Installing pip", reporter):
                pass
        return access._replace(environment=environment)
