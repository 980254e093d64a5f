"""The way round a release whose wheels are for the log's platform, but not for its C library or its macOS."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.version import Version

from pip_gpu.binaries.measure import on_platform
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.log_systems import LogSystem, usual_suspects
from pip_gpu.check.diagnose.no_wheel import minors_of, newest_offered, serves_python, wanted_files, whose_pin
from pip_gpu.index.listings import File


def for_its_system(wanted: Requirement, files: Sequence[File], facts: Facts) -> Fix | None:
    """Blame the system if it accepts no wheel of the wanted releases. `files` are all that the index has.

    pip's list of the releases that it could install must agree. Where the log names no system, that list alone tells.
    """
    offered = newest_offered(facts)
    if system := facts.system:
        last = _last_release_for(system, files, facts)
        is_contradicted = offered and not _has_source(files, offered) and (not last or offered > last)
        return None if is_contradicted else _way_round(system, "This is", wanted, files, last, facts)
    if not offered or (not facts.python and _ends_a_python(offered, files)):
        return None
    for_its_python = [file for file in files if serves_python(file, facts.python)]
    for system in usual_suspects(facts.platform):
        if offered == _last_release_for(system, files, facts):
            return _way_round(system, "pip lists the releases for", wanted, for_its_python, offered, facts)
    return None


def doubt_of_its_system(wanted: Requirement | None, files: Sequence[File], facts: Facts) -> str:
    """Say that the log's system is outdated, unless the index shows a wanted wheel that it accepts."""
    system = facts.system
    if not (system and system.is_outdated):
        return ""
    if wanted and "+" not in str(wanted) and any(map(system.accepts, wanted_files(wanted, files))):
        return ""
    return f"This is {system.name}, for which few current wheels are built. {system.remedy}"


def _way_round(
    system: LogSystem, lead: str, wanted: Requirement, files: Sequence[File], last: Version | None, facts: Facts
) -> Fix | None:
    """Advise, unless the system accepts a wanted wheel. `last` is the last release that it can install."""
    matching = wanted_files(wanted, files)
    of_its_platform = on_platform(matching, system.platform)
    if not of_its_platform or any(map(system.accepts, matching)):
        return None
    lowest = min(tag.platform for file in of_its_platform for tag in file.tags)
    finding = f"{lead} {system.name}. No wheel of {wanted} is for that; the nearest is for {lowest}. {system.remedy}"
    if not last:
        return Fix(finding)
    pin = f"{wanted.name}=={last}"
    advice = f"{finding} Or take {pin}, the last that fits. {whose_pin(facts)}"
    return Fix(advice, [pin] if system.is_supported else [])


def _last_release_for(system: LogSystem, files: Sequence[File], facts: Facts) -> Version | None:
    released = (file for file in files if not (file.yanked or file.version.is_prerelease))
    fitting = (file for file in released if system.accepts(file) and serves_python(file, facts.python))
    return max((file.version for file in fitting), default=None)


def _ends_a_python(version: Version, files: Sequence[File]) -> bool:
    """Tell whether a release is the last with a wheel for some Python, which would explain pip's list as well."""
    its_own = minors_of([file for file in files if file.version == version])
    return not set(its_own) <= set(minors_of([file for file in files if file.version > version]))


def _has_source(files: Sequence[File], version: Version) -> bool:
    return any(file.version == version and not file.tags for file in files)
