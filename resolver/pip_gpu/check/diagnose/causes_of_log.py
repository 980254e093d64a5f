"""From the signatures in a log to its causes, likeliest first."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.check.causes import HARMLESS, Cause, Signature, is_harmless, squeeze, usual
from pip_gpu.check.diagnose.culprits import Culprit, culprit_of, identify
from pip_gpu.check.diagnose.cures import Cure, known_cure, stated_cure
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.fixes import NO_INSTALL_HELPS, OF_INSTALLERS, FixPlanner
from pip_gpu.check.diagnose.guesses import error_of_its_data, guesses
from pip_gpu.check.diagnose.guides import guided
from pip_gpu.check.diagnose.last_resorts import last_resort
from pip_gpu.check.diagnose.log_facts import Facts, read_facts
from pip_gpu.check.diagnose.logs import Hit, search
from pip_gpu.check.diagnose.python_cures import cure_of_python_error
from pip_gpu.check.diagnose.situations import in_its_situation
from pip_gpu.check.diagnose.votes import likelier_side, stated_code_runs, votes_of_facts
from pip_gpu.check.doctor.examine import Checkup
from pip_gpu.machines.model import Target
from pip_gpu.matrix.model import Matrix

_MAX_CAUSES = 4
_MAX_PLANNED = 2  # the later causes get no plan of their own
_ARCH = ("arch-mismatch", "arch-too-new", "arch-too-old")
_OF_RELEASES = ("companion-mismatch", "numpy-abi", "missing-package")
_OF_ANY_PACKAGE = ("missing-package", "broken-import", "companion-mismatch")  # so the rest of the log tells nothing
_TELLING = 2  # the weight from which a message is more than a vague symptom
_OUTRANKING = 4  # the weight from which a signature explains a message better than that message's own request
_CRASH = re.compile(r"Traceback|Error(?: [a-z ]{1,30})?:|Fatal Python error|Segmentation fault|Aborted")
_TROUBLE = re.compile(
    r"(?i)(?<!_)error(?!_)|exception\b|\bfail|fatal|kill|abort|core dumped|signal|exit\w* (?:with )?(?:code|status)"
)


class Diagnosis(NamedTuple):
    """The likely causes of a log, if any are known."""

    causes: tuple[Cause, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Return what `diagnose --json` prints."""
        return {"schema": 1, "causes": [cause.to_json() for cause in self.causes]}


class Symptoms(NamedTuple):
    """What a log shows."""

    hits: list[Hit]  # the weightiest first
    facts: Facts


class LocalMachine(NamedTuple):
    """This machine and its environment, which may be the log's."""

    target: Target
    checkup: Checkup
    prefix: Path
    has_already: Callable[[Fix], bool] = lambda fix: False  # so that its install would change nothing


def read_symptoms(pieces: Iterable[str], matrix: Matrix) -> Symptoms:
    """Read a log for known messages and for facts."""
    hits, context = search(pieces)
    squeezed = squeeze(context)
    hits = [hit for hit in hits if _applies(hit, context, squeezed)]
    facts = read_facts(context, matrix)
    hits = [hit._replace(signature=_as_meant_here(hit, facts, matrix)) for hit in hits]
    hits = [hit for hit in hits if not (HARMLESS < hit.signature.weight < 0 and is_harmless(hit.evidence))]
    harmless = [hit for hit in hits if hit.signature.weight <= HARMLESS]
    if harmless and _has_failed(context, harmless):  # whatever has, they do not explain it
        hits = [hit for hit in hits if hit not in harmless]
    return Symptoms(sorted(hits, key=_rank, reverse=True), facts)


def _has_failed(context: str, harmless: Sequence[Hit]) -> bool:
    """Tell whether a log shows a crash, or any trouble outside the lines of its harmless messages."""
    if _CRASH.search(context):
        return True
    troubled = (squeeze(line) for line in context.splitlines() if _TROUBLE.search(line))
    return any(not any(hit.phrase.last_in(line) for hit in harmless) for line in troubled)


def _rank(hit: Hit) -> tuple[float, int, int]:
    """Put a failure above a warning, unless it is vague; then a root cause above a symptom, and the later first.

    Of two phrases that start at one place, the longer says more.
    """
    return hit.signature.weight - 1.5 * hit.warning, hit.position, sum(map(len, hit.phrase.pieces))


