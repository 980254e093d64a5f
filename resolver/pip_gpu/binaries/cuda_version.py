"""Which CUDA a distribution is built with. Few say so outright."""

from __future__ import annotations

import re
from collections.abc import Collection

from pip_gpu.binaries.archive import Archive, read_member
from pip_gpu.binaries.metadata import Metadata
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, from_api_version
from pip_gpu.model.facts import BinaryFacts

_DECLARED_CUDA = re.compile(r"^cuda(?:_version)?\b[^=\n]{0,30}= *['\"]?(None|[0-9]{1,5}(?:\.[0-9]{1,2})?)", re.M)
_CUDA_IN_REQUIREMENT = re.compile(
    r"(?:cuda-toolkit|nvidia-cuda-(?:runtime|nvrtc))(?:-cu[0-9]+)?(?:\[.*\])? *\(?[=~>]= *([0-9]{2})(?:\.([0-9])\b)?"
)
_CUDA_IN_SUFFIX = re.compile(r"nvidia[\w-]+[-_]cu([0-9]{2})\b(?!.*extra)")
_CUDA_IN_LIBRARY = re.compile(r"(?:lib)?(?:cudart|nvrtc|cublas|cublasLt)(?:\.so\.|64_)(1[0-9]|[89])")


def declared_cuda(source: str) -> Numbers | None:
    """Return the CUDA version in a `version.py`: () where it says None, and None where it says nothing."""
    match = _DECLARED_CUDA.search(source)
    if not match:
        return None
    if match[1] == "None":
        return ()
    major, dot, minor = match[1].partition(".")
    if dot:
        return int(major), int(minor)
    return from_api_version(int(major)) if len(major) > 3 else None


def declared_in_archive(archive: Archive) -> Numbers | None:
    """Read the CUDA version from the files in which frameworks record their build."""
    members = [m for m in archive.costs if re.fullmatch(r"[^/]+/(version|capi/build_and_package_info)\.py", m)]
    found = (declared_cuda(read_member(archive, member)) for member in members[:4])
    return next((cuda for cuda in found if cuda is not None), None)


def implied_cuda(metadata: Metadata, shared_libraries: Collection[str]) -> Numbers:
    """From its name or label; else from its pin of the CUDA runtime, if the libraries that it links agree with that."""
    if named := _cuda_in_name(f"{metadata.name} {metadata.version}"):
        return named
    pins = {match.groups() for match in map(_CUDA_IN_REQUIREMENT.match, metadata.requires) if match}
    majors = majors_named(shared_libraries)
    if len(pins) == 1:
        pinned = tuple(map(int, filter(None, pins.pop())))
        if majors <= {pinned[0]}:
            return pinned
    majors = majors or {int(match[1]) for match in map(_CUDA_IN_SUFFIX.match, metadata.requires) if match}
    return (majors.pop(),) if len(majors) == 1 else ()


def majors_named(shared_libraries: Collection[str]) -> set[int]:
    """Return the CUDA majors in the names of the libraries that are numbered as CUDA is."""
    return {int(match[1]) for match in map(_CUDA_IN_LIBRARY.match, shared_libraries) if match}


def _cuda_in_name(name: str) -> Numbers:
    if match := re.search(r"(?:\+cu|[-_]cuda)(1[0-9]|[89])([0-9])(?![0-9])", name):
        return int(match[1]), int(match[2])
    if match := re.search(r"(?:\+|[-_])cu(?:da)?(1[0-9])", name):
        return (int(match[1]),)
    return ()


def with_minor(facts: BinaryFacts, matrix: Matrix) -> Numbers:
    """Return the whole CUDA version. Where a wheel shows only the major, the version of its PTX tells the minor."""
    if len(facts.cuda) == 2:
        return facts.cuda
    isa = max((library.ptx_isa for library in facts.libraries), default=())
    toolkits = [toolkit for toolkit in matrix.toolkits if toolkit.version[: len(facts.cuda)] == facts.cuda]
    if isa and toolkits:
        return next((toolkit.version for toolkit in toolkits if toolkit.ptx >= isa), toolkits[-1].version)
    return (*facts.cuda, 0) if facts.cuda else ()
