"""Bringing extensions into the choice: finding them in an answer, and adding rows for their wheels."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import compress

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.extension_search import ExtensionSearch
from pip_gpu.finder.extension_wheels import ExtensionWheels
from pip_gpu.finder.findings import Finding, NamedSources, NewBuild, NewExtension
from pip_gpu.finder.source_rows import SourceRows
from pip_gpu.index.listings import File, file_at
from pip_gpu.inputs.lines import RequirementLine, parse_line, specifiers_by_name
from pip_gpu.matrix.labels import read_label
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row
from pip_gpu.model.libraries import is_library
from pip_gpu.selection.model import Choice, InstalledBuild, SelectionInput
from pip_gpu.selection.requirements import Bound, FrameworkRequirement, framework_requirements, releases_of
from pip_gpu.selection.search import Selection
from pip_gpu.solver.model import ResolvedPackage, Solution

_BLOCKED_RELEASES = 16
_NAMED_FOR_GPUS = re.compile(r"cuda|gpu|torch|kernel|[-+]cu[0-9]")


class Extensions:
    """The extensions of one search, on one target."""

    def __init__(
        self,
        state: InstalledState,
        pins: Mapping[str, Version],
        catalogue: Catalogue,
        wheels: ExtensionWheels,
        sources: SourceRows,
    ) -> None:
        """`pins` are the versions in a file that is being regenerated."""
        self._state, self._pins, self._catalogue, self._wheels = state, pins, catalogue, wheels
        self._sources = sources
        self._searches: dict[tuple[str, FrameworkRequirement], ExtensionSearch] = {}

    def prebuilt(self, names: Sequence[str], inputs: SelectionInput) -> list[Finding]:
        """Find those of some packages that an --extension-index has, or that a label gives away."""
        unknown = filter(inputs.matrix.may_be_extension, names)
        return [self._extension(name, inputs) for name in unknown if self._is_prebuilt(name)]

    def _is_prebuilt(self, name: str) -> bool:
        """Tell whether an --extension-index has builds of a package. Its copies of ordinary ones are never taken."""
        catalogue = self._catalogue
        named = catalogue.usable(catalogue.extension_sources.on_named_indexes(name))
        local = catalogue.usable(catalogue.index.linked_files(name))
        if any(read_label(file.version.local or "").names_a_build for file in (*named, *local)):
            return True
        newest = max(named, key=lambda file: file.version, default=None)
        return bool(newest and self._wheels.is_extension(newest, is_suspect=True))

    def direct_sources(self, inputs: SelectionInput) -> list[Finding]:
        """Make a release of each folder, repository or archive that has to be compiled."""
        request, builds = self._sources.of_request(inputs)
        return [*(finding for build in builds for finding in self._source(build, inputs)), NamedSources(request)]

    def sources_for(self, needs: Iterable[Requirement], inputs: SelectionInput) -> list[Finding]:
        """Read each source to compile that would meet a need."""
        limits = specifiers_by_name((*inputs.request.constraints, *inputs.request.lines))

        def newest(need: Requirement) -> File | None:
            name = canonicalize_name(need.name)
            return self._catalogue.newest(name, need.specifier & limits[name])

        others = (need for need in needs if not inputs.matrix.is_framework(canonicalize_name(need.name)))
        findings = []
        for file in dict.fromkeys(self._catalogue.index.map(newest, others)):
            is_unread = file and not file.tags and not _recipe_row(file.project, file.version, inputs.matrix)
            if file and is_unread and (row := self._sources.of_release(file, inputs)):
                findings += self._source(NewBuild(file.project, row), inputs)
        return findings

    def _source(self, build: NewBuild, inputs: SelectionInput) -> list[Finding]:
        """Treat it as an extension, even if it is a companion such as torchvision."""
        return [self._extension(build.name, inputs), build]

    def _extras(self, solution: Solution, inputs: SelectionInput) -> Iterator[NewBuild]:
        """Read the extras that the matrix's recipes leave out."""
        for package in (package for package in solution.packages if package.extras and package.stub):
            row = _recipe_row(package.name, package.version, inputs.matrix)
            file = self._file_of(package, solution) if row and not row.url else None
            if row and file and not file.tags and (whole := self._sources.with_extras(row, file)) != row:
                yield NewBuild(package.name, whole)

    def those_in(self, solution: Solution, inputs: SelectionInput) -> list[Finding]:
        """Find the extensions in a solution that are not known yet."""
        needs: dict[str, list[str]] = {}
        for package in solution.packages:
            for needer in package.needed_by:
                needs.setdefault(needer, []).append(package.name)
        named = {line.name for line in inputs.request.lines}
        # An editable project has no name in the answer, so nothing in it leads to what such a project needs.
        roots = [one.name for one in solution.packages if one.name in named or not _is_reached_within(one, solution)]
        unknown = inputs.matrix.unknown_under(roots, lambda name: needs.get(name, []))

        def is_extension(package: ResolvedPackage) -> bool:
            uses_gpus = any(inputs.matrix.owner(name) or is_library(name) for name in needs.get(package.name, ()))
            return self._is_extension(package, solution, inputs, is_suspect=uses_gpus or package.name in named)

        packages = [package for package in solution.packages if package.name in unknown]
        verdicts = self._catalogue.index.map(is_extension, packages)
        found = (
            self._extension(one.name, inputs, unknown[one.name])._replace(has_pure_wheel=self._has_pure_wheel(one))
            for one in compress(packages, verdicts)
        )
        return [*self._extras(solution, inputs), *found]

    def _has_pure_wheel(self, package: ResolvedPackage) -> bool:
        """Tell whether a release has a wheel with no compiled code beside its others, and so can do without that."""
        files = self._catalogue.files(package.name, package.version) if package.version else []
        return {file.is_pure for file in files if file.tags} == {True, False}

    def _is_extension(
        self, package: ResolvedPackage, solution: Solution, inputs: SelectionInput, is_suspect: bool
    ) -> bool:
        file = self._file_of(package, solution)
        if not file:
            return False
        is_suspect = is_suspect or bool(_NAMED_FOR_GPUS.search(file.filename))
        if not file.tags:
            is_to_build = not package.direct and not package.stub  # a stub stands for what is installed
            return self._is_prebuilt(package.name) or (is_to_build and bool(self._sources.of_release(file, inputs)))
        return (not file.is_pure or is_suspect) and self._wheels.is_extension(file, is_suspect)

    def _file_of(self, package: ResolvedPackage, solution: Solution) -> File | None:
        if package.file or not package.version:
            is_wheel = package.direct and not package.direct.startswith("-e ")
            return package.file or (file_at(parse_line(package.direct).url) if is_wheel else None)
        return next(iter(self._catalogue.files_with(solution.wheels(), package.name, package.version)), None)

    def _extension(self, name: str, inputs: SelectionInput, is_optional: bool = False) -> NewExtension:
        """Describe a new extension. What is installed or pinned of it stays if it can."""
        present = None
        if dist := self._state.distributions.get(name):
            present = InstalledBuild(dist.version, stays=name not in inputs.request.upgraded)
        elif name in self._pins:
            present = InstalledBuild(self._pins[name], on_disk=False)
        return NewExtension(name, is_optional, present)

    def further_builds(self, selection: Selection) -> list[Finding]:
        """Take one more step in the search for each extension's builds."""
        matrix = selection.inputs.matrix
        findings: list[Finding] = []
        for name, asked in self._in_play(selection):
            if matrix.is_source(name, asked.url):
                continue
            if (name, asked) not in self._searches:
                search = ExtensionSearch(name, asked, selection, self._catalogue, self._wheels, self._sources)
                self._searches[name, asked] = search
            findings += self._searches[name, asked].step(selection)
        return findings

    def _in_play(self, selection: Selection) -> Iterator[tuple[str, FrameworkRequirement]]:
        """List the extensions that were asked for, with or without rows; and those that a build of theirs needs."""
        inputs, goal = selection.inputs, selection.goal
        constraints = [*inputs.request.constraints, *inputs.installed_constraints]
        wanted = framework_requirements([*inputs.request.lines, *inputs.dependencies], constraints, inputs.matrix)
        wanted = {name: asked._replace(preferred=inputs.nearest_to(name)) for name, asked in wanted.items()}
        chosen = {choice.candidate.family: choice for choice in selection.choices or ()}
        brought = {name: goal.frameworks[name] for name in chosen if name not in wanted}
        for name, asked in {**wanted, **brought}.items():
            extension = inputs.matrix.frameworks[name]
            has_rows = any(not asked.mismatch(build) for build in extension.own_builds(inputs.target.platform or ""))
            has_no_say = has_rows and name not in goal.frameworks
            if extension.extension and not has_no_say:
                yield name, _within(asked, _needs_on(name, chosen.values())) if name in brought else asked
        for name in selection.stranded if selection.choices else ():
            yield name, FrameworkRequirement()
        for need in _unmet_needs(wanted, chosen, selection):
            name = inputs.matrix.family(need.name)
            yield name, _within(goal.frameworks[name], [need])


