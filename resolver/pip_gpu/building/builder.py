"""The one way from source to a wheel: the project's own backend, in an environment that is made for it."""

from __future__ import annotations

import shutil
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.building import results
from pip_gpu.building.failures import build_error
from pip_gpu.building.inputs import Inputs, inputs_of
from pip_gpu.building.scratch_env import ScratchEnvironment
from pip_gpu.building.source_package import SourcePackage
from pip_gpu.building.static_metadata import Declared
from pip_gpu.building.watching import Watch
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.fetching.fetcher import Fetcher
from pip_gpu.files import cache_folder
from pip_gpu.index.listings import File
from pip_gpu.index.tools import uv_cache_folder
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.lines import RequirementLine, parse_requirements
from pip_gpu.reporter import Reporter
from pip_gpu.rules.source import SourceBuild
from pip_gpu.scratch import scratch_folder

if TYPE_CHECKING:
    from pip_gpu.building.backend import Backend


class PlainBuild(NamedTuple):
    """A source with no GPU code."""

    line: RequirementLine
    package: SourcePackage
    hashes: Sequence[str]  # that the user allows for it


class BuildSpec(NamedTuple):
    """A source, and all that its backend is run with."""

    name: str
    line: RequirementLine
    package: SourcePackage
    hashes: Mapping[str, Sequence[str]]  # that the user allows for it and for the wheels, by name
    wheels: tuple[File, ...] = ()  # to build against
    installed: tuple[Distribution, ...] = ()  # the same, where the user's environment has them
    tools: tuple[str, ...] = ()  # build requirements that it does not declare
    constraints: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}
    planned: SourceBuild | None = None  # where it is compiled for the GPU


class Built(NamedTuple):
    """What a backend has made."""

    wheel: Path
    in_place: dict[str, str]  # the libraries of an editable project, by their names as in a wheel
    inputs: Inputs | None  # None where it is in doubt what it read


