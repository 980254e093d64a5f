"""Whose the files in an environment are: a package's, or the user's own."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import filterfalse
from pathlib import Path

from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.paths import ancestors, files_under, inside_any, is_below, is_file, source_of
from pip_gpu.environment.records import has_hash
from pip_gpu.errors import InstallerError
from pip_gpu.files import read_if_present

_ALWAYS_HASHED = 1 << 20  # bytes. A larger file is taken to be unchanged while its time says so


class Ownership:
    """The packages in an environment's own folders, some of which are about to go."""

    def __init__(self, environment: Environment, leaving: Collection[str]) -> None:
        self._environment = environment
        self.bases = list(map(str, (*environment.libraries, environment.scripts, environment.data)))
        # Not from the installed state, which has one version of each name: a damaged environment may hold two.
        self._present = [dist for folder in environment.libraries for dist in distributions_in(folder)]
        self.outgoing = [dist for dist in self._present if dist.name in leaving]

    def files_to_remove(self, replaced: Collection[str]) -> set[str]:
        """List the files of the outgoing packages. One that lists none can only be among the `replaced`."""
        files = set(self.guessed)
        for dist in self.outgoing:
            files.update(files_under(str(dist.pointer or dist.info)))
            if dist.record:
                files.update(self._listed(dist))
            elif dist.pointer:
                files.update(self._launchers(dist))
            elif not _is_a_bare_egg_info(dist) and dist.name not in replaced:
                raise InstallerError(
                    f"{dist} cannot be removed, since it has no list of its files.",
                    "Nothing was changed. Remove it with the tool that installed it.",
                )
        return {path for path in files if not is_below(path, self._links)} | self._links

    @cached_property
    def guessed(self) -> set[str]:
        """The files that seem to belong to the outgoing packages that list none."""
        bare = list(filter(_is_a_bare_egg_info, self.outgoing))
        files = {path for dist in bare for path in (*self._top_level_files(dist), *self._launchers(dist))}
        return set(filter(is_file, files - self._hashes.keys())) if bare else set()

    def at_risk(self) -> set[str]:
        """Find those files of the outgoing packages that are, or may be, the user's own work."""
        is_condas = (self._environment.data / "conda-meta").is_dir()  # it lists its packages' files elsewhere
        unlisted = [] if is_condas else [path for path in self.guessed if source_of(path) == path]
        return {*self._edited(), *unlisted, *self._links}

    def unowned(self, staged: Mapping[str, str], removed: Collection[str]) -> list[str]:
        """Find the files that no package has put there, and that the staged ones would replace with other content."""
        folders = set(filter(os.path.isdir, set(map(os.path.dirname, staged))))
        candidates = (path for path in staged if os.path.dirname(path) in folders and path not in removed)
        present = (path for path in candidates if is_file(path) and not is_below(path, self._links))
        different = (path for path in present if source_of(path) == path and not _is_same(path, staged[path]))
        return sorted(filterfalse(self._is_as_installed, different))

    def _edited(self) -> Iterator[str]:
        """Find the files of the outgoing packages that someone has changed. conda patches them as it installs."""
        for dist in self.outgoing:
            if not (dist.info / "RECORD").is_file() or read_if_present(dist.info / "INSTALLER") == "conda":
                continue
            installed_at = (dist.info / "RECORD").stat().st_mtime
            for path, recorded in self._listed(dist).items():
                if source_of(path) != path or path.startswith(str(dist.info)) or is_below(path, self._links):
                    continue
                with suppress(OSError):
                    status = os.stat(path)
                    is_in_doubt = status.st_size < _ALWAYS_HASHED or status.st_mtime > installed_at
                    if is_in_doubt and not has_hash(path, recorded) and not self._is_as_installed(path):
                        yield path

    def _is_as_installed(self, path: str) -> bool:
        with suppress(OSError):
            return any(has_hash(path, recorded) for recorded in self._hashes.get(path, ()))
        return False

    @cached_property
    def _hashes(self) -> dict[str, list[str]]:
        """For each file that a package lists, the hash that each such package gives it."""
        hashes: dict[str, list[str]] = {}
        for dist in self._present:
            for path, recorded in self._listed(dist).items():
                hashes.setdefault(path, []).append(recorded)
        return hashes

    @cached_property
    def _links(self) -> set[str]:
        """The symbolic links that stand for one outgoing package's folder, such as a link to a checkout of it."""
        folders = ancestors(os.path.dirname(path) for dist in self.outgoing for path in self._listed(dist))
        libraries = list(map(str, self._environment.libraries))
        links = [folder for folder in folders if is_below(folder, libraries) and os.path.islink(folder)]
        unshared = {link for link in links if self._count_packages_below(link) == 1}
        return {link for link in unshared if not is_below(link, unshared)}

    def _count_packages_below(self, folder: str) -> int:
        return sum(any(is_below(path, [folder]) for path in self._listed(dist)) for dist in self._present)

    def _listed(self, dist: Distribution) -> dict[str, str]:
        """Resolve a package's list of files, with their hashes. What lies outside the environment is not its own."""
        root, files = str(dist.root), {}
        for name, recorded in dist.record.items():
            if self._environment.scheme == "target":
                name = name.replace("../", "")  # pip moves its scripts and data there, and leaves the list as it was
            files[os.path.normpath(os.path.join(root, name))] = recorded
        inside = {folder for folder in set(map(os.path.dirname, files)) if inside_any(folder, self.bases)}
        return {path: recorded for path, recorded in files.items() if os.path.dirname(path) in inside}

    def _top_level_files(self, dist: Distribution) -> Iterator[str]:
        """List the files of the top-level packages that a package without a list of files names."""
        named = read_if_present(dist.info / "top_level.txt").split() or [dist.name.replace("-", "_")]
        shared = read_if_present(dist.info / "namespace_packages.txt").split()
        for name in filter(str.isidentifier, set(named) - set(shared)):
            yield from files_under(str(dist.root / name))
            yield from files_under(str(dist.root / f"{name}.py"))

    def _launchers(self, dist: Distribution) -> Iterator[str]:
        for name in dist.commands:
            yield from (str(self._environment.scripts / f"{name}{end}") for end in ("", ".exe", "-script.py"))


def _is_a_bare_egg_info(dist: Distribution) -> bool:
    return not dist.record and not dist.pointer and dist.info.suffix == ".egg-info" and dist.info.is_dir()


def _is_same(path: str, other: str) -> bool:
    with suppress(OSError):
        return not os.path.islink(path) and filecmp.cmp(path, other, shallow=False)
    return False


def path_files_without(outgoing: Sequence[Distribution]) -> Iterable[tuple[Path, bytes]]:
    """Give each easy-install.pth that names one of the outgoing projects or eggs its content without them."""
    leaving = {os.path.realpath(dist.info.parent) for dist in outgoing if dist.pointer}
    for path in filter(Path.is_file, {dist.root / "easy-install.pth" for dist in outgoing if dist.pointer}):
        lines = path.read_bytes().splitlines(keepends=True)
        staying = (line for line in lines if os.path.realpath(path.parent / os.fsdecode(line.strip())) not in leaving)
        yield path, b"".join(staying)
