"""Requirements files, with their nested files and index options."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from urllib.parse import urljoin

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName

from pip_gpu.errors import UsageError
from pip_gpu.files import read_text
from pip_gpu.inputs.lines import RequirementLine, parse_line

MAX_DEPTH = 32

_VARIABLE = re.compile(r"\$\{([A-Z0-9_]+)\}")
_SHORT = {"-r": "--requirement", "-c": "--constraint", "-e": "--editable", "-i": "--index-url", "-f": "--find-links"}
_SHORT |= {"-C": "--config-settings", "--pypi-url": "--index-url"}
_SWITCHES = ("--no-index", "--pre", "--prefer-binary", "--require-hashes")
_VALUED = (*_SHORT.values(), "--extra-index-url", "--trusted-host", "--only-binary", "--no-binary", "--hash")
_VALUED += ("--use-feature",)


@dataclass
class Request:
    lines: list[RequirementLine] = field(default_factory=list)
    constraints: list[RequirementLine] = field(default_factory=list)
    settings: list[tuple[str, str]] = field(default_factory=list, repr=False)  # index options in files, in order
    files: list[str] = field(default_factory=list)  # all that were read
    variables: dict[str, str] = field(default_factory=dict, repr=False)  # those that were expanded

    def for_target(self, markers: Mapping[str, str]) -> Request:
        """Only the lines whose markers hold."""

        def holds(line: RequirementLine) -> bool:
            try:
                return not line.marker or line.marker.evaluate(dict(markers))
            except (UndefinedComparison, UndefinedEnvironmentName, KeyError) as error:
                raise UsageError(f"The marker of {line.written!r} cannot be evaluated: {error}") from None

        return replace(self, lines=list(filter(holds, self.lines)), constraints=list(filter(holds, self.constraints)))


def read_request(
    requirements: Sequence[str] = (),
    editables: Sequence[str] = (),
    files: Sequence[str] = (),
    constraint_files: Sequence[str] = (),
    fetch: Callable[[str], str] | None = None,
) -> Request:
    """`fetch` gets the text at a URL; without it, a URL is refused."""
    reader = _Reader(fetch)
    reader.request.lines += [parse_line(text) for text in requirements]
    reader.request.lines += [parse_line(text, editable=True) for text in editables]
    for paths, constraining in ((files, False), (constraint_files, True)):
        for path in paths:
            reader.read(path, constraining, ())
    return reader.request


class _Reader:
    def __init__(self, fetch: Callable[[str], str] | None) -> None:
        self.request = Request()
        self._fetch = fetch
        self._seen: set[tuple[str, bool]] = set()

    def read(self, path: str, constraining: bool, parents: tuple[str, ...]) -> None:
        if path.startswith("file:"):
            from urllib.request import url2pathname

            path = url2pathname(re.sub(r"^file:(//[^/]*)?", "", path))
        identity = path if "://" in path else os.path.realpath(path)
        if identity in parents:
            raise UsageError(f"The requirements file {path} includes itself.")
        if len(parents) >= MAX_DEPTH:
            raise UsageError(f"The requirements file {path} is nested deeper than the limit of {MAX_DEPTH}.")
        if (identity, constraining) in self._seen:
            return
        self._seen.add((identity, constraining))
        if "://" not in path:
            text = read_text(path, "constraints file" if constraining else "requirements file")
        elif self._fetch:
            text = self._fetch(path)
        else:
            raise UsageError(f"{path} is a URL, and this command uses no network.", "Download the file first.")
        self.request.files.append(path)
        self.request.variables.update(
            (name, os.environ[name]) for name in _VARIABLE.findall(text) if os.environ.get(name)
        )
        for number, written in _logical_lines(text):
            self._line(written, path, f"{path}:{number}", constraining, (*parents, identity))

    def _line(self, written: str, path: str, origin: str, constraining: bool, parents: tuple[str, ...]) -> None:
        written, *rest = re.split(r"(?:^|\s)(?=-)", written, maxsplit=1)
        options = list(_options(rest[0], origin)) if rest else []
        editable = next((value for option, value in options if option == "--editable"), None)
        if written := editable or written.strip():
            line = replace(
                parse_line(_expand(written), origin, bool(editable)),
                hashes=tuple(value.lower() for option, value in options if option == "--hash"),
                config_settings=tuple(value for option, value in options if option == "--config-settings"),
                written=written,
            )
            if not all(re.fullmatch(r"sha(256|384|512):[0-9a-f]+", digest) for digest in line.hashes):
                raise UsageError(f"A hash at {origin} is not of the form sha256:<hex digits>.")
            if constraining and (not line.name or line.editable):
                raise UsageError(f"The constraint at {origin} needs a name, and cannot be editable.")
            (self.request.constraints if constraining else self.request.lines).append(line)
            return
        for option, value in ((option, _expand(value)) for option, value in options):
            nearby = urljoin(path, value) if "://" in path else os.path.join(os.path.dirname(path), value)
            if option in ("--requirement", "--constraint"):
                self.read(value if "://" in value else nearby, option == "--constraint", parents)
            elif option == "--hash":
                raise UsageError(f"The hash at {origin} has no requirement; end the line before it with a backslash.")
            else:
                beside = option == "--find-links" and os.path.exists(nearby)
                self.request.settings.append((option, nearby if beside else value))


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


def _options(text: str, origin: str) -> Iterator[tuple[str, str]]:
    try:
        plain = not re.search(r"""["'\\]""", text)
        words = iter(text.split() if plain else shlex.split(text.replace("\\", "\\\\") if os.name == "nt" else text))
    except ValueError as error:
        raise UsageError(f"Cannot read the options at {origin}: {error}.") from None
    for word in words:
        given, _, value = word.partition("=") if word.startswith("--") else (word[:2], "", word[2:])
        given = _SHORT.get(given, given)
        # pip accepts any unambiguous start of a long option.
        matches = {given} & {*_SWITCHES, *_VALUED} or {o for o in (*_SWITCHES, *_VALUED) if o.startswith(given)}
        if len(matches) != 1:
            raise UsageError(f"{word!r} at {origin} is not an option of requirements files.")
        option = matches.pop()
        value = value or ("" if option in _SWITCHES else next(words, ""))
        if option in _VALUED and not value:
            raise UsageError(f"{option} at {origin} lacks its value.")
        yield option, value
