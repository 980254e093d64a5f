"""Telling what kind of file -r was given, by its name or else by its content."""

from __future__ import annotations

import os
import re

from pip_gpu.errors import UsageError
from pip_gpu.inputs.projects.document import Table
from pip_gpu.inputs.projects.model import ProjectFile, Wanted

_READABLE = (
    "-r takes a requirements file, pyproject.toml, a script with inline metadata, environment.yml, a Pipfile, "
    "pylock.toml, uv.lock, poetry.lock or pdm.lock."
)
_INSTALL_ITS_FOLDER = "Give the project's folder, as in `pip-gpu install .`"
# Files that people take for lists of requirements: a pattern for the name, one for the text, what it is, what to do.
_OTHER_KINDS = (
    (r"setup\.py", None, "a build script", _INSTALL_ITS_FOLDER),
    (r"setup\.cfg", None, "the configuration of setuptools", _INSTALL_ITS_FOLDER),
    (
        r"pipfile\.lock",
        r'\A\s*\{\s*"_meta"',
        "Pipenv's lock",
        "Give the Pipfile, or what `pipenv requirements` prints.",
    ),
    (r"pixi\.(toml|lock)", None, "a file of pixi's", "Give what `pixi workspace export conda-environment` prints."),
    (r".*conda-lock\.ya?ml", r"(?m)^@EXPLICIT$", "a lock of conda packages", "Give the environment.yml."),
    (r".*\.ya?ml", None, "YAML with no `dependencies`, which a conda environment has", _READABLE),
    (r".*\.ipynb", None, "a notebook", _READABLE),
    (r".*\.json", r'\A\s*(\{\s*"|\[\s*\{)', "a JSON file", _READABLE),
    (r"(docker|container)file(\..*)?", r"(?m)^FROM \w", "a Dockerfile", _READABLE),
    (r".*\.html?", r"(?i)\A\s*<(!doctype|html)", "a web page", "Give the address of the raw file."),
    (r".*\.(ini|cfg|conf)", None, "a configuration file", _READABLE),
    (r".*\.py", r"\A#!.*python", "a Python script with no `# /// script` block", "List its needs in such a block."),
    (None, r"(?m)^Package +Version\b.*\n-+ -+", "what `pip list` prints", "Give what `pip freeze` prints."),
    (None, r"(?m)^# Name +Version +Build", "what `conda list` prints", "Give what `conda env export` prints."),
)
_TOML_NAMES = re.compile(r".*\.toml|(uv|poetry|pdm)\.lock|pipfile")
_PROJECT_NAMES = re.compile(rf"{_TOML_NAMES.pattern}|.*\.ya?ml")
_TOML_HEADER = re.compile(r"""(?m)^[ \t]*\[\[?[\w."' -]+\]\]?[ \t]*(#.*)?$""")
_CONDA_EXPORT = re.compile(r"(?m)^[\w.-]+=[0-9][\w.+!]*=\w+")


def read_project(text: str, path: str, wanted: Wanted) -> ProjectFile | None:
    """Read a project file; None for what may be a requirements file."""
    name = os.path.basename(path).lower()
    if _PROJECT_NAMES.fullmatch(name) and not re.search(r"(?m)^\s*[^#\s-]", text):
        raise UsageError(f"{path} is empty, so it asks for nothing.", "Only a requirements file may be empty.")
    if "# /// script" in text:
        from pip_gpu.inputs.projects.pyproject import read_script

        if script := read_script(text, path):
            return script
    if re.search(r"(?m)^[ \t]*dependencies ?:", text) and not name.endswith((".toml", ".py")):
        from pip_gpu.inputs.projects.conda import read_environment

        return read_environment(text, path)
    if _TOML_NAMES.fullmatch(name) or _TOML_HEADER.search(text):
        refuse_other_kinds("", path)
        return _read_toml(Table.parse(text, path), name, wanted)
    if _CONDA_EXPORT.search(text) and not re.search(r"(?m)^[\w.-]+==", text):
        from pip_gpu.inputs.projects.conda import read_package_list

        return read_package_list(text, path)
    return None


def refuse_other_kinds(text: str, path: str) -> None:
    """Raise UsageError for a file that cannot be read as requirements, if its kind can be named."""
    name = os.path.basename(path).lower()
    for name_pattern, text_pattern, kind, hint in _OTHER_KINDS:
        if (name_pattern and re.fullmatch(name_pattern, name)) or (text_pattern and re.search(text_pattern, text)):
            raise UsageError(f"{path} is {kind}, not a list of requirements.", hint) from None


def _read_toml(table: Table, name: str, wanted: Wanted) -> ProjectFile:
    from pip_gpu.inputs.projects import pipfile, pyproject
    from pip_gpu.inputs.projects.locks import pdm, poetry, pylock, uv

    keys, metadata = table.data.keys(), table.value("metadata", dict)
    if "lock-version" in keys or name.startswith("pylock."):
        return pylock.read_pylock(table, wanted)
    if "lock_version" in metadata or name == "pdm.lock":
        return pdm.read_pdm_lock(table, wanted)
    if "content-hash" in metadata or name == "poetry.lock":
        return poetry.read_poetry_lock(table, wanted)
    if {"version", "requires-python"} <= keys or name == "uv.lock":
        return uv.UvLock(table, wanted).as_file()
    if keys & {"packages", "dev-packages"} or name == "pipfile":
        return pipfile.read_pipfile(table, wanted)
    if keys & {"project", "tool", "dependency-groups", "build-system"} or name == "pyproject.toml":
        return pyproject.read_pyproject(table, wanted)
    raise UsageError(f"{table.path} is TOML, and no project or lock that pip-gpu knows.", _READABLE)
