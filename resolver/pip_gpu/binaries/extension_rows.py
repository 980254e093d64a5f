"""The row of an extension: what its wheel needs of the GPU, of CUDA's libraries and of torch."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.binaries.cuda_version import implied_cuda, majors_named, with_minor
from pip_gpu.binaries.scan import Linkage, Scan
from pip_gpu.binaries.torch_tie import Tie, exactly, tie_by_symbols
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.labels import read_label
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row, matches
from pip_gpu.model.cuda import Library, Numbers
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.model.libraries import is_library, shared_library
from pip_gpu.model.versions import ANY, is_exact

_FOR_ONE_TORCH = re.compile(r"torch_?([12]\.[0-9]{1,2}\.[0-9])\.(so|dll)$")


def touches_gpu_stack(found: Scan) -> bool:
    """Tell whether a wheel has GPU code, links torch, or names a CUDA library. The driver alone ties it to nothing."""
    uses = (linkage.torch or any(map(shared_library, linkage.needs)) for linkage in found.linkages)
    return bool(found.facts.libraries) or any(uses)


def extension_row(
    found: Scan, version: Version, platform: str, extension: Framework, declared: Sequence[Requirement], matrix: Matrix
) -> Row:
    """`declared` are the wheel's requirements. Where rules name the libraries that matter, the others are left out."""
    rules = extension.rules_for(version, platform, "nvidia", ())
    patterns = [one for rule in rules for one in (*rule.essential, *rule.optional, *rule.alternatives)] or ["*"]
    libraries = tuple(one for one in found.facts.libraries if matches(one.name, patterns) and not extension.thin)
    linkages = [linkage for linkage in found.linkages if matches(linkage.name, patterns) and not extension.thin]
    add_ons = [] if extension.is_known else _add_ons_for_torch(found, declared)
    libraries = tuple(library for library in libraries if library.name not in {one.name for one in add_ons})
    linkages = [linkage for linkage in linkages if linkage not in add_ons]
    wanted = [*(need for one in linkages for need in one.needs), *(need for rule in rules for need in rule.loads)]
    needs = sorted(set(filter(shared_library, wanted)))
    one_major = len(majors_named(needs)) <= 1  # otherwise it has a library for each, and takes the one that it finds
    loads = tuple(needs) if one_major else ()
    links = max((linkage.torch for linkage in linkages), default="")  # "cuda" sorts after "cpu"
    only_named = bool(loads) and not (libraries or links)  # it may well run without them
    tie = _tie(linkages, version, declared, needs_all=any(rule.essential for rule in rules))
    if add_ons:
        tie = Tie(likely=tie_by_symbols(add_ons, needs_all=False).likely)
    if named := _torches_named(found.linkages):
        tie = Tie(named, named)
    return Row(
        evidence="measured",
        source="wheel",
        cuda=_cuda(found, version, libraries, loads, matrix) if one_major else (),
        libraries=libraries,
        loads=loads,
        imports=_with_compiled_code(found) if loads else (),
        links=links,
        needs=Requirement(f"torch{tie.possible}") if links or tie.possible else None,
        likely=tie.likely if tie.likely != tie.possible else ANY,
        requires=tuple(need for need in declared if _is_planned_with(need, extension, matrix)),
        sampled=(found.facts.sampled and not extension.thin) or only_named,
        cxx11_abi=read_label(version.local or "").cxx11_abi,
    )


def _add_ons_for_torch(found: Scan, declared: Sequence[Requirement]) -> list[Linkage]:
    """List those that link torch, in a package that does not ask for it and has GPU code or a large library apart."""
    with_torch = {linkage.name: linkage for linkage in found.linkages if linkage.torch}
    substantial = (*(library.name for library in found.facts.libraries), *found.facts.unread)
    stands_alone = any(name not in with_torch and ".libs/" not in name for name in substantial)
    return list(with_torch.values()) if stands_alone and not any(need.name == "torch" for need in declared) else []


def _cuda(
    found: Scan, version: Version, libraries: tuple[Library, ...], loads: Sequence[str], matrix: Matrix
) -> Numbers:
    named = read_label(version.local or "").cuda or read_label(found.metadata.name).cuda
    if not (libraries or loads or named):
        return ()
    cuda = named or implied_cuda(found.metadata, loads)
    return with_minor(BinaryFacts(cuda=cuda, libraries=libraries), matrix)


def _tie(linkages: Sequence[Linkage], version: Version, declared: Sequence[Requirement], needs_all: bool) -> Tie:
    """Find the torch that a wheel is tied to.

    A label or an exact pin is the publisher's word. It also holds for a build of torch with other symbols.
    """
    if labelled := read_label(version.local or "").torch:
        return Tie(exactly(labelled), exactly(labelled))
    stated = next((need.specifier for need in declared if need.name == "torch"), SpecifierSet())
    if is_exact(stated):
        return Tie()
    return tie_by_symbols(linkages, needs_all)


def _torches_named(linkages: Sequence[Linkage]) -> SpecifierSet:
    """Read the releases of torch off a package that has a library for each, and picks it by torch's version."""
    matches = (_FOR_ONE_TORCH.search(linkage.name) for linkage in linkages if linkage.torch)
    versions = [Version(match[1]) for match in matches if match]
    return SpecifierSet(f">={min(versions)},<={max(versions)}" if versions else "")


def _is_planned_with(need: Requirement, extension: Framework, matrix: Matrix) -> bool:
    """Tell whether the matrix chooses the build of a dependency too."""
    owner = matrix.owner(need.name)
    return bool(owner and owner.name != extension.name and not need.url and not is_library(need.name))


def _with_compiled_code(found: Scan) -> tuple[str, ...]:
    """Return the top-level modules that lead to its libraries. auditwheel puts those of `name` into `name.libs`."""
    folders = {re.split(r"[./]", linkage.name)[0] for linkage in found.linkages}
    return tuple(name for name in found.imports if name in folders) or found.imports
