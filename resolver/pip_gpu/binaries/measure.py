"""Turning a release on an index into a row of the matrix."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.cuda_version import with_minor
from pip_gpu.binaries.extension_rows import extension_row
from pip_gpu.binaries.metadata import open_wheel
from pip_gpu.binaries.scan import Scan, scan
from pip_gpu.binaries.torch_tie import tie_by_symbols
from pip_gpu.index.http import Http
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.machines.tags import platform_markers
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row
from pip_gpu.model.cuda import Numbers
from pip_gpu.model.libraries import TOOLKIT_PACKAGE, without_cuda_suffix
from pip_gpu.model.versions import is_exact

_PLATFORM_TAGS = {
    "linux-x86_64": r"(many)?linux.*_x86_64|any",
    "linux-aarch64": r"(many)?linux.*_aarch64|any",
    "windows-x86_64": r"win_amd64|any",
    "macos-arm64": r"macosx_.*_(arm64|universal2)|any",
}
_LEGACY_GLIBC = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


def on_platform(files: Sequence[File], platform: str) -> list[File]:
    """Return the wheels among `files` that are for a platform, whatever their Python."""
    return [file for file in files if any(re.fullmatch(_PLATFORM_TAGS[platform], tag.platform) for tag in file.tags)]


def measure(files: Sequence[File], platform: str, framework: Framework, matrix: Matrix, http: Http) -> Row:
    """Read the last of a framework's wheels for a platform. Those for other Pythons hold the same GPU code."""
    with open_wheel(files[-1], http) as archive:
        found = scan(archive, framework)
    return installable_as(row_of(found, files[-1].version, platform, framework, matrix), files)


def installable_as(row: Row, files: Sequence[File]) -> Row:
    """Return a row with the Pythons and the glibc that a release's wheels are for."""
    return row._replace(python=pythons_of(files), glibc=max(min(map(_glibc, file.tags)) for file in files))


def row_of(found: Scan, version: Version, platform: str, framework: Framework, matrix: Matrix) -> Row:
    """Return the row that a scan makes, for any Python and glibc."""
    requirements = _requirements(found.metadata.requires, platform, "")
    if framework.extension:
        row = extension_row(found, version, platform, framework, requirements, matrix)
    else:
        row = _framework_row(found, framework, requirements, matrix)
    return row._replace(
        versions=(Version(version.public),),
        platforms=(platform,),
        backends=(version.local or "",),
        brings=() if framework.libraries else _libraries(requirements, matrix),
        depends=_shared_bounds(found.metadata.requires, platform, framework, matrix),
    )


def _framework_row(found: Scan, framework: Framework, declared: Sequence[Requirement], matrix: Matrix) -> Row:
    facts = found.facts._replace(libraries=()) if framework.thin else found.facts
    code = facts.common_code()
    needs = next((need for need in declared if need.name == framework.follows), None)
    if needs and not is_exact(needs.specifier):  # its symbols may ask for more
        possible = tie_by_symbols(found.linkages, needs_all=True).possible
        needs = Requirement(f"{needs.name}{stricter(needs.specifier, possible)}")
    return Row(
        evidence="measured",
        source="wheel",
        cuda=with_minor(facts, matrix) if code or facts.cuda else (),
        sass=code.sass,
        ptx=code.ptx,
        needs=needs,
        searches=facts.searches,
    )


def stricter(declared: SpecifierSet, measured: SpecifierSet) -> SpecifierSet:
    """Both together, with only the higher of their lower bounds."""
    both = declared & measured
    floors = sorted((spec for spec in both if spec.operator == ">="), key=lambda spec: Version(spec.version))
    return SpecifierSet(",".join(str(spec) for spec in both if spec not in floors[:-1]))


def _requirements(lines: Sequence[str], platform: str, extra: str) -> list[Requirement]:
    """Return the requirements that hold on a platform for every Python, without their markers."""
    environment = {**platform_markers(platform), "extra": extra, "python_version": "3.10"}
    found = []
    for requirement in parse_requirements(lines):
        marker = requirement.marker
        for_any_python = "python_" not in str(marker) or requirement.name == "triton"  # which lacks only the newest
        if not marker or (for_any_python and marker.evaluate(environment)):
            requirement.marker = None
            requirement.name = canonicalize_name(requirement.name)
            found.append(requirement)
    return found


def _shared_bounds(
    lines: Sequence[str], platform: str, framework: Framework, matrix: Matrix
) -> tuple[Requirement, ...]:
    """Return a wheel's bounds on the packages that frameworks often disagree about."""
    requirements = _requirements(lines, platform, framework.library_extra)
    shared = (need for need in requirements if without_cuda_suffix(need.name) in matrix.shared_dependencies)
    return tuple(dict.fromkeys(need for need in shared if need.specifier))


def _libraries(requirements: Sequence[Requirement], matrix: Matrix) -> tuple[str, ...]:
    names = {without_cuda_suffix(need.name) for need in requirements}
    extras = {extra for need in requirements if need.name == TOOLKIT_PACKAGE for extra in need.extras}
    return tuple(library for library, name in matrix.library_names.items() if name in names or library in extras)


def _glibc(tag: Tag) -> Numbers:
    """Return the glibc that a tag asks for; () if it asks for none."""
    if match := re.match(r"manylinux_([0-9]+)_([0-9]+)", tag.platform):
        return int(match[1]), int(match[2])
    return _LEGACY_GLIBC.get(tag.platform.split("_")[0], ())


def pythons_of(files: Sequence[File]) -> tuple[str, ...] | SpecifierSet:
    """Return the Pythons that a release has wheels for."""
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