def _recipe_row(name: str, version: Version | None, matrix: Matrix) -> Row | None:
    owner = matrix.owner(name)
    return next(
        (row for _, row in reversed(owner.rows if owner else ()) if row.recipe and version in row.versions), None
    )


def _is_reached_within(package: ResolvedPackage, solution: Solution) -> bool:
    return bool(package.needed_by) and all(map(solution.find, package.needed_by))


def _needs_on(name: str, choices: Iterable[Choice]) -> list[Requirement]:
    return [need for choice in choices for need in choice.candidate.partners if need.name == name]


def _within(asked: FrameworkRequirement, needs: Iterable[Requirement]) -> FrameworkRequirement:
    lines = (RequirementLine(need.name, specifier=need.specifier) for need in needs)
    return asked._replace(bounds=(*asked.bounds, *(Bound(releases_of(line), line) for line in lines)))


def _unmet_needs(wanted: Collection[str], chosen: Mapping[str, Choice], selection: Selection) -> Iterator[Requirement]:
    """List the needs for extensions that keep out the best few releases of others. A further row may let one in."""
    matrix = selection.inputs.matrix
    for name in filter(matrix.is_extension, selection.rankings):
        may_matter = name in wanted or name in chosen or not chosen or not matrix.frameworks[name].is_known
        for choice in selection.open_choices(name)[:_BLOCKED_RELEASES] if may_matter else ():
            if choice is chosen.get(name):
                break
            if (need := selection.unmet_need(choice)) and matrix.is_extension(need.name):
                yield need
