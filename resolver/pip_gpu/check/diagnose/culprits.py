"""Which package an error message is about."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.check.diagnose.guides import guides_by_module, leading_parts, words_of
from pip_gpu.check.diagnose.logs import Hit
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library

_WORD = re.compile(r"""[^\s"'`(),]+""")
_LIBRARY = re.compile(r"\.(?:so|pyd|dll)\b")
_SOURCE_FILE = re.compile(r"\.pyx?\b")
_LOAD_ERROR = re.compile(r"ImportError|OSError|FileNotFoundError|DLL load failed")
# Files that only pass a call on, and so are in the traceback whoever is at fault.
_PLUMBING = re.compile(r"importlib|ctypes|\btorch[\\/]+(?![\\/]|__init__|cuda)")
# What torch's extensions usually call their compiled part.
_EXTENSION_LIBRARY = re.compile(
    r"\b(?:_C|_ext|_ops|\w{1,40}_(?:cuda(?:_core|_\d+)?|kernels?|ops|ext|cpp))\b(?!\()"
    r"|_rasteriz|\bpointops\b|\b\w{1,40}_cuda_\w{1,20}'|\b(?:gpu|cpu|cython)_(?:nms|bbox)\b|[a-z]Ops'|[\\/]cuda[\\/]\w+\.cpython"
)
_IMPORT = re.compile(r"(?:from|import) (\w+)(?:[\w.]* import [\w, ]+)?")
_STATEMENT = 200  # characters before a message, which hold the statement that failed
_NVIDIA_WHEELS = "nvidia"  # the folder of the CUDA libraries, which belong to whatever loads them


class Culprit(NamedTuple):
    """The package at fault. data/guides.toml describes the roles."""

    name: str
    role: str
    installable: bool = False  # False where the name may be only a module's, or something else's on the main index
    is_certain: bool = False  # the message is one of its own


NOBODY = Culprit("", "")


def culprit_of(hit: Hit, matrix: Matrix) -> Culprit:
    """Return the first package that the message, or else its traceback, points to. It has no name if there is none."""
    suspects = (identify(module, matrix) for module in _suspects(hit, matrix) if module)
    if hit.signature.of_an_extension:
        suspects = (suspect for suspect in suspects if suspect.role != "framework")
    culprit = next(suspects, NOBODY)._replace(is_certain=bool(hit.signature.package))
    is_unlisted_extension = not culprit.role and (hit.signature.of_an_extension or is_compiled_part(hit.message))
    return culprit._replace(role="extension") if is_unlisted_extension else culprit


def extensions_in(text: str, matrix: Matrix) -> list[Culprit]:
    """List the packages with GPU code of their own that a text names. Triton belongs to torch's build."""
    modules = dict.fromkeys(_module_of(word, matrix) for word in words_of(text))
    named = dict.fromkeys(identify(module, matrix) for module in modules if module)
    return [one for one in named if one.role in ("extension", "standalone") and not is_library(one.name)]


def is_compiled_part(text: str) -> bool:
    """Tell whether some words name a module as torch's extensions name their compiled ones."""
    return bool(_EXTENSION_LIBRARY.search(text))


def identify(module: str, matrix: Matrix) -> Culprit:
    """Return the package of a module or of a distribution. One that nothing lists has no role."""
    guide = guides_by_module().get(module.lower().replace("-", "_").strip("_"))
    role, name = (guide.role, guide.name) if guide and guide.role else ("", canonicalize_name(module))
    owner = matrix.owner(name)
    if not owner:
        return Culprit(name if role else module, role)
    if owner.extension:
        return Culprit(name, role or "extension", installable=True)
    return Culprit(owner.name, "companion" if owner.follows == "torch" else "framework", installable=True)


def package_of_name(name: str, matrix: Matrix) -> str:
    """Return the extension that a function is named after: flash-attn, for flash_attn_func."""
    culprit = identify(_module_of(name.lower(), matrix), matrix)
    return culprit.name if culprit.installable and culprit.role == "extension" else ""


def _suspects(hit: Hit, matrix: Matrix) -> Iterator[str]:
    """Module names, the surest first. Some may be empty."""
    yield hit.signature.package
    words = _WORD.findall(hit.message)
    yield from (_installed_module(word) for word in words if _LIBRARY.search(word))
    named = [module for word in words for module in _known_modules(word, matrix)]
    yield from (module for module in named if identify(module, matrix).role != "framework")

    files = [word for word in _WORD.findall(hit.traceback) if _SOURCE_FILE.search(word)]
    innermost_first = [file for file in reversed(files) if not _PLUMBING.search(file)]
    if innermost_first and _LOAD_ERROR.search(hit.message):
        yield _installed_module(innermost_first[0])
    for file in innermost_first:
        yield from _known_modules(file, matrix)[:1]
    yield from named
    for module in _IMPORT.findall(hit.traceback[-_STATEMENT:])[-1:]:
        yield from _known_modules(module, matrix)


def _installed_module(path: str) -> str:
    """Return the top module of a file in site-packages: mmcv, for site-packages/mmcv/_ext.so."""
    match = re.search(r".*(?:site|dist)-packages[\\/]+(\w+)", path)
    return match[1] if match and match[1] != _NVIDIA_WHEELS else ""


def _known_modules(word: str, matrix: Matrix) -> list[str]:
    """Return the known modules that a word or a path names. The folders above site-packages say nothing."""
    names = re.findall(r"\w+", word.rpartition("-packages")[2].lower().replace("-", "_"))
    return list(filter(None, (_module_of(name, matrix) for name in names)))


def _module_of(name: str, matrix: Matrix) -> str:
    """Return the known module that a name starts with: torchcodec, for libtorchcodec_core7."""
    for module in leading_parts(name):
        guide = guides_by_module().get(module)
        if (guide and guide.role) or matrix.owner(module.replace("_", "-")):
            return module
    return ""
