"""The day that a repository was written for."""

from __future__ import annotations

from datetime import date
from typing import NamedTuple

from pip_gpu.index.listings import Index
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.model.versions import is_exact
from pip_gpu.process import run
from pip_gpu.repository.needs import Repository
from pip_gpu.selection.requirements import releases_of

_GIT_SECONDS = 60


class Day(NamedTuple):
    """A day, or none for the newest releases, and where that comes from."""

    day: date | None
    source: str


def day_of(repository: Repository, lines: tuple[RequirementLine, ...], index: Index) -> Day:
    """Take the last commit to the code or to its dependency files; or without a history, the latest of the pins."""
    day = _git(
        repository, "log", "-1", "--no-show-signature", "--format=%cd", "--date=short", "--", "*.py", *repository.files
    )
    if day and _git(repository, "rev-parse", "--is-shallow-repository") != "true":
        return Day(date.fromisoformat(day), "the last commit to its code")

    def uploaded(line: RequirementLine) -> date | None:
        days = index.release_days(line.name)
        return min((days[release] for release in releases_of(line).filter(days)), default=None)

    pins = [line for line in lines if is_exact(line.specifier) and not line.url]
    if dated := [(when, str(line)) for line, when in zip(pins, index.map(uploaded, pins)) if when]:
        return Day(max(dated)[0], f"its latest pin, {max(dated)[1]}")
    if day:
        return Day(date.fromisoformat(day), "the only commit of a shallow clone")
    return Day(None, "it has no history and no dated pin")


def _git(repository: Repository, *arguments: str) -> str:
    result = run(["git", "-C", repository.folder, *arguments], _GIT_SECONDS)
    return result.stdout.strip() if result.ok else ""
