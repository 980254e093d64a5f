"""From the signatures in a log to its causes, likeliest first."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pip_gpu.checks.causes import Cause, squeeze, usual
from pip_gpu.checks.doctor import examine
from pip_gpu.checks.facts import Facts, direction, known_code, read_facts
from pip_gpu.checks.logs import Hit, search
from pip_gpu.cuda import Support, dotted
from pip_gpu.errors import NoFitError, PipGpuError, redact
from pip_gpu.job import Job
from pip_gpu.locking.offline import plan_offline
from pip_gpu.machines import spellings
from pip_gpu.machines.model import Description, Host
from pip_gpu.matrix.model import Matrix

_MAX_CAUSES = 4
_ARCH = ("arch-mismatch", "arch-too-new", "arch-too-old")
_NO_INSTALL_HELPS = ("driver-not-loaded", "driver-library-mismatch", "wrong-device", "not-install")
_VERSION_IS_FINE = ("missing-cuda-library", "companion-mismatch", "arch-mismatch", "library-conflict", "numpy-abi")


class Diagnosis(NamedTuple):
    causes: tuple[Cause, ...]

    def to_json(self) -> dict[str, Any]:
        return {"schema": 1, "causes": [cause.to_json() for cause in self.causes]}


def diagnose(pieces: Iterable[str], job: Job) -> Diagnosis:
    hits, context = search(pieces)
    squeezed = squeeze(context)
    hits = [hit for hit in hits if _applies(hit, context, squeezed)]
    if not hits:
        return Diagnosis(())
    # A failure outranks a warning, unless it is vague; then a root cause outranks a symptom, and the later the earlier.
    hits.sort(key=lambda hit: (hit.signature.weight - 1.5 * hit.warning, hit.position), reverse=True)
    facts = read_facts(context, job.matrix)
    findings = _findings_here(job, facts)
    if not facts.gpu and not job.options.log_only:
        facts = _with_this_gpu(facts, job)

    causes: dict[str, Cause] = {}
    for hit in hits:
        code, decided = _decide(hit, hits, facts, findings, job.matrix)
        if code not in causes and not (code in _ARCH and set(causes) & set(_ARCH)):
            causes[code] = _cause(code, decided, hit, facts, findings, job if len(causes) < 2 else None)
    first = hits[0]
    if next(iter(causes.values())).question:  # the other readings of an undecided message
        for code in first.signature.causes[1:]:
            causes.setdefault(code, Cause(code, redact(first.evidence), usual(code, "fix")))
    return Diagnosis(tuple(causes.values())[:_MAX_CAUSES])


def _applies(hit: Hit, context: str, squeezed: bytes) -> bool:
    signature = hit.signature
    supported = not signature.needs or any(phrase in squeezed for phrase in signature.needs)
    return supported and not any(phrase.lower() in context.lower() for phrase in signature.unless)


def _findings_here(job: Job, facts: Facts) -> list[Cause]:
    """This machine has a say only if it could be the log's: the same GPU, and that framework installed."""
    if job.options.log_only:
        return []
    with suppress(PipGpuError):
        checkup = examine(job)
        same_gpu = not facts.gpu or facts.gpu.capability in job.target.capabilities
        if (
            same_gpu
            and checkup.frameworks
            and (not facts.frameworks or set(facts.frameworks) & set(checkup.frameworks))
        ):
            return list(checkup.causes)
    return []


def _with_this_gpu(facts: Facts, job: Job) -> Facts:
    with suppress(PipGpuError):
        host = job.described[0].host
        if len({gpu.capability for gpu in host.gpus}) == 1 and host.gpus[0].capability:
            return replace(
                facts, gpu=host.gpus[0], driver=facts.driver or host.driver, driver_cuda=facts.driver_cuda or host.cuda
            )
    return facts


def _decide(hit: Hit, hits: Sequence[Hit], facts: Facts, findings: Sequence[Cause], matrix: Matrix) -> tuple[str, bool]:
    """Which of a message's meanings holds, and whether anything but their usual order says so."""
    meanings = set(hit.signature.causes) | (set(_ARCH) if "arch-mismatch" in hit.signature.causes else set())
    plain = [
        other.signature.causes[0]
        for other in hits
        if other.signature.weight > hit.signature.weight or len(other.signature.causes) == 1
    ]
    votes = [*_from_facts(facts, matrix), *(cause.code for cause in findings), *plain]
    if hit.signature.weight >= 3 and not hit.signature.ask and hit.signature.causes[0] != "arch-mismatch":
        votes = []  # it names its cause itself
    for vote in votes:
        if vote in meanings and vote != "arch-mismatch":
            return vote, True
    return hit.signature.causes[0], len(meanings) == 1


