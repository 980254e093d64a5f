"""Where a module comes from, as far as data/modules.toml and the matrix know."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.files import read_data
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library


class Origins(NamedTuple):
    """The modules that `diagnose` knows beyond the matrix."""

    on_the_index: dict[str, str]  # each with its distribution
    on_github: dict[str, str]  # by canonical name, each with its address
    of_the_program: frozenset[str]
    in_a_subfolder: frozenset[str]
    programs: frozenset[str]
    namespaces: frozenset[str]
    of_classes: dict[str, str]  # a package, with the pattern of its classes' names
    formerly: dict[str, dict[str, str]]


@cache
def origins() -> Origins:
    """Read the tables."""
    data = read_data("modules.toml")
    return Origins(
        {module: canonicalize_name(module) for module in data["named_alike"].split()} | data["named_otherwise"],
        {canonicalize_name(module): f"git+https://github.com/{path}" for module, path in data["on_github"].items()},
        frozenset(data["of_the_program"].split()),
        frozenset(data["in_a_subfolder"].split()),
        frozenset(data["programs"].split()),
        frozenset(data["namespaces"].split()),
        data["of_classes"],
        data["formerly"],
    )


def repository_of(name: str) -> str:
    """Return the address of a module or a package that is installed from its repository; empty for any other."""
    return origins().on_github.get(canonicalize_name(name), "")


def package_of_class(name: str) -> str:
    """Return the package of a class; empty if that could only be guessed."""
    return next((package for package, names in origins().of_classes.items() if re.fullmatch(names, name)), "")


def former_name(bound: Requirement) -> str:
    """Return the name that a package had in all the releases within a bound; empty if that is its present one."""
    row = origins().formerly.get(bound.name)
    limits = (Version(one.version.removesuffix(".*")) for one in bound.specifier if one.operator in ("<", "<=", "=="))
    is_before = row and row["until"] not in bound.specifier and any(limit <= Version(row["until"]) for limit in limits)
    return row["name"] if row and is_before else ""


def requirement_for(module: str, matrix: Matrix) -> str:
    """Return what to install for a module, or for a package above it; empty if that could only be guessed."""
    parts = module.split(".")
    listed = (origins().on_the_index.get(".".join(parts[:length])) for length in range(len(parts), 0, -1))
    return matrix.requirement_for(module) or next(filter(None, listed), "")


def well_known(name: str, matrix: Matrix) -> str:
    """Return the distribution that a module or a name in a log stands for; empty if that could only be guessed."""
    spelled = canonicalize_name(name)
    names = {*matrix.public_packages, *matrix.packages, *origins().on_the_index.values()}
    names |= {side.name for known in matrix.breaks for side in known.sides}
    if spelled in names or matrix.owner(spelled) or is_library(spelled):
        return spelled
    if by_module := requirement_for(name, matrix) or requirement_for(name.lower(), matrix):
        return Requirement(by_module).name
    return "torch" if spelled == "pytorch" else ""
