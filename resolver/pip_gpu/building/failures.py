"""A failed build, in a few lines: the first real error in its log, and what causes that."""

from __future__ import annotations

import re
import textwrap
from collections import deque
from pathlib import Path
from typing import NamedTuple

from pip_gpu import shell
from pip_gpu.errors import InstallerError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.rules.source import SourceBuild, how_to_get_nvcc

_MAX_QUOTED = 400  # characters of a line
_FROM_A_TOOL = re.compile(
    r"\S+[:(][0-9]+\S*: (fatal |catastrophic )?error\b|(nvcc|ptxas|nvlink)\b.*(fatal|error) *:|CMake Error"
    r"|: fatal error:|undefined reference to|cannot find -l|^Killed|Killed signal|: (command )?not found$"
)
_FROM_PYTHON = re.compile(r"^([\w.]*(Error|Exception)\b|error:)")


class _Cause(NamedTuple):
    pattern: str
    advice: str  # {name} is the package, {spec} how it was asked for, and {0} the pattern's group


_CAUSES = (
    _Cause(
        r"Killed|died due to signal 9|virtual memory exhausted|out of memory|bad_alloc",
        "The compiler ran out of memory. Set MAX_JOBS lower, or build where there is more.",
    ),
    _Cause(
        r"C\+\+20 or later",
        "{name} forces an older C++ standard than this torch accepts.\nRun: pip-gpu install {spec} {older_torch}",
    ),
    _Cause(
        r"unsupported (GNU|clang) version|too old version of GCC|is (greater|less) than the m..imum required version",
        "This nvcc or torch does not accept the host compiler. Name another in CC and CXX, or unset them.",
    ),
    _Cause(
        r"Unsupported gpu architecture '(\w+)'|Unknown CUDA arch \((.*?)\)",
        "This nvcc or torch cannot compile for {0}, which TORCH_CUDA_ARCH_LIST or the build script asks for.",
    ),
    _Cause(
        r"mismatches the version that was used to compile|CUDAMismatchException|/bin/nvcc(?:: not found|')"
        r"|CUDA_HOME (?:environment variable is not set|does not exist)|nvcc was not found",
        "{about_nvcc}",
    ),
    _Cause(r"Python\.h: No such file", "Python's headers are missing. Install its development package."),
    _Cause(
        r"(THC/\w+\.h): No such file",
        "{name} includes {0}, which torch dropped in 1.11. It needs porting, or such a torch.",
    ),
    _Cause(
        r"\b(nvml\.h|cuda_profiler_api\.h): No such file",
        "The compiler came without {0}. Add conda's cuda-nvml-dev and cuda-profiler-api to that toolkit, "
        "or the wheels nvidia-nvml-dev and nvidia-cuda-profiler-api to your sources.",
    ),
    _Cause(
        r"fatal error: (\S+): No such file",
        "The header {0} is missing. Fetch the project's submodules, or install the library that has it.",
    ),
    _Cause(
        r"cannot find -l(\S+?):?(?:\s|$)", "The library {0} is missing. Install it, and put its folder on LIBRARY_PATH."
    ),
    _Cause(
        r"No module named '([\w.]+)'",
        "Its build script imports {0} and does not declare it. Install that first, and add --no-build-isolation.",
    ),
    _Cause(r"No space left on device", "The disk is full. PIP_GPU_CACHE_DIR and TMPDIR move the build."),
    _Cause(
        r"(?:at|c10|torch)::.*(?:has no member|no matching|not declared|no suitable)"
        r"|(?:has no member|no matching|cannot convert|no suitable).*(?:at|c10|torch)::",
        "{name} is probably written for another release of torch. Name one beside it, as in 'torch<2.6'.",
    ),
)


def build_error(name: str, line: RequirementLine, planned: SourceBuild | None, log: Path) -> InstallerError:
    """Make the error for a build whose backend failed. `planned` is there if it was compiled for the GPU."""
    first = first_error(log)
    message = f"Building {planned or name} failed.\n{first}\nThe whole log is in {log}. The environment is as it was."
    return InstallerError(message, _advice(first, name, line, planned), log=str(log))


def first_error(log: Path) -> str:
    """Find a compiler's first error, from which the later ones follow; or else Python's last exception."""
    last: deque[str] = deque(maxlen=3)
    raised = ""
    with open(log, encoding="utf-8", errors="replace") as file:
        lines = filter(None, (re.sub(r"\x1b\[[0-9;]*[a-zA-Z]", "", line).strip() for line in file))
        for line in lines:
            if _FROM_A_TOOL.search(line[:2000]):
                return _quoted([line, next(lines, "")] if line.endswith(":") else [line])
            raised = line if _FROM_PYTHON.match(line) else raised
            last.append(line)
    return _quoted([raised] if raised else list(last))


def _quoted(lines: list[str]) -> str:
    return "\n".join(f"  {textwrap.shorten(line, _MAX_QUOTED, placeholder=' ...')}" for line in lines)


def _advice(error: str, name: str, line: RequirementLine, planned: SourceBuild | None) -> str:
    spec = shell.join([*(["-e"] if line.editable else []), line.written or name])
    about_nvcc = _about_nvcc(planned) if planned else f"{name} needs CUDA, and this build has none."
    texts = {"older_torch": shell.join(["torch<2.14"]), "about_nvcc": about_nvcc}
    for pattern, advice in _CAUSES:
        if match := re.search(pattern, error):
            return advice.format(*filter(None, match.groups()), name=name, spec=spec, **texts)
    return ""


def _about_nvcc(build: SourceBuild) -> str:
    """Advise on a script that found no nvcc, or one of the wrong CUDA."""
    if not build.cuda:
        return f"{build.name} needs CUDA, and this build has none."
    needs = f"Building {build.name} takes the nvcc of CUDA {build.cuda[0]}"
    compiler = build.compiler
    if compiler and compiler.is_lacking and compiler.home:
        return f"{needs}, and CUDA_HOME names {compiler.home}. To let pip-gpu choose, run: {shell.unset('CUDA_HOME')}"
    return f"{needs}, and its script did not find one. {how_to_get_nvcc(build.cuda, with_libraries=True)}"
