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

from pip_gpu.checks.causes import Phrase, Signature, signatures, squeeze
from pip_gpu.errors import UsageError

_PIECE = 1 << 20
_OVERLAP = 2000
_CONTEXT = 20_000  # kept on each side of a hit, and at both ends of the log, to read facts from
_MAX_REPORTS = 8  # pasted machine reports kept
_BLOCK = 4096

_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|\u241b)\[[0-9;]{0,20}[A-Za-z]")
_PREFIX = re.compile(
    r"\n(?:(?:\[?\d{4}-\d\d-\d\d[T ][\d:.,]+Z?\]?|\([\w ]{1,40} pid=\d+[^)\n]{0,40}\)"
    r"|\[rank\d+\]:|#\d+ [\d.]+|[\w-]{1,40} +\||\[?(?:INFO|ERROR|DEBUG)\]?:?) )+"
)
_WARNING = re.compile(r"(?i:warning\b|warn\b)|\[W\b|(?<![\w-])[WI](?:\d{4})? (?:\d\d:|tensorflow|external)")
_FAILURE = re.compile(
    r"(?:Error|Exception)\b(?!\))|Traceback|ERROR\b|\bfatal\b|Aborted"
    r"|(?<![\w-])[EF](?:\d{4})? (?:\d\d:|tensorflow|external)"
)
# A phrase is looked for only in pieces that have all of these that it has. Most of a large log has few.
_STEMS = re.findall(
    rb"\w+",
    b"error cuda not lib driver version device found nvidia fail cudnn cublas torch cupy gpu kernel module numpy "
    b"support open load symbol memory status compat wheel invalid attribute the",
)


class Hit(NamedTuple):
    signature: Signature
    evidence: str
    position: int
    warning: bool


class Findings(NamedTuple):
    hits: list[Hit]
    context: str  # the parts of the log that may hold facts; all of a short one


def read_log(path: str) -> Iterator[str]:
    """The text of a log file, or of standard input for `-`, a piece at a time."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else open(path, "rb") as file:
            start = file.read(_PIECE)
            encoding = json.detect_encoding(start)
            if encoding != "utf-16" and _is_binary(start[:_BLOCK]):
                raise UsageError(f"The log {path} is not a text file.", "If it is compressed, unpack it into a pipe.")
            yield from codecs.iterdecode(chain([start], iter(lambda: file.read(_PIECE), b"")), encoding, "replace")
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}.") from None


def _is_binary(data: bytes) -> bool:
    """A terminal's log has a few control characters. Compressed data has many."""
    return len(re.findall(rb"[\x01-\x06\x0e-\x19]", data)) * 20 > len(data)


def _clean(text: str) -> str:
    text = _COLOUR.sub("", text) if "[" in text else text
    text = html.unescape(text) if "&#" in text or "&quot;" in text or "&gt;" in text else text
    return _PREFIX.sub("\n", text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", ""))


@cache
def _phrases() -> list[tuple[Signature, Phrase, frozenset[bytes]]]:
    return [
        (signature, phrase, frozenset(stem for stem in _STEMS if any(stem in piece for piece in phrase.pieces)))
        for signature in signatures()
        for phrase in signature.phrases
    ]


def search(pieces: Iterable[str]) -> Findings:
    hits: dict[Phrase, dict[Signature, Hit]] = {}
    kept: list[str] = []
    tail, offset, reports = "\n", 0, 0
    for piece in pieces:
        text = _clean(tail + piece)
        squeezed = squeeze(text)
        present = {stem for stem in _STEMS if stem in squeezed}
        if not offset:
            kept.append(text if len(piece) < _PIECE // 4 else text[: 10 * _CONTEXT])
        elif reports < _MAX_REPORTS and (at := text.find("NVIDIA-SMI")) >= 0:
            reports += 1
            kept.append(text[at : at + _CONTEXT])
        for signature, phrase, stems in _phrases():
            if stems <= present and (span := phrase.last_in(squeezed)):
                known = hits.setdefault(phrase, {}).get(signature)
                if known and not known.warning:
                    hits[phrase][signature] = known._replace(position=offset + span[0])
                    continue
                start, end = _unsqueezed(text, span)
                hits[phrase][signature] = Hit(
                    signature, _evidence(text, start, end), offset + span[0], _is_warning(text, start)
                )
                if not known and len(kept) < 60 and (offset or len(piece) >= _PIECE // 4):
                    kept.append(text[max(0, start - _CONTEXT) : end + _CONTEXT])
        offset += max(1, len(squeezed))
        tail = (tail + piece)[-_OVERLAP:]
    return Findings(
        [hit for by_signature in hits.values() for hit in by_signature.values()],
        "\n".join([*kept, _clean(tail)] if offset > _PIECE // 8 else kept),
    )


def _unsqueezed(text: str, span: tuple[int, int]) -> tuple[int, int]:
    ends = list(accumulate(len(squeeze(text[at : at + _BLOCK])) for at in range(0, len(text), _BLOCK)))

    def place(wanted: int) -> int:
        block = bisect_right(ends, wanted)
        start = block * _BLOCK
        letters = list(re.finditer("[A-Za-z0-9]", text[start : start + _BLOCK]))
        return start + letters[wanted - (ends[block - 1] if block else 0)].start()

    return place(span[0]), place(span[1] - 1) + 1


def _evidence(text: str, start: int, end: int) -> str:
    """The message's line, or of a long line the part around it."""
    before, after = text[max(0, start - 100) : start].rpartition("\n")[2], text[end : end + 120].partition("\n")[0]
    return " ".join((before + text[start:end] + after).split())


def _is_warning(text: str, start: int) -> bool:
    """Whether the nearest marker before a message is a warning's. Within a line, a warning may quote an error."""
    before = text[max(0, start - 700) : start]
    line = before.rpartition("\n")[2]
    if _WARNING.search(line[-250:]) and "Traceback" not in line:
        return not re.search(r"warnings\.warn\(.*(Error|Exception):", line)
    warnings, failures = ([match.start() for match in pattern.finditer(before)] for pattern in (_WARNING, _FAILURE))
    recent = (
        bool(warnings) and before[warnings[-1] :].count("\n") <= 5 and "warnings.warn" not in before[warnings[-1] - 9 :]
    )
    opens_with_failure = _FAILURE.search(line + text[start : start + 60].partition("\n")[0])
    return recent and not opens_with_failure and warnings[-1] > max(failures, default=-1)
