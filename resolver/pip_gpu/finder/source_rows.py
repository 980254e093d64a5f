"""Rows for the source packages that have to be compiled against torch or CUDA, made by reading them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pip_gpu.building.scripts import Scripts
from pip_gpu.building.source_package import SourcePackage, SourcePackages
from pip_gpu.building.static_metadata import Declared
from pip_gpu.finder.findings import NewBuild
from pip_gpu.finder.stubs import is_for_nvidia
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine, holding, parse_line, parse_requirements
from pip_gpu.inputs.request import Request
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.rows import Row
from pip_gpu.model.facts import Recipe
from pip_gpu.model.libraries import is_library
from pip_gpu.model.versions import ANY
from pip_gpu.reporter import Reporter
from pip_gpu.selection.model import SelectionInput
from pip_gpu.solver.model import can_compile_for

# Build scripts that are meant for --no-build-isolation import these without declaring them.
_TOOLS = {"Cython": "cython", "pkg_resources": "setuptools<81", "setuptools_scm": "setuptools-scm"}
_TOOLS |= {name: name for name in ("numpy", "packaging", "psutil", "pybind11", "wheel")}
_FOR_TORCH = ("setuptools", "ninja")  # its helpers import the one, and compile in parallel only with the other


class SourceRows:
    """Knows what each source has said of itself: by its files, and later perhaps by its code."""

    def __init__(self, packages: SourcePackages, reporter: Reporter) -> None:
        self.packages, self._reporter = packages, reporter
        self._learned: dict[SourcePackage, Declared] = {}
        self._found_lines: list[RequirementLine] = []  # by which the projects in an answer have asked for sources

    def of_release(self, file: File, inputs: SelectionInput) -> Row | None:
        """Make the row of an index's source archive; none for one that an installer can build as it does any other."""
        package = self.packages.release(file)
        if not self._must_be_compiled(package, file.project, inputs):
            return None
        return self._row(package, file.project, file.version, (), inputs)

    def with_extras(self, row: Row, file: File) -> Row:
        """Return a row of the matrix, for one of its releases and with all that its archive declares."""
        assert row.recipe
        if row.recipe.is_read:
            return row
        dependencies = _without_urls(self.packages.release(file).declared.requires)
        return row._replace(versions=(file.version,), recipe=row.recipe._replace(dependencies=dependencies))

    def of_request(self, inputs: SelectionInput) -> tuple[Request, list[NewBuild]]:
        """Give a name and a version to each line that names such a source by its URL, and make their rows.

        What those depend on by URL joins the request, since a stub cannot. So does such a source under another project.
        """
        pending, lines, rows, overridden = [*inputs.request.lines, *self._found_lines], [], [], set()
        for line in pending:  # which grows
            package = self._package_at(line, inputs)
            if package and self._must_be_compiled(package, line.name, inputs):
                line = self._as_release(line, package)
                row = self._row(package, line.name, Version(line.pin or ""), line.extras, inputs)
                rows.append(NewBuild(line.name, row._replace(url=line.url)))
                pending += _not_among(pending, _by_url(self._declared(package), line, inputs))
            elif package:
                sources = [one for one in _by_url(package.declared, line, inputs) if self.is_source(one, inputs)]
                pending += _not_among(pending, sources)
                overridden |= {one.name for one in sources}
            lines.append(line)
        overridden |= {line.name for line in self._found_lines}
        projects = (one for one in inputs.request.overrides if one.name not in overridden)
        overrides = (
            RequirementLine(one.name, one.extras, one.specifier) for one in lines if one.name in overridden and one.url
        )
        return replace(inputs.request, lines=tuple(lines), overrides=(*projects, *overrides)), rows

    def is_source(self, line: RequirementLine, inputs: SelectionInput) -> bool:
        """Tell whether a line names, by its URL, a source that has to be compiled."""
        package = self._package_at(line, inputs)
        return bool(package and self._must_be_compiled(package, line.name, inputs))

    def add_found(self, lines: Iterable[RequirementLine], inputs: SelectionInput) -> bool:
        """Take note of those among an answer's URLs that have to be compiled. False if there are none."""
        new = [line for line in lines if line not in self._found_lines and self.is_source(line, inputs)]
        self._found_lines += new
        return bool(new)

    def learn(self, package: SourcePackage, declared: Declared) -> bool:
        """Take note of what a package's code has said. False if its row had that already."""
        before, self._learned[package] = self._declared(package), declared
        return _substance(before) != _substance(declared)

    def is_unread(self, line: RequirementLine, inputs: SelectionInput) -> bool:
        """Tell whether a line names a source whose metadata is still a guess."""
        package = self._package_at(line, inputs)
        return bool(package and self.is_source(line, inputs) and not self._declared(package).is_final)

    def _declared(self, package: SourcePackage) -> Declared:
        return self._learned.get(package) or package.declared

    def _package_at(self, line: RequirementLine, inputs: SelectionInput) -> SourcePackage | None:
        """Open the source that a line names. If it cannot be read, the resolver meets the same fault and reports it."""
        package = self.packages.at(line.url) if line.url and can_compile_for(inputs.target) else None
        if line.editable and not line.url.startswith("file:"):
            return None
        return package if package and self._is_readable(package) else None

    def _is_readable(self, package: SourcePackage) -> bool:
        with self._reporter.step("Reading the source packages"):
            return package.is_readable

    def _must_be_compiled(self, package: SourcePackage, name: str, inputs: SelectionInput) -> bool:
        """Tell whether a source takes torch or CUDA.

        A framework's passes through, unless it is a companion of torch.
        """
        if not can_compile_for(inputs.target) or not self._is_readable(package):
            return False
        owner = inputs.matrix.owner(name or package.declared.name)
        if owner and not owner.extension and not owner.follows:
            return False
        scripts, is_thin = _with_known_needs(package.scripts, owner), bool(owner and owner.thin)
        return scripts.uses_torch or (scripts.uses_cuda and is_for_nvidia(inputs) and not is_thin)

    def _row(
        self, package: SourcePackage, name: str, version: Version, extras: Iterable[str], inputs: SelectionInput
    ) -> Row:
        owner = inputs.matrix.owner(name)
        scripts, declared = _with_known_needs(package.scripts, owner), self._declared(package)
        is_thin = bool(owner and owner.thin)  # its kernels are compiled when they are first used
        tools = [*(_FOR_TORCH if scripts.uses_torch else ()), *filter(None, map(_TOOLS.get, scripts.imports))]
        recipe = Recipe(
            dependencies=_without_urls(declared.requires),
            build_requires=tuple(dict.fromkeys([*scripts.requires, *tools])),
            compiles=scripts.compiles and not is_thin,
            uses_cuda=scripts.uses_cuda and not is_thin,
            has_kernels=scripts.has_kernels,
            cxx_standard=0 if is_thin else scripts.cxx_standard,
            cuda_libraries=() if scripts.uses_torch else tuple(scripts.cuda_libraries),
            is_read=True,
        )
        for_the_build = _planned(scripts.requires, (), inputs)
        row = Row(
            evidence="documented",
            source="sdist",
            versions=(version,),
            python=_pythons(declared),
            needs=Requirement("torch") if scripts.uses_torch else None,
            likely=next((need.specifier for need in for_the_build if need.name == "torch"), ANY),
            requires=tuple(need for need in _planned(recipe.dependencies, extras, inputs) if need.name != name),
            imports=tuple(scripts.packages or [name.replace("-", "_")]),
        )
        return row.compiled_by(recipe)

    def _as_release(self, line: RequirementLine, package: SourcePackage) -> RequirementLine:
        """Pin a line to its source's name and version, which are made up until its code has told them."""
        declared, version = self._declared(package), "0"
        with suppress(InvalidVersion):
            version = Version(declared.version).public
        place = re.findall("[A-Za-z0-9]+", unquote(urlsplit(line.url).path).rstrip("/").rpartition("/")[2])
        name = declared.name or line.name or canonicalize_name("-".join([*place, "source"]))
        return replace(line, name=name, specifier=SpecifierSet(f"=={version}"))


