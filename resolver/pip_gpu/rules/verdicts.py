"""What `check` finds about one wheel, in a word for each GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from pip_gpu.machines.model import Gpu, Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import matches
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import Lost, NoCode, NotLoaded, OldDriver, OnlyPtx, root_fault
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.model.reason import Reason
from pip_gpu.rules.check import check
from pip_gpu.rules.profile import TargetProfile, on_target

_WORST_FIRST = ("none", "partial", "unknown", "jit", "native")


class Verdict(NamedTuple):
    """How a wheel runs on one GPU under one driver."""

    gpu: Gpu
    driver: str | None
    verdict: str  # native, jit, partial, none or unknown
    reason: str = ""
    libraries: tuple[str, ...] = ()  # those that cannot run


def judge(name: str, version: Version, facts: BinaryFacts, target: Target, matrix: Matrix) -> list[Verdict]:
    """Return a verdict for each distinct pair of a GPU and a driver."""
    seats = {(gpu.capability, h.driver, h.cuda, h.wsl): (gpu, h) for h in target.hosts for gpu in h.gpus}
    verdicts = []
    for gpu, host in seats.values():
        profile = TargetProfile.of(replace(target, hosts=(replace(host, gpus=(gpu,)),)), matrix)
        candidate = on_target(Candidate(name, version, facts), profile)
        word, reason, libraries = _in_a_word(check([candidate], profile), candidate, gpu)
        verdicts.append(Verdict(gpu, host.driver, word, reason, libraries))
    return verdicts


def worst(verdicts: Iterable[Verdict]) -> str:
    """Return the word for a wheel on all of the GPUs."""
    return min((one.verdict for one in verdicts), key=_WORST_FIRST.index, default="unknown")


def _in_a_word(reasons: Sequence[Reason], candidate: Candidate, gpu: Gpu) -> tuple[str, str, tuple[str, ...]]:
    """Return the verdict, its reason, and the libraries that cannot run."""
    facts = candidate.facts
    if not gpu.capability and not facts.cpu_only:
        return "unknown", "the GPU is not known", ()
    for one in reasons:
        if (one.certain or isinstance(one.evidence, NotLoaded)) and not _reasons_by_library([one]):
            return "none", f"it {one.evidence}" if one.candidates else str(one.evidence), ()
    by_library = _reasons_by_library(reasons)
    if not by_library:
        return (*_without_faults(reasons, facts), ())
    more = f" (and {len(by_library) - 1} more)" if len(by_library) > 1 else ""
    reason = next(iter(by_library.values())) + more
    is_essential = any(matches(name, rule.essential) for name in by_library for rule in candidate.rules)
    is_all = len(by_library) == len(facts.libraries) and by_library.keys() >= set(facts.unread)
    is_optional = any(isinstance(one.evidence, Lost) for one in reasons)
    return "none" if (is_essential or is_all) and not is_optional else "partial", reason, tuple(by_library)


def _without_faults(reasons: Sequence[Reason], facts: BinaryFacts) -> tuple[str, str]:
    if not facts.libraries:
        why = " in the part that was read" if facts.sampled else "; it may compile at run time"
        return "unknown", f"no GPU code was found{why}"
    if facts.unread:
        return "unknown", f"the libraries that were read fit, but {len(facts.unread)} were not read to the end"
    if any(isinstance(one.evidence, OnlyPtx) for one in reasons):
        return "jit", "the driver compiles its PTX at first use"
    return "native", ""


def _reasons_by_library(reasons: Iterable[Reason]) -> dict[str, str]:
    """Return a reason for each library that cannot run."""
    by_library: dict[str, str] = {}
    for one in reasons:
        evidence = one.evidence.fault if isinstance(one.evidence, Lost) else root_fault(one.evidence)
        if isinstance(evidence, NoCode):
            reason = "has no code for it"
        elif isinstance(evidence, OldDriver):
            reason = f"has only PTX for it, which needs driver {evidence.needed} or newer"
        else:
            continue
        by_library |= {library.name: f"{library.file_name} {reason}" for library in evidence.libraries}
    return by_library
