"""Compiling source packages against the locked torch, before the user's environment is touched."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from pip_gpu.building import results
from pip_gpu.building.failures import build_error
from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.scratch_env import ScratchEnvironment
from pip_gpu.building.source_package import SourcePackages
from pip_gpu.building.static_metadata import Declared
from pip_gpu.building.toolchain import Toolchain, check_toolchain
from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.build_record import BuildRecord
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError
from pip_gpu.fetching.staging import Staging, can_stage_for
from pip_gpu.fetching.supply import Supply
from pip_gpu.files import cache_folder, read_if_present, write_atomically
from pip_gpu.index.listings import Index
from pip_gpu.index.tools import uses_uv_cache
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder

if TYPE_CHECKING:
    from pip_gpu.building.backend import Backend


class Workshop:
    """Builds for one environment, and keeps the results in the cache."""

    def __init__(
        self,
        environment: Environment,
        state: InstalledState,
        working: WorkingSources,
        index: Index,
        scratch: Path,
        reporter: Reporter,
        will_build: bool,
        stages: bool,
    ) -> None:
        """Unless it `will_build`, only metadata is asked of it, which may well need no compiler.

        If the command `stages` its wheels with uv, so do the builds, and torch is downloaded only once.
        """
        self.environment, self.packages = environment, SourcePackages(index, scratch)
        self._state, self._working, self._index = state, working, index
        self._scratch, self._reporter, self._will_build = scratch, reporter, will_build
        self._stages = stages
        self._is_isolated = not index.sources.no_build_isolation
        self._environments: dict[object, ScratchEnvironment] = {}
        self._cleanup = ExitStack()
        self._backups: dict[Path, Path] = {}

    def __enter__(self) -> Workshop:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """An editable build overwrites libraries that the environment uses. After a failure they are put back."""
        with self._cleanup:
            if error and not getattr(error, "details", {}).get("kept"):
                for library, backup in self._backups.items():
                    library.unlink(missing_ok=True)
                    shutil.copy2(backup, library)

    @property
    def fetches_with_uv(self) -> bool:
        """Without its cache, uv would download torch for each environment anew."""
        return self._stages and uses_uv_cache(self._index.sources)

    def warnings(self, jobs: Sequence[BuildJob]) -> list[str]:
        """About the user's own settings. Raises NoFitError where this machine lacks what a build takes."""
        pending = (job for job in jobs if not self.is_installed(job) and not self._cached(self._key(job)))
        return list(dict.fromkeys(warning for job in pending for warning in self._toolchain(job).warnings))

    def is_installed(self, job: BuildJob) -> bool:
        """Whether the environment has the very result of a job, whole."""
        dist, key = self._state.distributions.get(job.build.name), self._key(job)
        if not dist or not dist.build_record or not key or dist.build_record.key != key or self._state.is_distrusted:
            return False
        return not dist.missing_files() and all(map(os.path.exists, dist.build_record.in_place.values()))

    def metadata(self, job: BuildJob) -> Declared:
        """What the package's own code says of it."""
        with suppress(ValueError, TypeError):  # a damaged entry is a miss
            return Declared(*json.loads(read_if_present(self._metadata_file(job))))
        self._reporter.note(f"Running the build script of {_as_asked(job)}, since its files do not state its metadata")
        with self._backend(job, "Reading the metadata of") as backend:
            declared = backend.metadata(self._scratch)
        if not declared:
            wheel = self._compiled(job)[0]
            declared = results.declared_in(wheel)
        write_atomically(self._metadata_file(job), json.dumps(declared))
        return declared

    def wheel(self, job: BuildJob) -> Path:
        """From the cache, or else compiled now. Raises InstallerError for one that has no code for the target."""
        build = job.build
        wheel, in_place = self._compiled(job)
        if build.must_have_gpu_code:
            facts = results.facts_of(wheel, self._index, in_place, self._state.matrix)
            results.check_result(facts, build, self._state.target, self._state.matrix, self._log(job))
        return wheel

    def _compiled(self, job: BuildJob) -> tuple[Path, dict[str, str]]:
        """The wheel, and the libraries of an editable project."""
        key, line = self._key(job), job.build.line
        if cached := self._cached(key):
            if hashes := job.hashes.get(job.build.name):
                job.package.tree.make_ready(hashes)
            self._reporter.note(f"Using the wheel of {job.build.name} that was built earlier")
            return cached, {}
        self._reporter.note(f"Building {job.build.name} from source, since {job.build.why}. Log: {self._log(job)}")
        project = job.package.tree.project
        before = self._backed_up(project) if line.editable else {}
        with self._backend(job, "Building") as backend:
            built = backend.wheel(self._scratch, line.editable)
        after = results.libraries_in(project) if line.editable else {}
        in_place = {results.name_in_a_wheel(path): str(path) for path in after if after[path] != before.get(path)}
        requirement = strip_credentials(job.package.tree.lasting_url()) or str(line)
        record = BuildRecord(key, job.build.torch, requirement, line.editable, list(line.config_settings), in_place)
        return self._stored(built, record, job), in_place

    def _backed_up(self, project: Path) -> dict[Path, tuple[int, int]]:
        libraries = results.libraries_in(project)
        for library in libraries.keys() - self._backups.keys():
            self._backups[library] = Path(shutil.copy2(library, tempfile.mkdtemp(dir=self._scratch)))
        return libraries

    def _stored(self, built: Path, record: BuildRecord, job: BuildJob) -> Path:
        """The wheel of an editable project is not cached: its libraries lie in a folder that the next build changes."""
        folder = self._shelf() / record.key if record.key and not record.editable else built.parent / "final"
        folder.mkdir(exist_ok=True)
        with scratch_folder(folder.parent) as drafts:
            try:
                results.write_with_records(
                    built, drafts / built.name, record, job.package.tree.direct_url(record.editable)
                )
            except (zipfile.BadZipFile, FileNotFoundError, StopIteration, UnicodeError):
                raise InstallerError(f"The build of {job.build.name} did not give a readable wheel.") from None
            os.replace(drafts / built.name, folder / built.name)
        return folder / built.name

    def _key(self, job: BuildJob) -> str:
        return job.key(self.environment, self._is_isolated)

    def _shelf(self) -> Path:
        return (None if self._index.sources.no_cache else cache_folder("built")) or self._scratch

    def _cached(self, key: str) -> Path | None:
        return next(filter(zipfile.is_zipfile, (self._shelf() / key).glob("*.whl")), None) if key else None

    def _metadata_file(self, job: BuildJob) -> Path:
        key = self._key(job)
        return self._shelf() / f"{key}.json" if key else Path(tempfile.mkdtemp(dir=self._scratch), "uncached.json")

    def _log(self, job: BuildJob) -> Path:
        folder = cache_folder("logs") or Path(tempfile.gettempdir())
        return folder / f"{job.build.name}-{self._scratch.name.rpartition('-')[2]}.log"

    def _toolchain(self, job: BuildJob) -> Toolchain:
        return check_toolchain(job.build, self.environment, self._state.target, self._state.matrix)

    @contextmanager
    def _backend(self, job: BuildJob, doing: str) -> Iterator[Backend]:
        """With all that it needs installed."""
        from pip_gpu.building.backend import Backend, BackendFailed

        build, log = job.build, self._log(job)
        toolchain = self._toolchain(job) if self._will_build else Toolchain({}, [])
        job.package.tree.make_ready(job.hashes.get(build.name, ()))
        scratch = self._environment_for(job)

        def variables() -> dict[str, str]:
            return {**toolchain.variables, **scratch.variables(build.compiler), **job.variables()}

        backend = Backend(
            job.package, scratch.python, variables, build.line.config_settings, log, self._reporter.status
        )
        try:
            with self._reporter.step(f"{doing} {build.name}"):
                if self._is_isolated:
                    scratch.require(backend.requirements(build.line.editable))
                yield backend
        except BackendFailed:
            raise build_error(build, log) from None

    def _environment_for(self, job: BuildJob) -> ScratchEnvironment:
        """Without isolation, the installed packages stand in for the declared build requirements."""
        declared = [str(need) for need in parse_requirements(job.package.scripts.requires)]
        requires = [need for need in job.build.requires if need not in declared] + (
            declared if self._is_isolated else []
        )
        content = job.wheels, job.installed, frozenset(requires)
        if content not in self._environments:
            # Beside the caches, where uv can link its files and need not copy them.
            folder = self._cleanup.enter_context(scratch_folder(cache_folder("builds")))
            scratch = ScratchEnvironment(folder, self.environment, self._working.now())
            staged, paths = self._supply_for(job, scratch.environment).obtain(distrust=self._state.is_distrusted)
            with self._reporter.step("Making the build environment"):
                replaced = {file.project for file in job.wheels}
                visible = job.installed if self._is_isolated else self._state.distributions.values()
                scratch.unpack(staged, paths.values())
                scratch.borrow(dist for dist in visible if dist.name not in replaced)
                scratch.require(requires)
            self._environments[content] = scratch
        return self._environments[content]

    def _supply_for(self, job: BuildJob, environment: Environment) -> Supply:
        is_staged = self.fetches_with_uv and can_stage_for(environment)
        staging = Staging(environment, self._index, self._scratch, self._cleanup) if is_staged else None
        return Supply(job.wheels, job.hashes, self._index, staging, self._scratch, self._reporter)


def _as_asked(job: BuildJob) -> str:
    return job.build.line.written or job.build.name
