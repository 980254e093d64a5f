"""The plan for a question."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from packaging.specifiers import SpecifierSet

from pip_gpu.cuda import JETSONS, dotted, numbers
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.machines.target import host_warnings
from pip_gpu.selection.model import Choice, Plan, Rejection, SelectionInput
from pip_gpu.selection.no_fit import explain_no_fit, solve
from pip_gpu.selection.search import Search

_VERSIONED_AS_CUDA = ("cudart", "nvrtc")  # CuPy finds its headers only when these two have the same minor


def make_plan(question: SelectionInput) -> Plan:
    """Raises NoFitError, with the binding limit and the smallest change that would fit."""
    search, choices = solve(question)
    if choices is None:
        raise explain_no_fit(search)
    return assemble(search, choices)


def assemble(search: Search, choices: Sequence[Choice]) -> Plan:
    question = search.question
    rejected = [_passed_over(search, choice, choices) for choice in choices]
    leaders = {choice.build.framework: choice.cuda for choice in choices}
    choices = [
        c._replace(cuda=leaders.get(question.matrix.frameworks[c.build.framework].follows, c.cuda)) for c in choices
    ]
    supplied = [choice for choice in choices if choice.libraries == "wheels"]
    library_wheels, ceilings = _library_wheels(supplied, choices, question) if supplied else ([], [])

    def from_rules(field: str) -> tuple[str, ...]:
        return _unique(
            text.replace("{version}", str(choice.build.version)).replace("{major}", dotted(choice.cuda[:1]))
            for choice in choices
            for rule in choice.rules
            for text in getattr(rule, field)
        )

    return Plan(
        target=question.target,
        choices=tuple(choices),
        pins=tuple(_pin(choice, question) for choice in choices),
        additions=(*library_wheels, *from_rules("requires"), *_front_end_extras(question)),
        others=tuple(sorted(question.others, key=str)),
        bounds=from_rules("constraints"),
        ceilings=tuple(ceilings),
        build_constraints=from_rules("build_constraints"),
        only_binary=from_rules("only_binary"),
        helpers=_unique(rule.helper for choice in choices for rule in choice.rules if rule.helper),
        min_driver=_min_driver(choices, question),
        warnings=_warnings(choices, question),
        rejected=tuple(rejection for some in rejected for rejection in some),
        cpu=question.cpu,
        why_not_newest=tuple(
            some[0]
            for some, choice in zip(rejected, choices)
            if some
            and not question.matrix.frameworks[choice.build.framework].follows
            and (some[0].name, some[0].version.partition("+")[0]) != (choice.build.name, str(choice.build.version))
        ),
    )


def _unique(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))


def _pin(choice: Choice, question: SelectionInput) -> RequirementLine:
    build, wish = choice.build, question.wishes[choice.build.framework]
    extras = () if question.matrix.frameworks[build.framework].front_end else wish.extras
    return RequirementLine(build.name, extras, SpecifierSet(f"=={build.full_version}"), wish.url)


def _front_end_extras(question: SelectionInput) -> list[str]:
    wishes = sorted(question.wishes.items())
    return [
        str(RequirementLine(name, wish.extras))
        for name, wish in wishes
        if wish.extras and question.matrix.frameworks[name].front_end
    ]


def _library_wheels(
    supplied: Sequence[Choice], choices: Sequence[Choice], question: SelectionInput
) -> tuple[list[str], list[str]]:
    """The requirements and the ceilings for the CUDA libraries. Those that a framework pins are left to it."""
    matrix, cuda = question.matrix, supplied[0].cuda
    needed = sorted({name for choice in supplied for name in matrix.frameworks[choice.build.framework].libraries})
    pinners = [choice for choice in choices if choice.libraries == "own" and choice.build.brings]
    brought = {name for choice in pinners for name in choice.build.brings}
    minor = dotted(pinners[0].cuda if pinners else cuda)
    by_name = brought if question.has_cuda_toolkit else set(needed)
    requirements = [
        matrix.library_wheel(name, cuda[0]) + (f"=={minor}.*" if name in _VERSIONED_AS_CUDA else "")
        for name in needed
        if name in by_name
    ]
    listed = {line.name for line in question.others}
    if rest := [name for name in needed if name not in by_name and matrix.library_wheel(name, cuda[0]) not in listed]:
        requirements.insert(0, f"cuda-toolkit[{','.join(rest)}]=={dotted(cuda)}.*")
    # cuSOLVER and cuSPARSE ask for any nvJitLink, which would be the newest.
    unpinned = cuda >= (12,) and "nvjitlink" not in brought
    return requirements, [f"{matrix.library_wheel('nvjitlink', cuda[0])}=={dotted(cuda)}.*"] if unpinned else []


def _min_driver(choices: Sequence[Choice], question: SelectionInput) -> str | None:
    matrix, target = question.matrix, question.target
    windows = all(map(target.windows_numbering, target.hosts))
    needed = []
    for choice in (choice for choice in choices if choice.cuda):
        toolkit = matrix.toolkit(max(choice.cuda, choice.build.cuda) if choice.jit else choice.cuda)
        needed.append((toolkit.driver if choice.needs_full_driver else toolkit.floor).pick(windows))
        needed += (rule.min_driver for rule in choice.rules if rule.min_driver)
    if needed and target.capabilities:  # and the least that any of the GPUs needs
        needed.append(min((matrix.driver_range(c, windows)[0] for c in target.capabilities), key=numbers))
    return max(needed, key=numbers, default=None)


def _warnings(choices: Sequence[Choice], question: SelectionInput) -> tuple[str, ...]:
    target = question.target
    found = sorted(
        {
            text
            for h in target.hosts
            if h.problem or h.driver_assumed or h.other_gpus
            for text in host_warnings(h, question.matrix)
        }
    )
    if question.cpu:
        found.append("These builds are for the CPU; nothing here will use a GPU.")
    elif choices and not target.gpus:
        found.append("No GPU is known, so the builds were not checked against one; set --gpu.")
    for choice in choices:
        found += filter(None, (*choice.warnings, choice.build.unofficial))
        lacks_toolkit = choice.libraries == "system" and choice.cuda != (target.toolkit and target.toolkit.version)
        if lacks_toolkit and not JETSONS & set(target.capabilities):  # a Jetson's comes with its system
            found.append(toolkit_advice(choice))
    found += [
        f"{line.name} is built from source, so it was not checked against the GPU."
        for line in question.others
        if question.matrix.owner(line.name) and line.url
    ]
    return _unique([*found, *notices(question)])


def notices(question: SelectionInput) -> list[str]:
    names = sorted({line.name for line in question.others} & {notice.name for notice in question.matrix.notices})
    gpus = {gpu.capability or (): str(gpu) for gpu in question.target.gpus} if names else {}
    return [
        text.replace("{gpu}", gpu)
        for name in names
        for capability, gpu in sorted(gpus.items()) or [((99,), "any later GPU")]
        for text in [
            n.text for n in question.matrix.notices if n.name == name and (not n.below or capability < n.below)
        ][:1]
    ]


def toolkit_advice(choice: Choice) -> str:
    version = dotted(choice.cuda)
    conda = f"with `conda install -c conda-forge cudatoolkit={version}`, or " if (9, 2) <= choice.cuda < (12,) else ""
    return (
        f"{choice.build.label} needs CUDA toolkit {version} on the system. Get it {conda}from "
        "https://developer.nvidia.com/cuda-toolkit-archive, and put its lib64 folder on LD_LIBRARY_PATH."
    )


def _passed_over(search: Search, choice: Choice, choices: Sequence[Choice]) -> list[Rejection]:
    """The builds that would have come before the choice."""
    builds = search.builds[choice.build.framework]
    ahead = builds[: next(index for index, build in enumerate(builds) if build is choice.build)]
    return [
        Rejection(build.name, build.full_version, search.reason(build, choices))
        for build in ahead
        if build.backend != "cpu" and build.label != choice.build.label
    ]
