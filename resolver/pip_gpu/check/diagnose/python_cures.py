"""What to do about a module, or a name in one, that Python did not find."""

from __future__ import annotations

import re
from contextlib import suppress

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.check.diagnose.culprits import identify, is_compiled_part
from pip_gpu.check.diagnose.cures import Cure
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.fixes import FixPlanner
from pip_gpu.check.diagnose.folders import (
    hiding_file,
    imports_itself,
    is_the_programs,
    of_a_hidden_package,
    of_the_folder,
    where_it_is,
)
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.misuses import NOT_COMPILED, not_compiled, of_a_misuse, upgrading
from pip_gpu.check.diagnose.origins import origins, repository_of, requirement_for, well_known
from pip_gpu.check.diagnose.python_errors import (
    Lack,
    caller_of,
    is_installed,
    is_raised_within,
    last_lack,
    last_misuse,
    requirements_of_missing_modules,
    without_harmless_errors,
)
from pip_gpu.errors import PipGpuError
from pip_gpu.finder.history_of_names import releases_with
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.reading_rules import standard_modules

_ANOTHER_PYTHON = "That is a part of Python itself, so the code was written for another version of Python."
_NOT_IN_THIS_PYTHON = (
    "{top} is a part of Python itself. See that `python --version` is 3, and the version that the program names; "
    "`pip-gpu setup` chooses that for a repository. If it is, this Python is incomplete: unset PYTHONHOME, and install "
    "or unpack it again."
)
_WITHOUT_CUDA = (
    "That extension was compiled without its CUDA part, or from other sources than the calling code. Delete its build "
    "folder, and compile it again with `pip-gpu install PATH`, where the GPU and the nvcc of your torch's CUDA are. "
    "If it came as a wheel, start Python outside any clone of it."
)
_IN_NO_RELEASE = (
    "{name} was found in no wheel of {package}, the newest included, so check its spelling first. If the program "
    "has its own, changed copy of {package}, uninstall the index's, and run `pip-gpu install -e` on that folder. "
    "If the program is recent, install {package} from its repository (`pip-gpu install git+URL`). "
    "Otherwise upgrade the program, or install the release of {package} that it pins."
)
_A_NAMESAKE = (
    "Python has found something named {top}, which has no {name}. If that is a source folder, build it there, or start "
    "from another; a submodule of it may be empty (`git submodule update --init --recursive`). "
    "Otherwise it may be another project, or an older copy: uninstall it. Then install the program's "
    "own, from the repository or the submodule that its instructions name, or put that folder on PYTHONPATH."
)
_MIXED = (
    "{package} should have {name}, so its files are damaged or of two releases. Uninstall every package that holds "
    "{top}, such as its CPU and its GPU build; install one again; and restart Python. A file or a clone that is named "
    "{top} would do the same: rename that, or start Python from another folder."
)
_IF_IT_IS_SO = "If you have such a release, restart Python; if the error stays, install the newest in that range again."
_ALL_OF_THEM = "If more is missing, another Python has the program's requirements: activate that environment."


def cure_of_python_error(facts: Facts, planner: FixPlanner) -> Cure | None:
    """Explain a module or a name that was not found, or a call that does not fit."""
    hidden, flat = hiding_file(facts.flat, planner.matrix), without_harmless_errors(facts.text)
    if lack := last_lack(flat):
        code, fix = of_a_hidden_package(hidden) if hidden and lack.top == hidden else _of_a_lack(lack, facts, planner)
        return Cure(code, lack.evidence, fix, lack.top)
    if words := last_misuse(flat):
        is_hidden = hidden and words.startswith("'module' object")
        code, fix = of_a_hidden_package(hidden) if is_hidden else of_a_misuse(words, facts, planner.matrix)
        return Cure(code, words, fix, words)
    return None


def _of_a_lack(lack: Lack, facts: Facts, planner: FixPlanner) -> tuple[str, Fix]:
    flat, matrix = facts.flat, planner.matrix
    if lack.top in standard_modules() and not matrix.requirement_for(lack.module):
        return _of_a_standard_module(lack)
    if lack.is_module and lack.name and (fix := _of_a_separate_part(lack, matrix)):
        return "missing-package", fix
    if not lack.name:
        return "missing-package", _of_a_package(lack, flat, planner)
    if f"'{lack.top}' is not a package" in flat or imports_itself(lack, flat):
        return of_a_hidden_package(lack.top)
    if lack.top != "torch" and (found := _of_a_compiled_part(lack, facts, planner)):
        return found
    return of_the_folder(lack, flat, matrix) or _of_a_name(lack, facts, planner)


