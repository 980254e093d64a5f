"""The hard rules. Every command asks here whether packages can run, so no two of them can disagree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pip_gpu.machines.model import VENDORS, Gpu, Host, Python
from pip_gpu.model import evidence as found
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import driver_at_least
from pip_gpu.model.reason import Reason
from pip_gpu.model.versions import as_version
from pip_gpu.rules.extensions import check_cuda_majors, check_extension_code, check_torch
from pip_gpu.rules.gpu_code import check_compiled_code, check_driver, check_runtime
from pip_gpu.rules.profile import TargetProfile


def check(candidates: Sequence[Candidate], profile: TargetProfile) -> list[Reason]:
    """List every reason why these packages, installed together, will not run on the target, or may not.

    A search asks the three parts one by one, so that it need not repeat them for each combination.
    """
    reasons = list(check_target(profile)) if candidates else []
    for candidate in candidates:
        reasons += check_alone(candidate, profile)
    for earlier, later in combinations(candidates, 2):
        reasons += check_pair(later, earlier)
    return reasons


def check_target(profile: TargetProfile) -> Iterator[Reason]:
    """Check that a named driver can drive the GPUs at all, and that those have the needed features."""
    if not profile.vendor:
        return
    yield from check_needs(profile)
    named = (host for host in profile.target.hosts if ("driver", "--driver") in host.found_by)
    distinct = {(gpu, host.driver, host.wsl): host for host in named for gpu in host.gpus if gpu.capability}
    for gpu, driver, wsl in sorted(distinct, key=str):
        yield from _check_driver_range(gpu, distinct[gpu, driver, wsl], profile)


def check_needs(profile: TargetProfile) -> Iterator[Reason]:
    """Check the GPUs against the features that are needed, whatever is installed."""
    for name in sorted(profile.needs):
        feature = profile.matrix.features[name]
        if too_old := [gpu for capability, gpu in profile.gpus.items() if capability < feature.min_capability]:
            yield Reason((), "unsupported-feature", found.Stated(f"{too_old[0]} has no {name}: {feature.because}"))


def _check_driver_range(gpu: Gpu, host: Host, profile: TargetProfile) -> Iterator[Reason]:
    assert gpu.capability and host.driver
    matrix = profile.matrix
    first, last = matrix.driver_range(gpu.capability, profile.target.windows_numbering(host))
    if matrix.toolkits_for(gpu.capability) and not driver_at_least(host.driver, first):
        reason = f"{gpu} needs driver {first} or newer, and the target has driver {host.driver}"
        yield Reason((), "driver-too-old", found.Stated(reason))
    elif last and (host.cuda or ()) > matrix.last_toolkit(last).version:
        reason = f"driver {host.driver} does not support {gpu}: {last.generation} ends with driver {last.branch}"
        yield Reason((), "driver-not-loaded", found.Stated(reason))


def check_alone(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    """Check one package against the target's system, GPUs and drivers."""
    yield from _check_system(candidate, profile)
    yield from map(_tolerated, _check_hardware(candidate, profile))


def _tolerated(reason: Reason) -> Reason:
    """Make a fault uncertain where the user accepts it, or the package works without its compiled code."""
    subject = reason.candidates[0]
    if not reason.certain:
        return reason
    if subject.is_optional:
        without = next((rule.without for rule in subject.rules if rule.optional), "")
        return reason._replace(evidence=found.NotLoaded(reason.evidence, without), certain=False)
    if why := max(candidate.accepted for candidate in reason.candidates):
        return reason._replace(evidence=found.Accepted(reason.evidence, why), certain=False)
    return reason