def _as_meant_here(hit: Hit, facts: Facts, matrix: Matrix) -> Signature:
    """Interpret a message.

    A message may be a false alarm, and what it means may depend on the package that it is about.
    """
    signature = hit.signature
    if signature.false_alarm and stated_code_runs(facts):
        return signature._replace(causes=("not-install",), weight=HARMLESS, fix=signature.false_alarm)
    culprit = culprit_of(hit, matrix)
    by_package = dict(signature.by_package)
    meaning = by_package.get(culprit.name) or by_package.get(culprit.role)
    if meaning in (None, signature.causes[0]):
        return signature
    return signature._replace(causes=(meaning,), fix="", ask="", final=False)


def _applies(hit: Hit, context: str, squeezed: bytes) -> bool:
    signature = hit.signature
    supported = not signature.needs or any(phrase in squeezed for phrase in signature.needs)
    is_excepted = any(phrase.lower() in context.lower() for phrase in signature.unless)
    return supported and not is_excepted and hit.phrase.ends_as_written_in(hit.evidence)


def diagnose(symptoms: Symptoms, planner: FixPlanner, local: LocalMachine | None) -> Diagnosis:
    """Find the causes of a log. The `local` machine helps to decide, where it could be the log's."""
    hits, facts = symptoms
    findings = local.checkup.causes if local and _could_be_the_logs(local, facts) else ()
    if local and not facts.gpu:
        facts = _with_gpu_of(local.target, facts)
    if local and local.prefix == Path(facts.prefix):
        facts = replace(facts, prefix="")  # a command needs no word on where to run
    causes = list(_of_known_messages(hits, facts, findings, planner, local)) if hits else []
    if found := _cure(hits, causes, facts, planner):
        cure, leads = found
        cause = _of_a_cure(cure, facts, local)
        others = [one for one in causes if one.code != cure.code]
        causes = [cause, *others] if leads else [*others, cause]
    elif crash := _crash_beyond_the_warnings(hits, facts, planner):
        causes = [_of_a_cure(crash, facts, local), *(one for one in causes if one.code != crash.code)]
    elif not any(map(_explains_something, hits)):
        if vague := last_resort(facts, planner, in_a_build=False):
            causes = [_of_a_cure(vague, facts, local)]
        causes = causes or [_of_a_cure(guess, facts, local) for guess in guesses(facts, planner)]
    elif causes[0].code == "source-build" and not hits[0].signature.fix:
        causes = _with_why_the_build_failed(causes, facts, planner)
    return Diagnosis(tuple(in_its_situation(cause, facts) for cause in causes[:_MAX_CAUSES]))


def _of_a_cure(cure: Cure, facts: Facts, local: LocalMachine | None) -> Cause:
    clues = cure.evidence if cure.code in _OF_ANY_PACKAGE else facts.text
    fix = _checked(guided(cure.fix, cure.code, cure.culprit, clues), local)
    return _as_cause(cure.code, cure.evidence, "", "", fix)


def _with_why_the_build_failed(causes: list[Cause], facts: Facts, planner: FixPlanner) -> list[Cause]:
    build, why = causes[0], last_resort(facts, planner, in_a_build=True)
    if not why:
        return causes
    if why.code != build.code:
        return [_of_a_cure(why, facts, None), *causes]
    way_round = Fix("A wheel would avoid the build.", other_command=build.command) if build.command else Fix()
    way_round = guided(way_round, why.code, facts.requested, facts.text)
    return [_as_cause(why.code, why.evidence, "", why.fix.words, way_round), *causes[1:]]


def _crash_beyond_the_warnings(hits: Sequence[Hit], facts: Facts, planner: FixPlanner) -> Cure | None:
    """Find an error in the program's own data, where the known messages are only warnings."""
    error = error_of_its_data(facts) if hits and all(hit.warning for hit in hits) else ""
    if not error:
        return None
    known = last_resort(replace(facts, text=error), planner, in_a_build=False)
    if known and known.code == "not-install":
        return known
    return Cure("not-install", error, Fix(usual("not-install", "fix")))


def _explains_something(hit: Hit) -> bool:
    return hit.signature.weight >= (1 if hit.warning else 0)


