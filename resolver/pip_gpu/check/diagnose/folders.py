"""Imports that fail since Python has looked in the wrong folder: a checkout, a leftover, or the program's own."""

from __future__ import annotations

import re

from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.misuses import OUT_OF_STEP
from pip_gpu.check.diagnose.origins import origins, well_known
from pip_gpu.check.diagnose.python_errors import Lack, is_installed
from pip_gpu.matrix.model import Matrix

_FRAME_FILE = re.compile(r'''File "([^"]{1,300})\.py"''')
_A_BARE_FOLDER = (
    "Python has found only a bare folder named {top}. If it is a clone, install that, and start from another folder. "
    "Otherwise an upgrade has left it: uninstall every package that has files in it, delete it, and install again."
)
_IN_ITS_SOURCES = (
    "{top} runs from its source folder, where it is not built. If a release of it is installed, start Python from "
    "another folder, and take this one off PYTHONPATH. Otherwise install it from there, with `pip-gpu install -e .`."
)
_ANOTHER_REVISION = (
    "The copy of {top} that Python has found has no {name}, so it is of another revision or branch than the program "
    "needs. Check out the one that its instructions name (`git submodule update --init`), and update the program."
)


def of_the_folder(lack: Lack, flat: str, matrix: Matrix) -> tuple[str, Fix] | None:
    """Explain a lack by the folder that its package is in. None if that is a usual install."""
    if _is_a_bare_folder(lack, flat, matrix):
        return "broken-import", Fix(_A_BARE_FOLDER.format(top=lack.top))
    is_a_checkout = _runs_from_a_checkout(lack, flat)
    is_its_own_import = lack.is_module or "partially initialized" in lack.evidence
    if (is_a_checkout and is_its_own_import) or (lack.is_module and lack.name in ("version", "_version")):
        return "broken-import", Fix(_IN_ITS_SOURCES.format(top=lack.top))
    if well_known(lack.top, matrix):
        return None
    if is_a_checkout:
        return "companion-mismatch", Fix(_ANOTHER_REVISION.format(top=lack.top, name=lack.name))
    if not is_the_programs(lack, flat):
        return None
    if lack.is_module:
        return "missing-package", Fix(where_it_is(lack.top))
    return "companion-mismatch", Fix(OUT_OF_STEP)


def of_a_hidden_package(name: str) -> tuple[str, Fix]:
    """Advise on a package that a file of its name hides."""
    return "broken-import", Fix(
        f"A file named {name}.py hides the package. If it is your own script, rename it; if it is the package's, start "
        "the program by its command or with `python -m`."
    )


def where_it_is(top: str) -> str:
    """Say how to let Python find one of the program's own modules."""
    return (
        f"Start from the repository's top folder, with the folder that holds {top} first on PYTHONPATH; in a notebook, "
        "use `%cd`, and for an embedded Python, its ._pth file. If the module is not there, fetch the rest of the "
        "repository (`git submodule update --init --recursive`). If it has a setup.py above it, run "
        "`pip-gpu install -e` on that."
    )


def imports_itself(lack: Lack, flat: str) -> bool:
    """Tell whether a script has imported itself in place of a package of its name."""
    is_half_imported = f"from partially initialized module '{lack.top}'" in flat and lack.name[0].isupper()
    return is_half_imported and not re.search(rf"{lack.top}[\\/]+__init__", flat)


def _runs_from_a_checkout(lack: Lack, flat: str) -> bool:
    """Tell whether the log shows a package in a folder of sources, and not among the installed ones."""
    return bool(re.search(rf"(?<![\w.-]){lack.top}[\\/][\w\\/]*__init__\.py", flat)) and not is_installed(lack, flat)


def _is_a_bare_folder(lack: Lack, flat: str, matrix: Matrix) -> bool:
    """Tell whether Python has taken a folder with no code of its own for the package."""
    lacks_its_version = (lack.module, lack.name) == (lack.top, "__version__") and matrix.owner(lack.top)
    is_empty = f"{lack.evidence}' (unknown location)" in flat or bool(lacks_its_version)
    return is_empty and lack.top not in origins().of_the_program


def is_the_programs(lack: Lack, flat: str) -> bool:
    """Tell whether a module is one of the program's own, by its name or by a path that the log shows."""
    has_its_file = re.search(rf"[\\/]{lack.top}(?:[\\/][\w\\/]*)?\.py\b", flat)
    return not is_installed(lack, flat) and (lack.top in origins().of_the_program or bool(has_its_file))


def hiding_file(flat: str, matrix: Matrix) -> str:
    """Name a framework that a script of the same name hides, as a frame of the traceback shows."""
    scripts = (file for file in _FRAME_FILE.findall(flat) if "-packages" not in file)
    names = (re.split(r"[\\/]", file)[-1] for file in scripts)
    return next((name for name in names if name in matrix.proper_frameworks), "")
