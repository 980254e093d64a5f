"""From the choices that have no wheel to the builds that a plan lays down."""

from __future__ import annotations

from collections.abc import Sequence

from packaging.specifiers import SpecifierSet

from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.model.candidate import Origin
from pip_gpu.model.cuda import Code, Numbers, dotted
from pip_gpu.model.facts import Recipe
from pip_gpu.model.libraries import TOOLKIT_PACKAGE
from pip_gpu.rules.source import (
    Compiler,
    SourceBuild,
    cmake_architectures,
    code_for,
    torch_arch_list,
)
from pip_gpu.selection.additions import from_rules
from pip_gpu.selection.compilers import compiler_for
from pip_gpu.selection.model import Choice
from pip_gpu.selection.search import Selection
from pip_gpu.selection.why_not import why_not_each

_JOB_MEMORY = 3  # gigabytes, unless a rule says more. One small file that includes torch's headers takes 1.4
_ANY_GCC = range(100)


def source_builds(selection: Selection) -> tuple[SourceBuild, ...]:
    """Make one for each choice that has a recipe."""
    choices = selection.choices or []
    return tuple(_source_build(one, one.candidate.recipe, selection) for one in choices if one.candidate.recipe)


def _source_build(choice: Choice, recipe: Recipe, selection: Selection) -> SourceBuild:
    build, inputs, profile = choice.candidate, selection.inputs, selection.goal.profile
    torch = _torch_among(selection.choices or ()) if build.facts.tied_to else None
    cuda = torch.cuda if torch else choice.cuda
    compiler = compiler_for(cuda, inputs, profile) if choice.cuda and cuda else None
    code = _code(compiler.cuda, torch, selection) if compiler else Code()
    # A package that compiles at first use gets no nvcc now. Unless it is told the GPUs, its script asks one for them.
    told = _code(cuda, torch, selection) if torch and cuda and choice.candidate.runs_nvcc else code
    max_gcc = inputs.matrix.toolkit(compiler.cuda).max_gcc if compiler else 0
    min_gcc = max((rule.min_gcc for rule in torch.rules), default=0) if torch else 0
    for_the_build = from_rules([choice, torch] if torch else [choice], "build_requires")
    return SourceBuild(
        name=build.name,
        version=build.release,
        recipe=recipe,
        line=_line(choice, selection),
        why=_why_no_wheel(choice, selection),
        torch=str(torch.candidate.version) if torch else "",
        compiler=compiler,
        code=code,
        variables=_variables(choice, told, selection),
        requires=(*recipe.build_requires, *for_the_build, *_compiler_wheels(compiler, recipe)),
        job_memory=max([_JOB_MEMORY, *(rule.job_memory for rule in choice.rules)]),
        gcc=range(min_gcc, max_gcc + 1 if max_gcc else _ANY_GCC.stop),
        cuda=cuda,
        accepted=bool(choice.candidate.accepted),
    )


def _torch_among(choices: Sequence[Choice]) -> Choice | None:
    return next((choice for choice in choices if choice.candidate.family == "torch"), None)


def _line(choice: Choice, selection: Selection) -> RequirementLine:
    build = choice.candidate
    lines = [line for line in selection.inputs.request.lines if line.name == build.name]
    if build.url:
        return next(line for line in lines if line.url == build.url)
    settings = tuple(setting for line in lines for setting in line.config_settings)
    return RequirementLine(build.name, specifier=SpecifierSet(f"=={build.release}"), config_settings=settings)


def _code(cuda: Numbers, torch: Choice | None, selection: Selection) -> Code:
    """Choose the targets to compile for.

    torch refuses any that its CUDA does not know. With no GPU, its own stand in.
    """
    matrix, gpus = selection.inputs.matrix, list(selection.goal.profile.gpus)
    targets = set(matrix.toolkit(cuda).targets)
    if torch:
        targets &= set(matrix.toolkit(torch.cuda).targets)
        gpus = gpus or [arch.capability for arch in torch.candidate.code.sass]
    return code_for(gpus or [min(targets).capability], targets, cuda)


def variables_for(code: Code) -> dict[str, str]:
    """Build scripts look for a GPU, and leave out their kernels without one, unless FORCE_CUDA is set."""
    if not code:
        return {}
    return {"TORCH_CUDA_ARCH_LIST": torch_arch_list(code), "CUDAARCHS": cmake_architectures(code), "FORCE_CUDA": "1"}


def _variables(choice: Choice, code: Code, selection: Selection) -> dict[str, str]:
    variables, architectures = variables_for(code), cmake_architectures(code)
    if gfx := sorted({gpu.gfx for gpu in selection.inputs.target.gpus if gpu.gfx and not selection.goal.cpu}):
        variables = {"PYTORCH_ROCM_ARCH": ";".join(gfx), "FORCE_CUDA": "1"}
    generations = ";".join(dict.fromkeys(f"{arch.capability[0]}0" for arch in code.sass))
    for name, _, value in (text.partition("=") for rule in choice.rules for text in rule.variables):
        variables[name] = value.replace("{architectures}", architectures).replace("{generations}", generations)
    return variables


def _compiler_wheels(compiler: Compiler | None, recipe: Recipe) -> list[str]:
    if not compiler or not compiler.is_in_wheels:
        return []
    libraries = ",".join(library for library in recipe.cuda_libraries if library != "cudart")
    return compiler.wheels + ([f"{TOOLKIT_PACKAGE}[{libraries}]=={dotted(compiler.cuda)}.*"] if libraries else [])


def _why_no_wheel(choice: Choice, selection: Selection) -> str:
    if choice.candidate.url:
        return "it was asked for as source"
    asked = selection.goal.frameworks[choice.candidate.family]
    reasons = why_not_each(selection, choice.candidate.family, selection.choices or ())
    wheels = [(one, why) for one, why in reasons if one.origin is Origin.PUBLISHED and not asked.mismatch(one)]
    if wheels:
        closest, why = min(wheels, key=lambda pair: not pair[0].facts.vendor)
        return f"no wheel fits: {closest.label} {why}"
    if selection.inputs.offline:
        return "the matrix knows no wheel of it; an install looks for one first"
    return "the sources have no wheel of it for this target"