def _is_clear(hit: Hit, facts: Facts) -> bool:
    """Tell whether a message is a telling failure; or a warning that names a root cause, where nothing has crashed."""
    if hit.warning:
        return hit.signature.weight > _TELLING and not _CRASH.search(facts.flat)
    return hit.signature.weight >= _TELLING


def _cure(hits: Sequence[Hit], causes: Sequence[Cause], facts: Facts, planner: FixPlanner) -> tuple[Cure, bool] | None:
    """Find a cause in the packages' releases, and tell whether it outranks the known messages.

    It does unless those are about the GPU, the driver, the system or an installer, and say so clearly.
    """
    is_clear = bool(hits) and _is_clear(hits[0], facts)
    leading = causes[0].code if causes else ""
    is_of_releases = leading in _OF_RELEASES or not (is_clear or leading in OF_INSTALLERS)

    def is_in_the_first_message(cure: Cure) -> bool:
        return bool(hits) and squeeze(cure.evidence) in squeeze(hits[0].message)

    if cure := known_cure(facts, planner):
        return cure, is_of_releases or leading == "extension-abi" or is_in_the_first_message(cure)
    knows_better = is_clear and hits[0].signature.final and hits[0].signature.weight >= _OUTRANKING
    if (cure := stated_cure(facts, planner)) and not (knows_better and cure.code == "missing-package"):
        explains_it = is_in_the_first_message(cure) and leading not in NO_INSTALL_HELPS
        return cure, is_of_releases or leading == "extension-abi" or explains_it
    has_its_own_fix = is_clear and (hits[0].signature.fix or hits[0].signature.package)
    if is_of_releases and not has_its_own_fix and (cure := cure_of_python_error(facts, planner)):
        moves_a_release = cure.fix.requirements and cure.code != "broken-import"
        return (cure, True) if moves_a_release or not is_clear else None
    return None


def _of_known_messages(
    hits: Sequence[Hit], facts: Facts, findings: Sequence[Cause], planner: FixPlanner, local: LocalMachine | None
) -> Iterator[Cause]:
    votes = [*votes_of_facts(facts, planner.matrix), *(cause.code for cause in findings)]
    causes: dict[str, Cause] = {}
    for hit in _distinct(hits):
        code, question = _decide(hit, hits, votes, facts)
        if code == "arch-mismatch":
            code = likelier_side(facts, planner.matrix)
        if code in causes or (code in _ARCH and set(causes) & set(_ARCH)):
            continue
        culprit = _culprit(code, hit, facts, planner.matrix)
        is_planned = len(causes) < _MAX_PLANNED and not hit.signature.final and code not in NO_INSTALL_HELPS
        fix = planner.fix_for(code, culprit, facts) if is_planned else Fix()
        if not (causes or hit.signature.final):
            fix = guided(fix, code, culprit.name, facts.text)
        fix = _checked(fix, local)
        causes[code] = _found_here(code, hit, culprit, findings) or _cause(code, question, hit, culprit, fix)
    return _with_other_readings(causes, hits[0])


def _checked(fix: Fix, local: LocalMachine | None) -> Fix:
    """Take the command out of a fix, if it would change nothing in the environment at hand."""
    if not (local and fix.requirements and local.has_already(fix)):
        return fix
    installed = f"{'the newest ' if '-U' in fix.flags else ''}{' and '.join(fix.requirements)}"
    return Fix(
        f"{fix.words} This environment has {installed} already, so no install would change it. "
        "See which Python runs the program, and name that with --python; for another machine's log, use --log-only."
    )


def _distinct(hits: Sequence[Hit]) -> list[Hit]:
    """Keep the first hit, and each later one that is neither a last resort nor a weaker reading of the same line."""
    kept = [hits[0]]
    for hit in hits[1:]:
        is_repeat = any(hit.phrase.last_in(squeeze(earlier.evidence)) for earlier in kept)
        if hit.signature.weight > 0 and not is_repeat:
            kept.append(hit)
    return kept


