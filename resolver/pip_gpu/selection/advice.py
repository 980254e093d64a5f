"""When nothing fits: the smallest changes that might lift the limit, each as the input to try."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.machines.model import Host, Python, Target
from pip_gpu.machines.target import with_named_driver
from pip_gpu.model.cuda import dotted, numbers
from pip_gpu.model.evidence import Unavailable
from pip_gpu.model.versions import ANY
from pip_gpu.rules.check import check_target
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.selection.goal import Goal
from pip_gpu.selection.model import SelectionInput
from pip_gpu.selection.requirements import is_planned, pinned_cuda, releases_of

MAX_GPU_KINDS = 8  # that get advice of their own
_WITH_MOST_PYTHONS = ("torch", "cupy")
_LATER_GLIBCS = ((2, 17), (2, 28), (2, 31), (2, 35))


class Proposal(NamedTuple):
    """One change, in words and as an input."""

    change: str
    inputs: SelectionInput


def proposals(inputs: SelectionInput, goal: Goal) -> Iterator[Iterator[Proposal]]:
    """List the proposals of each kind, from the smallest up. Those that keep the user's versions come first."""
    yield _without_forcing(inputs, goal)
    yield _other_drivers(inputs, goal)
    yield other_pythons(inputs)
    yield later_glibcs(inputs)
    yield _other_sources(inputs)
    yield _other_builds(inputs)
    yield _without_needs(inputs)


