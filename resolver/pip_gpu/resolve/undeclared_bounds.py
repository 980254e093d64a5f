"""Bounds that hold although no resolver sees them: those under an extra that was not asked for, and NumPy's ABI."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.cache import is_for_numpy_1
from pip_gpu.binaries.numpy_abi import LAST_PYTHON_OF_NUMPY_1
from pip_gpu.errors import PipGpuError
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.finder.release_contents import newest_passing, wheels_of
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import RequirementLine, floors_under_extras
from pip_gpu.machines.tags import markers
from pip_gpu.model.versions import is_bounded_from_above
from pip_gpu.resolve.outcomes import Answer
from pip_gpu.solver.model import ResolvedPackage, Solution


class Mismatch(NamedTuple):
    """Two packages of an answer that do not work together."""

    why: str
    ways_out: Sequence[RequirementLine]  # best first


def unmet_floors(answer: Answer, catalogue: Catalogue) -> Iterator[Mismatch]:
    """Find the packages that are older than another needs under an extra of their name.

    Only what is named or moves fast is asked: a library with extras for dozens of packages does not need any of them.
    """
    inputs, solution = answer.known.inputs, answer.resolution.solution
    lines, floating = inputs.request.lines, set(solution.solver_input.floating)
    may_be_old = answer.selection.choices or any(is_bounded_from_above(line.specifier) for line in lines)
    named = {line.name for line in lines if line.name in floating} if may_be_old else set()
    asked = [one for one in solution.packages if one.name in named or one.name in inputs.matrix.fast_moving]

    def unmet_by(wheel: File | None) -> list[Requirement]:
        is_cheap = wheel and (wheel.has_metadata or wheel.is_pure)  # or else a server may send all of a large file
        requires = catalogue.read_metadata(wheel).requires if wheel and is_cheap else ()
        return _unmet(floors_under_extras(requires, markers(inputs.target), solution.versions), solution.versions)

    for package, unmet in zip(
        asked, catalogue.index.map(lambda one: unmet_by(_wheel_of(one, solution, catalogue)), asked)
    ):
        if not unmet:
            continue
        need, other = unmet[0], canonicalize_name(unmet[0].name)
        older = wheels_of(package.name, f"<{package.version}", catalogue)
        found = newest_passing(older, lambda wheel: not unmet_by(wheel))
        ways = [RequirementLine(other, specifier=need.specifier, needed_by=str(package))]
        if found is not None:
            bound = SpecifierSet(f"<={older[found].version.public}")
            back = RequirementLine(package.name, specifier=bound, needed_by=f"{other} {solution.versions[other]}")
            # The other is the newest that it can be, unless it is only kept.
            is_only_kept = other in solution.solver_input.preferences and other not in inputs.aims
            ways.insert(is_only_kept, back)
        yield Mismatch(f"{package} works only with {other}{need.specifier}", ways)


def _unmet(floors: Sequence[Requirement], versions: Mapping[str, Version]) -> list[Requirement]:
    return [
        one for one in floors if not one.specifier.contains(versions[canonicalize_name(one.name)], prereleases=True)
    ]


def built_for_numpy_1(answer: Answer, catalogue: Catalogue) -> Iterator[Mismatch]:
    """Find a wheel that is compiled against NumPy 1, in an answer that has NumPy 2."""
    inputs, solution = answer.known.inputs, answer.resolution.solution
    numpy = solution.find("numpy")
    if not numpy or not numpy.version or numpy.version.major < 2:
        return
    assert inputs.target.python
    has_numpy_1 = inputs.target.python.version[:2] <= LAST_PYTHON_OF_NUMPY_1
    users = [
        one for one in solution.packages if one.name in numpy.needed_by and not inputs.matrix.is_framework(one.name)
    ]

    def needs_numpy_1(package: ResolvedPackage) -> bool:
        wheel = _wheel_of(package, solution, catalogue)
        if wheel and any(tag.abi != "none" for tag in wheel.tags):
            with suppress(PipGpuError):  # the import at the install will tell
                return is_for_numpy_1(wheel, catalogue.index)
        return False

    for package, is_for_it in zip(users, catalogue.index.map(needs_numpy_1, users)):
        if is_for_it:
            ways = (
                [RequirementLine("numpy", specifier=SpecifierSet("<2"), needed_by=str(package))] if has_numpy_1 else []
            )
            yield Mismatch(f"{package} is compiled against NumPy 1", ways)


def _wheel_of(package: ResolvedPackage, solution: Solution, catalogue: Catalogue) -> File | None:
    if package.file or package.stub or not package.version:
        return package.file
    files = catalogue.files_with(solution.wheels(), package.name, package.version)
    return next((file for file in files if file.tags), None)
