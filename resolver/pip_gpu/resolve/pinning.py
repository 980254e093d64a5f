"""A selection as a question for the resolver, in parts that an experiment can leave out one by one."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import preferring_wheels
from pip_gpu.finder.stubs import (
    alias_stubs,
    any_release_stubs,
    file_stubs,
    installed_stubs,
    one_for_each_release,
    source_stubs,
)
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.model.candidate import Candidate, library_wheels
from pip_gpu.selection.additions import LibraryPins, added_requirements, from_rules
from pip_gpu.selection.model import Choice, SelectionInput
from pip_gpu.selection.plan import front_end_extras, pin_of
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import SolverInput, Stub, as_constraints, uses_uv


class Part(NamedTuple):
    """All that one candidate adds to the question."""

    candidate: Candidate
    requirements: tuple[RequirementLine, ...]
    constraints: tuple[RequirementLine, ...] = ()
    stubs: tuple[Stub, ...] = ()
    choice: Choice | None = None  # None for the library wheels


@dataclass(frozen=True)
class Pinning:
    """The chosen builds, and the rest of the request."""

    selection: Selection
    rest: SolverInput
    builds: tuple[Part, ...]

    def solver_input(self, parts: Sequence[Part]) -> SolverInput:
        """Return the rest of the request with some parts. A framework that is left out may then have any release."""
        inputs = self.selection.inputs
        present = {part.choice.candidate.family for part in parts if part.choice}
        planned = [part.choice.candidate.family for part in self.builds if part.choice]
        relaxed = [name for name in planned if name not in present and uses_uv(inputs.target)]
        solver_input = with_parts(self.rest, parts)
        return replace(solver_input, stubs=(*solver_input.stubs, *release_stubs(inputs, relaxed)))

    def alone(self, part: Part) -> SolverInput:
        """Make the input for one part, with nothing that the user asked for beside it."""
        return replace(self, rest=replace(self.rest, requirements=(), constraints=())).solver_input([part])


def with_parts(solver_input: SolverInput, parts: Sequence[Part]) -> SolverInput:
    """Add parts to an input. Their requirements go first, since the resolver favours what it meets first."""
    stubs = [stub for part in parts for stub in part.stubs]
    return replace(
        solver_input,
        requirements=(*(line for part in parts for line in part.requirements), *solver_input.requirements),
        constraints=(*solver_input.constraints, *(line for part in parts for line in part.constraints)),
        stubs=one_for_each_release([*solver_input.stubs, *stubs]),
    )


def release_stubs(inputs: SelectionInput, frameworks: Iterable[str]) -> tuple[Stub, ...]:
    """Make stubs for every release of some frameworks."""
    matrix, platform = inputs.matrix, inputs.target.platform or ""
    return tuple(stub for name in frameworks for stub in any_release_stubs(matrix.frameworks[name], matrix, platform))


def preferences(inputs: SelectionInput, state: InstalledState, pins: Mapping[str, Version]) -> dict[str, Version]:
    """Collect the versions that the resolver should take where it can: pinned, installed, retargeted or aimed at."""
    upgraded = inputs.request.upgraded
    installed = {name: dist.version for name, dist in state.distributions.items() if name not in upgraded}
    aimed_at = {name: aim.release for name, aim in inputs.aims.items()}
    return {**pins, **installed, **inputs.request.preferred, **aimed_at}


def pin(selection: Selection, state: InstalledState, pins: Mapping[str, Version], catalogue: Catalogue) -> Pinning:
    """Turn the chosen builds into requirements. `pins` are the versions in a file that is being regenerated."""
    inputs, choices = selection.inputs, selection.choices or []
    builds = tuple(_build_part(choice, selection, state, catalogue) for choice in choices)
    chosen = {choice.candidate.name for choice in choices}
    sources = (
        (*source_stubs(inputs, direct=False), *source_stubs(inputs, direct=True)) if uses_uv(inputs.target) else ()
    )
    # A release with no recipe is the resolver's to build, even if others of its package must not be.
    plain = {one.candidate.name for one in choices if one.candidate.source_only and not one.candidate.recipe}
    stand_ins = [Stub(one.name, one.version, (one.met_by,), is_alias=True) for one in inputs.stand_ins]
    to_stand_ins = [parse_line(f"{stub.name}=={stub.wheel_version}") for stub in stand_ins]
    rest = SolverInput(
        target=inputs.target,
        requirements=tuple(sorted(selection.goal.others, key=str)),
        constraints=as_constraints([*_open_constraints(selection, builds), *to_stand_ins]),
        build_constraints=(*from_rules(choices, "build_constraints"), *inputs.build_constraints),
        only_binary=(*from_rules(choices, "only_binary"), *(name for name in names_of(sources) if name not in plain)),
        overrides=inputs.request.overrides,
        preferences={name: version for name, version in preferences(inputs, state, pins).items() if name not in chosen},
        stubs=one_for_each_release([*sources, *installed_stubs(state), *stand_ins]) if uses_uv(inputs.target) else (),
    )
    preferred = preferring_wheels(with_parts(rest, builds), catalogue).prefer_binary
    return Pinning(selection, replace(rest, prefer_binary=preferred), builds)


def names_of(stubs: Iterable[Stub]) -> tuple[str, ...]:
    """List the names of some stubs, each once."""
    return tuple(dict.fromkeys(stub.name for stub in stubs))


def _open_constraints(selection: Selection, builds: Sequence[Part]) -> list[RequirementLine]:
    """List the constraints left for the resolver. Those on builds are met, but for a plain CPU package."""
    inputs = selection.inputs
    aliases = {stub.name for part in builds for stub in part.stubs if stub.is_alias}
    pinned = {part.candidate.name for part in builds}
    constraints = []
    for line in (*inputs.request.constraints, *inputs.installed_constraints):
        # `cupy<0` is meant to bar the source build, and must not bar the alias.
        bars_an_alias = line.name in aliases and line.bars_every_release
        is_planned = inputs.matrix.family(line.name) in selection.goal.frameworks or not selection.goal.cpu
        is_met = line.name in pinned or (is_planned and inputs.matrix.is_framework(line.name))
        if not (is_met and inputs.matrix.is_build(line.name)) and not bars_an_alias:
            constraints.append(line)
    return constraints


def _build_part(choice: Choice, selection: Selection, state: InstalledState, catalogue: Catalogue) -> Part:
    build, goal = choice.candidate, selection.goal
    stubs = _build_stubs(choice, selection, state, catalogue)
    # `==2.7.1` accepts any label. That lets a stub in, which is then preferred; without one it would let 2.7.1+cpu in.
    operator = "==" if stubs else "==="
    exact = replace(pin_of(choice, goal), url="", specifier=SpecifierSet(f"{operator}{build.full_version}"))
    added = lines_of(
        choice.candidate,
        (*added_requirements(choice, goal, selection.choices or ()), *front_end_extras([choice], goal)),
    )
    aliases = alias_stubs(build, goal.profile.matrix.frameworks[build.family])
    constraints = [*from_rules([choice], "constraints"), *(f"{stub.name}=={stub.wheel_version}" for stub in aliases)]
    constraints += _other_distributions(choice, selection)
    return Part(choice.candidate, (exact, *added), lines_of(choice.candidate, constraints), (*stubs, *aliases), choice)


def _other_distributions(choice: Choice, selection: Selection) -> list[str]:
    """Bar a framework's other distributions where a dependency names this one, as its other releases may not."""
    build, inputs = choice.candidate, selection.inputs
    if build.is_extension or build.name == build.family or all(line.name != build.name for line in inputs.dependencies):
        return []
    return [
        f"{name}<0"
        for name in inputs.matrix.frameworks[build.family].distributions
        if name not in (build.name, build.family)
    ]


def _build_stubs(choice: Choice, selection: Selection, state: InstalledState, catalogue: Catalogue) -> list[Stub]:
    """Make a stub for a build, unless the resolver will find it in the sources."""
    if selection.is_on_disk(choice):
        dist = state.distributions[choice.candidate.name]
        return [Stub(dist.name, dist.version, tuple(map(str, dist.requires)))]
    if recipe := choice.candidate.recipe:
        return [Stub(choice.candidate.name, choice.candidate.release, recipe.dependencies)]
    location = catalogue.locate(choice.candidate, selection)
    return list(file_stubs(location.file, choice.candidate.backend, catalogue)) if location and location.outside else []


def library_parts(libraries: LibraryPins) -> list[Part]:
    """Return the part for the CUDA library wheels; none if no wheels are needed."""
    if not libraries.cuda:
        return []
    candidate = library_wheels(libraries.cuda)
    return [Part(candidate, lines_of(candidate, libraries.requirements), lines_of(candidate, libraries.ceilings))]


def lines_of(candidate: Candidate, texts: Iterable[str]) -> tuple[RequirementLine, ...]:
    """Parse the requirements that pip-gpu adds for a candidate."""
    return tuple(replace(parse_line(text), needed_by=str(candidate)) for text in texts)
