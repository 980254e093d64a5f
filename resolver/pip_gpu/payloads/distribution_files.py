"""An installed distribution's files, and the module that a program would import from it."""

import json
import os
import re
import sys

MYPY = False
if MYPY:
    from typing import Dict, List

MODULE_FILE = re.compile(r"(\w+)(\.[\w-]+)?\.(py|so|pyd)$")
# Wheels often ship these by mistake, and importing some of them runs a program.
NO_MAIN_MODULE = re.compile(
    r"(tests?|testing|docs?|examples?|samples?|demos?|scripts?|tools|bin|build|benchmarks?|setup|conftest|main)$"
)


def plain(name):
    # type: (str) -> str
    """Reduce the name of a distribution or a module to its letters and digits."""
    return re.sub(r"[-_.]", "", name).lower()


def metadata_folder(name):
    # type: (str) -> str
    """Find a distribution's .dist-info or .egg-info; empty if it is not installed."""
    for site in filter(os.path.isdir, sys.path):
        for entry in os.listdir(site):
            stem, ending = os.path.splitext(entry)
            if ending in (".dist-info", ".egg-info") and plain(stem.partition("-")[0]) == plain(name):
                return os.path.join(site, entry)
    return ""


def _lines(*parts):
    # type: (str) -> List[str]
    try:
        with open(os.path.join(*parts), "rb") as file:
            return file.read().decode("utf-8", "replace").splitlines()
    except EnvironmentError:
        return []


def files_of(name):
    # type: (str) -> Dict[str, str]
    """Find the path of each of a distribution's files, by its name in the wheel."""
    info = metadata_folder(name)
    members = [line.rsplit(",", 2)[0].strip('"') for line in _lines(info, "RECORD")] if info else []
    return {member: os.path.join(os.path.dirname(info), member) for member in members}


def built_in_place(name):
    # type: (str) -> Dict[str, str]
    """Find the libraries that pip-gpu's build of an editable project has left in its folder."""
    try:
        return dict(json.loads("".join(_lines(metadata_folder(name), "pip_gpu_build.json")))["in_place"])
    except (ValueError, KeyError):
        return {}


def main_module(name):
    # type: (str) -> str
    """Name the module that is called like a distribution, or else its largest. Empty if it has none."""
    files = files_of(name)
    sizes = _module_sizes(list(files)) or _editable_modules(name, files)
    packages = (member[: -len("/__init__.py")].replace("/", ".") for member in files if member.endswith("/__init__.py"))
    public = [module for module in sorted(sizes) if not module.startswith("_")]
    namesakes = [module for module in public + sorted(packages) if plain(module) == plain(name) and module[0] != "_"]
    in_its_namespace = [module for module in public if plain(module.partition(".")[0]) == plain(name)]
    likely = in_its_namespace or [module for module in public if not NO_MAIN_MODULE.match(module.partition(".")[0])]
    return namesakes[0] if namesakes else max(likely or [""], key=lambda module: sizes.get(module, 0))


def _module_sizes(members):
    # type: (List[str]) -> Dict[str, int]
    """Count the files of each outermost module. In a namespace package, such as `google`, those lie further down."""
    packages = {member.rpartition("/")[0] for member in members if member.endswith("/__init__.py")}
    sizes = {}  # type: Dict[str, int]
    for member in members:
        parts = member.split("/")
        file_name = MODULE_FILE.match(parts.pop())
        if not file_name or not all(re.match(r"[A-Za-z_]\w*$", part) for part in parts):
            continue
        depths = [depth for depth in range(1, len(parts) + 1) if "/".join(parts[:depth]) in packages]
        if depths:
            module = ".".join(parts[: depths[0]])
        elif file_name.group(3) == "py" or not file_name.group(1).startswith("lib"):
            module = ".".join(parts + [file_name.group(1)])
        else:
            continue
        if not module.startswith(("__editable__", "_editable_")):
            sizes[module] = sizes.get(module, 0) + 1
    return sizes


def _editable_modules(name, files):
    # type: (str, Dict[str, str]) -> Dict[str, int]
    """Find the modules that a list of files does not show: those in top_level.txt, or in a folder on the path."""
    info = metadata_folder(name)
    modules = [line.strip() for line in _lines(info, "top_level.txt") if re.match(r"\w+\s*$", line)] if info else []
    folders = [line for member, path in files.items() if member.endswith(".pth") for line in _lines(path)]
    entries = [entry for folder in filter(os.path.isdir, folders) for entry in os.listdir(folder)]
    stems = (entry[:-3] if entry.endswith(".py") else entry for entry in entries)
    return dict.fromkeys(modules or [stem for stem in stems if plain(stem) == plain(name)], 1)