def _substance(declared: Declared) -> object:
    return declared.name, declared.version, set(parse_requirements(declared.requires)), declared.python


def _by_url(declared: Declared, line: RequirementLine, inputs: SelectionInput) -> Iterator[RequirementLine]:
    for need in holding(parse_requirements(declared.requires), markers(inputs.target), line.extras):
        if need.url:
            need.marker = None
            yield parse_line(str(need))


def _not_among(lines: list[RequirementLine], new: Iterable[RequirementLine]) -> list[RequirementLine]:
    """Drop the lines that the request has already.

    The user's own line for a package comes before the URL that a project gives.
    """
    return [
        one for one in new if not any(line.url and (one.url == line.url or one.name == line.name) for line in lines)
    ]


def _without_urls(requires: Iterable[str]) -> tuple[str, ...]:
    needs = parse_requirements(requires)
    for need in needs:
        need.url = None
    return tuple(map(str, needs))


def _with_known_needs(scripts: Scripts, owner: Framework | None) -> Scripts:
    """Complete what a release's scripts show.

    A release needs what the matrix knows that its package needs, even where reading does not show it. deepspeed only
    looks whether torch is there, and llama-cpp-python's CUDA is an option of a project inside it.
    """
    rows = (row for _, row in reversed(owner.rows if owner else ()))
    known = next((row for row in rows if row.recipe and not row.recipe.is_read), None)
    if not known or not known.recipe:
        return scripts
    if known.needs:
        return scripts._replace(uses_torch=True)
    if not known.recipe.uses_cuda:
        return scripts
    libraries = sorted({*scripts.cuda_libraries, *known.recipe.cuda_libraries})
    return scripts._replace(compiles=True, uses_cuda=True, has_kernels=True, cuda_libraries=libraries)


def _planned(requires: Iterable[str], extras: Iterable[str], inputs: SelectionInput) -> Iterator[Requirement]:
    """List the requirements on the packages whose builds are chosen too."""
    for need in holding(parse_requirements(requires), markers(inputs.target), extras):
        name = canonicalize_name(need.name)
        if inputs.matrix.owner(name) and not is_library(name):
            yield Requirement(f"{name}{need.specifier}")


def _pythons(declared: Declared) -> SpecifierSet:
    try:
        return SpecifierSet(declared.python)
    except InvalidSpecifier:  # installers ignore it then
        return ANY
