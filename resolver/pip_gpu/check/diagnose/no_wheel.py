"""What an installer was asked for when it found no wheel, and which systems the index has one for."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from pip_gpu.binaries.measure import on_platform, pythons_of
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.errors import PipGpuError
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import parse_line
from pip_gpu.matrix.rows import PLATFORMS
from pip_gpu.selection.requirements import releases_of

_MINORS = range(6, 30)
_USUAL_MINORS = (12, 11, 10, 13, 9, 8, 7, 14, 6)  # those with the most wheels first
_ASKING_FOR = r"requirement|found for|Collecting|build `|istribution `?|no version of"
_UVS_MARKER = r"\{[^}]{1,80}\}"
_REFUSED = re.compile(
    r"-(?:cp(?P<major>[23])(?P<minor>\d+)|[\w.]+)-(?P<abi>\w+)-(?P<platform>\w+)"
    r"[\w.]{0,80}\.whl is not a supported wheel"
)
_IF_IT_FITS = (
    "If you have those, `pip` may be another Python's, or too old: use `python -m pip`, and upgrade it. A file that "
    "was renamed needs its name back, as NAME-VERSION-TAGS.whl."
)
_ANOTHER_FILE = "Otherwise take the file for your own, whose tags `python -m pip debug --verbose` lists."
_STATED = re.compile(r"(?:only versions |requires a different Python: \S+ not in ')((?:[<>=!~]=?[\d.*]*[\d*],? ?)+)")


def stated_python(flat: str) -> tuple[str, str] | None:
    """Pick a Python from the range that a package has asked for in a log, and return it with those words."""
    if match := _STATED.search(flat):
        with suppress(InvalidSpecifier):
            allowed = SpecifierSet(match[1])
            return next(((f"3.{minor}", match[0]) for minor in _USUAL_MINORS if f"3.{minor}.9" in allowed), None)
    return None


def wanted_requirement(facts: Facts) -> Requirement:
    """Read the bounds on the package that the installer failed on, or else the version of its source archive."""
    name = re.escape(facts.requested).replace(r"\-", "[-_.]")
    asked = re.search(rf"(?i)(?:{_ASKING_FOR}) ?{name}(?:{_UVS_MARKER})? ?([<>=~!]=?[\w.*+,<>=!]*[\w*])", facts.flat)
    archive = re.search(rf"(?i)\b{name}-(\d[\w.]*?)\.(?:tar\.gz|zip)", facts.flat)
    with suppress(InvalidRequirement):
        return Requirement(facts.requested + (asked[1] if asked else f"=={archive[1]}" if archive else ""))
    return Requirement(facts.requested)


class Wheels(NamedTuple):
    """What the index has of some releases of a package."""

    wanted: Requirement
    is_listed: bool  # in any release, wanted or not
    has_source: bool
    pythons: dict[str, list[int]]  # the minors that have wheels, by platform
    others_have_wheels: bool  # releases that are not wanted, for the log's platform and Python

    def __str__(self) -> str:
        platforms: dict[str, list[str]] = {}
        for platform, minors in self.pythons.items():
            last = "and later" if minors[-1] == _MINORS[-1] else f"to 3.{minors[-1]}"
            platforms.setdefault(f"3.{minors[0]} {last}", []).append(platform)
        kinds = (f"{pythons}, on {', '.join(some)}" for pythons, some in platforms.items())
        return f"{self.wanted} has wheels for Python {'; and '.join(kinds)}."

    @property
    def is_gone(self) -> bool:
        """Whether the package is there, but with no file of the wanted releases."""
        return self.is_listed and not (self.pythons or self.has_source)

    def python_for(self, facts: Facts) -> str:
        """Return a Python that has wheels, if the log's is not one, or may well be a later one."""
        minors = self.pythons.get(facts.platform or "linux-x86_64", [])
        if not minors or facts.python in [f"3.{minor}" for minor in minors]:
            return ""
        if not facts.python and (minors[-1] == _MINORS[-1] or not self.wanted.specifier):
            return ""
        if not facts.platform:
            minors = [minor for minor in minors if all(minor in some for some in self.pythons.values())] or minors
        return f"3.{next((minor for minor in _USUAL_MINORS if minor in minors), minors[0])}"

    def serve(self, facts: Facts) -> bool:
        """Tell whether there is a wheel for the log's system and Python; where it names none, for all usual ones."""
        platforms = [facts.platform] if facts.platform else PLATFORMS
        pythons = [facts.python] if facts.python else [f"3.{minor}" for minor in _USUAL_MINORS[:6]]
        offered = ({f"3.{minor}" for minor in self.pythons.get(platform, ())} for platform in platforms)
        return all(some.issuperset(pythons) for some in offered)


