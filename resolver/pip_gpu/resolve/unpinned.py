"""The solution with no build pinned, which tells what the request brings in before any is chosen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import demands_on, preferring_wheels, trace
from pip_gpu.finder.finder import Finder
from pip_gpu.finder.findings import Finding
from pip_gpu.finder.stubs import installed_stubs, one_for_each_release, source_stubs
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.versions import release_of
from pip_gpu.resolve.dependencies import frameworks_needed
from pip_gpu.resolve.known import Known, UnpinnedSolution
from pip_gpu.resolve.pinning import names_of, preferences, release_stubs
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.requirements import is_planned, releases_of
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import Solution, SolverInput, Stub, Unsolved, as_constraints, uses_uv
from pip_gpu.solver.solver import Solver


def solve_unpinned(known: Known, finder: Finder, solver: Solver) -> list[Finding]:
    """Ask which frameworks and extensions the other requirements bring in, before any build is chosen."""
    inputs = known.inputs
    if findings := finder.prebuilt([line.name for line in inputs.request.lines if not line.url], inputs):
        return findings
    if not uses_uv(inputs.target) or not unplanned_lines(inputs):
        return [UnpinnedSolution()]
    if findings := finder.named_archives(inputs):
        return findings

    solver_input = preferring_wheels(unpinned_input(inputs, finder.state, finder.pins), finder.catalogue)
    try:
        solution = solver.solve(solver_input)
    except Unsolved as failure:
        return finder.unbuildable(solver_input, inputs) or _solve_with_further_stubs(failure, known, finder, solver)
    return _conclusions(solution, known, finder)


def narrow_unpinned(known: Known, selection: Selection, finder: Finder, solver: Solver) -> list[Finding]:
    """Ask again with only the releases that can run, if the newest packages need a framework that cannot.

    Their older releases may bring in other extensions, and under other bounds.
    """
    first = known.unpinned
    assert first
    if first.is_narrowed or not first.solution:
        return []
    unmet = list(_unmet_demands(first.solution, selection, finder.catalogue))
    barred = _unrunnable_distributions(selection)
    if not unmet and not barred:
        return []

    solver_input = first.solution.solver_input
    frameworks = filter(known.inputs.matrix.is_framework, selection.goal.required)
    bounds = (_runnable_releases(name, selection) for name in sorted(frameworks) if selection.open_choices(name))
    try:
        solution = solver.solve(replace(solver_input, constraints=(*solver_input.constraints, *bounds, *barred)))
    except Unsolved:  # so that no release of those packages does without what it asks for
        return [first._replace(dependencies=(*first.dependencies, *unmet), is_narrowed=True)]
    extensions = finder.extensions_in(solution, known.inputs)
    lowered = _dependencies(replace(solution, solver_input=solver_input), known.plus(extensions).inputs, finder)
    frameworks_before = (line for line in first.dependencies if known.inputs.matrix.is_framework(line.name))
    still_needed = [line for line in frameworks_before if solution.find(line.name)]
    others = (line for line in lowered if line.name not in {one.name for one in still_needed})
    return [*extensions, first._replace(dependencies=(*still_needed, *others), is_narrowed=True)]


def _unmet_demands(solution: Solution, selection: Selection, catalogue: Catalogue) -> Iterator[RequirementLine]:
    """Find what the packages of a solution ask of a framework, and no build that can run would meet."""
    for name in sorted(filter(selection.inputs.matrix.is_framework, selection.goal.required)):
        package, runnable = solution.find(name), {choice.candidate.release for choice in selection.open_choices(name)}
        if package and package.version and runnable and release_of(package.version) not in runnable:
            for demand in demands_on(name, solution, catalogue):
                bound = RequirementLine(name, specifier=demand.requirement.specifier, needed_by=demand.by)
                if demand.package and not any(releases_of(bound).filter(runnable, prereleases=True)):
                    yield bound


def _unrunnable_distributions(selection: Selection) -> list[RequirementLine]:
    """Bar each distribution, such as cupy-cuda13x, that only a dependency names and that cannot run."""
    matrix, inputs = selection.inputs.matrix, selection.inputs
    names = {line.name for line in inputs.dependencies} - {line.name for line in inputs.request.lines}
    of_frameworks = (name for name in sorted(names) if matrix.is_framework(name) and matrix.family(name) != name)
    unrunnable = (
        name
        for name in of_frameworks
        if matrix.family(name) in selection.rankings and not selection.open_choices(matrix.family(name))
    )
    return [RequirementLine(name, specifier=SpecifierSet("<0")) for name in unrunnable]


def _runnable_releases(name: str, selection: Selection) -> RequirementLine:
    runnable = {choice.candidate.release for choice in selection.open_choices(name)}
    gaps = {build.release for build in selection.rankings[name].builds if build.release < max(runnable)} - runnable
    clauses = [f"<={max(runnable)}", *(f"!={release}" for release in sorted(gaps))]
    return RequirementLine(name, specifier=SpecifierSet(",".join(clauses)))


def _conclusions(solution: Solution, known: Known, finder: Finder) -> list[Finding]:
    extensions = finder.extensions_in(solution, known.inputs)
    return [*extensions, UnpinnedSolution(solution, _dependencies(solution, known.plus(extensions).inputs, finder))]


def _dependencies(solution: Solution, inputs: SelectionInput, finder: Finder) -> tuple[RequirementLine, ...]:
    """List what a solution brings in, less what only extensions need, since their builds tell that."""
    only_for_extensions = [one.name for one in solution.packages if all(map(inputs.matrix.is_extension, one.needed_by))]
    return tuple(frameworks_needed(solution, inputs, finder.catalogue, only_for_extensions))


def _solve_with_further_stubs(failure: Unsolved, known: Known, finder: Finder, solver: Solver) -> list[Finding]:
    """Ask again with stubs for the extensions whose wheels may be where the resolver does not look."""
    catalogue, solver_input = finder.catalogue, failure.solver_input
    if not catalogue.extension_sources.indexes and not catalogue.extension_sources.use_publishers:
        return [UnpinnedSolution(failure=failure)]
    found = trace(solver_input, catalogue)
    needs = [*(demand.requirement for demand in found.missing), *found.built_from_source]
    lacking = sorted({canonicalize_name(need.name) for need in needs})
    extensions = finder.prebuilt(lacking, known.inputs)
    known = known.plus(extensions)
    stubs = [stub for name in lacking for stub in _stubs_elsewhere(name, known.inputs.matrix, catalogue)]
    try:
        solution = solver.solve(replace(solver_input, stubs=(*solver_input.stubs, *stubs)))
    except Unsolved as second_failure:
        return [UnpinnedSolution(failure=second_failure)]
    return [*extensions, *_conclusions(solution, known, finder)]


def _stubs_elsewhere(name: str, matrix: Matrix, catalogue: Catalogue) -> list[Stub]:
    if not matrix.is_extension(name):
        return []
    versions = {file.version for file in catalogue.extension_sources.on_named_indexes(name)}
    if matrix.frameworks[matrix.family(name)].pages:
        versions |= catalogue.index.versions(name)
    return [Stub(name, Version(release)) for release in sorted({version.public for version in versions})]


def unpinned_input(inputs: SelectionInput, state: InstalledState, pins: Mapping[str, Version]) -> SolverInput:
    """Return the request with every release of every framework on offer, as if all of them could run.

    The named extensions are left out, since their rows tell what they bring in.
    """
    matrix, request = inputs.matrix, inputs.request
    others = unplanned_lines(inputs)
    planned = [_any_build(line, matrix.family(line.name)) for line in request.lines if is_planned(line, matrix)]
    frameworks = [line for line in planned if matrix.is_framework(line.name)]
    limits = (*request.constraints, *inputs.installed_constraints)
    constraints = [_any_build(line, line.name) if matrix.owner(line.name) else line for line in limits]
    preferred = preferences(inputs, state, pins)
    releases, direct = source_stubs(inputs, direct=False), source_stubs(inputs, direct=True)
    frameworks_with_wheels = (name for name, framework in matrix.proper_frameworks.items() if framework.measured)
    any_release = release_stubs(inputs, matrix.proper_frameworks)
    return SolverInput(
        target=inputs.target,
        requirements=(*others, *frameworks),
        constraints=as_constraints([*constraints, *planned]),
        only_binary=(*frameworks_with_wheels, *names_of((*releases, *direct))),
        build_constraints=inputs.build_constraints,
        overrides=request.overrides,
        preferences={name: version for name, version in preferred.items() if not matrix.is_framework(name)},
        stubs=one_for_each_release([*releases, *installed_stubs(state), *direct, *any_release]),
    )


def unplanned_lines(inputs: SelectionInput) -> list[RequirementLine]:
    """List the lines whose dependencies no row tells. A source by its URL is asked for by its stub."""
    lines = []
    for line in inputs.request.lines:
        if inputs.matrix.is_source(line.name, line.url):
            lines.append(RequirementLine(line.name, line.extras, line.specifier))
        elif not is_planned(line, inputs.matrix):
            lines.append(line)
    return lines


def _any_build(line: RequirementLine, name: str) -> RequirementLine:
    """Keep a line's bounds on the release alone. `<0` only keeps plain installers from a source build."""
    releases = SpecifierSet() if line.bars_every_release else releases_of(line)
    return RequirementLine(name, specifier=releases, origin=line.origin, needed_by=line.needed_by)
