"""Finding signatures in a log of any size, a piece at a time."""

from __future__ import annotations

import codecs
import html
import json
import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import cache
from itertools import accumulate, chain
from typing import NamedTuple

from pip_gpu.check.causes import SIGNIFICANT, Phrase, Signature, signatures, squeeze
from pip_gpu.credentials import redact_log
from pip_gpu.errors import UsageError

_PIECE = 1 << 20
_LONG_PIECE = _PIECE // 4  # a first piece shorter than this is kept whole
_OVERLAP = 2000  # the end of a piece is searched again with the next, since a message may span both
_CONTEXT = 20_000  # kept on each side of a hit, and at both ends of the log, to read facts from
_MAX_REPORTS = 8  # pasted machine reports kept
_MAX_EXCERPTS = 60  # once this many are kept, a new hit adds none
_BLOCK = 4096
_MESSAGE = 400  # how far a message may reach on each side of its phrase
_TRACEBACK = 6000

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|\u241b)\[[0-9;]{0,20}[A-Za-z]")
# What loggers put before a line: a time, a process, a rank, a Docker step, a service or a level.
# A page may quote a log with a >.
_PREFIX = re.compile(
    r"\n(?:(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]?|\([\w ]{1,40} pid=\d+[^)\n]{0,40}\)"
    r"|\[rank\d+\]:|#\d+ [\d.]+|[\w-]{1,40} +\||\[?(?:INFO|DEBUG)\]?:?|>) |\[?(?P<level>ERROR)\]?:? )+"
)
_ERROR_LINES = re.compile(r"\nERROR:(.*(?:\nERROR:.*)*)")  # the first keeps its level, which tells of a failure
# IPython and Rich print numbered lines of source around a call. Their messages were not raised.
_NEARBY_SOURCE = re.compile(r"\n(?: {2,7}\d{1,5} {4}|\u2502 {3,6}\d{1,5} \u2502).{0,200}")
_WARNING = re.compile(r"(?i:warning\b|warn\b)|\[W\b|(?<![\w-])[WI](?:\d{4})? (?:\d\d:|tensorflow|external)")
_FAILURE = re.compile(
    r"(?:Error|Exception)\b(?!\))|Traceback|ERROR\b|\bfatal\b|Aborted"
    r"|(?<![\w-])[EF](?:\d{4})? (?:\d\d:|tensorflow|external)"
)
_EXCEPTION = re.compile(r"\b[A-Z][A-Za-z]{0,30}(?:Error|Exception)[:(]")
# A quick filter: a phrase is searched for only if the piece has each of these words that the phrase has.
_STEMS = re.findall(
    rb"\w+",
    b"error cuda not lib driver version device found nvidia fail cudnn cublas torch cupy gpu kernel module numpy "
    b"support open load symbol memory status compat wheel invalid attribute the "
    b"compil build requir only file undefined shared object dll nvcc import capab "
    b"able expect miss built must size command",
)


class Hit(NamedTuple):
    """The last place where one of a signature's phrases occurs in the log."""

    signature: Signature
    phrase: Phrase
    evidence: str  # the line to show
    message: str  # all of the error message
    traceback: str  # the calls that led to it, if any are printed
    position: int  # larger for later hits
    warning: bool  # whether that line is part of a warning


class Findings(NamedTuple):
    """What a search of a log found."""

    hits: list[Hit]
    context: str  # the parts of the log that may hold facts; all of a short one


def read_log(path: str) -> Iterator[str]:
    """Return the text of a log file, or of standard input for `-`, a piece at a time."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            start = file.read(_PIECE)
            encoding = json.detect_encoding(start)
            if encoding != "utf-16" and _is_binary(start[:_BLOCK]):
                raise UsageError(f"The log {path} is not a text file.", "If it is compressed, unpack it into a pipe.")
            rest = iter(lambda: file.read(_PIECE), b"")
            yield from codecs.iterdecode(chain([start], rest), encoding, "replace")
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}.") from None


def _is_binary(data: bytes) -> bool:
    """Tell whether some data is no text. A terminal's log has a few control characters. Compressed data has many."""
    return len(re.findall(rb"[\x01-\x06\x0e-\x19]", data)) * 20 > len(data)


def _clean(text: str) -> str:
    """Remove colour codes, HTML escapes, line prefixes and listings of source, and make quotes and line ends alike."""
    if "[" in text:
        text = _COLOUR.sub("", text)
    if "&#" in text or "&quot;" in text or "&gt;" in text:
        text = html.unescape(text)
    text = text.replace("\u2018", "'").replace("\u2019", "'")
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")
    text = _PREFIX.sub(lambda prefix: "\nERROR:" if prefix["level"] else "\n", text)
    text = _ERROR_LINES.sub(lambda lines: "\nERROR: " + lines[1].replace("\nERROR:", "\n"), text)
    return _NEARBY_SOURCE.sub("\n", text)


@cache
def _phrases() -> list[tuple[Signature, Phrase, frozenset[bytes]]]:
    """List every phrase, with its signature and the stems that it contains."""
    phrases = []
    for signature in signatures():
        for phrase in signature.phrases:
            stems = frozenset(stem for stem in _STEMS if any(stem in piece for piece in phrase.pieces))
            phrases.append((signature, phrase, stems))
    return phrases


def _matches(squeezed: bytes) -> Iterator[tuple[Signature, Phrase, tuple[int, int]]]:
    """Find each phrase that occurs in squeezed text, with the span of its last occurrence."""
    present = {stem for stem in _STEMS if stem in squeezed}
    for signature, phrase, stems in _phrases():
        if stems <= present and (span := phrase.last_in(squeezed)):
            yield signature, phrase, span


def search(pieces: Iterable[str]) -> Findings:
    """Find the known error messages in a log, which is given as consecutive pieces of text."""
    scanner = _Scanner()
    for piece in pieces:
        scanner.feed(piece)
    return scanner.findings()


class _Scanner:
    """Collects hits, and the excerpts that facts may be read from, as the pieces of a log go by."""

    def __init__(self) -> None:
        self._hits: dict[Phrase, dict[Signature, Hit]] = {}
        self._excerpts: list[str] = []
        self._reports = 0  # how many of the excerpts are nvidia-smi reports
        self._tail = "\n"  # the end of what was fed so far
        self._offset = 0  # how much squeezed text was searched so far

    def feed(self, piece: str) -> None:
        """Search the next piece."""
        text = _clean(self._tail + piece)
        is_first = self._offset == 0
        kept_whole = is_first and len(piece) < _LONG_PIECE
        if kept_whole:
            self._excerpts.append(text)
        elif is_first:
            self._excerpts.append(text[: 10 * _CONTEXT])
        else:
            self._keep_report(text)

        squeezed = squeeze(text)
        for signature, phrase, span in _matches(squeezed):
            self._record(signature, phrase, span, text, keep_context=not kept_whole)
        self._offset += max(1, len(squeezed))
        self._tail = (self._tail + piece)[-_OVERLAP:]

    def _keep_report(self, text: str) -> None:
        if self._reports >= _MAX_REPORTS:
            return
        start = text.find("NVIDIA-SMI")
        if start >= 0:
            self._reports += 1
            self._excerpts.append(text[start : start + _CONTEXT])

    def _record(
        self, signature: Signature, phrase: Phrase, span: tuple[int, int], text: str, keep_context: bool
    ) -> None:
        hits = self._hits.setdefault(phrase, {})
        earlier = hits.get(signature)
        position = self._offset + span[0]
        if earlier and not earlier.warning:  # an error keeps its evidence, and only moves to the later position
            hits[signature] = earlier._replace(position=position)
            return
        start, end = _unsqueezed(text, span)
        warning = _is_warning(text, start)
        traceback = "" if warning else _traceback(text, start)
        evidence, message = _evidence(text, start, end), _message(text, start, end)
        hits[signature] = Hit(signature, phrase, evidence, message, traceback, position, warning)
        if keep_context and not earlier and len(self._excerpts) < _MAX_EXCERPTS:
            self._excerpts.append(text[max(0, start - _CONTEXT) : end + _CONTEXT])

    def findings(self) -> Findings:
        """Return the hits and the excerpts so far, with the end of the log if it is long."""
        hits = [hit for by_signature in self._hits.values() for hit in by_signature.values()]
        excerpts = list(self._excerpts)
        if self._offset > _PIECE // 8:
            excerpts.append(_clean(self._tail))
        return Findings(hits, "\n".join(excerpts))


def _unsqueezed(text: str, span: tuple[int, int]) -> tuple[int, int]:
    """Turn a span of `squeeze(text)` into the span of `text` that it came from."""
    blocks = [text[start : start + _BLOCK] for start in range(0, len(text), _BLOCK)]
    squeezed_starts = [0, *accumulate(len(squeeze(block)) for block in blocks)]

    def index_in_text(squeezed_index: int) -> int:
        number = bisect_right(squeezed_starts, squeezed_index) - 1
        letters = list(SIGNIFICANT.finditer(blocks[number]))
        letter = letters[squeezed_index - squeezed_starts[number]]
        return number * _BLOCK + letter.start()

    return index_in_text(span[0]), index_in_text(span[1] - 1) + 1


def _evidence(text: str, start: int, end: int) -> str:
    """Return the message's line, or of a long line the part around it. Secrets are hidden before the cut splits one."""
    before = redact_log(text[max(0, start - _OVERLAP) : start].rpartition("\n")[2])
    after = redact_log(text[end : end + _OVERLAP].partition("\n")[0])
    return redact_log(" ".join((before[-100:] + text[start:end] + after[:120]).split()))


def _message(text: str, start: int, end: int) -> str:
    """From the name of the exception, or else the start of the line, to the end of the line."""
    before = text[max(0, start - _MESSAGE) : start]
    exception = _last_match(_EXCEPTION, before)
    is_its_own = exception >= 0 and 'File "' not in before[exception:]
    before = before[exception:] if is_its_own else before.rpartition("\n")[2]
    return before + text[start:end] + text[end : end + _MESSAGE].partition("\n")[0]


def _traceback(text: str, start: int) -> str:
    """Return the text before a message, back to the start of its traceback, with wrapped paths made whole."""
    traceback = text[max(0, start - _TRACEBACK) : start].rpartition("most recent call last")[2]
    return re.sub(r"\n(?=\S)", "", traceback)


def _is_warning(text: str, start: int) -> bool:
    """Tell whether the nearest marker before a message is a warning's. Within a line, a warning may quote an error."""
    before = text[max(0, start - 700) : start]
    line = before.rpartition("\n")[2]
    if _WARNING.search(line[-250:]) and "Traceback" not in line:
        return not re.search(r"warnings\.warn\(.*(Error|Exception):", line)
    rest_of_line = text[start : start + 60].partition("\n")[0]
    if _FAILURE.search(line + rest_of_line):
        return False
    return _ends_in_warning(before)


def _ends_in_warning(text: str) -> bool:
    """Tell whether a warning starts in the last lines of a text, and nothing after it shows that it is over."""
    warning = _last_match(_WARNING, text)
    if warning < 0 or text[warning:].count("\n") > 5:
        return False
    # Python ends a warning with the source line that raised it. The marker may be the `warn` of that very line.
    if "warnings.warn" in text[warning - len("warnings.") :]:
        return False
    return warning > _last_match(_FAILURE, text)


def _last_match(pattern: re.Pattern[str], text: str) -> int:
    """Tell where the last match starts, or -1."""
    return max((match.start() for match in pattern.finditer(text)), default=-1)
