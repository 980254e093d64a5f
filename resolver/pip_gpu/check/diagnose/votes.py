"""The causes that a log's GPU, driver and versions point to."""

from __future__ import annotations

from pip_gpu.check.diagnose.log_facts import Facts, known_code
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import JETSONS, Numbers, Support
from pip_gpu.model.evidence import arch_cause

_MAXWELL, _AMPERE, _BLACKWELL = (5, 0), (8, 0), (10, 0)


def votes_of_facts(facts: Facts, matrix: Matrix) -> list[str]:
    """Cause codes, the strongest first."""
    votes = ["cpu-only-build"] if facts.cpu_build else []
    votes += _votes_of_gpu(facts, matrix)
    if facts.driver_cuda and facts.build_cuda and facts.driver_cuda < facts.build_cuda:
        is_other_major = facts.driver_cuda[0] < facts.build_cuda[0]
        votes.insert(0 if is_other_major else len(votes), "driver-too-old")
    return votes


def _votes_of_gpu(facts: Facts, matrix: Matrix) -> list[str]:
    gpu = _capability(facts)
    if not gpu:
        return []
    if code := known_code(facts, matrix):
        return [] if code.support(gpu, facts.build_cuda or ()) is Support.NATIVE else [arch_cause(gpu, code)]
    # With the build unknown, only a GPU at either end of the range is a reason to suspect it.
    if gpu < _MAXWELL:
        return ["arch-too-old"]
    return ["arch-too-new"] if gpu >= _BLACKWELL else []


def likelier_side(facts: Facts, matrix: Matrix) -> str:
    """Tell whether the GPU is too old or too new, for a build that has no code for it and whose targets are unknown."""
    gpu = _capability(facts)
    if not gpu or gpu in JETSONS:  # a Jetson is neither: it needs builds of its own
        return "arch-mismatch"
    if gpu >= _AMPERE:  # hardly any build has dropped these
        return "arch-too-new"
    knowing = matrix.toolkits_for(gpu)
    was_new_then = facts.build_cuda and knowing and facts.build_cuda[0] <= knowing[0].version[0]
    return "arch-too-new" if was_new_then else "arch-too-old"


def stated_code_runs(facts: Facts) -> bool:
    """Tell whether the targets that the log itself lists do serve its GPU, as those for 12.0 serve a GPU of 12.1."""
    gpu = _capability(facts)
    return bool(gpu) and facts.built_for.support(gpu, facts.build_cuda or ()) is Support.NATIVE


def _capability(facts: Facts) -> Numbers:
    return (facts.gpu.capability if facts.gpu else None) or ()
