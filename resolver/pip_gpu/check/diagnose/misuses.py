"""What to do about an argument, an attribute or a name that some code uses, and that is not there."""

from __future__ import annotations

import re

from pip_gpu.check.diagnose.culprits import is_compiled_part, package_of_name
from pip_gpu.check.diagnose.fix import Fix
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.origins import origins, package_of_class, repository_of, well_known
from pip_gpu.check.diagnose.python_errors import caller_of, traceback_before
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.reading_rules import standard_modules

NOT_COMPILED = Fix(
    "That compiled module was never built. Fetch any submodules (`git submodule update --init --recursive`), find the "
    "subfolder that has its setup.py, and run `pip-gpu install PATH` on it; or run the build script or the CMake step "
    "that the instructions name. If a wheel of the package is installed, start Python outside its source folder.",
    is_a_guess=True,
)
OUT_OF_STEP = (
    "The program's own files, or the program and a plug-in, are of different versions. Update the program "
    "(`git pull`) and its plug-ins together, and install their requirements again; if they are up to date, go back to "
    "the commit that worked."
)
_OF_THEIR_TIME = "In a cloned repository, `pip-gpu setup` installs the releases that its code was written for."
_ITS_OWN_COPY = "If the program has its own copy of that, uninstall the index's and install that folder."
_OF_A_MODEL = (
    "The model's own code was written for another transformers. Install the release that `transformers_version` in its "
    "config.json names, as in `pip-gpu install transformers==4.46.3`, or take a later revision of the model."
)
_PLUG_IN = re.compile(r"custom_nodes|[\\/]extensions[\\/]|ComfyUI")
_A_PACKAGES_FRAME = re.compile(r"-packages(?!\S*nn[\\/]+modules[\\/]+module)|transformers_modules")
_NAMES = re.compile(r"\w+(?=\(\))")  # of functions
_CLASS = re.compile(r"'(\w+)' object|(\w+)\.\w+\(\)")


def of_a_misuse(words: str, facts: Facts, matrix: Matrix) -> tuple[str, Fix]:
    """Return the cause and the fix of the error that has these words."""
    explain = _of_an_undefined_name if words.endswith("is not defined") else _of_a_call
    return explain(words, facts, matrix)


def not_compiled(words: str, flat: str) -> Fix:
    """Advise on a compiled module that is missing, in an installed package or else in the program's own folder."""
    caller, name = caller_of(words, flat), re.findall(r"\w+(?=')", words)[-1]
    if not caller or name not in traceback_before(words, flat):  # without its line, the frame may only relay the error
        return NOT_COMPILED
    return Fix(
        f"{caller} was installed without its compiled part. Uninstall it; put a C++ compiler and the nvcc of your "
        "framework's CUDA on PATH; and install it again, with `--no-cache-dir --no-build-isolation`.",
        is_a_guess=True,
    )


def upgrading(caller: str, provider: str, facts: Facts, matrix: Matrix) -> Fix:
    """Advise on two releases that do not fit, where nothing says which do. The newest of both are the likeliest."""
    if "transformers_modules" in facts.flat and not caller:
        return Fix(_OF_A_MODEL)
    if caller:
        known = well_known(caller, matrix)
        packages = list(dict.fromkeys(filter(None, (known, provider)))) if known else []
        others = provider or "the packages that it calls"
        advice = f"{caller} was written for another release of {others}. Upgrade them together, and restart Python."
        return Fix(f"{advice} If {caller} is up to date, step back to its date with `--as-of`.", packages, ["-U"])
    package = provider or "the package that defines it"
    upgrade = f"run `pip-gpu install -U {provider}`" if provider else "upgrade it"
    return Fix(
        f"The code was written for another release of {package}. {_ITS_OWN_COPY} If the program is recent, {upgrade}, "
        "and restart Python. If it is older, or the error stays, the package is too new: install the release that the "
        f"program pins. {_OF_THEIR_TIME}"
    )