class Builder(ExitStack):
    """Runs builds for one environment. Its build environments last until it is closed."""

    def __init__(
        self,
        environment: Environment,
        state: InstalledState,
        working: WorkingSources,
        scratch: Path,
        reporter: Reporter,
        uv_fetches: bool,
    ) -> None:
        """Unless `uv_fetches`, the wheels to build against are downloads of our own, which the command then reuses."""
        super().__init__()
        self._environment, self._state, self._working = environment, state, working
        self._scratch, self._reporter, self.uv_fetches = scratch, reporter, uv_fetches
        self.is_isolated = not working.index.sources.no_build_isolation
        self._environments: dict[object, ScratchEnvironment] = {}
        self._backups: dict[Path, Path] = {}
        self.push(self._put_back_libraries)

    def plain_wheel(self, build: PlainBuild, constraints: Sequence[str]) -> Path:
        """Build a source that needs nothing but what it declares. `constraints` hold for that."""
        name = build.line.name or build.package.declared.name or build.package.tree.project.name
        spec = BuildSpec(name, build.line, build.package, {name: build.hashes}, constraints=tuple(constraints))
        return self.wheel(spec).wheel

    def wheel(self, spec: BuildSpec) -> Built:
        """Raise InstallerError, with the first error in the log, if the build fails."""
        project, editable, watch = spec.package.tree.project, spec.line.editable, Watch(self._scratch)
        before = self._backed_up(project) if editable else {}
        with self._backend(spec, "Building", watch) as backend:
            wheel = backend.wheel(self._scratch, editable)
        after = results.libraries_in(project) if editable else {}
        in_place = {results.name_in_a_wheel(path): str(path) for path in after if after[path] != before.get(path)}
        return Built(wheel, in_place, self._inputs(spec, watch, has_compiled=True))

    def metadata(self, spec: BuildSpec) -> tuple[Declared | None, Inputs | None]:
        """Ask the backend for the metadata, and tell what it read for that. Some can tell it only by building."""
        watch = Watch(self._scratch)
        with self._backend(spec, "Reading the metadata of", watch) as backend:
            declared = backend.metadata(self._scratch)
        return declared, self._inputs(spec, watch, has_compiled=False)

    def _inputs(self, spec: BuildSpec, watch: Watch, has_compiled: bool) -> Inputs | None:
        """Tell what a build has read, less the packages, whose versions its key has. A plain one is never reused."""
        if not spec.planned:
            return None
        tree, folder = spec.package.tree, self._environment_for(spec).folder
        known = [self._scratch, folder, *self._environment.site, uv_cache_folder(), Path(sysconfig.get_path("purelib"))]
        return inputs_of(watch.reads(tree.project, folder), tree, known, has_compiled)

    def log(self, name: str) -> Path:
        """Name the file for all that this run's builds of a package print."""
        folder = cache_folder("logs") or Path(tempfile.gettempdir())
        return folder / f"{name}-{self._scratch.name.rpartition('-')[2]}.log"

    def _backed_up(self, project: Path) -> dict[Path, tuple[int, int]]:
        libraries = results.libraries_in(project)
        for library in libraries.keys() - self._backups.keys():
            self._backups[library] = Path(shutil.copy2(library, tempfile.mkdtemp(dir=self._scratch)))
        return libraries

    def _put_back_libraries(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """After a failure, restore the libraries in use that an editable build has overwritten."""
        if error and not getattr(error, "details", {}).get("kept"):
            for library, backup in self._backups.items():
                library.unlink(missing_ok=True)
                shutil.copy2(backup, library)

    @contextmanager
    def _backend(self, spec: BuildSpec, doing: str, watch: Watch) -> Iterator[Backend]:
        """Open the backend, with all that it needs installed."""
        from pip_gpu.building.backend import Backend, BackendFailed

        spec.package.tree.make_ready(spec.hashes.get(spec.name, ()))
        scratch, log = self._environment_for(spec), self.log(spec.name)

        python = self._environment.executable if self._runs_as_in_pip(spec) else scratch.python

        def variables() -> dict[str, str]:
            if not spec.planned:
                return scratch.plain_variables(python)
            return {**scratch.variables(spec.planned.compiler), **spec.variables, **watch.variables()}

        settings = spec.line.config_settings
        backend = Backend(spec.package, python, variables, settings, log, self._reporter.status)
        try:
            with self._reporter.step(f"{doing} {spec.name}"):
                if self.is_isolated:
                    scratch.require(backend.requirements(spec.line.editable))
                yield backend
        except BackendFailed:
            raise build_error(spec.name, spec.line, spec.planned, log) from None

    def _runs_as_in_pip(self, spec: BuildSpec) -> bool:
        """Tell whether a build gets the environment's own Python, with the headers and scripts beside that."""
        return not self.is_isolated and not spec.planned and bool(self._environment.site)

    def _environment_for(self, spec: BuildSpec) -> ScratchEnvironment:
        """Make the environment for a build.

        Without isolation, the installed packages stand in for the declared build requirements.
        """
        declared = [str(need) for need in parse_requirements(spec.package.scripts.requires)]
        requires = [need for need in spec.tools if need not in declared]
        if self.is_isolated:
            requires += declared
        content = spec.wheels, spec.installed, frozenset(requires), spec.constraints, self._runs_as_in_pip(spec)
        if content not in self._environments:
            self._environments[content] = self._new_environment(spec, requires)
        return self._environments[content]

    def _new_environment(self, spec: BuildSpec, requires: Sequence[str]) -> ScratchEnvironment:
        folder = self.enter_context(scratch_folder(cache_folder("builds")))  # where uv can link and need not copy
        for need in parse_requirements(requires):
            self._working.index.is_routed(canonicalize_name(need.name))  # so that a pattern holds for it too
        constraints = [*spec.constraints, *self._working.exclusions()]
        scratch = ScratchEnvironment(folder, self._environment, self._working.now(), constraints)
        index, thorough = self._working.index, self._state.is_distrusted
        with Fetcher(
            scratch.environment, index, self._scratch, self._reporter, "", self.uv_fetches, thorough
        ) as fetcher:
            scratch.take(fetcher.stage(spec.wheels, spec.hashes))
        replaced = {file.project for file in spec.wheels}
        borrows_all = not self.is_isolated and not self._runs_as_in_pip(spec)
        visible = self._state.distributions.values() if borrows_all else spec.installed
        with self._reporter.step("Making the build environment"):
            scratch.borrow(dist for dist in visible if dist.name not in replaced)
            scratch.require(requires)
        return scratch
