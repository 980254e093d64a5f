"""Which builds the sources really have, and the rows for those that the matrix does not know or only assumes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from urllib.parse import unquote, urldefrag

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.binaries.measure import measure
from pip_gpu.cuda import dotted
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.http import body, local_path
from pip_gpu.index.listings import File, Index, best_wheel
from pip_gpu.job import Job
from pip_gpu.locking.offline import NO_TORCH_INDEX
from pip_gpu.machines.tags import tag_ranks
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Build, Row, backend_cuda
from pip_gpu.selection.model import Choice, FrameworkRequirement, SelectionInput

TORCH_INDEX_SECONDS = 5
_MAX_NEW = 4  # unknown releases read for one distribution and backend
_RECENT_BACKENDS = 5


class Catalogue:
    def __init__(self, job: Job, history: InstalledState) -> None:
        self._job, self._history = job, history
        self._ranks = tag_ranks(job.target)
        self._platform = job.target.platform or ""
        self._explored: set[tuple[str, bool]] = set()
        self.warnings: list[str] = []
        self._torch_index_down = False

    @cached_property
    def _impatient(self) -> Index:
        sources = self._job.sources
        return Index(replace(sources, timeout=min(sources.timeout, TORCH_INDEX_SECONDS), retries=0))

    def _on_torch_index(self, name: str, backend: str) -> list[File]:
        root = self._job.torch_index
        if not root or self._torch_index_down:
            return []
        try:
            files = self._impatient.files_at(f"{root}/{backend}/{name}/", name)
        except NetworkError as error:
            self._give_up(error)
            return []
        self._job.index.http.remember_login(root)
        return [file for file in files if file.version.local == backend or not self._job.matrix.owner(name)]

    def dependency(self, name: str, specifier: SpecifierSet, backend: str) -> File | None:
        files = [
            file for file in self.usable(self._on_torch_index(name, backend)) if specifier.contains(file.version, True)
        ]
        newest = max((file.version for file in files), default=None)
        return best_wheel([file for file in files if file.version == newest], self._ranks)

    def _give_up(self, error: NetworkError) -> None:
        self._torch_index_down = True
        self.warnings.append(f"PyTorch's index did not answer, so only the other sources count. {error.message}")
        self._job.reporter.note(self.warnings[-1])

    def best(self, files: list[File]) -> File | None:
        """The target's wheel among one release's files, or else its source archive."""
        return best_wheel(files, self._ranks) or next((file for file in files if not file.tags), None)

    def usable(self, files: list[File]) -> list[File]:
        return [file for file in files if not file.tags or any(tag in self._ranks for tag in file.tags)]

    def locate(self, build: Build, wish: FrameworkRequirement) -> tuple[File | None, bool]:
        """A build's file, and whether it lies outside the sources that the solver is given."""
        if wish.url:
            return file_at(wish.url), True
        version = Version(build.full_version)
        files = [file for file in self._job.index.files(build.name, version) if wish.pinned or not file.yanked]
        from_source = not self._job.matrix.frameworks[build.framework].measured
        if found := self.best(files) if from_source else best_wheel(files, self._ranks):
            return found, False
        elsewhere = self._on_torch_index(build.name, build.backend) if build.backend else []
        return best_wheel([file for file in elsewhere if file.version == version], self._ranks), True

    def absence(self, choice: Choice, question: SelectionInput) -> str | None:
        """Why a choice cannot be downloaded."""
        build, matrix = choice.build, question.matrix
        if not choice.kept and not self.locate(build, question.wishes[build.framework])[0]:
            if build.backend and (self._torch_index_down or not self._job.torch_index):
                return "is on PyTorch's index only, which did not answer" if self._torch_index_down else NO_TORCH_INDEX
            return "is not on the index" if not self._job.sources.no_index else "is not in the --find-links locations"
        if choice.libraries == "wheels" and self._history.nvrtc_version(choice.cuda[0]) != choice.cuda:
            nvrtc = self.usable(self._job.index.files(matrix.library_wheel("nvrtc", choice.cuda[0])))
            if not any(file.version.release[:2] == choice.cuda for file in nvrtc):
                return f"needs the CUDA {dotted(choice.cuda)} library wheels, which the sources lack"
        return None

    def confirmed(self, build: Build, wish: FrameworkRequirement, matrix: Matrix) -> Matrix:
        """The matrix with an assumed build's row read from its wheel."""
        file, _ = self.locate(build, wish)
        assert file
        row = self._measure(file, matrix.frameworks[build.framework], matrix)
        if not row or not (row.sass or row.ptx):  # the wheel exists; what it holds is still our assumption
            sass, ptx = build.code
            row = Row(
                "documented",
                "index",
                (build.version,),
                None,
                (self._platform,),
                (build.backend,),
                build.cuda,
                sass,
                ptx,
            )
            row = row._replace(needs=build.needs, brings=build.brings)
        return matrix.with_rows(build.name, row)

    def explore(self, question: SelectionInput, torch_index: bool) -> Matrix:
        """The matrix with rows for the releases that have appeared since it was written, on one of the two indexes."""
        matrix = question.matrix
        for name, wish in question.wishes.items():
            framework = matrix.frameworks[name]
            readable = framework.measured and self._platform in framework.measured_on and question.vendor == "nvidia"
            if readable and (name, torch_index) not in self._explored:
                self._explored.add((name, torch_index))
                for file in list(self._unknown(framework, wish, matrix, torch_index)):
                    self._job.reporter.note(f"Reading {file.filename}, which the matrix does not know")
                    row = self._measure(file, framework, matrix)
                    if row and row.cuda and not (row.sass or row.ptx or framework.follows or framework.thin):
                        self.warnings.append(f"Cannot tell which GPUs {file.filename} supports.")
                        row = row if wish.pinned else None
                    matrix = matrix.with_rows(file.project, row) if row else matrix
        return matrix

    def _unknown(
        self, framework: Framework, wish: FrameworkRequirement, matrix: Matrix, torch_index: bool
    ) -> Iterator[File]:
        builds = matrix.builds(framework, self._platform)
        known = {(build.name, build.full_version) for build in builds}
        newest = max((build.version for build in builds), default=Version("0"))
        if wish.url:
            listings = [] if torch_index else [[file] for file in [file_at(wish.url)] if file]
        elif torch_index:
            leader = matrix.frameworks[framework.follows or framework.name]
            listings = [self._on_torch_index(framework.name, backend) for backend in self._backends(leader, wish)]
        else:
            live = {b.name for b in builds if b.version.major == newest.major and b.vendor != "amd"} or set(
                framework.distributions
            )
            listings = [
                self._job.index.files(name) for name in sorted([wish.distribution] if wish.distribution else live)
            ]
        for files in listings:
            unknown: dict[Version, list[File]] = {}
            for file in files:
                version = file.version
                wanted = wish.specifier.contains(version.public, prereleases=self._job.sources.pre or wish.pinned)
                recent = Version(version.public) >= newest or wish.pinned or (version.local and not torch_index)
                fitting = file.tags and self.usable([file]) and not file.yanked
                if (file.project, str(version)) not in known and wanted and recent and fitting:
                    unknown.setdefault(version, []).append(file)
            latest = (best_wheel(unknown[version], self._ranks) for version in sorted(unknown)[-_MAX_NEW:])
            yield from filter(None, latest)

    def _backends(self, leader: Framework, wish: FrameworkRequirement) -> list[str]:
        """The backends that may get new releases: the latest known, and any later ones on the index's front page."""
        known = {build.backend for build in leader.own_builds(self._platform) if backend_cuda(build.backend)}
        asked = wish.backend or self._job.options.backend
        if not known or asked:
            return [asked] if known else []
        recent = sorted(known, key=backend_cuda)[-_RECENT_BACKENDS:]
        return sorted({*recent, *(b for b in self._listed_backends if backend_cuda(b) > backend_cuda(recent[0]))})

    @cached_property
    def _listed_backends(self) -> list[str]:
        root = self._job.torch_index
        if not root or self._torch_index_down:
            return []
        if folder := local_path(root):
            return [path.name for path in folder.glob("cu[0-9]*")]
        try:
            page = body(self._impatient.http.get(f"{root}/", accept=(403, 404)), 16 << 20)
        except NetworkError as error:
            self._give_up(error)
            return []
        return re.findall(r"""href=["'](?:[^"']*/)?(cu[0-9]{3})/?["']""", page.decode("utf-8", "replace"))

    def _measure(self, file: File, framework: Framework, matrix: Matrix) -> Row | None:
        try:
            return measure([file], self._platform, framework, matrix, self._job.index.http)
        except UsageError as error:
            self.warnings.append(f"{file.filename} was passed over. {error.message}")
            return None


def file_at(url: str) -> File | None:
    address, fragment = urldefrag(url)
    digest = re.search(r"sha256=([0-9a-f]+)", fragment)
    return File.named(unquote(address.partition("?")[0].rpartition("/")[2]), address, sha256=digest and digest[1])
