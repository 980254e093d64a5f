"""What Python's own errors, and packages' messages, say of the releases that a program needs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement

from pip_gpu.check.causes import is_harmless, stated_bounds
from pip_gpu.check.diagnose.origins import origins, repository_of, requirement_for, well_known
from pip_gpu.matrix.model import Matrix

_QUOTE = r"""\\?['"`\u201c\u201d]"""
_NO_MODULE = re.compile(
    rf"(?:No [Mm]odule [Nn]amed?|No module(?= \w+_\w)|no module named?(?= {_QUOTE}| \w+(?:$|\. ))) {_QUOTE}?([\w.]*\w)"
)
_NO_NAME = re.compile(
    rf"[Cc]annot import name {_QUOTE}?(?P<name>\w+){_QUOTE}? from {_QUOTE}?(?:partially initialized module .)?"
    rf"(?P<module>[\w.]*\w)"
    rf"|(?:[Mm]odule {_QUOTE}?|'(?=\w+\.))(?P<owner>[\w.]+){_QUOTE}? has no attribute {_QUOTE}?(?P<attribute>\w+)"
)
_NO_NAME_OF_OLD = re.compile(  # before Python 3.7, only the statement tells the module
    rf"from (?P<module>[\w.]+) import [^:]{{1,200}}?ImportError: cannot import name {_QUOTE}?(?P<name>\w+)"
)
_NO_MODEL = re.compile(
    r"has model type `([\w-]+)` but Transformers does not|configuration_auto\.py.{0,200}?KeyError: '([\w-]+)'"
)
_NOT_IN_A_PICKLES_MODULE = re.compile(r"Can't get attribute '(\w+)' on <module '(?!__main__)([\w.]+)'")
_NO_TOKENIZER = re.compile(r"Tokenizer class (\w+) does not exist")
_UNFIT_CALL = (
    r"(?:\w{1,80}\.)?\w{1,80}\(\) "
    r"(?:got an unexpected keyword|got multiple values|missing \d+ required|takes (?:from \d+ to )?\S+ positional)"
    r"|[Uu]nexpected keyword(?= argument)"
)
_BUILT_IN = "NoneType|str|int|list|dict|tuple|float|bool|Namespace"
_NO_MEMBER = rf"(?<!Namespace' )(?:'(?!{_BUILT_IN})[\w.]+' object|type object '[\w.]+') has no attribute '\w+'"
_UNDEFINED = r"\bname '\w+' is not defined(?!,)"  # as after an import that failed unnoticed
_OTHER_INTERFACE = re.compile(rf"\b(?:{_UNFIT_CALL})[^.]{{0,60}}|{_NO_MEMBER}|{_UNDEFINED}")
_SOURCE_FILE = re.compile(r"(?<!\S)\S*\.pyx?\b(?!:\d+: \w*Warning)")
_LIBRARY_FRAME = re.compile(r"-packages[\\/]+(\w+)")
_LAZY_IMPORT = re.compile(r"Failed to import (\w+)\.\S+ because of")  # it stands for frames that were left out
_PACKAGE_FILE = re.compile(r"(?<!\w)(\w+)[\\/]+__init__\.py")
# Files that only pass a call on, and the one that an import error gives in brackets.
_IS_NO_CALLER = re.compile(r"nn[\\/]+modules[\\/]+module\.py|_contextlib\.py|torch[\\/]+_ops\.py|importlib|^\(")
_QUOTED_COMMAND = re.compile(r"""[`'"]pip3? install (?![\w.-]*\.(?:txt|whl|py)\b)""")
_ERROR_LINE = re.compile(r"(?!.{0,300}Error: ).{0,200}(?:No module named|has no attribute|is not defined).{0,100}")
_FRAME = 1500  # characters that hold at least the last frame of a traceback
_TEMPLATE = {
    "NAME": r"""(?<![\w.-])[`'"]?(?P<name>[A-Za-z][\w.-]*?)(?P<extras>\[[\w,-]+\])?[`'"]?""",
    "BOUNDS": r"(?P<bounds>(?:[<>=~!]=?=? ?v?\d[\w.+*]*(?:, ?)?)+)",
    "VERSION": r"v?(?P<version>\d+(?:\.\d+)+)",
}


class Lack(NamedTuple):
    """A module, or a name in one, that was not found."""

    module: str
    name: str  # empty if the whole package is missing
    evidence: str
    is_module: bool = False  # `name` is that of a module below `module`

    @property
    def top(self) -> str:
        """The module at the top of its package."""
        return self.module.partition(".")[0]


def without_harmless_errors(text: str) -> str:
    """Put a log on one line, less the short lines in which a package reports an error that it has expected."""
    return " ".join(line for line in text.splitlines() if not (_ERROR_LINE.fullmatch(line) and is_harmless(line)))


def last_lack(flat: str) -> Lack | None:
    """Find the last such error. `flat` is a log on one line."""
    found: dict[int, Lack] = {}
    for match in _NO_MODULE.finditer(flat):
        frames = flat[max(0, match.start() - _FRAME) : match.start()]
        is_quoted = match[0][-len(match[1]) - 1] != " "
        parent, _, last = (match[1] if is_quoted else _with_its_parents(match[1], frames)).rpartition(".")
        module = parent or _as_imported(last, frames)
        found[match.start()] = Lack(module, last if parent else "", f"No module named '{match[1]}'", True)
    for match in _NO_NAME_OF_OLD.finditer(flat):
        module = match["module"]
        if module.startswith("."):
            before = flat[: match.end()]
            module = "".join((installed_modules_in(before) or _PACKAGE_FILE.findall(before))[-1:]) + module
        found[match.start()] = Lack(
            module.strip(".") or "the package", match["name"], f"cannot import name '{match['name']}'"
        )
    for match in _NO_NAME.finditer(flat):
        found[match.start()] = Lack(match["module"] or match["owner"], match["name"] or match["attribute"], match[0])
    for match in _NO_MODEL.finditer(flat):
        model = match[1] or match[2]
        found[match.end()] = Lack("transformers.models", model.replace("-", "_"), f"unknown model type {model}", True)
    for match in _NOT_IN_A_PICKLES_MODULE.finditer(flat):
        found[match.start()] = Lack(match[2], match[1], match[0])
    for match in _NO_TOKENIZER.finditer(flat):
        found[match.start()] = Lack("transformers", match[1], match[0])
    return found[max(found)] if found else None


def requirements_of_missing_modules(flat: str, matrix: Matrix) -> list[str]:
    """List the well-known packages of all the top-level modules that a log has not found."""
    modules = [module for module in dict.fromkeys(_NO_MODULE.findall(flat)) if "." not in module]
    return list(filter(None, (requirement_for(module, matrix) for module in modules)))


def _with_its_parents(tail: str, frames: str) -> str:
    """Complete a module's name from its import statement. Python 2 gives only the part that it has not found."""
    imported = re.findall(rf"(?:from|import) (\w[\w.]{{0,200}}\.{re.escape(tail)})(?![\w.])", frames)
    return imported[-1] if imported else tail


def _as_imported(top: str, frames: str) -> str:
    """Return the module below a missing one that a statement asks for. It tells the packages of a namespace apart."""
    imported = re.findall(rf"(?:from|import) ({re.escape(top)}\.\w+)", frames)
    return imported[-1] if imported else top


def installed_modules_in(text: str) -> list[str]:
    """List the top module of each installed file that a text shows, in order."""
    return _LIBRARY_FRAME.findall(text)


def is_installed(lack: Lack, flat: str) -> bool:
    """Tell whether the log shows the package that lacks something among the installed ones."""
    return bool(re.search(rf"-packages[\\/]+{lack.top}\b", flat))


def is_raised_within(lack: Lack, flat: str) -> bool:
    """Tell whether a package misses a name of its own while it is imported, which no release of it does."""
    if f"partially initialized {lack.evidence}" in flat:
        return True
    return lack.evidence.startswith("cannot import") and caller_of(lack.evidence, flat) == lack.top


def traceback_before(words: str, flat: str) -> str:
    """Return the frames that lead to the last place where a log has some words."""
    return flat.rpartition(words)[0].rpartition("most recent call last")[2]


def caller_of(words: str, flat: str, outside: str = "") -> str:
    """Name the installed module in the last frame before some words; empty if that frame is the program's own.

    The frames of the module `outside` are passed over, as a package's own `__getattr__` is not its caller.
    """
    traceback = traceback_before(words, flat)
    files = [file for file in _SOURCE_FILE.findall(traceback[-_FRAME:]) if not _IS_NO_CALLER.search(file)]
    modules = ["".join(installed_modules_in(file)[-1:]) for file in files] or _LAZY_IMPORT.findall(traceback)
    return next((module for module in reversed(modules) if not outside or module != outside), "")


def last_misuse(flat: str) -> str:
    """Find the last use of an argument, an attribute or a name that is not there."""
    return "".join([match[0] for match in _OTHER_INTERFACE.finditer(flat)][-1:])


def bounds_in(flat: str, matrix: Matrix) -> Iterator[tuple[Requirement, str]]:
    """List the bounds on well-known packages that a log asks for, each with its words. The surest come first."""
    for pattern, template in stated_bounds():
        expression = re.sub("|".join(_TEMPLATE), lambda word: _TEMPLATE[word[0]], pattern)
        for match in reversed(list(re.finditer(f"(?i){expression}", flat))):
            parts = match.groupdict()
            if parts["name"].lower() in origins().programs:
                continue
            is_a_command = _QUOTED_COMMAND.search(match[0]) and not repository_of(parts["name"])  # and no guess of ours
            if name := well_known(parts["name"], matrix) or (parts["name"] if is_a_command else ""):
                bounds = re.sub(r"(?<=[=<>]) ?v?", "", parts.get("bounds") or "").rstrip(",. ")
                specifier = template.format(bounds=bounds, version=parts.get("version"))
                with suppress(InvalidRequirement):
                    yield Requirement(name + (parts["extras"] or "") + specifier), match[0]
