"""Why something cannot run, or was not chosen. It is data, from which sentences are made and never read back."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from packaging.version import Version

from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import Evidence, Stated


class Release(Protocol):
    """A package in one version, such as an installed one."""

    @property
    def name(self) -> str:
        """Its canonical name."""

    @property
    def version(self) -> Version:
        """Its version."""


class Reason(NamedTuple):
    """These candidates, taken together, will not run on the target; or may not, unless it is `certain`."""

    candidates: tuple[Candidate, ...]  # the evidence is about the first. With none, it is about the machine
    cause: str  # one of the cause codes in docs/diagnose.md
    evidence: Evidence
    certain: bool = True
    fix: str = ""  # the command that mends it, where an install would not

    @classmethod
    def about(cls, package: Release, cause: str, words: str, fix: str = "") -> Reason:
        """Make one for a package, from words that follow its name."""
        return cls((Candidate(package.name, package.version),), cause, Stated(words), fix=fix)

    @classmethod
    def of_machine(cls, cause: str, sentence: str, fix: str = "") -> Reason:
        """Make one that lies with no package."""
        return cls((), cause, Stated(sentence), fix=fix)

    def __str__(self) -> str:
        return f"{self.candidates[0]} {self.evidence}" if self.candidates else str(self.evidence)

    @property
    def with_fix(self) -> str:
        """Its sentence, followed by its command."""
        return f"{self}. Run: {self.fix}"