def _from_facts(facts: Facts, matrix: Matrix) -> list[str]:
    votes = ["cpu-only-build"] * facts.cpu_build
    code, gpu = known_code(facts, matrix), facts.gpu and facts.gpu.capability
    if gpu and code and code.support(gpu, facts.build_cuda or ()) is not Support.NATIVE:
        votes.append(direction(gpu, code))
    elif gpu and not code:
        # No build has dropped Ampere yet, and none in use predates Kepler. In between, the build has to be known.
        votes += ["arch-too-old"] if gpu < (5, 0) else ["arch-too-new"] if gpu >= (8, 0) else []
    if facts.driver_cuda and facts.build_cuda and facts.driver_cuda < facts.build_cuda:
        votes.insert(0 if facts.driver_cuda[0] < facts.build_cuda[0] else len(votes), "driver-too-old")
    return votes


def _cause(code: str, decided: bool, hit: Hit, facts: Facts, findings: Sequence[Cause], job: Job | None) -> Cause:
    signature = hit.signature
    as_written = code == signature.causes[0] or (code in _ARCH and signature.causes[0] in _ARCH)
    advice = (as_written and signature.fix) or usual(code, "fix")
    known_gpu = code == "arch-mismatch" and facts.gpu
    ask = "Which build is installed? Paste `pip list` with the log." if known_gpu else usual(code, "ask")
    question = "" if decided else signature.ask or ask
    evidence = redact(hit.evidence) + (" (a warning)" if hit.warning else "")
    if found := next((cause for cause in findings if cause.code == code), None):
        return Cause(code, f"{evidence}\nHere: {found.evidence}", found.fix, command=found.command)
    if signature.final or code in _NO_INSTALL_HELPS or not job:
        return Cause(code, evidence, advice, question)
    plan, command = _plan(code, facts, job)
    return Cause(
        code, evidence, "\n".join(filter(None, (advice, plan, command and f"Run: {command}"))), question, command
    )


def _plan(code: str, facts: Facts, job: Job) -> tuple[str, str]:
    """What would fit the machine in the log, and the command that installs it there."""
    frameworks = [job.matrix.frameworks[name] for name in facts.frameworks]
    wanted = [
        f.name for f in frameworks if not any(f.name in other.needed and not other.follows for other in frameworks)
    ][:3]
    if not wanted:
        return "", ""
    pinned = [
        f"{n}=={facts.versions[n].public}"
        if n in facts.versions and (code in _VERSION_IS_FINE or n == "chainer")
        else n
        for n in wanted
    ]
    old = facts.build_cuda and not job.matrix.toolkit(facts.build_cuda).wheels and "torch" not in wanted
    toolkit = dotted(facts.build_cuda or ()) if old and code in _VERSION_IS_FINE else ""
    if not (facts.gpu or toolkit):
        return "", shlex.join(["pip-gpu", "install", *pinned])
    level = facts.driver_cuda and job.matrix.toolkit(facts.driver_cuda).driver.pick(facts.windows).split(".")[0]
    options = replace(
        job.options,
        gpu=(facts.gpu.compute_capability or "",) if facts.gpu else (),
        machine=(),
        driver=facts.driver or level or "",
        platform="windows" if facts.windows else job.options.platform,
        python_version=facts.python,
        toolkit=toolkit,
        requirement=(),
        editable=(),
        constraint=(),
    )
    limit = ""
    for words in (pinned, wanted):
        attempt = Job(words, options, online=False, exporting=True)
        try:
            if not facts.gpu:  # the log's machine is not this one
                attempt.described = [
                    Description(Host(), None, spellings.python(facts.python, None) if facts.python else None)
                ]
            plan = plan_offline(attempt)
        except NoFitError as error:
            limit = f"Nothing fits that machine: {error.details.get('limit', error.message)}."
        except PipGpuError:
            break
        else:
            builds = " and ".join(choice.build.label for choice in plan.choices)
            where = " with ".join(filter(None, (facts.gpu and str(facts.gpu), toolkit and f"toolkit {toolkit}")))
            return f"For {where}, that is {builds}.", shlex.join(
                ["pip-gpu", "install", *words, *(["--toolkit", toolkit] * bool(toolkit))]
            )
    return limit, ""
