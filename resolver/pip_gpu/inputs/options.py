"""The options of every command. A flag beats a PIP_GPU_* variable, which beats [tool.pip-gpu] in pyproject.toml."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pip_gpu.errors import UsageError
from pip_gpu.files import read_text, read_toml


@dataclass(frozen=True, repr=False)  # no repr: index URLs may hold credentials
class Options:
    gpu: tuple[str, ...] = ()
    machine: tuple[str, ...] = ()
    driver: str = ""
    platform: str = ""
    python_version: str = ""
    glibc: str = ""
    probe_timeout: float = 10

    toolkit: str = ""
    backend: str = ""
    allow_cpu: bool = False
    torch_index: str = ""
    matrix: str = ""
    retarget: bool = False

    python: str = ""
    venv: str = ""
    installer: str = "auto"
    dry_run: bool = False
    no_verify: bool = False
    keep_failed: bool = False
    require_gpu: bool = False
    verify_timeout: float = 300

    lock: bool = False
    format: str = "requirements"
    output: str = ""
    check: bool = False
    log_only: bool = False
    base: str = ""
    step: bool = False

    requirement: tuple[str, ...] = ()
    constraint: tuple[str, ...] = ()
    editable: tuple[str, ...] = ()
    upgrade: bool = False
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    pre: bool = False
    cert: str = ""
    trusted_host: tuple[str, ...] = ()
    no_cache_dir: bool = False
    break_system_packages: bool = False
    quiet: bool = False
    verbose: bool = False


_DEFAULTS = {field.name: field.default for field in fields(Options)}
_PATHS = ("output", "machine", "matrix", "venv", "requirement", "constraint", "find_links", "cert")
# A stronger layer that sets one of the first options overrules all of the second in the weaker layers.
_OVERRULES = ((("gpu", "machine"), ("gpu", "machine")), (("python", "venv"), ("python", "venv")))
_BOOLEANS = {**dict.fromkeys(("1", "true", "yes", "on"), True), **dict.fromkeys(("0", "false", "no", "off"), False)}


def load_options(given: Mapping[str, Any]) -> Options:
    """Merge the three layers. In `given`, None means not given."""
    merged: dict[str, Any] = {}
    for layer in (_from_pyproject(), _from_variables(), _checked(given, lambda key: f"--{key.replace('_', '-')}")):
        for setters, overruled in _OVERRULES:
            if any(key in layer for key in setters):
                merged = {key: value for key, value in merged.items() if key not in overruled}
        merged.update(layer)
    options = Options(**merged)
    if options.installer not in ("auto", "pip", "uv"):
        raise UsageError(f"Unknown installer {options.installer!r}.", "Choose auto, pip or uv.")
    return options


def _from_variables() -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, default in _DEFAULTS.items():
        if text := os.environ.get(f"PIP_GPU_{key.upper()}", "").strip():
            # GPU names and paths hold spaces, so lists are split at commas; URLs, as in pip, at spaces too.
            separator = r"[,\s]" if key in ("extra_index_url", "trusted_host") or "://" in text else ","
            parts = [part.strip() for part in re.split(separator, text) if part.strip()]
            values[key] = parts if isinstance(default, tuple) else text
    return _checked(values, lambda key: f"PIP_GPU_{key.upper()}")


def _from_pyproject() -> dict[str, Any]:
    folder = Path.cwd()
    path = next((p for parent in (folder, *folder.parents) if os.path.isfile(p := parent / "pyproject.toml")), None)
    if path is None or not re.search(r"tool[\s\"'.]+pip-gpu|(?m:^\s*pip-gpu\s*[.=])", read_text(path, "project file")):
        return {}
    tool = read_toml(path, "project file").get("tool", {})
    table = tool.get("pip-gpu", {}) if isinstance(tool, dict) else None
    if not isinstance(table, dict):
        raise UsageError(f"[tool.pip-gpu] in {path} must be a table.")
    for key in ("python-version", "glibc"):
        if isinstance(table.get(key), float):  # TOML reads 3.10 as 3.1
            raise UsageError(f"{key} in {path} must be in quotes.")
    values = _checked(
        {key.replace("-", "_"): value for key, value in table.items()},
        lambda key: f"{key.replace('_', '-')} in [tool.pip-gpu] of {path}",
    )

    def beside_file(value: str) -> str:
        return value if "://" in value else str(path.parent / os.path.expanduser(value))

    for key in set(values) & set(_PATHS):
        value = values[key]
        values[key] = tuple(map(beside_file, value)) if isinstance(value, tuple) else beside_file(value)
    return values


def _checked(values: Mapping[str, Any], spell: Any) -> dict[str, Any]:
    checked = {}
    for key, value in values.items():
        if key not in _DEFAULTS:
            import difflib

            close = difflib.get_close_matches(key, _DEFAULTS, 1)
            raise UsageError(f"Unknown option {spell(key)}.", f"Did you mean {spell(close[0])}?" if close else "")
        if value is not None and value != "" and value != [] and value != ():
            checked[key] = _convert(value, _DEFAULTS[key], spell(key))
    return checked


def _convert(value: Any, default: Any, name: str) -> Any:
    if isinstance(default, bool):
        if str(value).lower() not in _BOOLEANS:
            raise UsageError(f"{name} must be true or false, not {value!r}.")
        return _BOOLEANS[str(value).lower()]
    if isinstance(default, tuple):
        return tuple(_convert(item, "", name) for item in (value if isinstance(value, (list, tuple)) else [value]))
    if isinstance(value, bool) or not isinstance(value, (str, int, float, os.PathLike)):
        raise UsageError(f"{name} must be a single text or number.")
    if isinstance(default, str):
        if re.search(r"[\x00-\x1f\x7f]", str(value)):
            raise UsageError(f"{name} has a line break or another control character: {str(value)!r}.")
        return str(value)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]+)?", str(value)) or not float(str(value)):
        raise UsageError(f"{name} must be a number of seconds above zero, not {value!r}.")
    return float(str(value))
