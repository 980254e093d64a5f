"""Finding the very wheel of a package that was installed earlier: near at hand if it can be, else in the sources."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from pip_gpu.environment.history import Snapshot, fingerprint
from pip_gpu.errors import InstallerError
from pip_gpu.fetching.wheels import record_of
from pip_gpu.files import cache_folder
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.fetched import FetchedWheels
from pip_gpu.index.listings import File, file_at


class Restorer:
    """A name and a version may be a stranger's too, so a wheel counts only if it has the content that was there."""

    def __init__(self, kept: Path, folders: Sequence[str], catalogue: Catalogue) -> None:
        """`kept` is the folder of the record, and `folders` are those that were sources."""
        self._catalogue, self._kept = catalogue, list(_files_among(kept.glob("*.whl")))
        self._notes = FetchedWheels(catalogue.index.sources.no_cache)
        caches = filter(None, map(cache_folder, ("wheels", "built")))
        paths = [path for cache in caches for path in cache.glob("*/*.whl")]
        paths += [path for folder in folders for path in Path(folder).glob("*.whl")]
        self._at_hand = list(_files_among(paths))

    def file_for(self, package: Snapshot) -> File:
        """Raise InstallerError where there is none."""
        for file in _of_release(package, self._kept):
            return file
        for file in self._catalogue.usable(_of_release(package, self._at_hand)):
            if self._has_the_content(file, package):
                return file
        for file in self._catalogue.usable(_of_release(package, self._notes.find(package.name, package.fingerprint))):
            return file
        offered = [] if package.build_key else self._in_the_sources(package)
        for file in offered:
            if file.tags and self._has_the_content(file, package):
                return file
        raise _not_found(package, has_namesake=bool(offered))

    def _has_the_content(self, file: File, package: Snapshot) -> bool:
        record = record_of(file, self._catalogue.index.http)
        as_in_a_target = {re.sub(r"^[^/]+\.data/(data|headers)/", "", name): hash for name, hash in record.items()}
        return bool(record) and package.fingerprint in (fingerprint(record), fingerprint(as_in_a_target))

    def _in_the_sources(self, package: Snapshot) -> list[File]:
        name, version = package.name, Version(package.version)
        if package.origin:
            return list(filter(None, [file_at(package.origin)]))
        return self._catalogue.files(name, version) or list(
            filter(None, [self._catalogue.on_torch_index(name, version)])
        )


def _not_found(package: Snapshot, has_namesake: bool) -> InstallerError:
    where = f"It came from {package.origin}." if package.origin else "Name the source that it came from, with -f or -i."
    if has_namesake:
        message = f"The sources have a {package}, but not the one that was installed. Nothing was changed."
        return InstallerError(message, f"{where} To take theirs:\npip-gpu install {package.name}=={package.version}")
    return InstallerError(f"{package} is neither in the caches nor in the sources. Nothing was changed.", where)


def _of_release(package: Snapshot, files: Iterable[File]) -> list[File]:
    return [file for file in files if (file.project, file.version) == (package.name, Version(package.version))]


def _files_among(paths: Iterable[Path]) -> Iterator[File]:
    return filter(None, (File.named(path.name, path.as_uri()) for path in paths))
