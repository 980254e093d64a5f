"""Selecting: the best set of builds that go together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from operator import attrgetter

from packaging.requirements import Requirement

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.framework import Framework
from pip_gpu.model.candidate import Candidate, Key, Origin
from pip_gpu.model.evidence import (
    Evidence,
    NotLoaded,
    Unavailable,
)
from pip_gpu.model.reason import Reason
from pip_gpu.rules.check import check_target
from pip_gpu.selection.backtracking import Search
from pip_gpu.selection.compilers import lacks_compiler
from pip_gpu.selection.goal import Goal, read_goal
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.pairs import Pairs
from pip_gpu.selection.ranking import Ranking, rank
from pip_gpu.selection.requirements import FrameworkRequirement

TO_BE_REPLACED = Unavailable("is what is installed, and is to be replaced")
TORCH_INDEX_IS_OFF = Unavailable("is on PyTorch's index only, which is switched off")


@dataclass(frozen=True)
class Selection:
    """The outcome of a search, with all that is needed to explain it."""

    inputs: SelectionInput
    goal: Goal
    rankings: Mapping[str, Ranking]  # the named extensions, the frameworks by priority, and then the other extensions
    pairs: Pairs
    stranded: tuple[str, ...] = ()  # installed extensions that were left out, since no known release of theirs fits
    _open: dict[str, list[Choice]] = field(default_factory=dict, init=False)

    @cached_property
    def choices(self) -> list[Choice] | None:
        """The best set, with one choice for each package in play; None if nothing fits."""
        if self.rankings and any(check_target(self.goal.profile)):
            return None
        domains = {name: self.open_choices(name) for name in self.rankings}
        kept = {name: domain[0] for name, domain in domains.items() if domain and domain[0].kept}
        has_kept = [name for name, choice in kept.items() if self._loads_beside(choice, kept.values())]
        order = dict.fromkeys([*self.goal.named, *has_kept, *domains])
        search = Search({name: domains[name] for name in order}, self.goal.required, self)
        if search.found is None:
            return None
        self._apply_preferences(search, has_kept)
        places = list(self.rankings)
        return sorted(search.found, key=lambda choice: places.index(choice.candidate.family))

    def _loads_beside(self, choice: Choice, others: Iterable[Choice]) -> bool:
        """Tell whether an installed extension's library loads with the installed torch.

        If not, it has no claim to stay.
        """
        uncertain_reasons = (
            doubt for other in others if other is not choice for doubt in self.pairs.uncertain_reasons(choice, other)
        )
        return not (
            choice.candidate.is_extension and any(isinstance(one.evidence, NotLoaded) for one in uncertain_reasons)
        )

    def _apply_preferences(self, search: Search, has_kept: Sequence[str]) -> None:
        """Apply them from the strongest on. The frameworks' newest releases come last, by the order of the search."""

        def is_native(choice: Choice) -> bool:
            return choice.kept or choice.candidate.is_extension or not choice.jit

        self._prefer_for_each(search, lambda choice: not lacks_compiler(choice, self.inputs, self.goal.profile))
        if not self.inputs.request.upgrade:
            self._keep_installed(search, [name for name in has_kept if self.has_claim(self.open_choices(name)[0])])
        self._prefer_for_each(search, lambda choice: choice.kept or not choice.candidate.source_only)
        for name in self.goal.named:
            search.prefer_certain([name])
            search.settle_release(name)
        self._keep_installed(search, has_kept)
        if self.goal.named:
            frameworks = filter(self.inputs.matrix.is_framework, self.rankings)
            search.reorder(list(dict.fromkeys([*has_kept, *frameworks, *self.rankings])))
        if not search.prefer_certain(self.rankings):
            for name in self.rankings:
                search.prefer_certain([name])
        if search.prefer(is_native):
            search.prefer(lambda choice: choice.kept or not choice.candidate.unofficial)

    def _prefer_for_each(self, search: Search, wanted: Callable[[Choice], bool]) -> None:
        """Prefer something for all packages if that can be had, and else for as many as it can."""
        if not search.prefer(wanted):
            for name in self.rankings:
                search.prefer(partial(_is_wanted_or_other, wanted, name))

    def _keep_installed(self, search: Search, has_kept: Sequence[str]) -> None:
        """Keep what is there.

        Where not all can stay, an extension goes before a framework: that is the smaller change.
        """
        for name in sorted(has_kept, key=self.inputs.matrix.is_extension):
            search.prefer(partial(_is_wanted_or_other, attrgetter("kept"), name))

    def open_choices(self, framework: str) -> list[Choice]:
        """Return a framework's choices, less those that are ruled out whatever goes with them."""
        if framework not in self._open:
            choices = self.rankings[framework].choices
            self._open[framework] = [choice for choice in choices if not self.obstacle(choice, ())]
        return self._open[framework]

    def obstacle(self, choice: Choice, beside: Sequence[Choice]) -> Evidence | None:
        """Tell why a choice that can run cannot be taken, alone or beside some others."""
        if known := self._unconfirmed(choice) if self.inputs.offline else self._learned(choice, beside):
            return known
        for other in beside:
            if clash := self.pairs.clash(choice, other):
                return clash
        return None

    def clash(self, choice: Choice, newest: Choice, beside: Sequence[Choice]) -> Evidence | None:
        """Find the obstacle to a choice that is known to go with all of some others but the `newest`."""
        return self.pairs.clash(choice, newest) or self._learned(choice, beside)

    def doubted(self, one: Choice, other: Choice) -> list[str]:
        """Name those of the two that may not work beside the other."""
        return [
            self.inputs.matrix.family(doubt.candidates[0].name) for doubt in self.pairs.uncertain_reasons(one, other)
        ]

    def brought_by(self, choice: Choice) -> list[str]:
        """Return the packages that an extension's build needs, and that have builds to choose from for it."""
        return [self.inputs.matrix.family(need.name) for need in self._planned_needs(choice)]

    def _planned_needs(self, choice: Choice) -> Iterator[Requirement]:
        if choice.candidate.is_extension:
            yield from filter(self._is_planned, choice.candidate.partners)

    def _is_planned(self, need: Requirement) -> bool:
        """Tell whether a need has builds to choose from. A release from before an extension's rows has none."""
        framework = self.inputs.matrix.owner(need.name)
        if not framework or framework.name not in self.rankings:
            return False
        if not framework.extension or not framework.is_known or any(self.meeting(need)):
            return True
        pins = [spec.version for spec in need.specifier if spec.operator == "==" and "*" not in spec.version]
        is_measured = framework.measured and self.inputs.target.platform in framework.measured_on
        return bool(is_measured and pins and framework.measured.contains(pins[0], prereleases=False))

    def meeting(self, need: Requirement) -> Iterator[Candidate]:
        """List the builds that meet a requirement, best first."""
        for build in self.rankings[self.inputs.matrix.family(need.name)].builds:
            if need.name in (build.name, build.family) and need.specifier.contains(build.version, prereleases=True):
                yield build

    def unmet_need(self, choice: Choice) -> Requirement | None:
        """Find a need of an extension's that no choice meets; by preference one that none meets even in version."""
        unmet = []
        for need in self._planned_needs(choice):
            others = self.open_choices(self.inputs.matrix.family(need.name))
            if all(self.obstacle(other, [choice]) for other in others):
                unmet.append((any(need.specifier.contains(one.candidate.version, True) for one in others), need))
        return min(unmet, key=lambda pair: pair[0])[1] if unmet else None

    def _learned(self, choice: Choice, beside: Sequence[Choice]) -> Evidence | None:
        about_it = self._ruled_out.get(id(choice))
        if not about_it:
            return None
        present = {key for one in (choice, *beside) for key in one.keys}
        return next((one.evidence for one in about_it if all(c.key in present for c in one.candidates)), None)

    @cached_property
    def _ruled_out(self) -> dict[int, list[Reason]]:
        """The reasons about each choice, by its id."""
        by_key: dict[Key, list[Reason]] = {}
        for reason in () if self.inputs.offline else self.inputs.ruled_out:
            for candidate in reason.candidates:
                by_key.setdefault(candidate.key, []).append(reason)
        choices = (choice for ranking in self.rankings.values() for choice in ranking.choices) if by_key else ()
        return {id(choice): [one for key in choice.keys for one in by_key.get(key, ())] for choice in choices}

    def _unconfirmed(self, choice: Choice) -> Evidence | None:
        if self.is_on_disk(choice) or self.goal.frameworks[choice.candidate.family].url or choice.candidate.recipe:
            return None
        if choice.candidate.origin is Origin.INSTALLED:
            return TO_BE_REPLACED
        if choice.candidate.backend and not self.inputs.torch_index and not choice.candidate.url:
            return TORCH_INDEX_IS_OFF
        if choice.candidate.evidence == "assumed" and not choice.kept:
            return Unavailable("is not confirmed to exist; an install asks its index")
        return None

    def possible_torch_builds(self) -> list[Candidate]:
        """Return the builds of torch that an extension might be chosen with, best first."""
        if "torch" in self.rankings:
            return [choice.candidate for choice in self.open_choices("torch")]
        goal = self.goal._replace(frameworks={"torch": FrameworkRequirement()})
        return [choice.candidate for choice in rank(self.inputs.matrix.frameworks["torch"], goal, self.inputs).choices]

    def has_claim(self, choice: Choice) -> bool:
        """Tell whether a build outranks a named package's newest release. One that only a file pins does not."""
        named = (self.inputs.matrix.family(line.name) for line in self.inputs.request.lines)
        return self.is_on_disk(choice) or (choice.kept and choice.candidate.family in named)

    def is_on_disk(self, choice: Choice) -> bool:
        """Tell whether a choice is the build that is installed, and so needs no source."""
        return choice.kept and self.inputs.installed[choice.candidate.name].on_disk