def _of_an_undefined_name(words: str, facts: Facts, matrix: Matrix) -> tuple[str, Fix]:
    name = words.split("'")[1]
    is_used_as_a_module = f"{name}." in traceback_before(words, facts.flat)
    if name in matrix.proper_frameworks or (name in standard_modules() and is_used_as_a_module):
        return "not-install", Fix(f"The code uses {name} without importing it. Put `import {name}` before that line.")
    if name not in origins().in_a_subfolder and (package := package_of_name(name, matrix)):
        advice = f"That name is from {package}, whose import failed unnoticed: it is missing, or does not fit."
        return "missing-package", Fix(advice, [package], ["-U"])
    package = package_of_class(name)
    if package and (caller_of(words, facts.flat) or (package in facts.flat and "Cell In" not in facts.flat)):
        advice = f"That class is from {package}, whose import failed unnoticed: it is missing, or too old."
        return "companion-mismatch", Fix(advice, [package], ["-U"])
    if address := repository_of(name):
        return "missing-package", Fix("The import of that package failed unnoticed.", [address])
    if is_compiled_part(name) or name in origins().in_a_subfolder:
        return "missing-package", not_compiled(words, facts.flat)
    if meant := re.search(rf"{re.escape(words)}\. Did you mean: ('\w+')", facts.flat):
        code = "companion-mismatch" if caller_of(words, facts.flat) else "not-install"
        return code, Fix(f"The name is misspelled, or has changed. Write {meant[1]} in that line.")
    last_frame = re.findall(r"<ipython-input|Cell In|\.py\b", facts.flat.rpartition(words)[0])[-1:]
    if last_frame not in ([], [".py"]):
        return "not-install", Fix(f"The cell that defines {name} has not run. Run the notebook from its first cell.")
    return "missing-package", Fix(
        f"An import that defines {name} has probably failed inside a `try`. Run the imports at the top of that file by "
        "hand, and install what they lack. If nothing there defines it, it is a mistake in the code: update or edit it."
    )


def _of_a_call(words: str, facts: Facts, matrix: Matrix) -> tuple[str, Fix]:
    """Explain an argument or an attribute that is not there. In the program's own files, it may be its own mistake."""
    caller, traceback = caller_of(words, facts.flat), traceback_before(words, facts.flat)
    named = _CLASS.match(words)
    provider = package_of_class(named[1] or named[2]) if named else ""
    provider = provider or next(filter(None, map(package_of_class, _NAMES.findall(words))), "")
    if provider and not caller and (fix := _of_a_providers_interface(provider, words, facts.flat)):
        return "companion-mismatch", fix
    if not caller and _PLUG_IN.search(facts.flat):
        return "companion-mismatch", Fix(OUT_OF_STEP)
    if 'File "' in traceback and "object" in words and not provider and not _A_PACKAGES_FRAME.search(traceback):
        advice = "Only the program's own files are in the traceback, so this is probably its own mistake. Update it, or"
        return "not-install", Fix(f"{advice} mend that line. If the object is a package's, upgrade that package.")
    return "companion-mismatch", upgrading(caller, provider, facts, matrix)


def _of_a_providers_interface(provider: str, words: str, flat: str) -> Fix | None:
    """Advise on a call into a well-known package. None where the advice for a model's own code is better."""
    if "missing" in words:
        advice = f"A later {provider} has added those arguments."
        way_out = f"Upgrade the package that calls it, or take the {provider} that this package pins."
        return Fix(f"{advice} {way_out} {_OF_THEIR_TIME}")
    if "transformers_modules" in flat:
        return None
    if "object" in words:
        advice = f"A later {provider} has probably removed that attribute,"
        way_out = "so install the release that the program pins."
        return Fix(f"{advice} {way_out} {_OF_THEIR_TIME} If the program is recent, upgrade {provider}.")
    advice = f"The code was written for another release of {provider}: a later one, if the code is recent."
    way_out = f"If the error stays after the upgrade, install the earlier {provider} that the program pins."
    return Fix(f"{advice} {way_out} {_ITS_OWN_COPY} {_OF_THEIR_TIME}", [provider], ["-U"])
