"""Writing, regenerating and checking a requirements file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.version import Version

from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.files import read_text, write_atomically
from pip_gpu.job import Job
from pip_gpu.locking.groups import split, with_groups
from pip_gpu.outputs import contents, formats
from pip_gpu.outputs.header import header, needs
from pip_gpu.selection.model import Plan


class Export(NamedTuple):
    text: str
    plan: Plan
    notes: list[str]  # what the file alone cannot do

    def to_json(self, path: str) -> dict[str, Any]:
        return {**self.plan.to_json(), "text": self.text, "file": path or None, "notes": self.notes}


def check_output(job: Job) -> None:
    """Before any work: the file must be writable, and must not be one of the inputs."""
    options = job.options
    if not (job.written_request.lines or options.requirement):
        raise UsageError("There are no requirements to write.", "Name a package, or use -r FILE.")
    if not options.output:
        return
    if os.path.isdir(options.output) or not os.path.isdir(os.path.dirname(os.path.abspath(options.output))):
        raise UsageError(f"Cannot write {options.output}: it is a folder, or its folder does not exist.")
    inputs = (*job.written_request.files, *options.machine)
    if os.path.exists(options.output) and any(
        os.path.exists(p) and os.path.samefile(p, options.output) for p in inputs
    ):
        raise UsageError(f"{options.output} is an input too, and would be overwritten.", "Give -o another file.")


def save(path: str, text: str) -> None:
    try:
        if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be replaced
            Path(path).write_text(text, encoding="utf-8")
        else:
            write_atomically(Path(path), text)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None


def _kept_pins(job: Job) -> Mapping[str, Version]:
    options = job.options
    if options.upgrade or not os.path.isfile(options.output):
        return {}
    try:
        return formats.existing_pins(options.output, options.format)
    except UsageError as error:
        raise UsageError(f"Cannot keep the pins of {options.output}. {error.message}", "-U writes it afresh.") from None


def render(job: Job) -> Export:
    options = job.options
    if options.format not in formats.FORMATS:
        raise UsageError(f"Unknown format {options.format!r}.", f"Choose from {', '.join(formats.FORMATS)}.")
    check_output(job)
    whole = options.lock or options.format == "pylock"
    found = (contents.locked if whole else contents.short)(job, _kept_pins(job))
    writers = {"constraints": formats.constraint_lines, "pylock": formats.pylock_lines}
    lines = writers.get(options.format, formats.lock_lines if whole else formats.short_lines)(job, found)
    notes = needs(found)
    if not whole and any(line.hashes for line in job.written_request.lines):
        notes.append("The input's hashes are left out, since pip wants them for all lines or none. --lock keeps them.")
    toolkits = [text for text in found.plan.warnings if "needs CUDA toolkit" in text]
    return Export("\n".join([*header(job, "requirements", found, notes + toolkits), "", *lines, ""]), found.plan, notes)


def write(job: Job) -> Export:
    """Where the machines cannot share a set, each group gets a numbered file, and the error lists them."""
    try:
        export = render(job)
    except NoFitError as error:
        groups = split(job)
        for number, group in enumerate(groups if job.options.output else ()):
            if group.builds:
                path = Path(job.options.output)
                # PEP 751 asks for pylock.NAME.toml.
                name = f"{path.stem}{'.' if job.options.format == 'pylock' else '-'}{number + 1}{path.suffix}"
                part = job.narrowed(group.machines)
                part.options = replace(job.options, output=str(path.with_name(name)))
                save(part.options.output, render(part).text)
                groups[number] = group._replace(file=part.options.output)
        raise with_groups(error, groups) from None
    if job.options.output:
        save(job.options.output, export.text)
    return export


def staleness(job: Job) -> list[str]:
    """Why the committed file no longer fits; empty if it does. A newer release is no reason: pins are kept."""
    if not os.path.exists(job.options.output):
        return [f"{job.options.output} does not exist."]
    have = formats.substance(read_text(job.options.output, "requirements file"))
    try:
        want = formats.substance(render(job).text)
    except NoFitError as error:
        return [error.message]
    gone, new = set(have) - set(want), set(want) - set(have)
    return [
        f"{sign} {line.partition(' --hash')[0]}" for sign, lines in (("-", gone), ("+", new)) for line in sorted(lines)
    ]
