"""When nothing fits: the limit that binds, and the changes that were tried and do fit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from pip_gpu.compat.check import check_target
from pip_gpu.compat.incompatibility import (
    DependencyClash,
    Evidence,
    Excluded,
    MissingDependency,
    NoCode,
    Unavailable,
    UnfitDependency,
    WrongPython,
    root_fault,
)
from pip_gpu.errors import NoFitError
from pip_gpu.machines.model import VENDORS
from pip_gpu.model.candidate import Candidate
from pip_gpu.selection.advice import MAX_GPU_KINDS, Proposal, for_each_gpu, proposals
from pip_gpu.selection.assumptions import lifted_by
from pip_gpu.selection.fleet import hosts_by_kind, labels_of
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.search import Selection, select

Trial = Callable[[SelectionInput], "list[Choice] | None"]
"""Finds the builds for an input in the way that the failed command would; None if there are none."""


class Remedy(NamedTuple):
    """A change that was tried, and the builds that it gives."""

    change: str
    choices: list[Choice]
    checked: bool  # its requirements were resolved, as for an install; otherwise only the matrix vouches for it

    def __str__(self) -> str:
        return f"{self.change}: {', '.join(labels_of(self.choices))}"

    def to_json(self) -> dict[str, Any]:
        """Its entry among an error's `alternatives`."""
        packages = [
            {"name": choice.candidate.name, "version": choice.candidate.full_version} for choice in self.choices
        ]
        return {"change": self.change, "packages": packages, "checked": self.checked}


def by_the_matrix(given: SelectionInput) -> list[Choice] | None:
    """The trial that asks no source."""
    return select(given).choices


def no_fit_error(selection: Selection, trial: Trial) -> NoFitError:
    """The error for a selection that found no set. Each piece of advice in it has passed the `trial`."""
    target = selection.given.target
    remedies = _remedies(selection, trial)
    limit = binding_limit(selection, remedies)
    hardware = target.hardware()
    machine = "; ".join(sorted(hardware)) if len(hardware) <= 3 else f"{len(target.hosts)} machines"
    lines = [f"No build of {_asked(selection)} fits {machine} ({target.software()}).", f"The limit: {limit}."]
    if remedies:
        lines.append("What would fit:")
    for remedy in remedies:
        lines.append(f"  {remedy}" if remedy.checked or selection.given.offline else f"  {remedy} (not checked)")
    frameworks = (selection.given.matrix.frameworks[name] for name in _required(selection))
    hint = " ".join(filter(None, (framework.advice.get(target.platform or "") for framework in frameworks)))
    if not hint and not remedies:
        hint = "No single change of driver, Python or version helps."
    hint = " ".join(filter(None, (hint, _how_to_accept(selection, trial))))
    return NoFitError("\n".join(lines), hint, limit=limit, alternatives=[remedy.to_json() for remedy in remedies])


def _required(selection: Selection) -> list[str]:
    return [name for name in selection.rankings if name in selection.goal.required]


def _how_to_accept(selection: Selection, trial: Trial) -> str:
    """Where only extensions stand in the way: the fewest of them that the user would have to accept."""
    given = selection.given

    def accepting(names: Iterable[str]) -> SelectionInput:
        return replace(given, request=replace(given.request, accepted=given.request.accepted.union(names)))

    names = list(filter(given.matrix.is_extension, selection.rankings))
    if not names or not by_the_matrix(accepting(names)):
        return ""
    for name in list(names):
        fewer = [other for other in names if other != name]
        names = fewer if by_the_matrix(accepting(fewer)) else names
    flags = " ".join(f"--accept {name}" for name in names)
    return f"To take it anyway, add {flags}." if names and trial(accepting(names)) else ""


def _asked(selection: Selection) -> str:
    names = []
    for name in sorted(selection.goal.required):
        asked = selection.goal.frameworks[name]
        label = f"+{asked.backend}" if asked.backend else ""
        names.append(f"{asked.distribution or name}{asked.specifier(name)}{label}")
    return " with ".join(names)


def _remedies(selection: Selection, trial: Trial) -> list[Remedy]:
    """Advice for each GPU alone comes first if every one of them has some."""
    given = selection.given
    one_of_each_kind = tuple(hosts[0] for hosts in hosts_by_kind(given.target, given.matrix))
    given = replace(given, target=replace(given.target, hosts=one_of_each_kind))
    general = [remedy for some in proposals(given, selection.goal) for remedy in _first_that_fits(some, trial)]
    per_gpu = [remedy for one in for_each_gpu(given) for remedy in _first_that_fits([one], trial)]
    serves_all = len(per_gpu) >= min(len(given.target.capabilities), MAX_GPU_KINDS)
    return per_gpu + general if serves_all else general + per_gpu


