"""How CuPy looks for NVRTC's builtins, the runtime's headers and the library wheels."""

from __future__ import annotations

from collections.abc import Iterator

from pip_gpu import shell
from pip_gpu.building.helpers import HELPERS
from pip_gpu.check.libraries import is_on_system, toolkit_root
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.cuda import Numbers, dotted
from pip_gpu.model.reason import Reason

_FINDS_WHEELS = 14  # from this major on, CuPy finds the library wheels and their headers by itself
_NEEDS_HEADERS = (12, 2)  # for earlier CUDA releases it carries its own


def examine(dist: Distribution, build: Candidate, state: InstalledState, has_libraries: bool) -> Iterator[Reason]:
    """Find what CuPy would miss although its libraries are there, and a CUDA_PATH that misleads it."""
    if has_libraries:
        yield from (Reason.about(dist, "missing-cuda-library", text) for text in _not_found(dist, build, state))
    toolkit, path = state.target.toolkit, state.system.environ.get("CUDA_PATH")
    reads_path = dist.version.major < _FINDS_WHEELS or state.runtime_of(build).source != "wheels"
    if reads_path and toolkit and path and toolkit.path == path and toolkit.version[0] != build.facts.cuda[0]:
        evidence = f"CUDA_PATH names toolkit {dotted(toolkit.version)}, and {dist} is for CUDA {build.facts.cuda[0]}"
        yield Reason.of_machine("library-conflict", evidence, shell.unset("CUDA_PATH"))


def _not_found(dist: Distribution, build: Candidate, state: InstalledState) -> Iterator[str]:
    source, cuda = state.runtime_of(build)
    major = build.facts.cuda[0]
    if source != "wheels" and not is_on_system("nvrtc-builtins", major, state):
        yield "uses the toolkit's NVRTC, which has no libnvrtc-builtins beside it"
    if cuda >= _NEEDS_HEADERS and not _finds_headers(dist, cuda, state):
        yield f"needs the CUDA {dotted(cuda)} runtime's headers, and neither a wheel nor a toolkit has them"
    finds_wheels = dist.version.major >= _FINDS_WHEELS or HELPERS["cupy-loader"].distribution in state.distributions
    if source == "wheels" and not finds_wheels and not is_on_system("nvrtc", major, state):
        yield "does not look in the library wheels, and nothing loads them for it"


def _finds_headers(dist: Distribution, cuda: Numbers, state: InstalledState) -> bool:
    """Older releases take the runtime's wheel only if it has NVRTC's minor."""
    wheel = state.distributions.get(state.matrix.library_wheel("cudart", cuda[0]))
    if wheel and (dist.version.major >= _FINDS_WHEELS or wheel.version.release[:2] == cuda):
        return True
    root = toolkit_root(cuda[0], state.target)
    return bool(root and state.system.file(f"{root}/include/vector_types.h"))
