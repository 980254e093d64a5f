"""Compiling source packages against the locked torch, before the user's environment is touched."""

from __future__ import annotations

import json
import os
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pip_gpu.building import results
from pip_gpu.building.builder import Builder, BuildSpec
from pip_gpu.building.jobs import BuildJob
from pip_gpu.building.source_package import SourcePackages
from pip_gpu.building.static_metadata import Declared
from pip_gpu.building.toolchain import Toolchain, check_toolchain
from pip_gpu.credentials import strip_credentials
from pip_gpu.environment.build_record import BuildRecord
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import InstallerError
from pip_gpu.files import cache_folder, read_if_present, write_atomically
from pip_gpu.index.tools import uses_uv_cache
from pip_gpu.index.working import WorkingSources
from pip_gpu.reporter import Reporter
from pip_gpu.scratch import scratch_folder


class Workshop:
    """Compiles for one environment's GPUs, and keeps the results in the cache."""

    def __init__(
        self,
        environment: Environment,
        state: InstalledState,
        working: WorkingSources,
        scratch: Path,
        reporter: Reporter,
        will_build: bool,
        uv_fetches: bool,
    ) -> None:
        """Unless it `will_build`, only metadata is asked of it, which may well need no compiler.

        If `uv_fetches` the command's wheels, it fetches those of the builds too, and torch is downloaded only once.
        """
        self.environment, self.packages = environment, SourcePackages(working.index, scratch)
        self._state, self._index = state, working.index
        self._scratch, self._reporter, self._will_build = scratch, reporter, will_build
        # Without its cache, uv would download torch for each environment anew.
        self.uv_fetches = uv_fetches and uses_uv_cache(working.index.sources)
        self.builder = Builder(environment, state, working, scratch, reporter, self.uv_fetches)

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
        declared = self.builder.metadata(self._spec(job))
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
            results.check_result(facts, build, self._state.target, self._state.matrix, self.builder.log(build.name))
        return wheel

    def _compiled(self, job: BuildJob) -> tuple[Path, dict[str, str]]:
        """The wheel, and the libraries of an editable project."""
        key, line = self._key(job), job.build.line
        if cached := self._cached(key):
            if hashes := job.hashes.get(job.build.name):
                job.package.tree.make_ready(hashes)
            self._reporter.note(f"Using the wheel of {job.build.name} that was built earlier")
            return cached, {}
        log = self.builder.log(job.build.name)
        self._reporter.note(f"Building {job.build.name} from source, since {job.build.why}. Log: {log}")
        built, in_place = self.builder.wheel(self._spec(job))
        requirement = strip_credentials(job.package.tree.lasting_url()) or str(line)
        record = BuildRecord(key, job.build.torch, requirement, line.editable, list(line.config_settings), in_place)
        return self._stored(built, record, job), in_place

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
        return job.key(self.environment, self.builder.is_isolated)

    def _shelf(self) -> Path:
        return (None if self._index.sources.no_cache else cache_folder("built")) or self._scratch

    def _cached(self, key: str) -> Path | None:
        return next(filter(zipfile.is_zipfile, (self._shelf() / key).glob("*.whl")), None) if key else None

    def _metadata_file(self, job: BuildJob) -> Path:
        key = self._key(job)
        return self._shelf() / f"{key}.json" if key else Path(tempfile.mkdtemp(dir=self._scratch), "uncached.json")

    def _toolchain(self, job: BuildJob) -> Toolchain:
        return check_toolchain(job.build, self.environment, self._state.target, self._state.matrix)

    def _spec(self, job: BuildJob) -> BuildSpec:
        toolchain = self._toolchain(job) if self._will_build else Toolchain({}, [])
        users = {name: os.environ[name] for name in toolchain.variables if name in os.environ}
        return BuildSpec(
            name=job.build.name,
            line=job.build.line,
            package=job.package,
            hashes=job.hashes,
            wheels=job.wheels,
            installed=job.installed,
            tools=job.build.requires,
            variables={**toolchain.variables, **users, **job.variables()},
            planned=job.build,
        )


def _as_asked(job: BuildJob) -> str:
    return job.build.line.written or job.build.name