def _is_wanted_or_other(wanted: Callable[[Choice], bool], name: str, choice: Choice) -> bool:
    return wanted(choice) or choice.candidate.family != name


def select(inputs: SelectionInput) -> Selection:
    """Choose the builds for a request. The installed frameworks that work, or go with a requested one, take part.

    So do the installed extensions of a requested framework, unless nothing fits with them.
    """
    goal = read_goal(inputs)
    frameworks, extensions = _joining_frameworks(inputs, goal), _joining_extensions(inputs, goal)
    if extensions:
        selection = _ranked(inputs, read_goal(inputs, [*frameworks, *extensions]))
        if selection.choices is not None:
            return selection
    selection = _ranked(inputs, read_goal(inputs, frameworks) if frameworks else goal)
    return replace(selection, stranded=tuple(inputs.matrix.family(line.name) for line in extensions))


def _ranked(inputs: SelectionInput, goal: Goal) -> Selection:
    by_priority = sorted(map(inputs.matrix.frameworks.__getitem__, goal.frameworks), key=_priority)
    order = dict.fromkeys([*goal.named, *(framework.name for framework in by_priority)])
    rankings = {name: rank(inputs.matrix.frameworks[name], goal, inputs) for name in order}
    return Selection(inputs, goal, rankings, Pairs(inputs.matrix, inputs.memo))


