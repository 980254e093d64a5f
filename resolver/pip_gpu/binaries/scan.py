"""What a distribution says about itself: its requirements, its CUDA version and its GPU code. Nothing in it is run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from email.parser import HeaderParser
from fnmatch import fnmatchcase

from pip_gpu.binaries.archive import Archive, InstalledArchive, read_member
from pip_gpu.binaries.fatbin import take_census
from pip_gpu.cuda import Code, Numbers, Support, from_api_version, parse_arch_flags
from pip_gpu.environment.distributions import Distribution
from pip_gpu.errors import UsageError
from pip_gpu.matrix.framework import Framework

SAMPLE_FATBINS = 24
SAMPLE_BUDGET = 256 << 20  # bytes read from one wheel, unless everything is asked for
SMALL_LIBRARY = 4 << 20  # costs less than this, so it is read to its end

_LIBRARY = re.compile(r"\.(so(\.[0-9]+)*|dll|pyd|fatbin)$")
_LIKELY = re.compile(r"cuda|gpu|kernel|flash|/_C\b", re.IGNORECASE)
_TARGET = rb"(?:sm|compute)_[0-9]{2,3}[af]?"
_ARCH_FLAGS = re.compile(rb"sm_[0-9]{2,3}[af]?(?: %s){1,40}(?=\0)" % _TARGET)
_DECLARED_CUDA = re.compile(r"^cuda(?:_version)?\b[^=\n]{0,30}= *['\"]?(None|[0-9]{1,5}(?:\.[0-9]{1,2})?)", re.M)
_CUDA_IN_REQUIREMENT = re.compile(
    r"(?:cuda-toolkit|nvidia-cuda-(?:runtime|nvrtc))(?:-cu[0-9]+)?(?:\[.*\])? *\(?[=~>]= *([0-9]{2})(?:\.([0-9])\b)?"
)
_CUDA_IN_LIBRARY = re.compile(r"(?:libcudart\.so\.|libnvrtc\.so\.|libcublas\.so\.|cudart64_|cublas64_)(1[0-9]|[89])")


@dataclass(frozen=True)
class Library:
    name: str
    code: Code
    strays: Code = Code()  # noqa: RUF009 (a tuple)
    ptx_isa: Numbers = ()


@dataclass(frozen=True)
class Scan:
    name: str
    version: str
    requires: tuple[str, ...]
    cuda: Numbers  # (12, 8), or (12,) when only the major shows, or ()
    cpu_only: bool
    libraries: tuple[Library, ...]  # those with GPU code
    needs: tuple[str, ...]  # CUDA libraries that it names and does not carry
    unread: tuple[str, ...]  # libraries that may hold GPU code and were passed over
    sampled: bool

    def support(self, gpu: Numbers) -> Support:
        """That of its weakest library."""
        return min((library.code.support(gpu, self.cuda) for library in self.libraries), default=Support.NONE)

    def code(self) -> Code:
        """The targets that every library serves. A union would let one library vouch for the others."""
        codes = [library.code for library in self.libraries]
        sass = {arch for code in codes for arch in code.sass}
        ptx = {arch for code in codes for arch in code.ptx}
        sass = {a for a in sass if self.support(a.capability) is Support.NATIVE}
        ptx = {a for a in ptx if all(Code(ptx=code.ptx).support(a.capability) for code in codes)}
        return Code(tuple(sorted(sass)), tuple(sorted(ptx)))


def scan(
    archive: Archive, flags_in: str = "", code_in: Sequence[str] = (), full: bool = False, budget: int = SAMPLE_BUDGET
) -> Scan:
    """Read a distribution.

    The matrix knows two short cuts for its frameworks: a library that spells out the build's architecture flags
    (`flags_in`), and libraries that are typical of the rest (`code_in`, the first that has code). `full` takes neither.
    """
    name, version, requires = parse_metadata(metadata_of(archive))
    declared = _declared_cuda(archive)
    candidates = sorted(
        (member for member in archive.costs if _LIBRARY.search(member)),
        key=lambda member: (not _LIKELY.search(member), -archive.costs[member], member),
    )
    cpu_only = version.endswith("+cpu") or (declared == () and bool(flags_in))  # others may mean something else by it
    needs: set[str] = set()
    libraries: list[Library] = []
    unread: list[str] = []
    sampled = False

    def read(member: str) -> None:
        nonlocal sampled
        whole = full or archive.costs[member] < SMALL_LIBRARY
        census = take_census(chunks(member), None if whole else SAMPLE_FATBINS)
        sampled |= not census.complete
        needs.update(census.needs)
        if census.fatbins:
            libraries.append(Library(member, *census.split(), census.ptx_isa))

    def chunks(member: str) -> Iterator[bytes]:
        stream = archive.chunks(member)
        while full or archive.bytes_read < budget:
            if not (chunk := next(stream, b"")):
                return
            yield chunk
        unread.append(member)

    if not full and not cpu_only:
        libraries += _read_flags(archive, [member for member in candidates if fnmatchcase(member, flags_in)])
        for member in (member for pattern in code_in for member in candidates if fnmatchcase(member, pattern)):
            if not libraries:
                read(member)
    if not full and (libraries or cpu_only):
        sampled = True
    else:
        for member in candidates:
            read(member)

    carried = {member.rpartition("/")[2] for member in candidates}
    cuda = declared or _implied_cuda(name, version, requires, needs)
    return Scan(
        name,
        version,
        requires,
        () if cpu_only else cuda,
        cpu_only and not libraries,
        tuple(sorted(libraries, key=lambda library: library.name)),
        tuple(sorted(needs - carried)),
        tuple(unread),
        sampled or bool(unread),
    )


def scan_installed(dist: Distribution, framework: Framework | None, full: bool = False) -> tuple[Scan, Archive]:
    archive = InstalledArchive(dist.root, [name for name in dist.record if not name.startswith(("..", "/"))])
    return scan(archive, *((framework.flags_in, framework.code_in) if framework else ("", ())), full=full), archive


def metadata_of(archive: Archive) -> str:
    members = [member for member in archive.costs if re.fullmatch(r"[^/]+\.dist-info/METADATA", member)]
    if not members:
        raise UsageError("This is not a wheel: it has no .dist-info/METADATA file.")
    return read_member(archive, members[0])


def parse_metadata(text: str) -> tuple[str, str, tuple[str, ...]]:
    """The name, the version and the requirements."""
    headers = HeaderParser().parsestr(text)
    requires = tuple(str(line) for line in headers.get_all("Requires-Dist", []))
    return str(headers["Name"] or ""), str(headers["Version"] or ""), requires


def declared_cuda(source: str) -> Numbers | None:
    """The CUDA version in a `version.py`: () where it says None, and None where it says nothing."""
    match = _DECLARED_CUDA.search(source)
    if not match:
        return None
    if match[1] == "None":
        return ()
    major, dot, minor = match[1].partition(".")
    return (int(major), int(minor)) if dot else from_api_version(int(major)) if len(major) > 3 else None


def _declared_cuda(archive: Archive) -> Numbers | None:
    members = [m for m in archive.costs if re.fullmatch(r"[^/]+/(version|capi/build_and_package_info)\.py", m)]
    found = (declared_cuda(read_member(archive, member)) for member in members[:4])
    return next((cuda for cuda in found if cuda is not None), None)


def _implied_cuda(name: str, version: str, requires: Sequence[str], needs: set[str]) -> Numbers:
    if match := re.search(r"(?:\+cu|[-_]cuda)(1[0-9]|[89])([0-9])(?![0-9])", f"{name} {version}"):
        return int(match[1]), int(match[2])
    if match := re.search(r"(?:\+|[-_])cu(?:da)?(1[0-9])", f"{name} {version}"):
        return (int(match[1]),)
    pins = {m.groups() for text in requires if (m := _CUDA_IN_REQUIREMENT.match(text))}
    majors = {int(m[1]) for library in needs if (m := _CUDA_IN_LIBRARY.match(library))}
    if len(pins) == 1:
        pinned = tuple(int(part) for part in pins.pop() if part)
        if majors <= {pinned[0]}:
            return pinned
    return (majors.pop(),) if len(majors) == 1 else ()


def _read_flags(archive: Archive, members: list[str]) -> list[Library]:
    for member in members:
        tail = b""
        for chunk in archive.chunks(member):
            if match := _ARCH_FLAGS.search(tail + chunk):
                return [Library(member, parse_arch_flags(match[0].decode().split()))]
            tail = chunk[-512:]
    return []
