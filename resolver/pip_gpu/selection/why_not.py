"""Why a build was passed over. The answer is always a rule that binds: without that, the build would be open."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import chain

from packaging.requirements import Requirement

from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import dotted
from pip_gpu.model.evidence import (
    Evidence,
    HeldBy,
    OtherCuda,
    Stated,
    Unavailable,
    UnfitDependency,
    is_for_other_python,
    root_fault,
)
from pip_gpu.selection.compilers import compiler_for
from pip_gpu.selection.model import Choice
from pip_gpu.selection.pairs import seen_from
from pip_gpu.selection.search import Selection

ALREADY_THERE = Stated("is not the build that is there already; -U upgrades")


def why_not_each(
    selection: Selection, family: str, chosen: Sequence[Choice] = ()
) -> Iterator[tuple[Candidate, Evidence]]:
    """List a package's builds, best first, each with why it is not among the `chosen`."""
    for build in selection.rankings[family].builds:
        yield build, why_not(selection, build, chosen)


def why_not(selection: Selection, build: Candidate, chosen: Sequence[Choice]) -> Evidence:
    """Tell why a build is not among the `chosen`. A fault of its own comes before any that it has with another."""
    ranking = selection.rankings[build.family]
    ways = ranking.ways_of(build)
    if not ways:
        return ranking.why_unfit(build)
    beside = [choice for choice in chosen if choice.candidate.family != build.family]
    if lack := _lack_of_compiler(selection, ways[0], beside):
        return lack
    open_ways = [way for way in ways if not selection.obstacle(way, ())]
    if not open_ways:
        return _most_telling([selection.obstacle(way, beside) for way in ways])

    unfit = [_unfit_dependency(selection, way) for way in open_ways]
    if all(unfit):
        return _most_telling(unfit)
    obstacles = [_binding_obstacle(selection, way, beside) for way in open_ways]
    if all(obstacles):
        return _most_telling(obstacles)
    way = open_ways[obstacles.index(None)]
    return _uncertain_reason(selection, way, ()) or _outranked(selection, way, beside, chosen)


def _binding_obstacle(selection: Selection, way: Choice, beside: Sequence[Choice]) -> Evidence | None:
    """Find what speaks against a choice from a package that could not make way for it."""
    binding = [other for other in beside if not _could_make_way(selection, other, way)]
    for other in binding:
        if obstacle := selection.obstacle(way, [other]):
            is_upgrade = selection.inputs.request.upgrade and selection.is_on_disk(other)
            return HeldBy(obstacle, other.candidate.name) if is_upgrade else obstacle
    return _uncertain_reason(selection, way, binding) if binding else None


def _could_make_way(selection: Selection, other: Choice, way: Choice) -> bool:
    """Tell whether a chosen package has a build that goes with `way`, and that is no worse to the user."""
    family = other.candidate.family
    alternatives = selection.open_choices(family)
    if selection.has_claim(other):
        alternatives = [one for one in alternatives if one.kept]
    elif family in selection.goal.named:
        alternatives = [one for one in alternatives if one.candidate.release == other.candidate.release]
    sound = (one for one in alternatives if one is other or not (one.uncertain_reasons or one.candidate.source_only))
    return any(not selection.obstacle(way, [one]) and not selection.pairs.uncertain_reasons(way, one) for one in sound)


def _unfit_dependency(selection: Selection, choice: Choice) -> Evidence | None:
    """Tell why nothing that an extension needs can be had for it, whatever else is chosen."""
    need = selection.unmet_need(choice)
    return _why_none_meets(selection, need, choice) if need else None


def _why_none_meets(selection: Selection, need: Requirement, choice: Choice) -> Evidence:
    name = selection.inputs.matrix.family(need.name)
    asked, meeting = selection.goal.frameworks[name], list(selection.meeting(need))
    if not meeting:
        return Stated(f"needs {need}, of which no wheel for the target is known")
    faults = [(build, why_not(selection, build, [choice])) for build in meeting if not asked.mismatch(build)]
    if not faults:
        return Stated(f"needs {need}, which does not go with {' and '.join(map(str, asked.bounds)) or name}")
    build, fault = min(faults, key=lambda pair: (not pair[0].facts.vendor, is_for_other_python(pair[1])))
    return UnfitDependency(need, build.label, fault)


def _lack_of_compiler(selection: Selection, way: Choice, beside: Sequence[Choice]) -> Evidence | None:
    """Tell of a build of torch for whose CUDA the sources beside it cannot be compiled."""
    sources = (one for one in beside if one.candidate.recipe and one.candidate.facts.tied_to)
    source = next((one for one in sources if one.cuda[:1] not in ((), way.cuda[:1])), None)
    if not source or way.candidate.family != "torch" or not way.cuda:
        return None
    if not compiler_for(way.cuda, selection.inputs, selection.goal.profile).is_lacking:
        return None
    return Stated(f"is for CUDA {way.cuda[0]}, and there is no nvcc of that major to compile {source.candidate.name}")


def _uncertain_reason(selection: Selection, way: Choice, beside: Sequence[Choice]) -> Evidence | None:
    about_pairs = (
        seen_from(way, reason) for other in beside for reason in selection.pairs.uncertain_reasons(way, other)
    )
    evidence = next(chain(way.uncertain_reasons, about_pairs), None)
    return evidence and root_fault(evidence)


def _outranked(selection: Selection, way: Choice, beside: Sequence[Choice], chosen: Sequence[Choice]) -> Evidence:
    """Name the preference by which a choice lost, where no one package stands in its way."""
    build = way.candidate
    winner = next((choice for choice in chosen if choice.candidate.family == build.family), None)
    if winner and winner.kept:
        return ALREADY_THERE
    if build.source_only and not (winner and winner.candidate.source_only):
        return Stated("would have to be built from source")
    if way.jit and not build.is_extension:
        return Stated("would run only through PTX, which the driver compiles")
    if way.libraries == "system":
        return Stated(f"needs a system CUDA toolkit {dotted(way.cuda)}")
    if selection.goal.frameworks[build.family].preferred:
        return Stated("is not the nearest to the version that was asked for")
    if build.unofficial:
        return Stated("is an unofficial pairing")
    with_the_chosen = selection.obstacle(way, beside) or _uncertain_reason(selection, way, beside)
    return with_the_chosen or Stated("has no build of the other frameworks to go with")


def _most_telling(obstacles: Sequence[Evidence | None]) -> Evidence:
    """Pick among a build's obstacles, one for each set of libraries. That a set is of another CUDA says least."""
    return min(filter(None, obstacles), key=lambda one: (isinstance(one, OtherCuda), isinstance(one, Unavailable)))
