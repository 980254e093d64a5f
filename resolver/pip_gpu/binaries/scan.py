"""What a distribution says about itself: its requirements, its CUDA version and its GPU code. Nothing in it is run."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from pip_gpu.binaries.archive import Archive, InstalledArchive
from pip_gpu.binaries.cuda_version import declared_in_archive, implied_cuda, majors_named, with_minor
from pip_gpu.binaries.elf import ElfReader, Symbols
from pip_gpu.binaries.fatbin import take_census
from pip_gpu.binaries.metadata import Metadata, metadata_in
from pip_gpu.binaries.torch_symbols import TORCH_NAME
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import matches
from pip_gpu.model.cuda import Library, parse_arch_flags
from pip_gpu.model.facts import BinaryFacts

SAMPLE_FATBINS = 24
SAMPLE_BUDGET = 256 << 20  # bytes read from one wheel, unless everything is asked for
ESSENTIAL_BUDGET = 6 << 20  # on top of that, for each library that an extension cannot work without
SMALL_LIBRARY = 4 << 20  # costs less than this, so it is read to its end

_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dll|pyd|fatbin)$")
_TORCH_LIBRARY = re.compile(r"(?:lib)?(?:torch|c10)(_cpu|_cuda|_python)?\.(?:so|dll)")
_UNIQUE_SUFFIX = re.compile(r"-[0-9a-f]{8}(?=\.so)")  # that auditwheel adds to the name of a library that it bundles
_MINOR_VERSIONS = re.compile(r"(?<=[0-9])(\.[0-9]+)+$")  # libcudart.so.11.8.89 serves as libcudart.so.11.0
_SEARCHED = re.compile(rb"\$ORIGIN[^\0:]{0,200}?/nvidia/(\w+)/lib")
_LONGEST_SEARCH_PATH = 1 << 16
_TARGET = rb"(?:sm|compute)_[0-9]{2,3}[af]?"
_ARCH_FLAGS = re.compile(rb"sm_[0-9]{2,3}[af]?(?: %s){1,40}(?=\0)" % _TARGET)


class Linkage(NamedTuple):
    """What one file asks of CUDA and of torch."""

    name: str
    needs: tuple[str, ...] = ()  # the CUDA libraries that it names and that its distribution does not carry
    torch: str = ""  # "cpu" or "cuda", if it links that part of torch
    symbols: tuple[str, ...] = ()  # those of torch that it cannot load without


class Scan(NamedTuple):
    """A distribution's metadata and the facts about its compiled code."""

    metadata: Metadata
    facts: BinaryFacts
    linkages: tuple[Linkage, ...] = ()  # of the files that ask for anything
    imports: tuple[str, ...] = ()  # its top-level modules

    def exact_facts(self, matrix: Matrix) -> BinaryFacts:
        """Return the facts with the CUDA minor filled in, as `check` needs them."""
        if not self.facts.cuda and len(majors_named(self.facts.needs)) > 1:  # it has libraries for each
            return self.facts
        return self.facts._replace(cuda=with_minor(self.facts, matrix))


def scan(archive: Archive, framework: Framework | None = None, budget: int | None = SAMPLE_BUDGET) -> Scan:
    """Read a distribution: a sample of at most `budget` bytes, or with None all of it.

    For a sample of a framework, the matrix knows two short cuts: a library that spells out the build's architecture
    flags, and libraries that are typical of the rest.
    """
    metadata, declared = metadata_in(archive), declared_in_archive(archive)
    # torch writes `cuda = None` in its CPU builds. Others may mean something else by it.
    cpu_only = metadata.version.endswith("+cpu") or (declared == () and bool(framework and framework.flags_in))
    reader = _LibraryReader(archive, budget, framework.essential if framework else ())
    if budget is None:
        reader.read_all()
    elif cpu_only or (framework and reader.read_typical(framework)):
        reader.sampled = True
    else:
        reader.read_all()

    cuda = () if cpu_only else declared or implied_cuda(metadata, reader.needs)
    searches = _read_search_path(archive, framework.search_path_in) if framework else ()
    return Scan(
        metadata,
        reader.facts(cuda, cpu_only)._replace(searches=searches),
        reader.linkages(),
        _top_level_modules(archive.costs),
    )


def gpu_code_in(archive: Archive) -> tuple[Library, ...]:
    """Read the GPU code of some libraries that come with no metadata."""
    reader = _LibraryReader(archive, SAMPLE_BUDGET)
    reader.read_all()
    return reader.facts((), cpu_only=False).libraries


def _top_level_modules(members: Iterable[str]) -> tuple[str, ...]:
    found = (re.fullmatch(r"(\w+)(/__init__\.py|\.py|(\.[\w-]+)?\.(so|pyd))", member) for member in members)
    return tuple(sorted({match[1] for match in found if match}))


def scan_installed(
    files: Mapping[str, Path], framework: Framework | None, budget: int | None = SAMPLE_BUDGET
) -> tuple[Scan, Archive]:
    """Read the files of an installed distribution. The archive tells what that cost."""
    archive = InstalledArchive(files)
    return scan(archive, framework, budget), archive


