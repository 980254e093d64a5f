"""What `check` finds about one wheel, in a word for each GPU."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from packaging.version import Version

from pip_gpu.compat.candidate import make_candidate
from pip_gpu.compat.check import check
from pip_gpu.compat.facts import BinaryFacts
from pip_gpu.compat.incompatibility import Incompatibility, NoCode, OldDriver, OnlyPtx
from pip_gpu.compat.profile import TargetProfile
from pip_gpu.machines.model import Gpu, Target
from pip_gpu.matrix.model import Matrix

_WORST_FIRST = ("none", "partial", "unknown", "jit", "native")


class Verdict(NamedTuple):
    """How a wheel runs on one GPU under one driver."""

    gpu: Gpu
    driver: str | None
    verdict: str  # native, jit, partial, none or unknown
    reason: str = ""


def judge(name: str, version: Version, facts: BinaryFacts, target: Target, matrix: Matrix) -> list[Verdict]:
    """A verdict for each distinct pair of a GPU and a driver."""
    seats = {(gpu.capability, h.driver, h.cuda, h.wsl): (gpu, h) for h in target.hosts for gpu in h.gpus}
    verdicts = []
    for gpu, host in seats.values():
        profile = TargetProfile.of(replace(target, hosts=(replace(host, gpus=(gpu,)),)), matrix)
        incompatibilities = check([make_candidate(name, version, facts, profile)], profile)
        verdicts.append(Verdict(gpu, host.driver, *_in_a_word(incompatibilities, facts, gpu)))
    return verdicts


def worst(verdicts: Iterable[Verdict]) -> str:
    """The word for a wheel on all of the GPUs."""
    return min((one.verdict for one in verdicts), key=_WORST_FIRST.index, default="unknown")


def _in_a_word(incompatibilities: Sequence[Incompatibility], facts: BinaryFacts, gpu: Gpu) -> tuple[str, str]:
    if not gpu.capability and not facts.cpu_only:
        return "unknown", "the GPU is not known"
    by_library = _reasons_by_library(incompatibilities)
    for one in incompatibilities:
        if one.certain and not _reasons_by_library([one]):
            return "none", f"it {one.evidence}" if one.candidates else str(one.evidence)
    if by_library:
        more = f" (and {len(by_library) - 1} more)" if len(by_library) > 1 else ""
        return "none" if len(by_library) == len(facts.libraries) else "partial", by_library[0] + more
    return _without_faults(incompatibilities, facts)


def _without_faults(incompatibilities: Sequence[Incompatibility], facts: BinaryFacts) -> tuple[str, str]:
    if not facts.libraries:
        why = " in the part that was read" if facts.sampled else "; it may compile at run time"
        return "unknown", f"no GPU code was found{why}"
    if facts.unread:
        return "unknown", f"the libraries that were read fit, but {len(facts.unread)} were not read to the end"
    if any(isinstance(one.evidence, OnlyPtx) for one in incompatibilities):
        return "jit", "the driver compiles its PTX at first use"
    return "native", ""


def _reasons_by_library(incompatibilities: Iterable[Incompatibility]) -> list[str]:
    """A reason for each library that cannot run."""
    reasons = []
    for evidence in (one.evidence for one in incompatibilities):
        if isinstance(evidence, NoCode):
            reason = "has no code for it"
        elif isinstance(evidence, OldDriver):
            reason = f"has only PTX for it, which needs driver {evidence.needed} or newer"
        else:
            continue
        reasons += [f"{library.name.rpartition('/')[2]} {reason}" for library in evidence.libraries]
    return reasons
