"""From the loop's answer to a lock: the plan, every package's files, and what to tell the user."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pip_gpu.building.jobs import BuildJob
from pip_gpu.errors import PipGpuError
from pip_gpu.finder.demands import check_newer_are_readable
from pip_gpu.finder.finder import Finder
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import numbers
from pip_gpu.reporter import Reporter
from pip_gpu.resolve.build_jobs import as_the_sources_allow, build_job
from pip_gpu.resolve.companions import companion_warnings, driver_for_ptx, held_bounds
from pip_gpu.resolve.differences import differences_from_plan
from pip_gpu.resolve.lock import Lock, LockedPackage, asked_names
from pip_gpu.resolve.moves import date_warnings, dated_versions, moved_packages
from pip_gpu.resolve.not_newer import requested_versions, why_not_newer
from pip_gpu.resolve.outcomes import Answer
from pip_gpu.resolve.packages import locked_packages, with_addresses
from pip_gpu.resolve.rebuilds import stale_builds, stale_warning, with_reason
from pip_gpu.resolve.wishes import Rebuild
from pip_gpu.rules.source import SourceBuild
from pip_gpu.selection.model import Choice
from pip_gpu.selection.plan import make_plan
from pip_gpu.selection.search import Selection
from pip_gpu.selection.source_builds import source_builds


def lock_of(answer: Answer, finder: Finder, explain: Callable[[Exception], PipGpuError], reporter: Reporter) -> Lock:
    """Find the files of an answer. `explain` gives the error for a failure to which a wish has led."""
    known, selection, resolution = answer
    solution, catalogue = resolution.solution, finder.catalogue
    plan, builds = make_plan(selection, resolution.libraries, resolution.compiler), _builds(answer, finder)
    with reporter.step("Finding the files"):
        check_newer_are_readable(solution, catalogue)
        packages = _packages(answer, builds, finder)
        plan = replace(plan, why_not_newest=(*plan.why_not_newest, *why_not_newer(plan, answer, catalogue)))

    stale = stale_builds(answer, finder.state)
    obstacles = {wish.dist: explain(error) for wish, error in known.denied.items() if isinstance(wish, Rebuild)}
    moves, dated = list(moved_packages(answer, catalogue)), dated_versions(answer, catalogue)
    warnings = [
        *plan.warnings,
        *moves,
        *date_warnings(answer, dated, catalogue),
        *companion_warnings(answer, finder),
        *finder.source_warnings,
        *finder.wheel_warnings([file.filename for package in packages for file in package.files[:1]]),
        *_idle_acceptances(selection, packages, finder),
        *(stale_warning(dist, obstacles.get(dist)) for dist in stale),
    ]
    differences = differences_from_plan(plan, selection, bool(catalogue.torch_index.root))
    plan = replace(
        with_addresses(plan, {package.name: package.files[0] for package in packages if package.files}),
        warnings=tuple(warnings),
        differences_from_plan=(*differences, *resolution.notes),
        requested=requested_versions(plan, solution),
        builds=builds,
        moves=(*plan.moves, *moves),
        held=(*held_bounds(answer), *(f"{name}<={version.public}" for name, version in dated.items())),
        min_driver=max(filter(None, (plan.min_driver, driver_for_ptx(answer))), key=numbers, default=None),
    )
    aliases = {one.name: one.needed_by for one in solution.packages if one.stub and one.stub.is_alias}
    jobs = _jobs(answer, builds, packages, finder)
    asked = asked_names(known.inputs.request, plan, packages, known.inputs.matrix)
    return Lock(plan, packages, aliases, jobs, tuple(dist.name for dist in stale), asked)


def build_jobs(answer: Answer, finder: Finder) -> tuple[BuildJob, ...]:
    """Make a job for each build of an answer that has to be compiled."""
    finder = finder.for_target(answer.known.inputs.target)
    builds = _builds(answer, finder)
    return _jobs(answer, builds, _packages(answer, builds, finder), finder) if builds else ()


def _builds(answer: Answer, finder: Finder) -> tuple[SourceBuild, ...]:
    rebuilt = [wish.dist for wish, _ in answer.known.wishes if isinstance(wish, Rebuild)]
    builds = (as_the_sources_allow(build, finder.catalogue.index) for build in source_builds(answer.selection))
    return tuple(with_reason(build, rebuilt) for build in builds)


def _packages(answer: Answer, builds: Sequence[SourceBuild], finder: Finder) -> tuple[LockedPackage, ...]:
    selection, solution = answer.selection, answer.resolution.solution
    replaced = [choice.candidate.name for choice in selection.choices or () if _replaces_another(choice, selection)]
    packages = locked_packages(solution, selection.inputs.request, finder.state, finder.catalogue, replaced, builds)
    unusable = {choice.candidate.name for choice in selection.choices or () if choice.loses_its_code}
    return tuple(_as_pure(package) if package.name in unusable else package for package in packages)


def _as_pure(package: LockedPackage) -> LockedPackage:
    """Keep only the wheel with no compiled code, if a release has one."""
    return package._replace(files=tuple(file for file in package.files if file.is_pure) or package.files)


def _jobs(
    answer: Answer, builds: Sequence[SourceBuild], packages: Sequence[LockedPackage], finder: Finder
) -> tuple[BuildJob, ...]:
    request = answer.known.inputs.request
    return tuple(build_job(build, packages, request, finder.state, finder.sources.packages) for build in builds)


def _idle_acceptances(selection: Selection, packages: Sequence[LockedPackage], finder: Finder) -> Iterator[str]:
    inputs = selection.inputs
    locked = {name for one in packages for name in (one.name, inputs.matrix.family(one.name))}
    for name in sorted(inputs.request.accepted - locked - finder.state.distributions.keys()):
        yield f"--accept {name} names no package of this install."


def _replaces_another(choice: Choice, selection: Selection) -> bool:
    """Tell whether another build of a chosen package is installed, perhaps under the very same version."""
    if not choice.candidate.is_extension:
        return choice.candidate.needs_address and not selection.is_on_disk(choice)
    installed = selection.inputs.installed.get(choice.candidate.name)
    if installed and installed.can_be_rebuilt and not choice.kept:
        return True
    builds = selection.rankings[choice.candidate.family].builds
    present = next((one for one in builds if installed and installed.is_build(one)), None)
    chosen = next(filter(choice.candidate.is_same, builds))  # with all of its libraries
    return bool(present and _substance(present) != _substance(chosen))


def _substance(build: Candidate) -> tuple[object, ...]:
    return build.facts.cuda[:1], build.facts.tied_to, [library.code for library in build.facts.libraries]
