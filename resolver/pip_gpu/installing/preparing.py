"""All that can fail before the first change: downloads, builds, unpacking, and the checks of each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pip_gpu.building.builder import PlainBuild
from pip_gpu.building.tools import BuildTools
from pip_gpu.building.trees import Folder, Tree
from pip_gpu.credentials import is_recorded_url, strip_credentials
from pip_gpu.environment.comparing import is_from
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.staged import Staged
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import UsageError
from pip_gpu.fetching.fetcher import Fetcher
from pip_gpu.fetching.wheels import LocalWheel
from pip_gpu.files import digest
from pip_gpu.index.http import local_path
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.installing.changes import Changes
from pip_gpu.resolve.lock import Lock, LockedPackage


class Preparation:
    """Makes a wheel of each package that a change installs, and stages them."""

    def __init__(
        self,
        changes: Changes,
        lock: Lock,
        request: Request,
        state: InstalledState,
        fetcher: Fetcher,
        tools: BuildTools,
    ) -> None:
        self._changes, self._lock, self._request, self._state = changes, lock, request, state
        self._fetcher, self._tools = fetcher, tools
        compiled = {job.build.name for job in lock.jobs}
        others = [package for package in changes.install if package.name not in compiled]
        self._direct = [package for package in others if package.direct]
        self._releases = [package.files[0] for package in others if not package.direct]
        self._hashes = {file.project: request.hashes_for(file.project, file.version) for file in self._releases}

    def download_size(self) -> int:
        """Tell how much the releases would take to fetch."""
        return self._fetcher.download_size(self._releases, self._hashes)

    def stage(self, scratch: Path) -> Staged:
        """Stage all but those from a URL or a folder whose content is installed already."""
        staged = self._fetcher.stage([file for file in self._releases if file.tags], self._hashes)
        wheels = [LocalWheel.read(self._tools.cuda.wheel(job)) for job in self._lock.jobs]
        wheels += self._built_releases()
        wheels += [LocalWheel.read(helper.write(scratch)) for helper in self._changes.helpers]
        for package in self._direct:
            wheels += self._direct_wheel(package)
        staged.add(self._fetcher.stage((), {}, wheels))
        return staged

    def _built_releases(self) -> Iterator[LocalWheel]:
        archives = [file for file in self._releases if not file.tags]
        self._fetcher.download(archives, self._hashes)
        for file in archives:
            named = (line for line in self._request.lines if line.name == file.project and line.config_settings)
            line = next(named, RequirementLine(file.project))
            build = PlainBuild(line, self._tools.packages.release(file), self._hashes[file.project])
            yield LocalWheel.read(self._tools.builder.plain_wheel(build, self._lock.plan.build_constraints))

    def _direct_wheel(self, package: LockedPackage) -> Iterator[LocalWheel]:
        """Make the wheel of a URL or a folder, unless the environment has its content already."""
        line = package.direct
        assert line
        hashes = line.all_hashes or self._request.hashes_for(package.name, package.version)
        present = None if self._state.is_distrusted else self._state.distributions.get(package.name)
        if package.files and package.files[0].tags:
            if present and _is_from_the_same_server(present, package.files[0]):
                return
            wheel = self._downloaded(package.files[0], hashes)
        else:
            source = self._tools.packages.at(line.url)
            if not source:
                raise UsageError(f"{line.written} is neither a wheel, an archive, a folder nor a git repository.")
            if present and not line.config_settings and _is_from_the_same_source(present, source.tree):
                return
            constraints = self._lock.plan.build_constraints
            built = self._tools.builder.plain_wheel(PlainBuild(line, source, hashes), constraints)
            wheel = LocalWheel.read(built, source.tree.direct_url(line.editable))
        if self._state.is_distrusted or not _is_installed(wheel, self._state.distributions.get(wheel.name)):
            yield wheel

    def _downloaded(self, file: File, hashes: Sequence[str]) -> LocalWheel:
        [path] = self._fetcher.download([file], {file.project: hashes})
        sha256 = file.sha256 or (None if local_path(file.url) else digest(path, "sha256"))
        about: dict[str, Any] = {"hash": f"sha256={sha256}", "hashes": {"sha256": sha256}} if sha256 else {}
        return LocalWheel.read(path, {"url": strip_credentials(file.url), "archive_info": about})


def _is_installed(wheel: LocalWheel, dist: Distribution | None) -> bool:
    """Tell whether a package is whole, and has the origin and the files of a wheel."""
    if not dist or strip_credentials(dist.origin or "") != wheel.origin["url"]:
        return False
    return is_from(dist, wheel.path) and not dist.missing_files()


def _is_from_the_same_server(dist: Distribution, file: File) -> bool:
    """Tell whether a package is whole, and came from a remote wheel's URL, with any hash that this gives."""
    is_same_place = not local_path(file.url) and is_recorded_url(dist.origin or "", file.url)
    return is_same_place and (file.sha256 or "") in str(dist.direct_url) and not dist.missing_files()


def _is_from_the_same_source(dist: Distribution, tree: Tree) -> bool:
    """Tell whether a package is whole, and was built from that very commit or archive."""
    return not isinstance(tree, Folder) and dist.direct_url == tree.direct_url(False) and not dist.missing_files()
