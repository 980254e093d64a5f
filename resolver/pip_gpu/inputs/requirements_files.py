"""Requirements files, with their nested files and index options. Any of them may be a project's file instead."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import reduce
from urllib.parse import urljoin

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.utils import canonicalize_name

from pip_gpu.errors import UsageError
from pip_gpu.files import path_of_url, read_text
from pip_gpu.inputs.indexes import Indexes
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.kinds import read_project, refuse_other_kinds
from pip_gpu.inputs.projects.model import ProjectFile, Wanted

MAX_DEPTH = 32

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_SHORT |= {"-C": "--config-settings", "--pypi-url": "--index-url"}
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_VALUED = (*_SHORT.values(), "--extra-index-url", "--trusted-host", "--only-binary", "--no-binary", "--hash")
_VALUED += ("--use-feature", "--all-releases", "--only-final")


@dataclass(frozen=True)
class WrittenRequest:
    """The requirements as the user wrote them, for any target."""

    lines: tuple[RequirementLine, ...] = ()
    constraints: tuple[RequirementLine, ...] = ()
    settings: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # the index options in files, in order
    files: tuple[str, ...] = ()  # all that were read
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)  # those that were expanded
    projects: tuple[ProjectFile, ...] = field(default=(), repr=False)
    constraining_projects: tuple[ProjectFile, ...] = field(default=(), repr=False)
    folders: tuple[ProjectFile, ...] = field(default=(), repr=False)  # the sources of the projects among its lines

    @property
    def indexes(self) -> Indexes:
        """Those that its projects name."""
        return reduce(Indexes.over, (project.indexes for project in (*self.projects, *self.folders)), Indexes())

    def plus(self, other: WrittenRequest) -> WrittenRequest:
        """Join it with another."""
        joined = {one.name: (*getattr(self, one.name), *getattr(other, one.name)) for one in fields(self)}
        return WrittenRequest(**{**joined, "variables": {**self.variables, **other.variables}})  # type: ignore[arg-type]

    def for_target(self, markers: Mapping[str, str]) -> WrittenRequest:
        """Keep only the lines whose markers hold, with those of its projects among them."""

        def holds(line: RequirementLine) -> bool:
            try:
                return not line.marker or line.marker.evaluate(dict(markers))
            except (UndefinedComparison, UndefinedEnvironmentName, KeyError) as error:
                raise UsageError(f"The marker of {line.written!r} cannot be evaluated: {error}") from None

        lines = [*self.lines, *(line for project in self.projects for line in project.lines(markers))]
        constraints = [*self.constraints, *(line for project in self.projects for line in project.constraints)]
        bounding = (line for project in self.constraining_projects for line in project.lines(markers))
        constraints += [line for line in bounding if not line.url]
        lines = list(filter(holds, lines))
        return replace(
            self, lines=tuple(lines), constraints=(*filter(holds, constraints), *self._places(lines, markers))
        )

    def _places(self, lines: Sequence[RequirementLine], markers: Mapping[str, str]) -> Iterator[RequirementLine]:
        """Hold each package that a project has a source for to that, unless a line gives it one already."""
        located = [line for line in lines if line.url or line.route]
        taken = {text.rstrip("/") for line in located for text in (line.name, line.url) if text}
        for project in (*self.projects, *self.folders):
            for line in project.places(markers):
                if taken.isdisjoint((line.name, line.url.rstrip("/"))):
                    yield replace(line, editable=False, backend="")


def read_requirements(
    requirements: Sequence[str] = (),
    editables: Sequence[str] = (),
    files: Sequence[str] = (),
    constraint_files: Sequence[str] = (),
    fetch: Callable[[str], str] | None = None,
    groups: Sequence[str] = (),
    extras: Sequence[str] = (),
) -> WrittenRequest:
    """Read arguments and files as pip does. `fetch` gets the text at a URL; without it, a URL is refused.

    The `groups` and `extras` are those of the projects among the files. As in pip, a group may be PATH:NAME.
    """
    paths_and_groups = [(path, canonicalize_name(name)) for path, _, name in (one.rpartition(":") for one in groups)]
    wanted = Wanted(tuple(name for path, name in paths_and_groups if not path), tuple(map(canonicalize_name, extras)))
    reader = _Reader(fetch, wanted)
    reader.lines += [parse_line(text) for text in requirements]
    reader.lines += [parse_line(text, editable=True) for text in editables]
    for path in files:
        reader.read(path, constraining=False)
    for path in constraint_files:
        reader.read(path, constraining=True)
    if not reader.projects and (wanted.groups or wanted.extras):
        reader.read_parts("pyproject.toml", wanted._replace(main=bool(wanted.extras)))
    _require_parts(wanted, reader.projects)
    for path, name in (pair for pair in paths_and_groups if pair[0]):
        reader.read_parts(path, Wanted((name,), main=False))
    return reader.request()


def request_of_project(project: ProjectFile, path: str, wanted: Wanted) -> WrittenRequest:
    """Make the request of a project that has been read already."""
    _require_parts(wanted, [project])
    reader = _Reader(None, wanted)
    reader.take_project(project, path, constraining=False)
    return reader.request()


def _require_parts(wanted: Wanted, projects: Sequence[ProjectFile]) -> None:
    groups = {name for project in projects for name in project.groups}
    extras = {name for project in projects for name in project.extras}
    for kind, names, known in (("group", wanted.groups, groups), ("extra", wanted.extras, extras)):
        if unknown := [name for name in names if name not in known]:
            hint = f"It has {', '.join(sorted(known))}." if known else f"It has no {kind}s."
            raise UsageError(f"The project has no {kind} {unknown[0]}.", hint)


class _Reader:
    """Collects the contents of files, and of those that they name."""

    def __init__(self, fetch: Callable[[str], str] | None, wanted: Wanted) -> None:
        self.lines: list[RequirementLine] = []
        self.constraints: list[RequirementLine] = []
        self.settings: list[tuple[str, str]] = []
        self.files: list[str] = []
        self.variables: dict[str, str] = {}
        self.projects: list[ProjectFile] = []
        self.constraining_projects: list[ProjectFile] = []
        self._fetch, self._wanted = fetch, wanted
        self._seen: set[tuple[str, bool]] = set()
        self._open: list[str] = []  # the file being read, after those that led to it

    def request(self) -> WrittenRequest:
        return WrittenRequest(
            tuple(self.lines),
            tuple(self.constraints),
            tuple(self.settings),
            tuple(self.files),
            self.variables,
            tuple(self.projects),
            tuple(self.constraining_projects),
            tuple(self._folders()),
        )

    def _folders(self) -> Iterator[ProjectFile]:
        for folder in (path_of_url(line.url) for line in self.lines if line.url.startswith("file:")):
            if (folder / "pyproject.toml").is_file():
                from pip_gpu.inputs.projects.pyproject import sources_of_folder

                yield sources_of_folder(folder)

    def read(self, path: str, constraining: bool) -> None:
        path = str(path_of_url(path)) if path.startswith("file:") else path
        identity = path if "://" in path else os.path.realpath(path)
        if identity in self._open:
            raise UsageError(f"The requirements file {path} includes itself.")
        if len(self._open) >= MAX_DEPTH:
            raise UsageError(f"The requirements file {path} is nested deeper than the limit of {MAX_DEPTH}.")
        if (identity, constraining) in self._seen:
            return
        self._seen.add((identity, constraining))
        text = self._text_of(path, "constraints file" if constraining else "requirements file")
        self.files.append(path)
        self.variables.update((name, os.environ[name]) for name in _VARIABLE.findall(text) if os.environ.get(name))
        self._open.append(identity)
        if project := read_project(text, path, self._wanted):
            self.take_project(project, path, constraining)
        else:
            self._take_lines(text, path, constraining)
        self._open.pop()

    def _take_lines(self, text: str, path: str, constraining: bool) -> None:
        try:
            for number, written in _logical_lines(text):
                self._take_line(written, path, f"{path}:{number}", constraining)
        except UsageError:
            refuse_other_kinds(text, path)
            raise

    def read_parts(self, path: str, wanted: Wanted) -> None:
        """Some groups or extras of a project that -r does not name."""
        project = read_project(read_text(path, "project file"), path, wanted)
        _require_parts(wanted, [project] if project else [])
        assert project
        self.files.append(path)
        self.take_project(project, path, constraining=False)

    def take_project(self, project: ProjectFile, path: str, constraining: bool) -> None:
        (self.constraining_projects if constraining else self.projects).append(project)
        for written, origin in project.pip_lines:
            self._take_line(written, path, origin, constraining)

    def _text_of(self, path: str, kind: str) -> str:
        if "://" not in path:
            return read_text(path, kind)
        if not self._fetch:
            raise UsageError(f"{path} is a URL, and this command uses no network.", "Download the file first.")
        return self._fetch(path)

    def _take_line(self, text: str, path: str, origin: str, constraining: bool) -> None:
        requirement, *rest = re.split(r"(?:^|\s)(?=-)", _with_options_expanded(text), maxsplit=1)
        options = list(_options(rest[0], origin)) if rest else []
        line = _requirement(requirement.strip(), options, origin)
        if not line:
            # An index displaces those of earlier lines, and not the extra ones on its own line.
            for option, value in sorted(options, key=lambda pair: pair[0] != "--index-url"):
                self._take_option(option, _expand(value), path, origin)
        elif not constraining:
            self.lines.append(line)
        elif line.name and not line.editable:
            self.constraints.append(line)
        else:
            raise UsageError(f"The constraint at {origin} needs a name, and cannot be editable.")

    def _take_option(self, option: str, value: str, path: str, origin: str) -> None:
        beside_file = urljoin(path, value) if "://" in path else os.path.join(os.path.dirname(path), value)
        if option in ("--requirement", "--constraint"):
            self.read(value if "://" in value else beside_file, constraining=option == "--constraint")
        elif option == "--hash":
            raise UsageError(f"The hash at {origin} has no requirement; end the line before it with a backslash.")
        elif option == "--find-links" and os.path.exists(beside_file):
            self.settings.append((option, beside_file))
        else:
            self.settings.append((option, value))


def _requirement(text: str, options: list[tuple[str, str]], origin: str) -> RequirementLine | None:
    """Return the requirement on a line, with the options that belong to it. None for a line of options alone."""

    def values(wanted: str) -> tuple[str, ...]:
        return tuple(value for option, value in options if option == wanted)

    editables = values("--editable")
    written = editables[0] if editables else text
    if not written:
        return None
    line = parse_line(_expand(written), origin, bool(editables))
    hashes = tuple(map(str.lower, values("--hash")))
    if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]+", digest) for digest in hashes):
        raise UsageError(f"A hash at {origin} is not of the form sha256:<hex digits>.")
    return replace(line, hashes=hashes, config_settings=values("--config-settings"), written=written)


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    """Join continued lines, and drop comments."""
    parts: list[str] = []
    for number, line in enumerate([*text.splitlines(), ""], 1):
        comment = line.lstrip().startswith("#")
        parts.append("" if comment else line.rstrip().removesuffix("\\"))
        if comment or not line.rstrip().endswith("\\"):
            if joined := re.split(r"\s#", "".join(parts), maxsplit=1)[0].strip():
                yield number - len(parts) + 1, joined
            parts = []


def _expand(text: str) -> str:
    return _VARIABLE.sub(lambda match: os.environ.get(match[1]) or match[0], text)


def _with_options_expanded(text: str) -> str:
    """Expand the variables that hold options. The others wait, so that a secret in one stays out of what we write."""

    def expanded(match: re.Match[str]) -> str:
        value = os.environ.get(match[1], "")
        return value.strip() if re.search(r"(^|\s)-", value) else match[0]

    return re.sub(rf"(?<!\S){_VARIABLE.pattern}", expanded, text)


def _options(text: str, origin: str) -> Iterator[tuple[str, str]]:
    """Yield each option under its long name, with its value."""
    words = iter(_words(text, origin))
    for word in words:
        given, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        option = _long_name(given)
        if not option:
            raise UsageError(f"{word!r} at {origin} is not an option of requirements files.")
        if option in _VALUED and not (value := value or next(words, "")):
            raise UsageError(f"{option} at {origin} lacks its value.")
        yield option, value


def _words(text: str, origin: str) -> list[str]:
    if not re.search(r"""["'\\]""", text):  # shlex is slow, and a lock has thousands of hashes
        return text.split()
    try:
        return shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text)
    except ValueError as error:
        raise UsageError(f"Cannot read the options at {origin}: {error}.") from None


def _long_name(given: str) -> str | None:
    """pip accepts any unambiguous start of a long option."""
    given, known = _SHORT.get(given, given), {*_SWITCHES, *_VALUED}
    matches = {given} & known or {option for option in known if option.startswith(given)}
    return matches.pop() if len(matches) == 1 else None