def for_each_gpu(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose the same request for each kind of GPU alone."""
    target = inputs.target
    if len(target.capabilities) < 2:
        return
    for capability in target.capabilities[:MAX_GPU_KINDS]:
        narrowed = (replace(h, gpus=tuple(g for g in h.gpus if g.capability == capability)) for h in target.hosts)
        hosts = tuple(host for host in narrowed if host.gpus)
        name = min(str(host.gpus[0]) for host in hosts)
        yield Proposal(f"for {name} alone", replace(inputs, target=replace(target, hosts=hosts)))


def _without_forcing(inputs: SelectionInput, goal: Goal) -> Iterator[Proposal]:
    forced = {"--backend": goal.backend, "--toolkit": goal.toolkit, "the pins on CUDA libraries": goal.cuda_pins}
    names = [name for name, value in forced.items() if value]
    if names and inputs.target.gpus:
        lines = tuple(line for line in inputs.request.lines if not pinned_cuda(line))
        request = replace(inputs.request, lines=lines, backend="", toolkit=())
        yield Proposal(f"without {' and '.join(names)}", replace(inputs, request=request))


def _without_needs(inputs: SelectionInput) -> Iterator[Proposal]:
    for name in sorted(inputs.request.needs):
        request = replace(inputs.request, needs=inputs.request.needs - {name})
        yield Proposal(f"without --need {name}", replace(inputs, request=request))


def _other_drivers(inputs: SelectionInput, goal: Goal) -> Iterator[Proposal]:
    """Propose later drivers; and earlier ones, where the named driver has dropped a GPU."""
    target, matrix = inputs.target, inputs.matrix
    if goal.cpu or not target.driver:
        return
    windows = target.all_windows_numbering
    now = numbers(target.driver)[0]
    branches = sorted({numbers(driver.pick(windows))[0] for t in matrix.toolkits for driver in (t.driver, t.floor)})
    later = [branch for branch in branches if branch >= now]
    earlier = branches[: len(branches) - len(later)] if any(check_target(goal.profile)) else []

    yield from _with_drivers(inputs, [*later, *reversed(earlier)])


def _with_drivers(inputs: SelectionInput, branches: Iterable[int]) -> Iterator[Proposal]:
    target, matrix = inputs.target, inputs.matrix
    now = numbers(target.driver or "0")[0]

    def moved(host: Host, branch: int) -> Host:
        is_newer_already = numbers(host.driver or "0")[0] > branch >= now
        return host if is_newer_already else with_named_driver(host, str(branch), target.all_windows_numbering, matrix)

    for branch in branches:
        changed = replace(target, hosts=tuple(moved(host, branch) for host in target.hosts))
        if not any(check_target(TargetProfile.of(changed, matrix))):
            yield Proposal(f"with driver {branch}", replace(inputs, target=changed))


def other_pythons(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose the Pythons that GPU packages have wheels for, nearest first."""
    target = inputs.target
    assert target.python and target.platform
    builds = (
        build for name in _WITH_MOST_PYTHONS for build in inputs.matrix.frameworks[name].own_builds(target.platform)
    )
    listed = {text for build in builds if isinstance(build.facts.pythons, tuple) for text in build.facts.pythons}
    versions = {numbers(text) for text in listed - {str(target.python)} if not text.endswith("t")}
    now = target.python.version[1] if target.python.version[0] == 3 else 4
    for version in sorted((v for v in versions if v >= (3, 5)), key=lambda v: (abs(v[1] - now), -v[1])):
        python = Python.usual(version, False, target.platform)
        yield Proposal(f"with Python {python}", _on_other_system(inputs, replace(target, python=python)))


def later_glibcs(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose those of later Linux distributions."""
    target = inputs.target
    if not (target.platform or "").startswith("linux"):
        return
    for glibc in _LATER_GLIBCS:
        if glibc > (target.glibc or ()):
            yield Proposal(f"with glibc {dotted(glibc)}", _on_other_system(inputs, replace(target, glibc=glibc)))


def _on_other_system(inputs: SelectionInput, target: Target) -> SelectionInput:
    """Start afresh: another system has nothing installed, and the sources may have other wheels for it."""
    return replace(
        inputs, target=target, installed={}, installed_libraries=frozenset(), installed_constraints=(), ruled_out=()
    )


def unassumed_glibc(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose a recent glibc, where an older one was only assumed."""
    target = inputs.target
    if target.glibc_assumed and (target.glibc or ()) < _LATER_GLIBCS[-1]:
        change = f"with --glibc {dotted(_LATER_GLIBCS[-1])}, if the machine has that"
        yield Proposal(change, _on_other_system(inputs, replace(target, glibc=_LATER_GLIBCS[-1])))


def later_cuda_drivers(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose the first driver of each later CUDA major."""
    target = inputs.target
    if target.driver and target.capabilities:
        floors = {numbers(floor.pick(target.all_windows_numbering))[0] for floor in inputs.matrix.floors}
        yield from _with_drivers(inputs, sorted(branch for branch in floors if branch > numbers(target.driver)[0]))


def _other_sources(inputs: SelectionInput) -> Iterator[Proposal]:
    """Propose the sources that are not in use. Only the matrix can speak for them, so this is tried offline."""
    elsewhere = replace(inputs, offline=True, torch_index=True)
    if inputs.offline and not inputs.torch_index:
        yield Proposal("with PyTorch's index", elsewhere)
    elif inputs.ruled_out and all(isinstance(one.evidence, Unavailable) for one in inputs.ruled_out):
        yield Proposal("from other sources", elsewhere)


def _other_builds(inputs: SelectionInput) -> Iterator[Proposal]:
    """Free one framework from what the user said about it, and then all: first its build, and then its version."""
    request, matrix = inputs.request, inputs.matrix
    said = [
        line
        for line in (*request.lines, *request.constraints)
        if is_planned(line, matrix) and not matrix.is_source(line.name, line.url)
    ]
    narrowing = [line for line in said if line.specifier or line.extras or line.name not in matrix.frameworks]
    names = sorted({matrix.family(line.name) for line in narrowing if not line.needed_by})
    groups = [[name] for name in names]
    if len(names) > 1:
        groups.append(names)
    for freed in groups:
        for keep_versions in (True, False):
            yield Proposal(f"another build of {' and '.join(freed)}", _freed(inputs, freed, keep_versions))


def _freed(inputs: SelectionInput, frameworks: Collection[str], keep_versions: bool) -> SelectionInput:
    def freed(line: RequirementLine) -> RequirementLine:
        name = inputs.matrix.family(line.name)
        if name not in frameworks or inputs.matrix.is_source(line.name, line.url):
            return line
        extras = line.extras if inputs.matrix.is_extension(name) else ()
        return RequirementLine(name, extras, releases_of(line) if keep_versions else ANY)

    request = inputs.request
    constraints, nearest_to = request.constraints, dict(request.nearest_to)
    if not keep_versions:
        constraints = tuple(line for line in constraints if inputs.matrix.family(line.name) not in frameworks)
        for line in (*request.lines, *request.constraints):
            if (name := inputs.matrix.family(line.name)) in frameworks and not line.bars_every_release:
                nearest_to[name] = nearest_to.get(name, ANY) & releases_of(line)
    lines = tuple(map(freed, request.lines))
    return replace(inputs, request=replace(request, lines=lines, constraints=constraints, nearest_to=nearest_to))
