"""What a repository needs: the lines of its files, and the packages that its code imports and those leave out."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from posixpath import dirname

from packaging.markers import default_environment

from pip_gpu.building.static_metadata import Declared, declared_by
from pip_gpu.errors import UsageError
from pip_gpu.files import read_data
from pip_gpu.inputs.lines import RequirementLine, holding, parse_line, parse_requirements
from pip_gpu.inputs.projects.model import Markers, ProjectFile
from pip_gpu.inputs.requirements_files import WrittenRequest, read_requirements
from pip_gpu.matrix.model import Matrix
from pip_gpu.repository.code import Code, Import, read_code
from pip_gpu.repository.files import dependency_files, is_package, other_lists

_RARE = 5  # a framework is a sideline if another is imported by this many times as many files


@dataclass(frozen=True)
class Repository:
    """What was read of one."""

    folder: Path
    files: tuple[str, ...]  # the dependency files that were taken
    other_files: tuple[str, ...]
    project: Declared | None  # if it is a package
    code: Code
    imports: tuple[Import, ...]  # those of other packages
    added: tuple[RequirementLine, ...]  # for those
    written: WrittenRequest


def read_repository(folder: Path, matrix: Matrix, groups: Sequence[str], extras: Sequence[str]) -> Repository:
    """Read a repository. The `groups` and `extras` are its project's."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    code, files = read_code(folder), dependency_files(folder)
    project = declared_by(folder, is_release=False) if is_package(folder) else None
    if not (code.modules or files or project):
        raise UsageError(f"{folder} has no Python code and no dependency file.", "Name the folder of a repository.")

    written = _read_within(folder, files, groups, extras)
    names = [path.relative_to(folder).as_posix() for path in files]
    if (
        project
        and project.requires
        and "pyproject.toml" not in names
        and not any(one.is_lock for one in written.projects)
    ):
        written = replace(written, projects=(*written.projects, ProjectFile(partial(_lines_of_setup, project))))
        names.append("setup.py")
    written = _corrected(written, partial(_meant_by, folder=folder, code=code, matrix=matrix))

    imports = tuple(_of_other_packages(code, matrix))
    if names:
        imports = tuple(_in_the_program(imports, code))
    named = {line.name for line in written.for_target(_here()).lines} | ({project.name} if project else set())
    added = tuple(_left_out(imports, named, matrix))
    others = tuple(path.relative_to(folder).as_posix() for path in other_lists(folder, files))
    written = replace(written, lines=(*written.lines, *added))
    return Repository(folder, tuple(names), others, project, code, imports, added, written)


def _here() -> dict[str, str]:
    return {key: str(value) for key, value in default_environment().items()}


def _read_within(folder: Path, files: Sequence[Path], groups: Sequence[str], extras: Sequence[str]) -> WrittenRequest:
    """Read files whose paths, such as that of `-e .`, start from the repository."""
    here = os.getcwd()
    os.chdir(folder)
    try:
        return read_requirements(files=list(map(str, files)), groups=groups, extras=extras)
    finally:
        os.chdir(here)


def _lines_of_setup(project: Declared, markers: Markers) -> Iterator[RequirementLine]:
    for need in holding(parse_requirements(project.requires), markers, ()):
        yield replace(parse_line(str(need), "setup.py"), marker=None)


def _corrected(
    written: WrittenRequest, meant: Callable[[Iterable[RequirementLine]], Iterator[RequirementLine]]
) -> WrittenRequest:
    def corrected(project: ProjectFile) -> ProjectFile:
        return project._replace(lines=lambda markers: meant(project.lines(markers)))

    return replace(written, lines=tuple(meant(written.lines)), projects=tuple(map(corrected, written.projects)))


def _meant_by(lines: Iterable[RequirementLine], folder: Path, code: Code, matrix: Matrix) -> Iterator[RequirementLine]:
    """Drop the project itself and the standard library, and give a package that is misnamed its own name."""
    rules = read_data("repositories.toml")
    standard = () if code.is_python_2 else rules["standard_modules"].split()
    renamed = {notice.name: notice.renamed for notice in matrix.notices if notice.renamed}
    for line in lines:
        if line.url:
            yield from () if line.url.rstrip("/") == folder.as_uri() else (line,)
        elif line.name in rules["misnamed"]:  # a version of the wrong package says nothing of the right one
            yield replace(parse_line(rules["misnamed"][line.name], line.origin), marker=line.marker)
        elif line.name in renamed:
            yield replace(line, name=renamed[line.name], written=f"{renamed[line.name]}{line.specifier}")
        elif line.name not in standard:
            yield line


def _of_other_packages(code: Code, matrix: Matrix) -> Iterator[Import]:
    """Leave out the standard library, the repository's own modules, and what only Python 2 scripts import."""
    rules = read_data("repositories.toml")
    standard = {"__future__", *rules["standard_modules"].split(), *rules["former_standard_modules"].split()}
    anywhere = {name for _, name in code.modules}
    strays = set() if code.is_python_2 else set(code.in_python_2)

    def is_own(one: Import) -> bool:
        """A well-known name is the repository's only where Python would find that first."""
        if one.top not in matrix.modules:
            return one.top in anywhere
        beside = dirname(one.file)
        places = ["", "src", *([] if (beside, "__init__") in code.modules else [beside])]
        return any((place, one.top) in code.modules for place in places)

    others = (one for one in code.imports if one.top not in standard and not one.top.startswith("_"))
    return (one for one in others if one.file not in strays and not is_own(one))


def _in_the_program(imports: Sequence[Import], code: Code) -> Iterator[Import]:
    """Leave out the folders of loose scripts that nothing imports. Dependency files are seldom meant for those."""
    packages = {place.partition("/")[0] for place, name in code.modules if name == "__init__"}
    used = {"", "scripts", "src", *packages, *(one.top for one in code.imports)}
    return (one for one in imports if dirname(one.file).partition("/")[0] in used)


def _left_out(imports: Sequence[Import], named: set[str], matrix: Matrix) -> Iterator[RequirementLine]:
    """Find the well-known packages that are imported and not named, less a framework that few files use."""
    needs: dict[str, list[Import]] = {}
    for one in imports:
        needs.setdefault(matrix.requirement_for(one.target.replace(":", ".")), []).append(one)
    needs.pop("", None)
    lines = {text: parse_line(text, users[0].place) for text, users in needs.items()}
    met = {other for name in named for other in (matrix.family(name), *matrix.alike(name))}
    met |= {cpu for name in named if (owner := matrix.owner(name)) for cpu in owner.replaces}

    def leader(name: str) -> str:
        owner = matrix.owner(name)
        return owner.follows or owner.name if owner and not owner.extension else ""

    uses: Counter[str] = Counter()
    for text, users in needs.items():
        uses[leader(lines[text].name)] += len({one.file for one in users})
    uses.pop("", None)
    for line in lines.values():
        is_a_sideline = leader(line.name) and uses[leader(line.name)] * _RARE < max(uses.values())
        if line.name not in met and not is_a_sideline:
            yield line
