"""Reading --machine files: saved `detect --json`, or pasted text."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

from pip_gpu.cuda import numbers
from pip_gpu.errors import UsageError
from pip_gpu.files import read_text
from pip_gpu.machines import names, spellings
from pip_gpu.machines.model import VENDORS, Description, Gpu, Host, SystemToolkit
from pip_gpu.machines.pasted import read_pasted
from pip_gpu.matrix.model import Matrix

_EXPECTED = "Give it the output of `pip-gpu detect --json`, nvidia-smi, collect_env or cupy.show_config()."


def read_machine_file(path: str, matrix: Matrix) -> list[Description]:
    text = read_text(path, "machine file")
    # Notes on stderr, a prompt or a Markdown fence may have been saved around the JSON.
    if start := re.search(r'(?m)^[ \t]*(\{)\s*"', text):
        found = [_with_cuda(one, matrix) for one in _from_json(text[start.start(1) :], path)]
    else:
        found = [_from_text(text, path, matrix)]
    labels = [path] if len(found) == 1 else [f"{path} ({number})" for number in range(1, len(found) + 1)]
    return [replace(one, host=replace(one.host, label=label)) for one, label in zip(found, labels)]


def _with_cuda(one: Description, matrix: Matrix) -> Description:
    host = one.host
    if host.cuda or not host.driver:
        return one
    cuda = matrix.cuda_of_driver(host.driver, host.wsl or one.platform == "windows-x86_64")
    return replace(one, host=replace(host, cuda=cuda, found_by=(*host.found_by, ("cuda", "driver table"))))


def _from_text(text: str, path: str, matrix: Matrix) -> Description:
    found = read_pasted(text)
    host = found.host
    if not (host.gpus or host.driver or host.cuda):
        raise UsageError(f"The machine file {path} names no GPU and no driver.", _EXPECTED)
    found_by = {fact: "text" for fact in ("gpus", "driver", "cuda") if getattr(host, fact)}
    # Jetson drivers have a numbering of their own.
    if host.driver and "nvgpu" not in text:
        own = matrix.cuda_of_driver(host.driver, host.wsl or found.platform == "windows-x86_64")
        if own and (not host.cuda or matrix.released_between(own, host.cuda)):
            note = (
                "the text shows a later CUDA than its driver has: a forward-compatibility library, which may not work"
            )
            host = replace(host, cuda=own, notes=(note,) if host.cuda else ())
            found_by["cuda"] = "driver table"
    return replace(found, host=replace(host, found_by=tuple(found_by.items())))


def _from_json(text: str, path: str) -> list[Description]:
    try:
        document, _ = json.JSONDecoder().raw_decode(text)
        if document.get("schema", 1) != 1:
            raise ValueError(f"it has schema {document['schema']!r}, and this pip-gpu reads schema 1")
        platform = spellings.platform(document["platform"]) if document.get("platform") else None
        python = spellings.python(document["python"], platform) if document.get("python") else None
        if python and isinstance(document.get("abi_flags"), str):
            python = python._replace(abi_flags=re.sub("[^dmtu]", "", document["abi_flags"]))
        glibc = spellings.glibc(document["glibc"]) if document.get("glibc") else None
        toolkit = document.get("toolkit") and SystemToolkit(spellings.cuda(document["toolkit"]["version"]))
        return [
            Description(_host(machine), platform, python, () if document.get("libc") == "other" else glibc, toolkit)
            for machine in document.get("machines") or [document]
        ]
    except KeyError as error:
        raise UsageError(f"The machine file {path} lacks the field {error}.", _EXPECTED) from None
    except UsageError as error:
        raise UsageError(f"In the machine file {path}: {error.message}", error.hint) from None
    except (ValueError, TypeError, AttributeError, RecursionError) as error:
        raise UsageError(f"The machine file {path} is not what `detect --json` writes: {error}.", _EXPECTED) from None


def _host(machine: dict[str, Any]) -> Host:
    if not isinstance(machine["gpus"], list):
        raise ValueError('"gpus" is not a list')
    gpus = []
    for gpu in machine["gpus"]:
        name, stated = gpu.get("name"), gpu.get("compute_capability")
        name = name and " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", name).split())
        capability = numbers(str(stated)) if stated else names.capability_of(name or "")
        if capability and len(capability) != 2:
            raise ValueError(f"{stated!r} is not a compute capability such as 8.6")
        vendor, gfx = gpu.get("vendor") or "nvidia", gpu.get("gfx") or ""
        if vendor not in VENDORS or not re.fullmatch("(gfx[0-9a-f]+)?", gfx):
            raise ValueError(f"it has a GPU of an unknown kind, {vendor!r} {gfx!r}")
        gpus.append(Gpu(name, capability if vendor == "nvidia" else None, vendor=vendor, gfx=gfx))
    assumed = bool(machine.get("driver_assumed"))
    return Host(
        tuple(gpus),
        spellings.driver(str(machine["driver"])) if machine.get("driver") and not assumed else None,
        spellings.cuda(machine["cuda"]) if machine.get("cuda") and not assumed else None,
        wsl=bool(machine.get("wsl")),
        forward_compatible=bool(machine.get("forward_compatible")),
        found_by=tuple((fact, "file") for fact in ("gpus", "driver", "cuda") if machine.get(fact)),
    )
