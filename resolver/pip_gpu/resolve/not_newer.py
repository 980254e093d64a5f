"""What became of each package that the user named: its version, and why it is not newer."""

from __future__ import annotations

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import excluding
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import specifiers_by_name
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import Evidence, Stated, UnfitStack
from pip_gpu.resolve.known import Known
from pip_gpu.resolve.outcomes import Answer, DeadEnd
from pip_gpu.resolve.wishes import NewerRelease, WouldReplace
from pip_gpu.selection.assumptions import rejection
from pip_gpu.selection.model import Plan, Rejection
from pip_gpu.selection.no_fit import binding_limit
from pip_gpu.selection.why_not import ALREADY_THERE
from pip_gpu.solver.model import Solution


def requested_versions(plan: Plan, solution: Solution) -> tuple[tuple[str, str], ...]:
    """Return the named packages that are not among the plan's choices."""
    packages = filter(None, map(solution.find, dict.fromkeys(line.name for line in plan.others if line.name)))
    return tuple((package.name, str(package.version)) for package in packages if package.name in solution.versions)


def why_not_newer(plan: Plan, answer: Answer, catalogue: Catalogue) -> Iterator[Rejection]:
    """Explain each named package that the plan does not."""
    solution, inputs = answer.resolution.solution, answer.known.inputs
    explained = {inputs.matrix.family(rejection.name) for rejection in plan.why_not_newest}
    lines = {line.name: line for line in inputs.request.lines if not line.url and not line.pin}
    said = specifiers_by_name((*inputs.request.lines, *inputs.request.constraints))
    for name in lines:
        if name in inputs.aims:  # it is not meant to be the newest, and has a line of its own
            continue
        package = solution.find(name)
        if not package or not package.version or inputs.matrix.is_framework(name) or name in explained:
            continue
        newer = _newest_files(name, said[name], package.version, catalogue)
        if newer:
            evidence = _own_limit(newer, package.version, answer, catalogue) or _why_denied(name, answer.known)
            yield rejection(Candidate(name, newer[0].version), evidence, inputs.target)


def _why_denied(name: str, known: Known) -> Evidence:
    failure = known.denied.get(NewerRelease(name))
    if isinstance(failure, WouldReplace):
        return Stated(f"would replace {failure}, which is there already; -U upgrades")
    if isinstance(failure, DeadEnd) and failure.selection.choices is None:
        return UnfitStack(binding_limit(failure.selection))
    return Stated("conflicts with the other requirements")


def _newest_files(name: str, specifier: SpecifierSet, chosen: Version, catalogue: Catalogue) -> list[File]:
    """List the files of the newest release that the user allows, for any system; none if it is the chosen one."""
    later = [version for version in catalogue.index.versions(name) if Version(version.public) > Version(chosen.public)]
    allowed = (
        one for one in later if specifier.contains(one, prereleases=bool(catalogue.index.sources.prereleases(name)))
    )
    for version in sorted(allowed, reverse=True):
        if files := [file for file in catalogue.index.files(name, version) if not file.yanked]:
            return files
    return []


def _own_limit(files: list[File], chosen: Version, answer: Answer, catalogue: Catalogue) -> Evidence | None:
    """Find what rules out a release whichever builds are chosen."""
    name, version, solution = files[0].project, files[0].version, answer.resolution.solution
    if solution.solver_input.preferences.get(name) == chosen:
        return ALREADY_THERE
    if not catalogue.newest(name, SpecifierSet(f"=={version}")):
        return catalogue.why_no_wheel(files)
    return excluding(name, version, solution, catalogue)
