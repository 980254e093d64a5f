"""The installed frameworks, in the form that `check` judges."""

from __future__ import annotations

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.model.versions import ANY
from pip_gpu.rules.profile import TargetProfile, on_target

_CPU_BUILD = BinaryFacts(cpu_only=True)


def installed_frameworks(state: InstalledState) -> dict[str, Distribution]:
    """Return the distribution of each installed framework, by priority. jax itself counts only without its plugin."""
    owned = [dist for name, dist in state.distributions.items() if state.matrix.is_framework(name)]
    owned.sort(key=lambda dist: (state.framework_of(dist).priority, state.matrix.is_build(dist.name)))
    return {state.matrix.family(dist.name): dist for dist in owned}


def installed_build(dist: Distribution, state: InstalledState) -> Candidate | None:
    """Return the matrix's row for a distribution. Of several pairings, that is the one with its installed partner."""
    builds = state.builds_of(dist)
    for build in builds:
        partner = state.provider(build.facts.tied_to.name) if build.facts.tied_to else None
        if (
            build.facts.tied_to
            and partner
            and build.facts.tied_to.specifier.contains(partner.version, prereleases=True)
        ):
            return build
    return builds[0] if builds else None


def installed_candidate(dist: Distribution, state: InstalledState, profile: TargetProfile) -> Candidate | None:
    """Describe an installed build; none if nothing is known about it."""
    framework, build = state.framework_of(dist), installed_build(dist, state)
    if not state.matrix.is_build(dist.name) or dist.name in state.mislabelled:
        return on_target(
            Candidate(dist.name, dist.version, _CPU_BUILD._replace(cpu_only=not framework.needed)), profile
        )
    if not build:
        return None
    facts = build.facts._replace(pythons=ANY, glibc=())  # it is installed, so those were met
    if build.facts.cuda and framework.spans_majors:
        facts = facts._replace(cuda=(state.cuda_major(build), 0))
    return on_target(Candidate(dist.name, dist.version, facts), profile).on(state.runtime_of(build))
