"""What a project's pins cannot do by themselves, and the commands that put them to use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pip_gpu.export.header import build_notes
from pip_gpu.export.helpers import helpers_of
from pip_gpu.export.pins.edits import Edit
from pip_gpu.export.pins.sets import PinSet
from pip_gpu.inputs.projects.tools import Tool

_PDM_ELSEWHERE = "pdm lock --platform macos -L macos.lock && pdm sync -L macos.lock"


def notes_on(sets: Sequence[PinSet], edits: Sequence[Edit], tool: Tool) -> Iterator[str]:
    """List the notes on the pins, each once."""
    notes = [note for one in sets for note in _about_one(one, tool)]
    for edit in (edit for edit in edits if edit.was is not None and (edit.is_item or edit.value is None)):
        notes.append(f"Your entry {edit.was} in {'.'.join(edit.keys)} gives way. [tool.pip-gpu-pins] keeps it.")
    if any(one.extra for one in sets) and tool.name != "pdm":
        notes.append(f"Without one of these extras, `{tool.sync}` takes the default index's builds, which may not run.")
    if tool.name == "pdm" and any(one.pins for one in sets):
        notes.append("A lock of PDM's has one version of each package. On another platform, run: " + _PDM_ELSEWHERE)
    if sets[0].project.uv.is_member and tool.name == "uv":
        notes.append("uv reads constraints and build settings only at the root of a workspace. Pin that too.")
    return iter(dict.fromkeys(notes))


def _about_one(one: PinSet, tool: Tool) -> Iterator[str]:
    plan = one.lock.plan
    yield from (helper.advice(tool.lock_file) for helper in helpers_of(plan))
    if tool.name != "uv":
        yield from (f"{tool.title} cannot build against the project's torch. {note}" for note in build_notes(plan))
    for build in plan.builds if tool.name == "uv" else ():
        if build.compiler:
            yield f"To compile {build.name}, uv needs a toolkit of CUDA {build.compiler.cuda[0]} in CUDA_HOME."
    for alias, needers in one.lock.aliases.items() if tool.name == "poetry" else ():
        if needers:
            yield f"{needers[0]} asks for plain `{alias}`, and Poetry cannot be told that another package meets that."


def command_for(one: PinSet, tool: Tool) -> str:
    """Return the command that installs a set."""
    if not one.extra:
        return tool.sync if tool.name == "uv" else f"{tool.name} lock && {tool.sync}"
    if tool.name == "pdm":
        # Extras that conflict have locks of their own. To PDM, a build with another label is the same version.
        own = f"-G {one.extra} -L pdm-{one.extra}.lock"
        return f"pdm lock {own} && pdm sync {own} --reinstall"
    if tool.name == "poetry":
        # Its lock does not say which extra a build belongs to, once any other package depends on that framework.
        return f"poetry config --local installer.re-resolve true && poetry lock && poetry sync --extras {one.extra}"
    return f"uv sync --extra {one.extra}"
