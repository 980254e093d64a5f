"""A source package's name, version and requirements, as far as its files state them."""

from __future__ import annotations

import ast
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, NamedTuple

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from pip_gpu.building.scripts import parse_script, read_pyproject, table, texts
from pip_gpu.files import read_if_present
from pip_gpu.inputs.lines import parse_requirements

_FIRST_TO_MARK_DYNAMIC = "2.2"  # of the versions of the metadata format


class Declared(NamedTuple):
    """What a package says of itself. Each part is empty where it is not known."""

    name: str = ""
    version: str = ""
    requires: list[str] = []  # noqa: RUF012 (never changed)
    python: str = ""
    is_final: bool = False  # building it will give the same, so no code has to run for it


def declared_by(project: Path, is_release: bool) -> Declared:
    """Read what a project declares.

    PKG-INFO counts only in a release, since in a working folder it may be out of date.
    """
    found = [_in_pyproject(project), _in_setup_script(project)]
    if is_release and (project / "PKG-INFO").is_file():
        found.insert(0, _in_release(project))
    return max(found, key=lambda declared: (declared.is_final, bool(declared.name)))


def in_metadata_folder(folder: Path) -> Declared:
    """Tell what a .dist-info or .egg-info folder says, or the PKG-INFO of a release."""
    dist = PathDistribution(folder)
    name, version, python = (
        "".join(dist.metadata.get_all(key, [])[:1]) for key in ("Name", "Version", "Requires-Python")
    )
    return Declared(canonicalize_name(name), version, dist.requires or [], python, is_final=True)


def _in_release(project: Path) -> Declared:
    """Read what a release declares.

    An older format lists what held where the release was made, and setuptools puts that into a folder beside it.
    """
    headers, declared = PathDistribution(project).metadata, in_metadata_folder(project)
    dynamic = {field.lower() for field in headers.get_all("Dynamic", [])}
    if max(headers.get_all("Metadata-Version", [""])) >= _FIRST_TO_MARK_DYNAMIC:
        return declared._replace(is_final="requires-dist" not in dynamic and bool(declared.name and declared.version))
    beside = (
        in_metadata_folder(folder).requires for folder in project.glob("*.egg-info") if (folder / "PKG-INFO").exists()
    )
    return declared._replace(requires=declared.requires or next(beside, []), is_final=False)


def _in_pyproject(project: Path) -> Declared:
    fields = table(read_pyproject(project), "project")
    requires = _with_extras(fields.get("dependencies"), table(fields, "optional-dependencies"))
    name, version, python = (str(fields.get(key, "")) for key in ("name", "version", "requires-python"))
    is_dynamic = {"dependencies", "optional-dependencies"}.intersection(texts(fields.get("dynamic")))
    return Declared(canonicalize_name(name), version, requires, python, bool(name and version) and not is_dynamic)


def _in_setup_script(project: Path) -> Declared:
    """Return the arguments of its one call of `setup`, where they are written out."""
    syntax = parse_script(project / "setup.py")
    calls = [node for node in ast.walk(syntax) if isinstance(node, ast.Call) and _is_setup(node.func)]
    if len(calls) != 1:
        return Declared()
    constants = _constants(syntax)
    given = {keyword.arg: _value(keyword.value, constants) for keyword in calls[0].keywords}
    name, version, python = (_text(given.get(key)) for key in ("name", "version", "python_requires"))
    needs, extras = given.get("install_requires", []), given.get("extras_require", {})
    is_written_out = (
        None not in given and _is_list(needs) and isinstance(extras, dict) and all(map(_is_list, extras.values()))
    )
    says_more = "project" in read_pyproject(project) or re.search(
        "requires?\\b|egg_info", read_if_present(project / "setup.cfg")
    )
    requires = _with_extras(needs, extras if isinstance(extras, dict) else {})
    return Declared(
        canonicalize_name(name), version, requires, python, bool(name and version and is_written_out and not says_more)
    )


def _is_setup(function: ast.expr) -> bool:
    return "setup" in (getattr(function, "id", ""), getattr(function, "attr", ""))


def _constants(syntax: ast.Module) -> dict[str, ast.expr]:
    """Find the names that are given a text once, at the top level, and a list there that only one other place uses."""
    names = [node for node in ast.walk(syntax) if isinstance(node, ast.Name)]
    stores, uses = (
        Counter(node.id for node in names if isinstance(node.ctx, ast.Store)),
        Counter(node.id for node in names),
    )
    constants = {}
    for statement in syntax.body:
        if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
            cannot_change = isinstance(statement.value, ast.Constant) or uses[target.id] == 2
            if stores[target.id] == 1 and cannot_change:
                constants[target.id] = statement.value
    return constants


def _value(node: ast.expr, constants: Mapping[str, ast.expr]) -> Any:
    """Evaluate an expression; None for what only running could tell."""
    with suppress(ValueError, TypeError, RecursionError):
        return ast.literal_eval(constants.get(getattr(node, "id", ""), node))
    return None


def _text(value: object) -> str:
    return value if isinstance(value, str) else ""


def _is_list(value: object) -> bool:
    return isinstance(value, (list, tuple))


def _with_extras(requires: object, extras: Mapping[str, object]) -> list[str]:
    """List all requirements as a wheel's metadata has them."""
    return [*texts(requires), *(text for extra, needs in extras.items() for text in _for_extra(extra, texts(needs)))]


def _for_extra(extra: str, lines: Iterable[str]) -> Iterable[str]:
    """setuptools lets a marker follow the extra's name, after a colon."""
    name, _, condition = str(extra).partition(":")
    for need in parse_requirements(lines):
        conditions = (need.marker, condition, name and f"extra == '{canonicalize_name(name)}'")
        with suppress(ValueError):
            need.marker = Marker(" and ".join(f"({one})" for one in conditions if one))
            yield str(need)
