"""Whose the files in an environment are: a package's, or the user's own."""

from __future__ import annotations

import filecmp
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.paths import files_under, inside_any, is_file, source_of
from pip_gpu.environment.records import has_hash
from pip_gpu.errors import InstallerError
from pip_gpu.files import read_if_present


class Ownership:
    """The packages in an environment's own folders, some of which are about to go."""

    def __init__(self, environment: Environment, leaving: Collection[str]) -> None:
        self._environment = environment
        self.bases = list(map(str, (*environment.libraries, environment.scripts, environment.data)))
        # Not from the installed state, which has one version of each name: a damaged environment may hold two.
        present = [dist for folder in environment.libraries for dist in distributions_in(folder)]
        self.outgoing = [dist for dist in present if dist.name in leaving]
        self._staying = [dist for dist in present if dist.name not in leaving]

    def files_to_remove(self, replaced: Collection[str]) -> set[str]:
        """List the files of the outgoing packages. One that lists none can only be among the `replaced`."""
        files: set[str] = set()
        for dist in self.outgoing:
            files.update(files_under(str(dist.pointer or dist.info)))
            if dist.record:
                files.update(self._listed(dist))
            elif dist.pointer:
                files.update(self._launchers(dist))
            elif dist.info.suffix == ".egg-info" and dist.info.is_dir():
                files.update({*self._guessed(dist), *self._launchers(dist)} - self._of_the_staying)
            elif dist.name not in replaced:
                raise InstallerError(
                    f"{dist} cannot be removed, since it has no list of its files.",
                    "Nothing was changed. Remove it with the tool that installed it.",
                )
        return files

    def edited(self) -> Iterator[str]:
        """Find the files of the outgoing packages that someone has changed. conda patches them as it installs."""
        for dist in self.outgoing:
            if not (dist.info / "RECORD").is_file() or read_if_present(dist.info / "INSTALLER") == "conda":
                continue
            installed_at = (dist.info / "RECORD").stat().st_mtime
            for path, recorded in self._listed(dist).items():
                with suppress(OSError):
                    is_touched = os.stat(path).st_mtime > installed_at and not path.startswith(str(dist.info))
                    if is_touched and not has_hash(path, recorded) and path not in self._of_the_staying:
                        yield path

    def unowned(self, staged: Mapping[str, str], removed: Collection[str]) -> list[str]:
        """Find the files of no package that the staged ones would replace with other content."""
        folders = set(filter(os.path.isdir, set(map(os.path.dirname, staged))))
        candidates = (path for path in staged if os.path.dirname(path) in folders and path not in removed)
        present = [path for path in candidates if is_file(path) and source_of(path) == path]
        if not present:
            return []
        guessed = {path for dist in self.outgoing if not dist.record for path in self._guessed(dist)}
        foreign = (path for path in present if path not in guessed and path not in self._of_the_staying)
        return sorted(path for path in foreign if not _is_same(path, staged[path]))

    @cached_property
    def _of_the_staying(self) -> set[str]:
        return {path for dist in self._staying for path in self._listed(dist)}

    def _listed(self, dist: Distribution) -> dict[str, str]:
        """Resolve a package's list of files, with their hashes. What lies outside the environment is not its own."""
        root, files = str(dist.root), {}
        for name, recorded in dist.record.items():
            if self._environment.scheme == "target":
                name = name.replace("../", "")  # pip moves its scripts and data there, and leaves the list as it was
            files[os.path.normpath(os.path.join(root, name))] = recorded
        inside = {folder for folder in set(map(os.path.dirname, files)) if inside_any(folder, self.bases)}
        return {path: recorded for path, recorded in files.items() if os.path.dirname(path) in inside}

    def _guessed(self, dist: Distribution) -> Iterator[str]:
        """List the files of the top-level packages that a package without a list of files names."""
        named = read_if_present(dist.info / "top_level.txt").split() or [dist.name.replace("-", "_")]
        shared = read_if_present(dist.info / "namespace_packages.txt").split()
        for name in filter(str.isidentifier, set(named) - set(shared)) if not dist.pointer else ():
            yield from files_under(str(dist.root / name))
            yield from files_under(str(dist.root / f"{name}.py"))

    def _launchers(self, dist: Distribution) -> Iterator[str]:
        for name in dist.commands:
            yield from (str(self._environment.scripts / f"{name}{end}") for end in ("", ".exe", "-script.py"))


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
