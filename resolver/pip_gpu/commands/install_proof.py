"""Which smoke tests an install runs, and which of their failures it answers for."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial

from pip_gpu.check.extensions import installed_extensions
from pip_gpu.check.proof.report import FailedChecks, Report, with_excuses
from pip_gpu.check.proof.verify import Subjects, subjects
from pip_gpu.commands.verify import Proof
from pip_gpu.environment.state import InstalledState
from pip_gpu.model.evidence import Stated
from pip_gpu.model.reason import Reason
from pip_gpu.resolve.lock import Lock
from pip_gpu.selection.model import Plan


@dataclass(frozen=True)
class InstallProof:
    """Tests what an install has brought, and what stands on that."""

    proof: Proof
    state: InstalledState  # before the install
    requested: Collection[str]  # the installed packages that the request reaches

    def before(self, lock: Lock, changing: Collection[str]) -> Callable[[], Report | None]:
        """Find out what is broken already, and return the test to run after the change."""
        if self.proof.options.no_verify:
            return lambda: None
        plan = lock.plan
        known_to_fail = [choice.candidate.name for choice in plan.choices if choice.is_known_to_fail]
        proof = replace(self.proof, cpu=plan.cpu, known_to_fail=(*known_to_fail, *lock.stale))
        return partial(_verify, proof, plan, self._broken_before(proof, changing))

    def _broken_before(self, proof: Proof, changing: Collection[str]) -> frozenset[str]:
        """Name the extensions that this install has nothing to do with, and cannot be blamed for.

        Where it changes what they stand on, that is those which fail already, so they are tested first.
        """
        state, concerned = self.state, {*changing, *self.requested}
        untouched = [dist for dist in installed_extensions(state) if dist.name not in concerned]
        moves_ground = any(state.is_gpu_package(name) for name in changing if name in state.distributions)
        if not untouched or not moves_ground:
            return frozenset(dist.name for dist in untouched)
        report = replace(proof, proves_needs=False).run(Subjects({}, untouched), state)
        return frozenset(check.package for check in report.failures if check.package != "driver")


def _verify(proof: Proof, plan: Plan, excused: frozenset[str]) -> Report | None:
    """Test the plan's frameworks, less any that was accepted and so is known to fail; and every extension."""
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
        raise FailedChecks(report, kept=proof.options.keep_failed)
    return report


def blamed_build(report: Report, plan: Plan) -> Reason | None:
    """Give the reason to rule out the build that has failed, if one of the plan's has."""
    for build in (choice.candidate for choice in plan.choices):
        if report.culprit in (build.family, build.name):
            cause = report.causes[0].code if report.causes else "arch-mismatch"
            return Reason((build,), cause, Stated(f"failed its smoke test: {report.blocking[0].summary}"))
    return None
