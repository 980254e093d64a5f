"""Stubs: wheels with a name, a version and requirements, and no content.

The resolver gets them in place of four things: a framework whose build is not chosen yet, so that nothing large is
read to learn what others want of it; a wheel on PyTorch's index, so that the resolver never sees that index; what
is installed, which then need not be on any index; and a source that must be compiled against torch.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from packaging.utils import canonicalize_name

from pip_gpu.environment.state import InstalledState
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.listings import File
from pip_gpu.inputs.lines import holding, parse_requirements
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.candidate import Candidate
from pip_gpu.selection.model import SelectionInput
from pip_gpu.solver.model import Stub

_ONLY_ON_TORCH_INDEX = re.compile(r"(pytorch-)?triton-(rocm|xpu)")


def installed_stubs(state: InstalledState) -> tuple[Stub, ...]:
    """Make one for each installed package, except for the frameworks' builds, which the plan decides on."""
    others = (dist for name, dist in state.distributions.items() if dist not in state.frameworks)
    return tuple(Stub(dist.name, dist.version, tuple(map(str, dist.requires))) for dist in others)


def source_stubs(inputs: SelectionInput, direct: bool) -> tuple[Stub, ...]:
    """Make a stub for each release that has a recipe: those that were asked for by URL, or else the others."""
    rows = ((name, row) for extension in inputs.matrix.frameworks.values() for name, row in extension.rows)
    return tuple(
        Stub(name, version, row.recipe.dependencies)
        for name, row in rows
        if row.recipe and bool(row.url) == direct and (row.needs or is_for_nvidia(inputs))
        for version in row.versions
    )


def is_for_nvidia(inputs: SelectionInput) -> bool:
    """Tell whether CUDA code is wanted of a source that is not built against torch."""
    return inputs.target.vendor == "nvidia" and inputs.request.backend != "cpu"


def any_release_stubs(framework: Framework, matrix: Matrix, platform: str) -> tuple[Stub, ...]:
    """Make one for every release and every labelled build of a framework, with no requirements."""
    builds = matrix.builds(framework, platform)
    versions = {build.release for build in builds} | {build.version for build in builds}
    return tuple(Stub(framework.name, version) for version in sorted(versions))


def alias_stubs(build: Candidate, framework: Framework) -> list[Stub]:
    """Make one for each other name that a build meets a need for: plain `cupy`, or the CPU's `onnxruntime`."""
    names = {*framework.replaces, *([] if framework.front_end else [framework.name])} - {build.name}
    return [Stub(name, build.release, is_alias=True) for name in sorted(names)]


def file_stubs(file: File, backend: str, catalogue: Catalogue) -> Iterator[Stub]:
    """Make a stub for a wheel outside the sources, and for each dependency that only PyTorch's index has."""
    requires = catalogue.read_metadata(file).requires
    yield Stub(file.project, file.version, requires, file)
    for need in holding(parse_requirements(requires), markers(catalogue.target), ()) if backend else ():
        name = canonicalize_name(need.name)
        # The main index has no Triton for aarch64 before 3.5.
        is_only_there = _ONLY_ON_TORCH_INDEX.fullmatch(name) or (
            name == "triton" and not catalogue.newest(name, need.specifier)
        )
        if is_only_there and (found := catalogue.newest_on_torch_index(name, need.specifier, backend)):
            yield from file_stubs(found, backend, catalogue)


def one_for_each_release(stubs: Iterable[Stub]) -> tuple[Stub, ...]:
    """Keep the last stub of each name and version."""
    return tuple({(stub.name, stub.version): stub for stub in stubs}.values())