def files_of(name: str, catalogue: Catalogue | None) -> Sequence[File] | None:
    """List the index's files of a package. None if there is no index, or it does not answer."""
    with suppress(PipGpuError):
        return catalogue.index.files(name) if catalogue else None
    return None


def wanted_files(wanted: Requirement, files: Sequence[File]) -> list[File]:
    """Keep the files of the wanted releases, whatever label was asked for."""
    releases = releases_of(parse_line(str(wanted)))
    return [file for file in files if file.version in releases]


def wheels_of(wanted: Requirement, files: Sequence[File] | None, facts: Facts) -> Wheels | None:
    """Sum up a package's files on the index. None where those are unknown."""
    if files is None:
        return None
    matching = wanted_files(wanted, files)
    pythons = {platform: minors_of(on_platform(matching, platform)) for platform in PLATFORMS}
    of_any_release = minors_of(on_platform(files, facts.platform or "linux-x86_64"))
    return Wheels(
        wanted,
        bool(files),
        any(not file.tags for file in matching),
        {platform: minors for platform, minors in pythons.items() if minors},
        any(facts.python in ("", f"3.{minor}") for minor in of_any_release),
    )


def nearest_offered(wanted: Requirement, facts: Facts) -> str:
    """Of the releases that pip has listed as ones that it could install, return a pin's post-release, or the newest."""
    offered = _offered(facts)
    posts = [version for version in offered if version.partition(".post")[0] == str(wanted.specifier).lstrip("=")]
    return "".join((posts or offered)[-1:])


def whose_pin(facts: Facts) -> str:
    """Say how to get round a pin that another package holds; empty if it is the user's own."""
    if pinning := re.search(r"the requirement \S+ \(from (?!-r|versions)([\w.-]+)", facts.flat):
        return f"The pin is {pinning[1]}'s own, so take another release of that, or install it with `--no-deps`."
    return ""


def newest_offered(facts: Facts) -> Version | None:
    """Return the newest of the releases that pip has listed as ones that it could install."""
    with suppress(IndexError, InvalidVersion):
        return Version(_offered(facts)[-1])
    return None


def _offered(facts: Facts) -> list[str]:
    listed = "".join(re.findall(r"\(from versions: ([\w.+, ]{1,20000})", facts.flat)[-1:])
    return re.findall(r"(?:^|, )(?!0\.0\.0)(\d[\d.]*(?:post\d+)?)(?=,|$)", listed)  # 0.0.0 is a placeholder


def refused_wheel(flat: str) -> str:
    """Say what the wheel is for that pip has refused by its name; empty if it has refused none."""
    found = _REFUSED.search(flat)
    if not found:
        return ""
    python = f"Python {found['major']}.{found['minor']}" if found["minor"] else "any Python"
    if found["abi"].endswith("t"):
        python = f"the free-threaded {python}"
    system = found["platform"]
    if glibc := re.search(r"manylinux_(\d)_(\d+)", system):
        system += f", with glibc {glibc[1]}.{glibc[2]} or later"
    advice = f"That file is for {python}{' or later' if found['abi'] == 'abi3' else ''} on {system}."
    if found["minor"]:
        advice += f" On such a system, make the environment with {python}, of that architecture."
    return f"{advice} {_IF_IT_FITS} {_ANOTHER_FILE}"


def minors_of(wheels: list[File]) -> list[int]:
    """List the minors of Python 3 that some of the wheels are for."""
    kinds = {(wheel.tags, wheel.requires_python): wheel for wheel in wheels}.values()
    return [minor for minor in _MINORS if any(serves_python(wheel, f"3.{minor}") for wheel in kinds)]


def serves_python(wheel: File, python: str) -> bool:
    """Tell whether a wheel is for a Python such as 3.10. Any is, where that is empty."""
    if not python:
        return True
    with suppress(InvalidSpecifier):
        return python in pythons_of([wheel]) and f"{python}.9" in SpecifierSet(wheel.requires_python or "")
    return False