def _of_a_separate_part(lack: Lack, matrix: Matrix) -> Fix | None:
    """Name the package of a module that is installed apart from the one above it. None if it is not."""
    module, is_in_a_namespace = f"{lack.module}.{lack.name}", lack.module in origins().namespaces
    requirement = requirement_for(module, matrix) if is_in_a_namespace else origins().on_the_index.get(module)
    if requirement:
        return Fix(f"That part of {lack.top} is a package of its own.", [requirement])
    if not is_in_a_namespace:
        return None
    return Fix(f"{module} is a package of its own, most often named {canonicalize_name(module)}. Install that.")


def _of_a_standard_module(lack: Lack) -> tuple[str, Fix]:
    if lack.name:
        return "companion-mismatch", Fix(_ANOTHER_PYTHON, other_command="pip-gpu setup")
    return "broken-import", Fix(_NOT_IN_THIS_PYTHON.format(top=lack.top))


def _of_a_compiled_part(lack: Lack, facts: Facts, planner: FixPlanner) -> tuple[str, Fix] | None:
    if lack.is_module and is_compiled_part(lack.name) and not is_the_programs(lack, facts.flat):
        fix = planner.fix_for("extension-abi", identify(lack.top, planner.matrix), facts)
        code = "cpu-only-build" if lack.name.endswith("_cuda") else "broken-import"
        return code, fix.after("It was installed without its compiled part.")
    if "has no attribute" in lack.evidence and is_compiled_part(lack.evidence):
        lacks_a_kernel = "cuda" in lack.name
        return "cpu-only-build" if lacks_a_kernel else "broken-import", Fix(_WITHOUT_CUDA, is_a_guess=True)
    is_made_by_a_build = re.fullmatch(r"_[a-z]+", lack.name) and not well_known(lack.top, planner.matrix)
    if not is_installed(lack, facts.flat) and (is_compiled_part(lack.name) or is_made_by_a_build):
        return "missing-package", NOT_COMPILED
    return None


def _of_a_package(lack: Lack, flat: str, planner: FixPlanner) -> Fix:
    """Name the source of a module that is missing altogether."""
    matrix = planner.matrix
    if lack.top in origins().in_a_subfolder:
        return NOT_COMPILED
    if requirement := requirement_for(lack.module, matrix) or well_known(lack.top, matrix):
        others = [one for one in requirements_of_missing_modules(flat, matrix) if one != requirement]
        also = f" The log misses {', '.join(others)} too: add those that you need." if others else ""
        if matrix.owner(canonicalize_name(requirement)):
            also += " pip-gpu takes its build for this machine's CUDA, within the bounds of the installed packages."
        return Fix(f"The Python that runs the program lacks {requirement}.{also} {_ALL_OF_THEM}", [requirement])
    if address := repository_of(lack.top):
        advice = f"{lack.top} comes from its repository. If the program has a copy of that, install its folder instead."
        return Fix(advice, [address])
    if is_the_programs(lack, flat):
        return Fix(f"{lack.top} is one of the program's own modules. {where_it_is(lack.top)}")
    if address := repository_of(re.sub(r"^_|Backend$", "", lack.top)):
        advice = "That is the compiled part of a package. Install its publisher's wheel for your torch, or build it."
        return Fix(advice, [address])
    if is_compiled_part(lack.top) or lack.top.startswith("_") or lack.top.endswith("_backends"):
        return not_compiled(lack.evidence, flat)
    return Fix(_of_an_unknown_module(lack.top, planner), is_a_guess=True)


def _of_an_unknown_module(module: str, planner: FixPlanner) -> str:
    name, its_own = canonicalize_name(module), where_it_is(module)
    from_the_index = (
        "Install the program's requirements again, for the Python that runs it: `pip-gpu install -r requirements.txt`. "
        f"If they or its instructions name {name}, `pip-gpu install {name}` does it; otherwise the index's package of "
        "that name may be a stranger's."
    )
    if planner.catalogue:
        with suppress(PipGpuError):
            if planner.catalogue.index.files(name):
                return f"{module} is probably a requirement that is not installed. {from_the_index}"
            return (
                f"The index has no {name}, so that is the program's own module, or comes from a repository that its "
                f"instructions name. {its_own} If you have installed it, activate the environment that has it."
            )
    return f"{from_the_index} If {module} is the program's own: {its_own}"


