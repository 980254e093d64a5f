"""`pin`: the choice, written into a project for its own tool."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.commands.inputs import Inputs, Pins
from pip_gpu.commands.locks import LockMaker
from pip_gpu.commands.machines import find_environment
from pip_gpu.commands.pin_targets import Sets, to_record, with_detected, with_projects_python, with_recorded
from pip_gpu.commands.sources import configured_sources, with_sources_of
from pip_gpu.credentials import redact_settings
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.export.pins.edits import Edit, digest, under
from pip_gpu.export.pins.file import PinnedFile
from pip_gpu.export.pins.notes import notes_on
from pip_gpu.export.pins.problems import lock_problems, pin_problems
from pip_gpu.export.pins.record import Record
from pip_gpu.export.pins.sets import PinSet, machines_of, with_extras
from pip_gpu.export.requirements import as_versions
from pip_gpu.files import read_text
from pip_gpu.index.listings import Index
from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.options import Options, nearest_pyproject
from pip_gpu.inputs.projects.kinds import read_project
from pip_gpu.inputs.projects.model import ProjectFile, Wanted
from pip_gpu.inputs.projects.pyproject import Pyproject, read_pyproject
from pip_gpu.inputs.projects.tools import Tool, tool_for
from pip_gpu.inputs.requirements_files import request_of_project
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter


class Pinned(NamedTuple):
    """What `pin` wrote, would write, or found wrong."""

    path: Path
    tool: Tool
    sets: Sequence[PinSet]
    diff: str = ""
    notes: Sequence[str] = ()
    problems: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        """Return what `pin --json` prints. With one set, its plan's fields are there too."""
        plans = [
            {"extra": one.extra or None, "machines": one.recorded().machines, **one.lock.plan.to_json()}
            for one in self.sets
        ]
        return {
            **(plans[0] if len(plans) == 1 else {"schema": 1}),
            "ok": not self.problems,
            "file": str(self.path),
            "tool": self.tool.name,
            "changed": bool(self.diff),
            "diff": self.diff,
            "sets": plans,
            "notes": list(self.notes),
            "problems": list(self.problems),
        }


def project_file(words: Sequence[str]) -> Path:
    """Return the pyproject.toml that the argument means, or else the nearest."""
    if len(words) > 1:
        raise UsageError("`pin` takes one project.", "Its packages are those of its pyproject.toml.")
    path = Path(words[0]) if words else nearest_pyproject() or Path()
    path = path if path.is_file() else path / "pyproject.toml"
    if not path.is_file():
        raise UsageError(
            f"There is no {path}.", "Name the project's folder. Its packages are those of its pyproject.toml."
        )
    return path


def pin(path: Path, options: Options, reporter: Reporter) -> Pinned:
    """Pin a project. With --check or --dry-run nothing is written. After any error, the file is as it was."""
    file = PinnedFile(path)
    if not options.check and not options.dry_run:
        file.require_writable()
    project = Pyproject(file.unpinned())
    options = with_recorded(options, file.record, project.table.folder)
    if options.check:
        options = with_detected(options, file.record)
    tool = tool_for(project.table.folder, options.tool)
    lock_file = project.table.folder / tool.lock_file
    try:
        sets = _Pinning(file, project, lock_file, options, reporter).sets()
    except NoFitError as error:
        if not options.check:
            raise
        return Pinned(path, tool, (), problems=[error.message])
    if options.check:
        problems = [*pin_problems(file.record, sets), *lock_problems(lock_file, file.record, sets)]
        return Pinned(path, tool, sets, problems=problems)

    edits = list(_new_to(project, _edits(tool, sets, options.retarget)))
    recorded = to_record(options, project.table.folder, sets[0].lock.plan.target)
    text = file.with_record(Record(recorded, [one.recorded() for one in sets], edits))
    diff = "".join(difflib.unified_diff(_lines(file.text), _lines(text), str(path), str(path)))
    if diff and not options.dry_run:
        file.save(text)
    return Pinned(path, tool, sets, redact_settings(diff), list(notes_on(sets, edits, tool)))


def _lines(text: str) -> list[str]:
    return [f"{line}\n" for line in text.removesuffix("\n").split("\n")]


def _edits(tool: Tool, sets: Sequence[PinSet], retarget: bool) -> Iterator[Edit]:
    if tool.name == "poetry":
        from pip_gpu.export.pins.poetry import poetry_edits as edits_for
    elif tool.name == "pdm":
        from pip_gpu.export.pins.pdm import pdm_edits as edits_for
    else:
        from pip_gpu.export.pins.uv import uv_edits as edits_for
    return edits_for(sets, retarget)


