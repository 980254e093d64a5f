"""Finding the wheel of a package that was installed earlier: near at hand if it can be, and else in the sources."""

from __future__ import annotations

import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from packaging.version import Version

from pip_gpu.environment.distributions import read_record
from pip_gpu.environment.history import Snapshot, fingerprint
from pip_gpu.errors import InstallerError
from pip_gpu.files import cache_folder, path_of_url
from pip_gpu.index.listings import File, file_at
from pip_gpu.index.uv_cache import UvCache
from pip_gpu.locking.catalogue import Catalogue


def _fingerprint_of(wheel: Path) -> str:
    """Empty for one that cannot be read."""
    with suppress(OSError, zipfile.BadZipFile, StopIteration), zipfile.ZipFile(wheel) as archive:
        record = next(
            name for name in archive.namelist() if name.endswith(".dist-info/RECORD") and name.count("/") == 1
        )
        return fingerprint(read_record(archive.read(record).decode("utf-8", "replace")))
    return ""


class Restorer:
    """Knows the wheels on this disk."""

    def __init__(self, kept: Path, folders: Sequence[str], uv_cache: UvCache | None, catalogue: Catalogue) -> None:
        """`kept` is the folder of the record, and `folders` are those that were sources."""
        self._catalogue, self._kept = catalogue, list(_files_among(kept.glob("*.whl")))
        self._uv_cache = uv_cache
        caches = filter(None, map(cache_folder, ("wheels", "built")))
        paths = [path for cache in caches for path in cache.glob("*/*.whl")]
        paths += [path for folder in folders for path in Path(folder).glob("*.whl")]
        self._at_hand = list(_files_among(paths))

    def file_for(self, package: Snapshot) -> File:
        """Raises InstallerError where there is none."""
        release = package.name, Version(package.version)
        for file in self._kept:
            if (file.project, file.version) == release:
                return file
        for file in self._at_hand:
            is_it = (file.project, file.version) == release and self._catalogue.usable([file])
            if is_it and _fingerprint_of(path_of_url(file.url)) == package.fingerprint:
                return file
        for file, content in self._uv_cache.wheels_of(package.name) if self._uv_cache else ():
            if (file.version, content) == (release[1], package.fingerprint) and self._catalogue.usable([file]):
                return file
        if found := None if package.build_key else self._in_the_sources(package, *release):
            return found
        where = f"It came from {package.origin}." if package.origin else "Name a source that has it, with -f or -i."
        raise InstallerError(f"{package} is neither in the caches nor in the sources. Nothing was changed.", where)

    def _in_the_sources(self, package: Snapshot, name: str, version: Version) -> File | None:
        if package.origin:
            return file_at(package.origin)
        return next(iter(self._catalogue.files(name, version)), None) or self._catalogue.on_torch_index(name, version)


def _files_among(paths: Iterable[Path]) -> Iterator[File]:
    return filter(None, (File.named(path.name, path.as_uri()) for path in paths))
