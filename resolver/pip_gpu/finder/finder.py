"""All that a lock reads from outside: index pages, wheels and sources. Each is read once, whichever round asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import date

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.demands import trace
from pip_gpu.finder.extension_wheels import ExtensionWheels
from pip_gpu.finder.extensions import Extensions
from pip_gpu.finder.findings import Finding, NoCompilerWheels, RuledOut
from pip_gpu.finder.new_releases import NewReleases
from pip_gpu.finder.old_sources import day_of_source, old_build_tools
from pip_gpu.finder.source_rows import SourceRows
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import Target
from pip_gpu.reporter import Reporter
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.search import Selection
from pip_gpu.selection.source_builds import source_builds
from pip_gpu.solver.model import ResolvedPackage, Solution, SolverInput


class Finder:
    """The sources as one target sees them. Its methods return findings, and none where there is nothing new."""

    def __init__(
        self,
        catalogue: Catalogue,
        wheels: ExtensionWheels,
        sources: SourceRows,
        state: InstalledState,
        pins: Mapping[str, Version],
        reporter: Reporter,
    ) -> None:
        """`pins` are the versions in a file that is being regenerated. They stay where they can."""
        self.catalogue, self.wheels, self.sources, self.state, self.pins = catalogue, wheels, sources, state, pins
        self._reporter = reporter
        self._extensions = Extensions(state, pins, catalogue, wheels, sources)
        self._new_releases = NewReleases(catalogue, reporter)
        self._views = [self]

    def for_target(self, target: Target) -> Finder:
        """Return the view of another target, with the same caches. Another Python has nothing installed."""
        for view in self._views:
            if view.catalogue.target == target:
                return view
        is_same_python = target.python == self.state.target.python
        state = self.state if is_same_python else InstalledState(target, self.state.matrix)
        catalogue = self.catalogue.for_target(target)
        self._views.append(Finder(catalogue, self.wheels, self.sources, state, self.pins, self._reporter))
        return self._views[-1]

    def refuse_tampered_sources(self, request: Request) -> None:
        """Check the user's hashes of source archives, before the resolver runs their code for the metadata."""
        index, pins = self.catalogue.index, request.hashed_releases
        names = [name for name in pins if not index.sources.refuses_source(name) and not self._has(name, pins[name])]
        for name, files in zip(names, index.map(lambda name: self.catalogue.files(name, pins[name]), names)):
            archives = [file for file in files if not file.tags]
            if archives and (archives == files or index.sources.builds_from_source(name)):
                self.sources.packages.release(archives[0]).tree.make_ready(request.hashes_for(name, pins[name]))

    def _has(self, name: str, version: Version) -> bool:
        dist = self.state.distributions.get(name)
        return bool(dist and dist.version == version)

    def name_sources(self, inputs: SelectionInput) -> list[Finding]:
        """Read each folder, archive and repository of the request that has to be compiled."""
        return self._extensions.direct_sources(inputs)

    def prebuilt(self, names: Sequence[str], inputs: SelectionInput) -> list[Finding]:
        """Find the extensions among some names that an --extension-index has, or that a label gives away."""
        return self._extensions.prebuilt(names, inputs)

    def named_archives(self, inputs: SelectionInput) -> list[Finding]:
        """Read the named packages that come as source, before the resolver would run their code."""
        present = self.state.distributions.keys() - inputs.request.upgraded
        named = (line for line in inputs.request.lines if not line.url and not inputs.matrix.owner(line.name))
        return self._extensions.sources_for([line.requirement() for line in named if line.name not in present], inputs)

    def unbuildable(self, solver_input: SolverInput, inputs: SelectionInput) -> list[Finding]:
        """Read the sources that the resolver could not have built without torch, or with today's build tools."""
        needs = trace(solver_input, self.catalogue).built_from_source
        forced = (
            line for line in solver_input.requirements if self.catalogue.index.sources.builds_from_source(line.name)
        )
        built = [*needs, *(line.requirement() for line in forced if line.name and not line.url)]
        files = (self.catalogue.newest(canonicalize_name(need.name), need.specifier) for need in built)
        return self._extensions.sources_for(needs, inputs) or old_build_tools(map(day_of_source, files), inputs)

    def build_tools_for(self, solution: Solution, inputs: SelectionInput) -> list[Finding]:
        """Choose the build tools for the sources of a solution. A folder's only day is that of --as-of."""

        def day_of(package: ResolvedPackage) -> date | None:
            if package.stub or package.file or not package.version:
                return inputs.request.as_of if package.direct else None
            files = self.catalogue.files_with(solution.wheels(), package.name, package.version)
            return day_of_source(next(iter(files), None))

        return old_build_tools(self.catalogue.index.map(day_of, solution.packages), inputs)

    def confirm(self, selection: Selection) -> list[Finding]:
        """Check that the sources have the chosen builds, and read any wheel that could better them."""
        needed = [*self.catalogue.pages_for(selection), *self._new_releases.pages_for(selection)]
        self.catalogue.index.read_pages(needed)
        if absent := self.catalogue.absent(selection):
            return [RuledOut(absent)]
        if selection.inputs.compilers and self._lacks_nvcc_wheels(selection):
            return [NoCompilerWheels()]
        with self._reporter.step("Reading wheels"):
            return self._extensions.further_builds(selection) or self._new_releases.further_builds(selection)

    def _lacks_nvcc_wheels(self, selection: Selection) -> bool:
        compilers = filter(None, (build.compiler for build in source_builds(selection)))
        return any(one.is_in_wheels and not self.catalogue.has_nvcc_wheels(one.cuda) for one in compilers)

    def extensions_in(self, solution: Solution, inputs: SelectionInput) -> list[Finding]:
        """Read the compiled wheels of a solution, to find those that have a say in the choice."""
        with self._reporter.step("Reading wheels"):
            return self._extensions.those_in(solution, inputs)

    @property
    def source_warnings(self) -> list[str]:
        """One for each source that has failed."""
        catalogue = self.catalogue
        warnings = (*catalogue.index.warnings, catalogue.torch_index.warning, *catalogue.extension_sources.warnings)
        return list(filter(None, warnings))

    def wheel_warnings(self, filenames: Sequence[str]) -> list[str]:
        """Warn of the new releases that told too little, and of those among some files that could not be read."""
        return [*self._new_releases.warnings, *self.wheels.warnings(filenames)]
