"""Packages that are ready to install, each with the files that it will write."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple, cast

from packaging.utils import parse_wheel_filename
from packaging.version import Version

from pip_gpu.environment.distributions import Distribution
from pip_gpu.errors import InstallerError
from pip_gpu.inputs.lines import RequirementLine

_SCHEMES = {"purelib": "lib", "platlib": "lib", "scripts": "scripts", "data": "data", "headers": "headers"}
_WRITTEN_AT_INSTALL = re.compile(r"^(bin|Scripts|\.\.)/|\.pyc$|\.dist-info/(?!METADATA$|entry_points\.txt$)")


class Destination(NamedTuple):
    """Where an installer will put one file."""

    place: str  # lib, scripts, data or headers
    path: str  # within that place


class PreparedPackage(NamedTuple):
    """A package that is on the disk and built."""

    name: str
    version: Version
    size: int  # the room that installing it takes
    destinations: tuple[Destination, ...]
    wheel: Path | None = None
    direct: RequirementLine | None = None  # in place of a wheel: the installer records where such a package came from
    label_in_name_only: bool = False  # its metadata has the version without the label, as flash-attn's has
    staged: Mapping[str, Destination] | None = None  # in place of a wheel: unpacked files that only need moving


def from_wheel(path: Path) -> PreparedPackage:
    """Raises InstallerError for a wheel that is damaged, or that would write outside the environment."""
    name, version, _, _ = parse_wheel_filename(path.name)
    try:
        with zipfile.ZipFile(path) as wheel:
            size = sum(member.file_size for member in wheel.infolist())
            destinations = tuple(_destinations(wheel, name))
            has_label = any(re.fullmatch(r"[^/]+\+[^/]+\.dist-info/METADATA", member) for member in wheel.namelist())
    except (zipfile.BadZipFile, OSError, ValueError, TypeError) as error:
        raise InstallerError(f"{path} is not a readable wheel: {error}.", "Nothing was changed.") from None
    refuse_escapes(path.name, (inner for _, inner in destinations))
    return PreparedPackage(
        name, version, size, destinations, wheel=path, label_in_name_only=bool(version.local) and not has_label
    )


def refuse_escapes(wheel: str, members: Iterable[str]) -> None:
    """Raises InstallerError for a file that would be written outside the environment."""
    for member in members:
        if member.startswith("/") or (".." in member and ".." in re.split(r"[/\\]", member)):
            raise InstallerError(f"{wheel} would write outside the environment: {member}.", "Nothing was changed.")


def _destinations(wheel: zipfile.ZipFile, project: str) -> Iterator[Destination]:
    for name in (member.filename for member in wheel.infolist() if not member.is_dir()):
        top, _, rest = name.partition("/")
        scheme, _, inner = rest.partition("/")
        if top.endswith(".data") and scheme in _SCHEMES:
            yield Destination(_SCHEMES[scheme], f"{project}/{inner}" if scheme == "headers" else inner)
        else:
            yield Destination("lib", name)
        if top.endswith(".dist-info") and rest == "entry_points.txt":
            yield from _launchers(zipfile.Path(wheel, f"{top}/"))


def _launchers(metadata_folder: zipfile.Path) -> list[Destination]:
    """The scripts that an installer will write for a wheel's entry points."""
    entry_points = PathDistribution(cast(Path, metadata_folder)).entry_points
    names = [entry.name for entry in entry_points if entry.group in ("console_scripts", "gui_scripts")]
    return [Destination("scripts", name + suffix) for name in names for suffix in ("", ".exe")]


def from_trial_install(dist: Distribution, line: RequirementLine) -> PreparedPackage:
    """For a URL or a folder that was installed into a scratch folder.

    Such a folder mixes modules, data and headers, so each file is expected in every place that it may belong to.
    """
    destinations = []
    for name in dist.record:
        top, _, rest = name.partition("/")
        destinations.append(Destination("scripts", rest) if top in ("bin", "Scripts") else Destination("lib", name))
        destinations.append(Destination("data", name))
        if top == "include":
            destinations.append(Destination("headers", rest))
    return PreparedPackage(dist.name, dist.version, dist.size, tuple(destinations), direct=line)


def same_content(one: Distribution, other: Distribution) -> bool:
    """Whether `one` is whole, and has the origin and the files of `other`."""

    def content(dist: Distribution) -> dict[str, str]:
        return {name: digest for name, digest in dist.record.items() if not _WRITTEN_AT_INSTALL.search(name)}

    return one.origin == other.origin and content(one) == content(other) and not one.missing_files()