def _new_to(project: Pyproject, edits: Iterator[Edit]) -> Iterator[Edit]:
    """Yield each edit once, and none that the user has made already."""
    for edit in {edit.identity: edit for edit in edits}.values():
        present = under(project.table.data, edit.keys)
        if edit.value is None or digest(edit.value) not in map(digest, present or () if edit.is_item else [present]):
            yield edit


def _refuse_to_guess(project: Pyproject, conflicting: set[str], matrix: Matrix) -> None:
    """Refuse GPU packages in sections that exclude each other, since only the user knows which one is meant."""
    names = tuple(sorted(conflicting))
    sections = project.sections(Wanted(groups=names, extras=names, main=False))
    if with_gpu_packages := [one for one in sections if any(map(matrix.owner, project.names_in(one)))]:
        flags = (f"--extra {one.extra}" if one.extra else f"--group {one.group}" for one in with_gpu_packages)
        raise UsageError(
            f"{project.table.path} has GPU packages in extras or groups that conflict.",
            f"Name the one that these machines take: {' or '.join(flags)}.",
        )


def _all_of(member: Pyproject) -> ProjectFile:
    """Take all of a member's requirements, since a workspace has one lock."""
    conflicting = member.conflicting_sections()
    wanted = Wanted(tuple(sorted(member.groups - conflicting)), tuple(sorted(member.extras - conflicting)))
    sections = member.sections(wanted)
    return ProjectFile(lambda on: [line for one in sections for line in member.lines(one, on, wanted.extras)])


class _Pinning:
    """Locks a project as its user wrote it, without the pins from last time."""

    def __init__(
        self, file: PinnedFile, project: Pyproject, lock_file: Path, options: Options, reporter: Reporter
    ) -> None:
        self._file, self._project, self._lock_file, self._reporter = file, project, lock_file, reporter
        self._options = with_projects_python(options, project, find_environment(options).python.version)
        conflicting = project.conflicting_sections()
        groups, extras = (tuple(map(canonicalize_name, names)) for names in (options.group, options.extra))
        if not conflicting.intersection((*groups, *extras)):
            _refuse_to_guess(project, conflicting, load_matrix(options.matrix))
        self._own_extra = next((extra for extra in extras if extra in conflicting), "")
        # A lock has all of a project's groups and extras, so all count but those that cannot be had together.
        self._wanted = Wanted(
            tuple(sorted({*groups, *(project.groups - conflicting)})),
            tuple(sorted({*extras, *(project.extras - conflicting)})),
        )

    def sets(self) -> list[PinSet]:
        maker = self._lock_maker()
        matrix, root = maker.inputs.matrix, maker.inputs.torch_index or ""
        locks = Sets(maker, self._versions_for).locks()
        return with_extras(
            [PinSet(lock, self._project, self._wanted, matrix, root, maker.index, self._own_extra) for lock in locks]
        )

    def _lock_maker(self) -> LockMaker:
        options, project = self._options, read_pyproject(self._project.table, self._wanted)
        pinned_root = Pyproject(self._file.pinned).as_file(Wanted(main=False)).indexes.torch_root
        project = project._replace(indexes=project.indexes.over(Indexes(torch_root=pinned_root)))
        written = request_of_project(project, str(self._file.path), self._wanted)
        written = replace(written, projects=(*written.projects, *map(_all_of, self._project.members())))
        environment = find_environment(options)
        sources = with_sources_of(written, configured_sources(options, environment), options, environment)
        index = Index(replace(sources, no_deps=False))
        inputs = Inputs(written, options, load_matrix(options.matrix), may_override=True)
        return LockMaker(inputs, environment, index, self._reporter)

    def _versions_for(self, target: Target) -> Pins:
        """Collect the versions pinned for the same machines, or for a check any; before the first pin, the lock's."""
        recorded, machines = self._file.record.sets, set(machines_of(target))
        if self._options.upgrade:
            return {}
        if not recorded:
            return self._locked(target)
        same = [one for one in recorded if machines == set(one.machines)]
        if not same and not self._options.check:
            return {}
        closest = max(same or recorded, key=lambda one: len(machines & set(one.machines)))
        return as_versions((text.partition("==")[0], text.partition("==")[2]) for text in closest.versions)

    def _locked(self, target: Target) -> Pins:
        with suppress(UsageError):  # there is none, or the tool will have to write it afresh
            lock = read_project(read_text(self._lock_file, "lock file"), str(self._lock_file), self._wanted)
            return as_versions((line.name, line.pin or "") for line in (lock.lines(markers(target)) if lock else ()))
        return {}
