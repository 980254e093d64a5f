"""The causes in data/causes.toml, and the error messages in data/signatures."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from pip_gpu.files import DATA, read_data
from pip_gpu.model.reason import Reason

SIGNIFICANT = re.compile("[A-Za-z0-9+]")  # the plus is what tells c++ and +cpu from other words
_INSIGNIFICANT = bytes(byte for byte in range(256) if not SIGNIFICANT.match(chr(byte)))
HARMLESS = -2  # the weight of a message that needs no fix
_ENDING = 24  # letters
# A name before a colon starts the next line, as in "No such file or directory\nninja: build stopped".
_ENDINGS = {("'", "`", "=="): r"_*(?!\w|: )", (".",): r"\s?\."}
_GAPS = {"*": 150, "~": 24}


def squeeze(text: str) -> bytes:
    """Keep only the letters, digits and pluses, in lower case.

    Wrapping, quoting and escaping leave these as they were.
    """
    return text.encode("utf-8", "ignore").translate(None, _INSIGNIFICANT).lower()


def spelled_out(row: Mapping[str, Any], words: Mapping[str, str]) -> dict[str, Any]:
    """Replace each <WORD> in a row's regular expressions with the expression that it stands for."""
    spelled = dict(row)
    for field in row.keys() & {"text", "near", "unless"}:
        spelled[field] = re.sub(r"<([A-Z_]+)>", lambda word: words[word[1]], row[field])
    return spelled


class Phrase(NamedTuple):
    """A message as pieces of squeezed text, with gaps between them for names and numbers."""

    pieces: tuple[bytes, ...]
    gaps: tuple[int, ...]  # the longest that may stand before each piece after the first
    ending: str = ""  # the pattern of what follows its last name, where that must not be the start of a longer one

    @classmethod
    def parse(cls, text: str) -> Phrase:
        """In a signature's text, * is a long gap and ~ a short one."""
        parts = re.split(r"([*~])", text)
        gaps = tuple(_GAPS[mark] for mark in parts[1::2])
        ending = next((pattern for marks, pattern in _ENDINGS.items() if text.endswith(marks)), "")
        return cls(tuple(map(squeeze, parts[::2])), gaps, ending)

    def ends_as_written_in(self, text: str) -> bool:
        """Tell whether a text that has this phrase has its last name too: 'float', and not only 'float128'."""
        letters = map(re.escape, self.pieces[-1].decode()[-_ENDING:])
        return not self.ending or bool(re.search(r"(?i)" + r"[\W_]{0,40}".join(letters) + self.ending, text))

    def last_in(self, squeezed: bytes) -> tuple[int, int] | None:
        """Return the start and the end of its last occurrence."""
        if len(self.pieces) == 1:
            start = squeezed.rfind(self.pieces[0])
            return (start, start + len(self.pieces[0])) if start >= 0 else None
        if not all(piece in squeezed for piece in sorted(self.pieces, key=len, reverse=True)):
            return None
        first, *rest = map(re.escape, self.pieces)
        pattern = first + b"".join(b".{0,%d}?%s" % pair for pair in zip(self.gaps, rest))
        spans = [match.span() for match in re.finditer(pattern, squeezed)]
        return spans[-1] if spans else None


class Signature(NamedTuple):
    """The wordings of one error, and what it can mean. data/causes.toml describes each field."""

    phrases: tuple[Phrase, ...]
    causes: tuple[str, ...]
    weight: int
    needs: tuple[bytes, ...]
    unless: tuple[str, ...]
    fix: str
    ask: str
    final: bool
    package: str
    by_package: tuple[tuple[str, str], ...]  # a package or a role, with the cause where that is at fault
    false_alarm: str
    of_an_extension: bool


class Cause(NamedTuple):
    """Why something does not work, and what to do about it."""

    code: str
    evidence: str
    fix: str
    question: str = ""  # the one fact that would decide, where the evidence does not
    command: str = ""
    packages: tuple[str, ...] = ()  # those at fault, the one that the evidence is about first

    @classmethod
    def of(cls, reason: Reason, install: str = "") -> Cause:
        """Put a reason into words. `install` is the command for one that has no fix of its own."""
        command = reason.fix or install
        names = tuple(candidate.name for candidate in reason.candidates)
        return cls(reason.cause, f"{reason}.", f"Run: {command}", command=command, packages=names)

    @classmethod
    def mended_by(cls, command: str, code: str, evidence: str) -> Cause:
        """Make one whose fix is a command."""
        return cls(code, evidence, f"Run: {command}", command=command)

    @property
    def meaning(self) -> str:
        """The cause code in words."""
        return usual(self.code, "meaning")

    def to_json(self) -> dict[str, Any]:
        """Return its entry among a result's `causes`."""
        fields = {"code": self.code, "evidence": self.evidence, "fix": self.fix}
        return {**fields, "question": self.question or None, "command": self.command or None}


@cache
def _data() -> dict[str, Any]:
    return read_data("causes.toml")


def usual(code: str, field: str) -> str:
    """Tell what is said of a cause by default: its `meaning`, `topic` or `fix`, what to `ask`, or whom to `blame`."""
    return str(_data()["causes"][code].get(field, ""))


def stated_bounds() -> list[tuple[str, str]]:
    """List the wordings in which messages ask for a release, each with the bounds that it means."""
    return [(row["text"], row["means"]) for row in _data()["bounds"]]


@cache
def signatures() -> tuple[Signature, ...]:
    """List every error that is known."""
    return tuple(
        Signature(
            tuple(map(Phrase.parse, row["text"])),
            tuple(row["causes"]),
            row.get("weight", 2),
            tuple(map(squeeze, row.get("with", ()))),
            tuple(row.get("unless", ())),
            row.get("fix", ""),
            row.get("ask", ""),
            row.get("final", False),
            row.get("package", ""),
            tuple(row.get("by_package", {}).items()),
            row.get("false_alarm", ""),
            row.get("of_an_extension", False),
        )
        for file in sorted((DATA / "signatures").glob("*.toml"))
        for row in read_data(f"signatures/{file.name}")["signatures"]
    )


def is_harmless(line: str) -> bool:
    """Tell whether a line has a message that needs no fix, whatever alarming words it uses."""
    squeezed = squeeze(line)
    return any(phrase.last_in(squeezed) for phrase in _harmless_phrases())


@cache
def _harmless_phrases() -> list[Phrase]:
    return [phrase for signature in signatures() if signature.weight <= HARMLESS for phrase in signature.phrases]