def _culprit(code: str, hit: Hit, facts: Facts, matrix: Matrix) -> Culprit:
    """Find the package at fault.

    An installer says what it was working on. Otherwise the message and its traceback tell.
    """
    if code in OF_INSTALLERS and facts.requested:
        culprit = identify(facts.requested, matrix)
        is_a_part = culprit.role == "framework" and not matrix.owner(facts.requested)  # as numba is of numba-cuda
        return Culprit(facts.requested, "") if is_a_part else culprit
    return culprit_of(hit, matrix)


def _with_other_readings(causes: dict[str, Cause], first: Hit) -> Iterator[Cause]:
    """Yield the causes, and after them the other meanings of a message that is undecided."""
    yield from causes.values()
    if next(iter(causes.values())).question:
        others = (code for code in first.signature.causes[1:] if code not in causes)
        yield from (Cause(code, first.evidence, usual(code, "fix")) for code in others)


def _could_be_the_logs(local: LocalMachine, facts: Facts) -> bool:
    """Tell whether this machine could be the log's: it has the same GPU, and that framework installed."""
    same_gpu = not facts.gpu or facts.gpu.capability in local.target.capabilities
    installed = set(local.checkup.frameworks)
    return same_gpu and bool(installed & set(facts.frameworks or installed))


def _with_gpu_of(target: Target, facts: Facts) -> Facts:
    host = target.without_assumed_drivers().hosts[0]
    if len({gpu.capability for gpu in host.gpus}) != 1 or not host.gpus[0].capability:
        return facts
    return replace(
        facts, gpu=host.gpus[0], driver=facts.driver or host.driver, driver_cuda=facts.driver_cuda or host.cuda
    )


def _decide(hit: Hit, hits: Sequence[Hit], votes: Sequence[str], facts: Facts) -> tuple[str, str]:
    """Which of a message's meanings holds; and, where only their usual order says so, what would decide."""
    signature = hit.signature
    usual_meaning = signature.causes[0]
    meanings = {*signature.causes, *(_ARCH if "arch-mismatch" in signature.causes else ())}
    names_its_cause = signature.weight >= 3 and not signature.ask and usual_meaning != "arch-mismatch"
    if not names_its_cause:
        for vote in (*votes, *_votes_of_clearer_hits(hit, hits)):
            if vote in meanings and vote != "arch-mismatch":
                return vote, ""
    return usual_meaning, "" if len(meanings) == 1 else _question(hit, facts)


def _votes_of_clearer_hits(hit: Hit, hits: Sequence[Hit]) -> list[str]:
    signatures = (other.signature for other in hits if other.signature.weight > 0)
    return [other.causes[0] for other in signatures if other.weight > hit.signature.weight or len(other.causes) == 1]


def _question(hit: Hit, facts: Facts) -> str:
    code = hit.signature.causes[0]
    if hit.signature.ask:
        return hit.signature.ask
    knows_gpu = code == "arch-mismatch" and facts.gpu
    return "Which build is installed? Paste `pip list` with the log." if knows_gpu else usual(code, "ask")


def _evidence(hit: Hit) -> str:
    return hit.evidence + (" (a warning)" if hit.warning else "")


def _found_here(code: str, hit: Hit, culprit: Culprit, findings: Sequence[Cause]) -> Cause | None:
    """Find the same cause in the same package among the findings for this environment, whose fix is the surer one."""
    is_any = not culprit.name or culprit.role in ("framework", "companion")
    alike = (cause for cause in findings if cause.code == code)
    found = next((cause for cause in alike if is_any or canonicalize_name(culprit.name) in cause.packages), None)
    return found._replace(evidence=f"{_evidence(hit)}\nHere: {found.evidence}") if found else None


def _cause(code: str, question: str, hit: Hit, culprit: Culprit, fix: Fix) -> Cause:
    signature = hit.signature
    as_written = code == signature.causes[0] or {code, signature.causes[0]} <= set(_ARCH)
    advice = (signature.fix if as_written else "") or ("" if fix.says_it_all else usual(code, "fix"))
    blame = culprit.name and usual(code, "blame").format(package=culprit.name)
    return _as_cause(code, _evidence(hit), question, f"{blame} {advice}", fix)


def _as_cause(code: str, evidence: str, question: str, advice: str, fix: Fix) -> Cause:
    lines = (advice.strip(), fix.words, fix.command and f"Run: {fix.command}")
    return Cause(code, evidence, "\n".join(filter(None, lines)), question, fix.command)