def _first_that_fits(some: Iterable[Proposal], trial: Trial) -> list[Remedy]:
    for change, given in some:
        if choices := (by_the_matrix if given.offline else trial)(given):
            return [Remedy(change, choices, checked=not given.offline)]
    return []


def binding_limit(selection: Selection, remedies: Sequence[Remedy] = ()) -> str:
    """What stops the build that came closest: the one that a remedy would use, or else the best that was asked for."""
    for incompatibility in check_target(selection.goal.profile):
        return str(incompatibility)
    for name in _required(selection):
        if all(map(selection.unmet_need, selection.open_choices(name))):
            return _limit_of(name, selection, [label for remedy in remedies for label in labels_of(remedy.choices)])
    return f"each fits alone, but {_first_clash(selection)}"


def _limit_of(name: str, selection: Selection, wanted: list[str]) -> str:
    """Why a framework has no build at all, even without the others."""
    goal, platform = selection.goal, selection.given.target.platform
    if not selection.rankings[name].builds:
        return f"{name} has no build for {VENDORS[goal.profile.vendor or 'nvidia'].name} GPUs on {platform}"
    asked = [pair for pair in selection.reasons(name) if not goal.frameworks[name].mismatch(pair[0])]
    if not asked:
        return _no_such_release(name, selection)

    def distance(pair: tuple[Candidate, Evidence]) -> tuple[bool, int, bool, bool]:
        """A build that the sources have, and that lacks something there, comes before any that they do not have."""
        build, evidence = pair
        place = wanted.index(build.label) if build.label in wanted else len(wanted)
        lacks_a_part = isinstance(evidence, MissingDependency) or (
            isinstance(evidence, Unavailable) and evidence.is_a_part
        )
        return not lacks_a_part, place, not build.facts.vendor, isinstance(evidence, WrongPython)

    closest = min(asked, key=distance)
    # A build that could run, were it not for its dependencies, is worth hearing of too.
    conflicting = (pair for pair in asked if isinstance(pair[1], (DependencyClash, Excluded, MissingDependency)))
    # So is a GPU that what an extension needs has no code for, since no release will then do.
    by_the_gpu = (
        pair for pair in asked if isinstance(pair[1], UnfitDependency) and isinstance(root_fault(pair[1]), NoCode)
    )
    pairs = [closest, next(chain(by_the_gpu, conflicting), closest)]
    limits = (f"{build.label} {evidence}{lifted_by(evidence, goal.profile.target)}" for build, evidence in pairs)
    return "; ".join(dict.fromkeys(limits))


def _no_such_release(name: str, selection: Selection) -> str:
    bounds = selection.goal.frameworks[name].bounds
    limit = f"the matrix has no such release of {name} for {selection.given.target.platform}"
    set_elsewhere = any(bound.line.needed_by or bound.line.origin for bound in bounds)
    return f"{limit}; it must match {' and '.join(map(str, bounds))}" if set_elsewhere else limit


def _ties(chosen: Sequence[Choice], name: str) -> list[str]:
    """What each of the chosen extensions needs of a package."""
    extensions = (choice.candidate for choice in chosen if choice.candidate.is_extension)
    needs = ((build, need) for build in extensions for need in build.partners if need.name == name and need.specifier)
    return [f"{build.label} needs {need}" for build, need in needs]


def _first_clash(selection: Selection) -> str:
    """Take each package's best choice that goes with those before it, until one has none."""
    chosen: list[Choice] = []
    in_play = _required(selection)
    for name in in_play:  # which grows as extensions bring others in
        choices = [choice for choice in selection.open_choices(name) if not selection.unmet_need(choice)]
        fitting = next((choice for choice in choices if not selection.obstacle(choice, chosen)), None)
        if not fitting and len(ties := _ties(chosen, name)) > 1:
            return ", and ".join(ties)
        if not fitting:
            reasons = selection.reasons(name, chosen)
            return next(
                f"{build.label} {why}" for build, why in reasons if not choices or build.is_same(choices[0].candidate)
            )
        chosen.append(fitting)
        in_play += [other for other in dict.fromkeys(selection.brought_by(fitting)) if other not in in_play]
    raise AssertionError("a set that fits was not found")