def _of_a_name(lack: Lack, facts: Facts, planner: FixPlanner) -> tuple[str, Fix]:
    """Look in the index for the releases that have the name. A wheel with that very name in it is no stranger's."""
    matrix = planner.matrix
    known = well_known(lack.module, matrix) or well_known(lack.top, matrix)
    package = known or canonicalize_name(lack.top)
    code = "numpy-abi" if package == "numpy" else "companion-mismatch"
    caller = caller_of(lack.evidence, facts.flat, outside=lack.top)
    if caller in matrix.frameworks and matrix.frameworks[caller].follows == package:
        return code, Fix(f"This {caller} is not the release that goes with this {package}.", [package, caller])
    if is_raised_within(lack, facts.flat):
        return "broken-import", _reinstalling(package, lack, is_on_the_index=bool(known))

    if fix := _by_the_wheels(lack, package, caller, facts, planner):
        return "broken-import" if "--force-reinstall" in fix.flags else code, fix
    if address := repository_of(lack.top):
        advice = f"This {lack.top} has no {lack.name}, so the code was written for another revision, older or newer."
        older = "If the error stays, add `@TAG` for the tag or the commit of the program's date."
        return code, Fix(f"{advice} First take the latest: `pip-gpu install --force-reinstall {address}`. {older}")
    if lack.is_module and lack.name.startswith("_") and not known:
        return "missing-package", not_compiled(lack.evidence, facts.flat)
    if lack.is_module and not (known or facts.version_of(package) or is_installed(lack, facts.flat)):
        if lack.evidence in facts.flat:  # Python 2 has no quotes there, and names the whole path whatever is missing
            return "broken-import", Fix(_A_NAMESAKE.format(top=lack.top, name=lack.name), is_a_guess=True)
        return "missing-package", _of_a_package(lack, facts.flat, planner)
    finding = f"This release of {known or lack.top} has no {lack.name}."
    return code, upgrading(caller, known, facts, matrix).after(finding)


def _reinstalling(package: str, lack: Lack, is_on_the_index: bool) -> Fix:
    advice = _MIXED.format(package=package, name=lack.name, top=lack.top)
    return Fix(advice, [package], ["--force-reinstall"]) if is_on_the_index else Fix(advice)


def _by_the_wheels(lack: Lack, package: str, caller: str, facts: Facts, planner: FixPlanner) -> Fix | None:
    """Advise by the releases whose wheels have the name. None if the index does not tell."""
    if not planner.catalogue:
        return None
    try:
        bounds = releases_with(package, lack.module, lack.name, lack.is_module, planner.catalogue)
        has_wheels = any(file.tags for file in planner.catalogue.index.files(package))
    except PipGpuError:
        return None
    if bounds is not None:
        return _within(bounds, lack, package, caller, facts, planner)
    cannot_be_missed = lack.is_module or lack.evidence.startswith("cannot import")  # an attribute may be set later
    if has_wheels and cannot_be_missed and not caller and well_known(package, planner.matrix):
        return Fix(_IN_NO_RELEASE.format(package=package, name=lack.name))
    return None


def _within(
    bounds: SpecifierSet, lack: Lack, package: str, caller: str, facts: Facts, planner: FixPlanner
) -> Fix | None:
    """Move a package to the releases that have a name, or reinstall one that should have it. None if neither fits."""
    version = facts.version_of(package)
    is_within = version and bounds.contains(version, prereleases=True)
    if not (bounds or version or lack.is_module):
        advice = f"Every wheel of {package} on the index has {lack.name}, so yours is older than those, or is damaged."
        hidden = f"First rename any file or folder of your own that is named {lack.top}, since it hides the package."
        return Fix(f"{advice} {hidden} If yours is the newest, add `--force-reinstall`.", [package], ["-U"])
    if not bounds or (is_within and lack.is_module):
        return _reinstalling(package, lack, is_on_the_index=True)
    if not (version and is_within):
        bound = Requirement(f"{package}{bounds}")
        doubt = "" if version else f" {_IF_IT_IS_SO}"
        if caller and any(one.operator == "<" for one in bounds):
            doubt = f" A later {caller} may do without it, so try upgrading that first."
        elif all(one.operator == ">=" for one in bounds):
            doubt += " For an old program, pin a release of its own time rather than the newest."
        return planner.moving(bound, facts).after(f"{lack.module}.{lack.name} is in {bound}.{doubt}")
    if any(Version(bound.version) < version for bound in bounds if bound.operator == ">="):
        return Fix(f"{package} had {lack.name} before {version}.", [f"{package}<{version.public}"])
    return None
