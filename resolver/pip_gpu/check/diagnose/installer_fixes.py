"""The way round a release that an installer could not find or build."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging.requirements import Requirement

from pip_gpu.check.diagnose.culprits import Culprit
from pip_gpu.check.diagnose.fix import Fix, in_a_new_venv
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.no_wheel import (
    Wheels,
    files_of,
    nearest_offered,
    refused_wheel,
    wanted_requirement,
    wheels_of,
    whose_pin,
)
from pip_gpu.check.diagnose.origins import repository_of
from pip_gpu.check.diagnose.system_fixes import doubt_of_its_system, for_its_system
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.index.listings import File
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import BACKEND_LABEL, dotted
from pip_gpu.model.versions import is_exact

_FROM_ITS_PUBLISHER = (
    "pip-gpu looks for a wheel that fits on its publisher's pages too, and else compiles it against your torch."
)
_NOT_ON_THAT_INDEX = (
    "See that `pip --version` names such a Python, and a current pip. If so, the index or the mirror that pip has "
    "asked lacks it, or is down; `pip config list` tells which that is. "
    "Install it from the main index or another mirror, with `--index-url`."
)
_ELSEWHERE = (
    "Elsewhere, try conda-forge or build it, or leave it out with the option that needs it; on Windows, use WSL 2."
)


def round_a_build(cause: str, culprit: Culprit, facts: Facts, matrix: Matrix, catalogue: Catalogue | None) -> Fix:
    """Find another system, Python, release or source; or a wheel that only pip-gpu finds."""
    elsewhere = _outside_the_index(facts)
    if elsewhere and cause == "no-wheel":
        return elsewhere.after(doubt_of_its_system(None, (), facts))
    wanted = wanted_requirement(facts) if facts.requested else None
    files = files_of(wanted.name, catalogue) if wanted else None
    if wanted and files and not elsewhere and (fix := for_its_system(wanted, files, facts)):
        return fix._replace(says_it_all=cause == "no-wheel")
    fix = _for_any_system(wanted, files, cause, culprit, facts, matrix)
    return fix.after(doubt_of_its_system(wanted, files or (), facts)) if cause == "no-wheel" else fix


def _outside_the_index(facts: Facts) -> Fix | None:
    """Advise on a file that pip has refused by its name, or on a package that comes from its repository."""
    if advice := refused_wheel(facts.flat):
        return Fix(advice, says_it_all=True)
    if facts.requested and (address := repository_of(facts.requested)):
        return Fix("It is installed from its repository, and compiled if need be.", [address], says_it_all=True)
    return None


def _for_any_system(
    wanted: Requirement | None, files: Sequence[File] | None, cause: str, culprit: Culprit, facts: Facts, matrix: Matrix
) -> Fix:
    if cause == "missing-compiler" and (advice := _nvcc_for_the_gpu(facts, matrix)):
        return Fix(advice)
    if not wanted:
        return Fix(requirements=[culprit.name]) if culprit.installable and cause != "missing-compiler" else Fix()
    if "+" in str(wanted):
        return _of_a_labelled_build(wanted, files, culprit, facts, matrix)
    return _of_a_release(wanted, files, cause, culprit, facts)


def _of_a_release(wanted: Requirement, files: Sequence[File] | None, cause: str, culprit: Culprit, facts: Facts) -> Fix:
    wheels = wheels_of(wanted, files, facts)
    if wheels and (fix := _on_another_system(wheels, facts, cause, culprit)):
        return fix._replace(says_it_all=cause != "missing-compiler")
    if culprit.role == "extension" and not culprit.installable:  # its builds for each torch are not on the index
        return Fix()
    if wheels and wheels.is_gone and (fix := _in_another_release(wheels, facts, cause)):
        return fix._replace(says_it_all=cause == "no-wheel")
    if culprit.installable and culprit.role == "extension":
        is_the_archives = is_exact(wanted.specifier) and str(wanted) not in facts.flat  # nobody asked for that release
        keeps_its_bounds = wanted.name == culprit.name and not is_the_archives
        return Fix(_FROM_ITS_PUBLISHER, [str(wanted) if keeps_its_bounds else culprit.name])
    if culprit.installable:
        return Fix(requirements=[culprit.name])
    if wheels and (fix := _in_another_release(wheels, facts, cause)):
        return fix._replace(says_it_all=cause == "no-wheel")
    return Fix()


def _nvcc_for_the_gpu(facts: Facts, matrix: Matrix) -> str:
    """Name the CUDA releases that know the GPU that nvcc has refused."""
    capability = facts.gpu and "unsupported gpu architecture" in facts.flat.lower() and facts.gpu.capability
    knowing = matrix.toolkits_for(capability) if capability else []
    if not knowing:
        return ""
    first, last = (dotted(toolkit.version) for toolkit in (knowing[0], knowing[-1]))
    return f"For {facts.gpu}, nvcc and torch must be for CUDA {first} to {last}."


def _of_a_labelled_build(
    wanted: Requirement, files: Sequence[File] | None, culprit: Culprit, facts: Facts, matrix: Matrix
) -> Fix:
    release, _, label = str(wanted).partition("+")
    wheels = wheels_of(Requirement(release), files, facts)
    other_python = wheels.python_for(facts) if wheels and facts.python else ""
    is_torchs = (culprit.name == "torch" or culprit.role == "companion") and re.fullmatch(BACKEND_LABEL, label)
    source = f"--extra-index-url {matrix.torch_index}/{label}" if is_torchs else "-f URL"
    outlook = f"{wanted} is only on its publisher's own index. Add `{source}` to the command that failed."
    if other_python:
        outlook += f" That release has no wheel for your Python, so make the environment with {other_python}."
    elif wheels and wheels.pythons and (offered := nearest_offered(wanted, facts)):
        outlook += f" If it has that, this Python is too late for it: {wheels} Use such a Python, or take {offered}."
    elif wheels and wheels.pythons:
        outlook += f" If it has that, its Python is not a 64-bit one that fits: {wheels}"
    if not culprit.installable:
        return Fix(outlook, says_it_all=True)
    outlook += f" Or take `+{label}` out of the pin, and pip-gpu finds the build for the machine."
    flags = in_a_new_venv(other_python) if other_python else []
    return Fix(outlook, [release if wanted.name == culprit.name else culprit.name], flags, says_it_all=True)


def _on_another_system(wheels: Wheels, facts: Facts, cause: str, culprit: Culprit) -> Fix | None:
    if not wheels.pythons:
        return None
    if facts.platform and facts.platform not in wheels.pythons:
        can_be_built = cause != "no-wheel" or (culprit.role == "extension" and wheels.has_source)
        return None if can_be_built else Fix(f"{wheels} It has none for {facts.platform}. {_ELSEWHERE}")
    if python := wheels.python_for(facts):
        return Fix(str(wheels), [str(wheels.wanted)], in_a_new_venv(python))
    return None


def _in_another_release(wheels: Wheels, facts: Facts, cause: str) -> Fix | None:
    name = wheels.wanted.name
    if repository_of(name):  # the index's package of that name is outdated, or a stranger's
        return None
    if cause != "no-wheel":
        outlook = "Or take a release of it that has a wheel for this system, and loosen any pin that forces this one."
        return Fix(outlook, [name], ["--only-binary", name]) if wheels.others_have_wheels else None
    if not wheels.is_listed:
        return Fix(
            f"The index has no {wheels.wanted}. If the requirements were frozen in conda or from a system's Python, "
            "delete that line. If the program has a folder or a wheel of that name, install that. Otherwise its "
            "instructions tell the publisher's own index (`--extra-index-url`), or a repository to build it from."
        )
    if offered := nearest_offered(wheels.wanted, facts):
        found = str(wheels) if wheels.pythons else f"The index has no wheel of {wheels.wanted}."
        outlook = f"{found} This Python and system can install {offered}; change the pin to that."
        return Fix(f"{outlook} {whose_pin(facts)}", [f"{name}=={offered}"])
    if wheels.serve(facts) and "(from versions: none)" in facts.flat:
        return Fix(f"{wheels} {_NOT_ON_THAT_INDEX}")
    if wheels.pythons:
        elsewhere = "" if len(wheels.pythons) > 2 else _ELSEWHERE
        return Fix(f"{wheels} Use such a Python, 64-bit, with a current pip and glibc 2.28 or later. {elsewhere}")
    return None
