"""From the arguments and the options to a request."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from packaging.utils import canonicalize_name

from pip_gpu.cuda import Numbers
from pip_gpu.errors import UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.inputs.request import Request, retarget
from pip_gpu.inputs.requirements_files import WrittenRequest, read_requirements
from pip_gpu.machines import spellings
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.model import Matrix


def read_request(words: Sequence[str], options: Options, fetch: Callable[[str], str] | None = None) -> WrittenRequest:
    """The arguments, and the files that -r and -c name. `fetch` gets the text at a URL."""
    written = read_requirements(words, options.editable, options.requirement, options.constraint, fetch)
    if malformed := [setting for setting in options.config_settings if "=" not in setting]:
        raise UsageError(f"--config-settings takes KEY=VALUE, not {malformed[0]!r}.")
    lines = (line if line.origin else replace(line, config_settings=options.config_settings) for line in written.lines)
    return replace(written, lines=tuple(lines))


def is_empty(written: WrittenRequest, options: Options) -> bool:
    """Whether nothing was asked for. An empty file is a request, as it is for pip."""
    return not (written.lines or options.requirement)


def request_for(
    written: WrittenRequest, options: Options, target: Target, matrix: Matrix, hashes_required_by: str = ""
) -> Request:
    """The requirements that hold on the target, after any --retarget. The last argument is as `Request` has it."""
    holding = written.for_target(markers(target))
    has_hashes = any(line.hashes for line in holding.lines)
    is_demanded = bool(hashes_required_by) or ("--require-hashes", "") in written.settings
    hashed = [line for line in (*holding.constraints, *holding.lines) if line.all_hashes]
    request = Request(
        lines=holding.lines,
        constraints=holding.constraints,
        upgrade=options.upgrade,
        backend=_backend(options.backend),
        toolkit=_toolkit(options.toolkit, target),
        toolkit_is_named=options.toolkit.lower() not in ("", "system"),
        allow_cpu=options.allow_cpu,
        accepted=frozenset(map(canonicalize_name, options.accept)),
        needs=frozenset(needed_features(options, matrix)),
        hashed=tuple(hashed) if has_hashes or is_demanded else (),
        require_hashes=is_demanded or (has_hashes and ("--no-require-hashes", "") not in written.settings),
        hashes_required_by=hashes_required_by,
    )
    return retarget(request, matrix) if options.retarget else request


def needed_features(options: Options, matrix: Matrix) -> tuple[str, ...]:
    """Those that --need names, each once."""
    names = tuple(dict.fromkeys(name.lower().replace("_", "-") for name in options.need))
    if unknown := [name for name in names if name not in matrix.features]:
        raise UsageError(f"Unknown feature {unknown[0]!r}.", f"Choose from {', '.join(matrix.features)}.")
    return names


def _backend(text: str) -> str:
    if text and not re.fullmatch(r"cpu|cuda|cu[0-9]{2,3}|rocm[0-9.]*|xpu|mps", text.lower()):
        raise UsageError(f"Unknown backend {text!r}.", "Write it as PyTorch does: cu126, rocm7.2, xpu or cpu.")
    return text.lower()


def _toolkit(text: str, target: Target) -> Numbers:
    if text.lower() != "system":
        return spellings.cuda(text) if text else ()
    if not target.toolkit:
        raise UsageError("No system CUDA toolkit was found.", "Set CUDA_PATH, or give its version: --toolkit 11.8.")
    return target.toolkit.version


def torch_index_root(options: Options, matrix: Matrix, no_index: bool) -> str | None:
    """The root of PyTorch's index, or None where it is not to be used."""
    given = options.torch_index
    if given.lower() == "none":
        return None
    if given and "://" not in given and not os.path.isdir(given):
        raise UsageError(f"--torch-index takes a URL, a folder or `none`, not {given!r}.")
    return None if no_index else (given or matrix.torch_index).rstrip("/")


def offline_torch_index(written: WrittenRequest, options: Options, matrix: Matrix) -> str | None:
    """The same, for a command that does not read pip's configuration."""
    return torch_index_root(options, matrix, options.no_index or ("--no-index", "") in written.settings)