def _priority(framework: Framework) -> tuple[bool, int, str]:
    return framework.extension, framework.priority, framework.name


def _idle(inputs: SelectionInput, goal: Goal) -> list[Framework]:
    """List what is installed and was not asked for."""
    installed = {inputs.matrix.family(name) for name, build in inputs.installed.items() if build.on_disk}
    return [inputs.matrix.frameworks[name] for name in sorted(installed - goal.required)]


def _joining_frameworks(inputs: SelectionInput, goal: Goal) -> list[RequirementLine]:
    in_play = set(filter(inputs.matrix.is_framework, goal.frameworks))
    idle = [framework for framework in _idle(inputs, goal) if not framework.extension] if goal.frameworks else []
    working = {framework.name for framework in idle if _kept_choice(framework, inputs, goal)}
    return [
        RequirementLine(framework.name)
        for framework in idle
        if framework.needed & in_play or (framework.name in working and framework.needed <= working)
    ]


def _joining_extensions(inputs: SelectionInput, goal: Goal) -> list[RequirementLine]:
    """List the extensions that work with the torch that is installed, and so must go on working."""
    torch = inputs.installed.get("torch")
    if not torch or "torch" not in goal.frameworks:
        return []
    joining = []
    for extension in (one for one in _idle(inputs, goal) if one.extension):
        kept = _kept_choice(extension, inputs, goal)
        ties = [need.specifier for need in kept.candidate.partners if need.name == "torch"] if kept else []
        works = (
            kept and kept.candidate.facts.tied_to and all(tie.contains(torch.version, prereleases=True) for tie in ties)
        )
        if kept and works and not inputs.installed[kept.candidate.name].can_be_rebuilt:
            joining.append(RequirementLine(kept.candidate.name))
    return joining


def _kept_choice(framework: Framework, inputs: SelectionInput, goal: Goal) -> Choice | None:
    """Return a package's installed build, if that can run, whatever else was asked for."""
    alone = goal._replace(frameworks={framework.name: FrameworkRequirement()}, cuda_pins={}, backend="", toolkit=())
    return next((one for one in rank(framework, alone, replace(inputs, offline=False)).choices if one.kept), None)
