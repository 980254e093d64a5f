"""What a distribution says about itself: its requirements, its CUDA version and its GPU code. Nothing in it is run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pip_gpu.binaries.archive import Archive, InstalledArchive
from pip_gpu.binaries.cuda_version import declared_in_archive, implied_cuda, with_minor
from pip_gpu.binaries.fatbin import take_census
from pip_gpu.binaries.metadata import Metadata, metadata_in
from pip_gpu.compat.facts import BinaryFacts, Library
from pip_gpu.cuda import parse_arch_flags
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix

SAMPLE_FATBINS = 24
SAMPLE_BUDGET = 256 << 20  # bytes read from one wheel, unless everything is asked for
SMALL_LIBRARY = 4 << 20  # costs less than this, so it is read to its end

_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dll|pyd|fatbin)$")
_LIKELY = re.compile(r"cuda|gpu|kernel|flash|/_C\b", re.IGNORECASE)
_TARGET = rb"(?:sm|compute)_[0-9]{2,3}[af]?"
_ARCH_FLAGS = re.compile(rb"sm_[0-9]{2,3}[af]?(?: %s){1,40}(?=\0)" % _TARGET)


class Scan(NamedTuple):
    """A distribution's metadata and the facts about its compiled code."""

    metadata: Metadata
    facts: BinaryFacts

    def exact_facts(self, matrix: Matrix) -> BinaryFacts:
        """The facts with the CUDA minor filled in, as `check` needs them."""
        return self.facts._replace(cuda=with_minor(self.facts, matrix))


def scan(archive: Archive, framework: Framework | None = None, budget: int | None = SAMPLE_BUDGET) -> Scan:
    """Read a distribution: a sample of at most `budget` bytes, or with None all of it.

    For a sample of a framework, the matrix knows two short cuts: a library that spells out the build's architecture
    flags, and libraries that are typical of the rest.
    """
    metadata, declared = metadata_in(archive), declared_in_archive(archive)
    # torch writes `cuda = None` in its CPU builds. Others may mean something else by it.
    cpu_only = metadata.version.endswith("+cpu") or (declared == () and bool(framework and framework.flags_in))
    reader = _LibraryReader(archive, budget)
    if budget is None:
        reader.read_all()
    elif cpu_only or (framework and reader.read_typical(framework)):
        reader.sampled = True
    else:
        reader.read_all()

    cuda = () if cpu_only else declared or implied_cuda(metadata, reader.needs)
    return Scan(metadata, reader.facts(cuda, cpu_only))


def scan_installed(
    root: Path, files: Iterable[str], framework: Framework | None, budget: int | None = SAMPLE_BUDGET
) -> tuple[Scan, Archive]:
    """Read the files of an installed distribution. The archive tells what that cost."""
    archive = InstalledArchive(root, [name for name in files if not name.startswith(("..", "/"))])
    return scan(archive, framework, budget), archive


class _LibraryReader:
    """Reads an archive's libraries within a budget, and collects what they hold."""

    def __init__(self, archive: Archive, budget: int | None) -> None:
        self._archive, self._budget = archive, budget
        members = [member for member in archive.costs if _LIBRARY.search(member)]
        self._members = sorted(members, key=lambda name: (not _LIKELY.search(name), -archive.costs[name], name))
        self._libraries: list[Library] = []
        self._unread: list[str] = []
        self.needs: set[str] = set()
        self.sampled = False

    def read_all(self) -> None:
        for member in self._members:
            self._read(member)

    def read_typical(self, framework: Framework) -> bool:
        """Read up to the first library that speaks for the whole framework. False if there is none."""
        self._libraries += _read_flags(self._archive, self._matching([framework.flags_in]))
        for member in self._matching(framework.code_in):
            if not self._libraries:
                self._read(member)
        return bool(self._libraries)

    def facts(self, cuda: tuple[int, ...], cpu_only: bool) -> BinaryFacts:
        carried = {member.rpartition("/")[2] for member in self._members}
        return BinaryFacts(
            vendor="nvidia" if cuda or self._libraries else "",
            cpu_only=cpu_only and not self._libraries,
            cuda=cuda,
            libraries=tuple(sorted(self._libraries)),
            needs=tuple(sorted(self.needs - carried)),
            sampled=self.sampled or bool(self._unread),
            unread=tuple(self._unread),
        )

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        return [member for pattern in patterns for member in self._members if fnmatchcase(member, pattern)]

    def _read(self, member: str) -> None:
        whole = self._budget is None or self._archive.costs[member] < SMALL_LIBRARY
        census = take_census(self._chunks(member), None if whole else SAMPLE_FATBINS)
        self.sampled |= not census.complete
        self.needs.update(census.needs)
        if census.fatbins:
            self._libraries.append(Library(member, *census.split(), census.ptx_isa))

    def _chunks(self, member: str) -> Iterator[bytes]:
        stream = self._archive.chunks(member)
        while self._budget is None or self._archive.bytes_read < self._budget:
            if not (chunk := next(stream, b"")):
                return
            yield chunk
        self._unread.append(member)


def _read_flags(archive: Archive, members: list[str]) -> list[Library]:
    for member in members:
        tail = b""
        for chunk in archive.chunks(member):
            if match := _ARCH_FLAGS.search(tail + chunk):
                return [Library(member, parse_arch_flags(match[0].decode().split()))]
            tail = chunk[-512:]
    return []