def _check_hardware(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    yield from _check_rules(candidate, profile)
    facts = candidate.facts
    if not profile.vendor:
        return
    if facts.cpu_only or facts.vendor not in ("", profile.vendor):
        built_for = VENDORS[facts.vendor].name if facts.vendor else ""
        yield Reason((candidate,), "cpu-only-build", found.WrongVendor(built_for, VENDORS[profile.vendor].name))
    elif facts.vendor == "nvidia" and candidate.is_extension:
        yield from check_driver(candidate, profile)
        yield from check_extension_code(candidate, profile)
    elif facts.vendor == "nvidia":
        yield from _check_jetson(candidate, profile)
        yield from check_compiled_code(candidate, profile)
        yield from check_runtime(candidate, profile)
        yield from check_driver(candidate, profile)
    elif facts.gfx:
        yield from _check_amd_code(candidate, profile)


def is_for_python(pythons: tuple[str, ...] | SpecifierSet, python: Python) -> bool:
    """Tell whether a release has a wheel for a Python."""
    if isinstance(pythons, tuple):
        return str(python) in pythons
    return as_version((*python.version, 99)[:3]) in pythons  # 3.12 means its latest patch


def _check_system(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    facts, target = candidate.facts, profile.target
    assert target.python
    if not is_for_python(facts.pythons, target.python):
        yield Reason((candidate,), "no-wheel", found.WrongPython(target.python, facts.pythons))
    if facts.glibc > (target.glibc or ()):
        yield Reason((candidate,), "no-wheel", found.OldGlibc(facts.glibc, target.glibc))


def _check_rules(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    """Check the limits that the matrix states. One that is only assumed is never certain."""
    for rule in candidate.rules:
        certain = rule.evidence != "assumed"
        if rule.refuse:
            cause = "unsupported-feature" if rule.feature else "no-wheel"
            yield Reason((candidate,), cause, found.Stated(rule.refuse), certain)
        for capability, gpu in profile.gpus.items():
            if profile.vendor and not rule.serves(capability):
                cause = "arch-too-old" if capability < rule.min_capability else "arch-too-new"
                yield Reason((candidate,), cause, found.GpuLimit(gpu, rule.because), certain)


def _check_jetson(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    """Refuse NVIDIA's ordinary libraries on a Jetson. JetPack's have code for its chip."""
    gpu = profile.jetson
    if not gpu or not candidate.framework or candidate.framework.libraries:
        return
    if not any(arch.capability == gpu.capability for arch in candidate.facts.common_code().sass):
        yield Reason((candidate,), "arch-mismatch", found.NeedsJetPack(gpu))


def _check_amd_code(candidate: Candidate, profile: TargetProfile) -> Iterator[Reason]:
    for gpu in sorted(set(profile.target.gpus), key=str):
        if gpu.gfx not in candidate.facts.gfx:
            yield Reason((candidate,), "arch-mismatch", found.NoAmdCode(gpu, candidate.facts.gfx))


def check_pair(one: Candidate, other: Candidate) -> Iterator[Reason]:
    """Check two packages against each other.

    Two builds of one framework overwrite each other, which is another fault.
    """
    if one.framework and one.framework is other.framework:
        return
    for needer, partner in ((one, other), (other, one)):
        yield from _check_declared(needer, partner)
        yield from map(_tolerated, _check_partner(needer, partner))
    if _leads(one) and _leads(other) and one.cuda[0] != other.cuda[0]:  # a process has one CUDA major
        yield _tolerated(Reason((one, other), "library-conflict", found.OtherCuda(one.cuda, other)))
    yield from _check_dependencies(one, other)


def _check_declared(needer: Candidate, partner: Candidate) -> Iterator[Reason]:
    for need in needer.requirements:
        is_about_it = need.name == partner.name or (partner.framework and need.name == partner.framework.name)
        if is_about_it and not need.specifier.contains(partner.version, prereleases=True):
            cause = "extension-abi" if needer.is_extension else "companion-mismatch"
            yield Reason((needer, partner), cause, found.WrongPartner(need, partner))


def _check_partner(needer: Candidate, partner: Candidate) -> Iterator[Reason]:
    """Check what the compiled code of one package asks of another."""
    tie, framework = needer.facts.tied_to, partner.framework
    if not framework:
        return
    if needer.is_extension and not framework.follows:
        if framework.name == "torch":
            yield from check_torch(needer, partner)
            yield from _check_same_cuda(needer, partner)
        yield from check_cuda_majors(needer, partner)
    elif tie and tie.name == framework.name:
        yield from _check_tie(needer, tie, partner)


def _check_same_cuda(needer: Candidate, torch: Candidate) -> Iterator[Reason]:
    """Match a package that picks its library by torch's CUDA, and so is a candidate once for each CUDA."""
    picks = needer.cuda and needer.picks_library_by_cuda
    if picks and torch.cuda and needer.cuda != torch.cuda:
        yield Reason((needer, torch), "extension-abi", found.OtherCuda(needer.cuda, torch))


def _leads(candidate: Candidate) -> bool:
    """Tell whether it decides which CUDA libraries are loaded. A companion takes its leader's."""
    framework = candidate.framework
    return bool(candidate.cuda and framework and not framework.follows and not framework.extension)


def _check_tie(needer: Candidate, tie: Requirement, partner: Candidate) -> Iterator[Reason]:
    evidence: found.Evidence
    backends = {needer.version.local, partner.version.local}
    if not tie.specifier.contains(partner.version, prereleases=True):
        evidence = found.WrongPartner(tie, partner)
    elif (needer.facts.libraries and partner.cuda and needer.cuda[:1] != partner.cuda[:1]) or (
        needer.cuda and partner.cuda != needer.cuda and any(rule.same_cuda for rule in needer.rules)
    ):
        evidence = found.OtherCuda(needer.cuda, partner)
    elif "cpu" in backends and len(backends) > 1 and (needer.cuda or partner.cuda):
        evidence = found.OtherBackend(partner)
    else:
        return
    yield Reason((needer, partner), "companion-mismatch", evidence)


def _check_dependencies(one: Candidate, other: Candidate) -> Iterator[Reason]:
    for ours in one.requirements:
        for theirs in other.requirements:
            if ours.name == theirs.name and _exclude_each_other(ours, theirs):
                clash = found.DependencyClash(found.Demand(str(one), ours), found.Demand(str(other), theirs))
                yield Reason((one, other), "library-conflict", clash)


@cache
def _exclude_each_other(one: Requirement, other: Requirement) -> bool:
    return (one.specifier & other.specifier).is_unsatisfiable()
