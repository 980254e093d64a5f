"""RECORD files: a package's list of its files, with their hashes and sizes."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
from collections.abc import Iterable, Sequence

from pip_gpu.files import digest


def record_text(rows: Iterable[Sequence[str]]) -> bytes:
    """Write a RECORD."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def record_rows(text: str) -> list[list[str]]:
    """Parse a RECORD. Each row has a path, a hash and a size, of which the last two may be empty."""
    rows = csv.reader(text.replace("\0", "").splitlines())
    return [[*row, "", ""][:3] for row in rows if row]


def read_record(text: str) -> dict[str, str]:
    """Parse a RECORD into its files with their hashes."""
    return {name: recorded for name, recorded, _ in record_rows(text)}


def record_row(name: str, content: bytes) -> list[str]:
    """Make a file's row."""
    return [name, f"sha256={_as_in_a_record(hashlib.sha256(content).hexdigest())}", str(len(content))]


def has_hash(path: str, recorded: str) -> bool:
    """Tell whether a file has a hash from a RECORD. Some tools write those in hexadecimal, or write none."""
    algorithm, _, expected = recorded.partition("=")
    if algorithm not in ("sha256", "sha384", "sha512"):
        return True
    actual = digest(path, algorithm)
    return expected.rstrip("=") in (_as_in_a_record(actual), actual)


def _as_in_a_record(hexadecimal: str) -> str:
    return base64.urlsafe_b64encode(bytes.fromhex(hexadecimal)).decode().rstrip("=")
