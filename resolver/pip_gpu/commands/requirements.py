"""`requirements`: writing a file for other machines, and checking that one still fits."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pip_gpu.commands.contents import check_fit, hashed_contents, short_contents
from pip_gpu.commands.exporting import Exporter
from pip_gpu.commands.plan import groups_of
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.export.context import Export
from pip_gpu.export.requirements import FORMATS, RequirementsFile, save
from pip_gpu.inputs.options import Options, OutputOptions
from pip_gpu.machines.model import Description
from pip_gpu.machines.target import single_target
from pip_gpu.reporter import Reporter
from pip_gpu.selection.groups import Group, with_groups


def write_requirements(words: Sequence[str], options: Options, reporter: Reporter) -> Export:
    """Tell where the machines cannot share a set, each group gets a numbered file, and the error lists them."""
    exporter = Exporter.open(words, options, reporter)
    machines = exporter.machines()
    try:
        return _write(exporter, machines)
    except NoFitError as error:
        groups = groups_of(machines, exporter.written, options, exporter.matrix)
        if options.output:
            groups = [_write_group(exporter, group, number) for number, group in enumerate(groups, 1)]
        raise with_groups(error, groups) from None


def staleness(words: Sequence[str], options: Options, reporter: Reporter) -> list[str]:
    """Tell why the committed file no longer fits; empty if it does. A newer release is no reason: pins are kept."""
    if not os.path.exists(options.output):
        return [f"{options.output} does not exist."]
    exporter = Exporter.open(words, replace(options, upgrade=False), reporter)
    try:
        return _file_of(options).differences(_render(exporter, exporter.machines()).text)
    except NoFitError as error:
        return [error.message]


def misfits(words: Sequence[str], options: Options, reporter: Reporter) -> list[str]:
    """Tell why some requirements do not fit their targets; empty if they do."""
    exporter = Exporter.open(words, options, reporter)
    machines = exporter.machines()
    try:
        check_fit(exporter, single_target(machines))
    except NoFitError as error:
        return [with_groups(error, groups_of(machines, exporter.written, options, exporter.matrix)).message]
    return []


def _file_of(options: OutputOptions) -> RequirementsFile:
    if options.format not in FORMATS:
        raise UsageError(f"Unknown format {options.format!r}.", f"Choose from {', '.join(FORMATS)}.")
    return RequirementsFile(options.output, options.format, hashed=options.lock or options.format == "pylock")


def _render(exporter: Exporter, machines: Sequence[Description]) -> Export:
    file, target = _file_of(exporter.options), single_target(machines)
    pins = {} if exporter.options.upgrade else file.existing_pins()
    contents = hashed_contents(exporter, target, pins) if file.hashed else short_contents(exporter, target, pins)
    return file.render(contents.lock, exporter.context("requirements", target), contents.gaps)


def _write(exporter: Exporter, machines: Sequence[Description]) -> Export:
    export = _render(exporter, machines)
    if exporter.options.output:
        save(exporter.options.output, export.text)
    return export


def _write_group(exporter: Exporter, group: Group, number: int) -> Group:
    if not group.builds:
        return group
    path = Path(exporter.options.output)
    separator = "." if exporter.options.format == "pylock" else "-"  # PEP 751 asks for pylock.NAME.toml
    numbered = str(path.with_name(f"{path.stem}{separator}{number}{path.suffix}"))
    _write(exporter.writing_to(numbered), group.machines)
    return group._replace(file=numbered)
