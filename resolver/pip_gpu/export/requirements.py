"""A requirements file in any of its formats: writing it, reading its pins back, and comparing two."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from packaging.version import InvalidVersion, Version

from pip_gpu.errors import UsageError
from pip_gpu.export import formats
from pip_gpu.export.context import Export, ExportContext
from pip_gpu.export.header import build_notes, has_our_header, header, is_edited, unaddressed_notes, unhashable_notes
from pip_gpu.export.helpers import helpers_of
from pip_gpu.files import read_text, write_atomically
from pip_gpu.inputs.requirements_files import read_requirements
from pip_gpu.resolve.lock import Lock
from pip_gpu.selection.plan import toolkit_advice

FORMATS = ("requirements", "constraints", "pylock")


class RequirementsFile(NamedTuple):
    """Which file is wanted."""

    path: str  # empty for standard output
    format: str
    hashed: bool  # it pins every package

    def render(self, lock: Lock, context: ExportContext, gaps: Sequence[str] = ()) -> Export:
        """`gaps` are notes on what the lock lacks."""
        plan = lock.plan
        notes = [*_beyond_plain_pip(lock, self.hashed), *gaps]
        if self.hashed:
            notes += unhashable_notes(lock)
        elif any(line.hashes for line in context.request.hashed):
            notes.append(
                "The input's hashes are left out, since pip wants them for all lines or none. --lock keeps them."
            )
        toolkits = filter(None, (toolkit_advice(choice, plan.target) for choice in plan.choices))
        lines = [*header(plan, context.command, [*notes, *toolkits]), "", *self._body(lock, context), ""]
        if self.format != "pylock" and not all(map(str.isascii, lines)):
            lines.insert(0, "# coding: utf-8")  # or pip before 25 reads it in the system's code page
        return Export("\n".join(lines), plan, notes)

    def _body(self, lock: Lock, context: ExportContext) -> list[str]:
        if self.format == "pylock":
            from pip_gpu.export.pylock import pylock_lines

            return pylock_lines(lock, context, self.path)
        if self.format == "constraints":
            return formats.constraint_lines(lock, context, every_package=self.hashed)
        return formats.hashed_lines(lock, context) if self.hashed else formats.short_lines(lock, context)

    def existing_pins(self) -> dict[str, Version]:
        """Return the versions in the file as it is now; none if there is no such file yet."""
        try:
            return self._read_pins() if os.path.isfile(self.path) else {}
        except UsageError as error:
            if not _is_ours_or_blank(self.path):  # --overwrite is about to replace a file of another kind
                return {}
            raise UsageError(f"Cannot keep the pins of {self.path}. {error.message}", "-U writes it afresh.") from None

    def _read_pins(self) -> dict[str, Version]:
        if self.format == "pylock":
            from pip_gpu.export.pylock import pinned_versions, read_pylock

            text = read_text(self.path, "lock file")
            return pinned_versions(read_pylock(text, self.path)) if text.strip() else {}
        specifiers = (
            (line.name, spec) for line in read_requirements(files=[self.path]).lines for spec in line.specifier
        )
        return as_versions(
            (name, s.version.removesuffix(".*")) for name, s in specifiers if s.operator.startswith("==")
        )

    def differences(self, wanted: str) -> list[str]:
        """Return the lines that the file has and should not, and those that it lacks.

        Comments and layout do not count.
        """
        have, want = self._substance(read_text(self.path, "requirements file")), self._substance(wanted)
        changes = (("-", have - want), ("+", want - have))
        return [f"{sign} {line.partition(' --hash')[0]}" for sign, lines in changes for line in sorted(lines)]

    def _substance(self, text: str) -> set[str]:
        if self.format == "pylock":
            from pip_gpu.export.pylock import read_pylock, substance

            return set(substance(read_pylock(text, self.path))) if text.strip() else set()
        lines = re.sub(r"\\\n", " ", text).splitlines()
        return {" ".join(line.split()) for line in lines if line.strip()[:1] not in ("", "#")}


def _beyond_plain_pip(lock: Lock, hashed: bool) -> list[str]:
    """Tell what plain pip or uv cannot do from the file alone."""
    notes = [helper.advice() for helper in helpers_of(lock.plan)]
    notes += [*unaddressed_notes(lock.plan), *build_notes(lock.plan)]
    if constraints := " ".join(lock.plan.build_constraints):
        notes.append(f"Building from source needs `--build-constraint FILE`, with {constraints} in FILE.")
    how = "Install with --no-deps" if hashed else "Use --lock and install with --no-deps"
    for name in lock.aliases:
        notes.append(f"A dependency asks for plain `{name}`, which pip and uv would build from source. {how}.")
    return notes


def as_versions(pairs: Iterable[tuple[str, str]]) -> dict[str, Version]:
    """Names with their versions, less those whose version is not valid."""
    pins = {}
    for name, version in pairs:
        with suppress(InvalidVersion):
            pins[name] = Version(version)
    return pins


def check_writable(path: str, inputs: Iterable[str]) -> None:
    """Before any work: the file's folder must exist, and the file must not be one of the inputs."""
    if os.path.isdir(path) or not os.path.isdir(os.path.dirname(os.path.abspath(path))):
        raise UsageError(f"Cannot write {path}: it is a folder, or its folder does not exist.")
    if os.path.exists(path) and any(os.path.exists(one) and os.path.samefile(one, path) for one in inputs):
        raise UsageError(f"{path} is an input too, and would be overwritten.", "Give -o another file.")


def refuse_foreign(path: str) -> None:
    """Raise UsageError for a file with content that pip-gpu did not write."""
    if not os.path.isfile(path):
        return
    hint = "Give -o another file, or add --overwrite to replace it."
    if not _is_ours_or_blank(path):
        raise UsageError(f"{path} was not written by pip-gpu, and would be overwritten.", hint)
    if is_edited(read_text(path, "file")):
        raise UsageError(f"{path} was edited since pip-gpu wrote it, and would be overwritten.", hint)


def _is_ours_or_blank(path: str) -> bool:
    with suppress(UsageError):  # it is no text
        text = read_text(path, "file")
        return not text.strip() or has_our_header(text)
    return False


def save(path: str, text: str) -> None:
    """Write an exported file in one step."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
            Path(path).write_text(text, encoding="utf-8")
        else:
            write_atomically(Path(path), text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