class _LibraryReader:
    """Reads an archive's libraries within a budget, and collects what they hold."""

    def __init__(self, archive: Archive, budget: int | None, essential: Sequence[str] = ()) -> None:
        self._archive, self._budget, self._essential = archive, budget, essential
        members = [member for member in archive.costs if _LIBRARY.search(member)]
        self._members = sorted(members, key=lambda name: (archive.costs[name], name))
        self._carried = {_UNIQUE_SUFFIX.sub("", member.rpartition("/")[2]) for member in members}
        self._libraries: list[Library] = []
        self._unread: list[str] = []
        self._mentions: dict[str, set[str]] = {}  # the libraries that each member names
        self._symbols: dict[str, Symbols] = {}
        self.sampled = False

    @property
    def needs(self) -> set[str]:
        """The CUDA libraries that any member names."""
        return {name for names in self._mentions.values() for name in names if not _TORCH_LIBRARY.fullmatch(name)}

    def read_all(self) -> None:
        """Read the libraries.

        Each library gets an equal share of what the smaller ones have left, so that no large one hides the rest.
        """
        for place, member in enumerate(self._members):
            self._read(member, shared_among=len(self._members) - place)

    def read_typical(self, framework: Framework) -> bool:
        """Read up to the first library that speaks for the whole framework. False if there is none."""
        self._libraries += _read_flags(self._archive, self._matching([framework.flags_in]))
        for member in self._matching(framework.code_in):
            if not self._libraries:
                self._read(member)
        return bool(self._libraries)

    def facts(self, cuda: tuple[int, ...], cpu_only: bool) -> BinaryFacts:
        return BinaryFacts(
            vendor="nvidia" if cuda or self._libraries else "",
            cpu_only=cpu_only and not self._libraries,
            cuda=cuda,
            libraries=tuple(sorted(self._libraries)),
            needs=self._not_carried(self.needs),
            sampled=self.sampled or bool(self._unread),
            unread=tuple(self._unread),
            glibc=max((symbols.glibc for symbols in self._symbols.values()), default=()),
        )

    def linkages(self) -> tuple[Linkage, ...]:
        defined = {name for symbols in self._symbols.values() for name in symbols.defined}
        found = (self._linkage(member, defined) for member in sorted(self._mentions))
        return tuple(linkage for linkage in found if linkage != Linkage(linkage.name))

    def _linkage(self, member: str, defined: set[str]) -> Linkage:
        symbols = self._symbols.get(member, Symbols(frozenset(), frozenset(), frozenset()))
        of_torch = {name for name in (*self._mentions[member], *symbols.libraries) if _TORCH_LIBRARY.fullmatch(name)}
        missing = tuple(sorted(symbols.undefined - defined))
        torch = "cpu" if of_torch or any(not name.startswith("torch_") for name in missing) else ""
        if any("_cuda." in name for name in of_torch):
            torch = "cuda"
        if any(_TORCH_LIBRARY.fullmatch(name) for name in self._carried):  # it brings a torch of its own
            torch = ""
        return Linkage(member, self._not_carried(self._mentions[member] - of_torch), torch, missing if torch else ())

    def _not_carried(self, needs: set[str]) -> tuple[str, ...]:
        carried = {_MINOR_VERSIONS.sub("", name) for name in self._carried}
        return tuple(sorted(need for need in needs if _MINOR_VERSIONS.sub("", need) not in carried))

    def _matching(self, patterns: Sequence[str]) -> list[str]:
        largest_first = self._members[::-1]
        return [member for pattern in patterns for member in largest_first if fnmatchcase(member, pattern)]

    def _read(self, member: str, shared_among: int = 1) -> None:
        whole = self._budget is None or self._archive.costs[member] < SMALL_LIBRARY
        elf = ElfReader()
        census = take_census(elf.watching(self._chunks(member, shared_among)), None if whole else SAMPLE_FATBINS)
        self.sampled |= not census.complete
        self._mentions[member] = census.needs
        if symbols := elf.symbols(TORCH_NAME):
            self._symbols[member] = symbols
        if census.fatbins:
            self._libraries.append(Library(member, *census.split(), census.ptx_isa, census.compressed()))

    def _chunks(self, member: str, shared_among: int) -> Iterator[bytes]:
        archive = self._archive
        budget = math.inf if self._budget is None else self._budget
        limit = archive.bytes_read + (budget - archive.bytes_read) / shared_among
        if self._budget is not None and matches(member, self._essential):
            limit += ESSENTIAL_BUDGET
            self._budget += ESSENTIAL_BUDGET
        stream = archive.chunks(member)
        while archive.bytes_read < limit:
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


def _read_search_path(archive: Archive, member: str) -> tuple[str, ...]:
    """Name the folders of library wheels in a library's RUNPATH, which stands in one piece among its symbols' names."""
    text = b""
    for chunk in archive.chunks(member) if member in archive.costs else ():
        text = text[-_LONGEST_SEARCH_PATH:] + chunk
        first = _SEARCHED.search(text) if b"/nvidia/" in text else None
        if first and (end := text.find(b"\0", first.start())) > 0:
            return tuple(sorted({name.decode() for name in _SEARCHED.findall(text, first.start(), end)}))
    return ()
