"""The part of a Dockerfile that installs what no wheel brings: a C compiler for Triton, or FFmpeg."""

from __future__ import annotations

import re

from pip_gpu.locking.model import Lock
from pip_gpu.matrix.model import Matrix
from pip_gpu.outputs.header import comment

_COMPILER = ("gcc", "libc6-dev")
_HAS_APT = re.compile(r"python:|ubuntu|debian|bookworm|bullseye|trixie|pytorch/pytorch|l4t-")


def apt_lines(packages: list[str]) -> list[str]:
    """The step that installs some of Debian's packages."""
    install = f"apt-get install -y --no-install-recommends {' '.join(packages)}"
    return ["# hadolint ignore=DL3008", f"RUN apt-get update \\\n && {install} \\\n && rm -rf /var/lib/apt/lists/*"]


def system_block(lock: Lock, matrix: Matrix, base: str, step: bool) -> list[str]:
    """Where the image may have no apt, or a compiler is only likely to be wanted, a comment says what to add."""
    plan = lock.plan
    names = {*lock.versions, *(pin.name for pin in plan.pins), *(line.name for line in plan.others)}
    has_own_headers = not base or "python:" in base or "pytorch/pytorch" in base
    compiler = [*_COMPILER, *([] if has_own_headers and not step else ["python3-dev"])]
    needs_compiler = "compile" in plan.needs or bool(names & matrix.needs_compiler)
    frameworks = (choice.candidate.framework for choice in plan.choices)
    libraries = [library for one in frameworks if one for library in one.system_libraries]
    packages = [*(compiler if needs_compiler else ()), *filter(None, map(matrix.system_package, libraries))]
    lines = []
    if "torch" in names and not needs_compiler and not plan.cpu:
        how = f"Write this file with --need compile, or install {' '.join(compiler)}."
        lines += comment(f"torch.compile and Triton need a C compiler, which is not installed here. {how}")
    if packages and (_HAS_APT.search(base) or not (base or step)):
        return lines + apt_lines(list(dict.fromkeys(packages)))
    if packages:
        lines += comment(f"The image must have these, by their names in Debian: {' '.join(dict.fromkeys(packages))}.")
    return lines
