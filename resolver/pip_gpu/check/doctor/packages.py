"""Faults among the GPU packages themselves: shared files, lost files, and requirements that are not met."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.state import InstalledState, overlap_key
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import Stated
from pip_gpu.model.libraries import TOOLKIT_PACKAGE, is_library
from pip_gpu.model.reason import Reason


def overwritten_files(state: InstalledState) -> Iterator[Reason]:
    """Find packages that overwrite each other's files, and files that were deleted when one of them was uninstalled."""
    by_key: dict[str, list[Distribution]] = {}
    for dist in (dist for name, dist in state.distributions.items() if not state.matrix.alike(name)):
        by_key.setdefault(overlap_key(dist.name, state.matrix), []).append(dist)
    for alike in by_key.values():
        pairs = (pair for pair in combinations(alike, 2) if not state.stand_apart(pair[0].name, pair[1].name))
        if overlapping := sorted({dist for pair in pairs for dist in pair}, key=str):
            candidates = tuple(Candidate(dist.name, dist.version) for dist in overlapping)
            others = " and ".join(map(str, overlapping[1:]))
            yield Reason(candidates, "duplicate-packages", Stated(f"and {others} overwrite each other's files"))
    for name in sorted(state.damaged(filter(state.is_gpu_package, state.distributions))):
        yield _lost_files(state.distributions[name])


def _lost_files(dist: Distribution) -> Reason:
    lost = dist.missing_files()
    more = f" and {len(lost) - 1} more files" if len(lost) > 1 else ""
    evidence = f"has lost {lost[0]}{more}"
    # An uninstall takes all the files that two packages shared. One or two of a library's went some other way.
    if is_library(dist.name) and ("nvrtc" in dist.name or len(lost) <= 2):
        return Reason.about(dist, "missing-cuda-library", evidence)
    return Reason.about(
        dist, "duplicate-packages", f"{evidence}, as when another package that shared them is uninstalled"
    )


def mismatched_plugins(state: InstalledState) -> Iterator[Reason]:
    """Find each front end, such as jax, whose plugin is of another version."""
    for plugin in state.frameworks:
        framework = state.framework_of(plugin)
        front = state.distributions.get(framework.name) if framework.front_end else None
        if front and front.version != plugin.version:
            yield Reason.about(front, "companion-mismatch", f"needs a plugin of its own version, and has {plugin}")


def unmet_requirements(dist: Distribution, build: Candidate | None, state: InstalledState) -> Iterator[Reason]:
    """NumPy and NVIDIA's libraries, against what a framework declares and against the bounds that the matrix adds."""
    declared = state.requirements_of(dist)
    for need in list(declared):
        if need.name == TOOLKIT_PACKAGE and need.name in state.distributions:
            declared += state.requirements_of(state.distributions[need.name], need.extras)
    for need in declared:
        yield from _unmet(dist, need, state, is_declared=True)
    for rule in state.framework_of(dist).rules:
        if build and rule.selects(build) and rule.concerns(state.target.capabilities):
            for text in rule.constraints:
                yield from _unmet(dist, Requirement(text), state, is_declared=False)


def _unmet(dist: Distribution, need: Requirement, state: InstalledState, is_declared: bool) -> Iterator[Reason]:
    name = canonicalize_name(need.name)
    have = state.distributions.get(name)
    is_nvidia_library = is_library(name) and name.startswith("nvidia-")
    if not have:
        if is_nvidia_library and is_declared:
            yield Reason.about(dist, "missing-cuda-library", f"needs {name}, which is not installed")
    elif need.specifier.contains(have.version, prereleases=True):
        return
    elif name == "numpy":
        yield Reason.about(dist, "numpy-abi", f"needs numpy{need.specifier}, and {have} is installed")
    elif is_nvidia_library and is_declared:
        yield Reason.about(dist, "library-conflict", f"needs {name}{need.specifier}, and {have} is installed")
    elif is_nvidia_library:  # the matrix bounds a library only for the GPUs that its later releases drop
        yield Reason.about(have, "arch-too-old", f"has no code for this GPU; {dist} needs {need} here")
