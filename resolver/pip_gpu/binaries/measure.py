"""Turning a release on an index into a row of the matrix."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.archive import MAX_TEXT, ZipArchive
from pip_gpu.binaries.remote import WheelFile
from pip_gpu.binaries.scan import Scan, metadata_of, parse_metadata, scan, scan_installed
from pip_gpu.cuda import Numbers
from pip_gpu.environment.distributions import Distribution
from pip_gpu.errors import UsageError
from pip_gpu.index.http import Http, body, local_path
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import platform_markers
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.libraries import TOOLKIT_PACKAGE, without_cuda_suffix
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row

_PLATFORM_TAGS = {
    "linux-x86_64": r"(many)?linux.*_x86_64|any",
    "linux-aarch64": r"(many)?linux.*_aarch64|any",
    "windows-x86_64": r"win_amd64|any",
    "macos-arm64": r"macosx_.*_(arm64|universal2)|any",
}
_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@contextmanager
def open_wheel(file: File, http: Http) -> Iterator[ZipArchive]:
    with WheelFile(file.url, http) as stream:
        yield ZipArchive(stream, file.filename)


def requirements_of(file: File, http: Http) -> tuple[str, ...]:
    """A wheel's requirements, without downloading it."""
    if file.has_metadata and not local_path(file.url):
        response = http.get(f"{file.url}.metadata", accept=(403, 404))
        text = body(response, MAX_TEXT).decode("utf-8", "replace")
        if response.ok:
            return parse_metadata(text)[2]
    with open_wheel(file, http) as archive:
        return parse_metadata(metadata_of(archive))[2]


def on_platform(files: Sequence[File], platform: str) -> list[File]:
    return [file for file in files if any(re.fullmatch(_PLATFORM_TAGS[platform], tag.platform) for tag in file.tags)]


def measure(files: Sequence[File], platform: str, framework: Framework, matrix: Matrix, http: Http) -> Row:
    """Read one of a release's wheels for a platform. Those for other Pythons hold the same GPU code."""
    with open_wheel(files[-1], http) as archive:
        found = scan(archive, framework.flags_in, framework.code_in)
    glibc = max(min(map(_glibc, file.tags)) for file in files)
    return _row(found, files[-1].version, platform, framework, matrix)._replace(python=_pythons(files), glibc=glibc)


def measure_installed(dist: Distribution, target: Target, framework: Framework, matrix: Matrix) -> Row:
    try:
        found = scan_installed(dist, framework)[0]
    except UsageError:  # it has no list of its files
        found = Scan(dist.name, str(dist.version), (), (), False, (), (), (), True)
    return _row(found, dist.version, target.platform or "", framework, matrix)


def _row(found: Scan, version: Version, platform: str, framework: Framework, matrix: Matrix) -> Row:
    found = replace(found, libraries=()) if framework.thin else found
    code = found.code()
    requirements = _requirements(found.requires, platform, "")
    return Row(
        evidence="measured",
        source="wheel",
        versions=(Version(version.public),),
        platforms=(platform,),
        backends=(version.local or "",),
        cuda=full_cuda_version(found, matrix) if code or found.cuda else (),
        sass=code.sass,
        ptx=code.ptx,
        needs=next((need for need in requirements if need.name == framework.follows), None),
        brings=() if framework.libraries else _libraries(requirements, matrix),
        depends=shared_bounds(found.requires, platform, framework, matrix),
    )


def full_cuda_version(found: Scan, matrix: Matrix) -> Numbers:
    """Where a wheel shows only its CUDA major, the version of its PTX tells the minor."""
    if len(found.cuda) == 2:
        return found.cuda
    isa = max((library.ptx_isa for library in found.libraries), default=())
    toolkits = [t for t in matrix.toolkits if t.version[: len(found.cuda)] == found.cuda]
    if isa and toolkits:
        return next((t.version for t in toolkits if t.ptx >= isa), toolkits[-1].version)
    return (*found.cuda, 0) if found.cuda else ()


def _requirements(lines: Sequence[str], platform: str, extra: str) -> list[Requirement]:
    """The requirements that hold on a platform for every Python, without their markers."""
    environment = {**platform_markers(platform), "extra": extra}
    found = []
    for requirement in parse_requirements(lines):
        marker = requirement.marker
        if not marker or ("python_" not in str(marker) and marker.evaluate(environment)):
            requirement.marker = None
            requirement.name = canonicalize_name(requirement.name)
            found.append(requirement)
    return found


def shared_bounds(lines: Sequence[str], platform: str, framework: Framework, matrix: Matrix) -> tuple[Requirement, ...]:
    """A wheel's bounds on the packages that frameworks often disagree about."""
    requirements = _requirements(lines, platform, framework.library_extra)
    shared = (need for need in requirements if without_cuda_suffix(need.name) in matrix.shared_dependencies)
    return tuple(dict.fromkeys(need for need in shared if need.specifier))


def _libraries(requirements: Sequence[Requirement], matrix: Matrix) -> tuple[str, ...]:
    names = {without_cuda_suffix(need.name) for need in requirements}
    extras = {extra for need in requirements if need.name == TOOLKIT_PACKAGE for extra in need.extras}
    return tuple(library for library, name in matrix.library_names.items() if name in names or library in extras)


def _glibc(tag: Tag) -> Numbers:
    if match := re.match(r"manylinux_([0-9]+)_([0-9]+)", tag.platform):
        return int(match[1]), int(match[2])
    return _LEGACY_GLIBC.get(tag.platform.split("_")[0], ())


def _pythons(files: Sequence[File]) -> tuple[str, ...] | SpecifierSet:
    exact: set[tuple[int, int, str]] = set()
    for file in files:
        for tag in file.tags:
            match = re.fullmatch(r"cp([23])([0-9]+)", tag.interpreter)
            if match and tag.abi != "abi3":
                exact.add((int(match[1]), int(match[2]), "t" if tag.abi.endswith("t") else ""))
            elif match:
                return SpecifierSet(f">={match[1]}.{match[2]}")
            elif tag.interpreter.startswith("py"):
                return SpecifierSet(file.requires_python or ">=3")
    return tuple(f"{major}.{minor}{threading}" for major, minor, threading in sorted(exact))
