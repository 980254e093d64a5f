"""Making an nvcc and the library wheels beside torch look like the one toolkit that build scripts expect."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pip_gpu.model.libraries import ONE_PER_ENVIRONMENT
from pip_gpu.rules.source import Compiler

# A toolkit has these headers itself, and those of another minor would not go with its nvcc.
_PARTS_OF_THE_COMPILER = ("cuda_runtime", "cuda_nvcc", "cuda_cccl")


def cuda_variables(compiler: Compiler, site: Path) -> dict[str, str]:
    """`site` has the build environment's packages, among which some links are made. Empty where there is no nvcc."""
    if not compiler.is_in_wheels and not compiler.home:
        return {}
    home = site / "nvidia" / f"cu{compiler.cuda[0]}" if compiler.is_in_wheels else Path(compiler.home)
    wheels = sorted(folder for folder in site.glob("nvidia/*") if folder.name not in _PARTS_OF_THE_COMPILER)
    for folder in wheels:
        _add_links_for_the_linker(folder)
    # torch's headers include those of its libraries, which a toolkit of only the compiler lacks.
    is_whole = (home / "include" / "cusparse.h").exists()
    includes = [folder / "include" for folder in wheels if not is_whole or folder.name in ONE_PER_ENVIRONMENT]
    of_the_toolkit = list(home.glob("targets/*/lib"))
    variables = {
        "CUDA_HOME": str(home),
        "CUDA_PATH": str(home),
        "CUDAToolkit_ROOT": os.environ.get("CUDAToolkit_ROOT", str(home)),  # noqa: SIM112 (CMake spells it so)
        "CUDACXX": os.environ.get("CUDACXX") or shutil.which("nvcc", path=str(home / "bin")),
        "PATH": _in_front("PATH", [home / "bin"]),
        "CPATH": _in_front("CPATH", [*home.glob("targets/*/include"), *includes]),
        "LIBRARY_PATH": _in_front("LIBRARY_PATH", [*of_the_toolkit, *(one / "lib" for one in wheels)]),
        # Here the linker looks for what a library needs in turn. The wheels lead, since torch must load its own.
        "LD_LIBRARY_PATH": _in_front("LD_LIBRARY_PATH", [*sorted(site.glob("nvidia/*/lib")), *of_the_toolkit]),
    }
    return {name: value for name, value in variables.items() if value}


def _add_links_for_the_linker(folder: Path) -> None:
    """Add the links that tools expect. The linker wants libcudart.so and nvcc wants lib64, which a wheel lacks."""
    links = {path.with_name(f"{path.name.partition('.so')[0]}.so"): path for path in folder.glob("lib/lib*.so.*")}
    for link, original in {**links, folder / "lib64": folder / "lib"}.items():
        with suppress(OSError):  # it is there already
            link.symlink_to(original.name)


def _in_front(variable: str, folders: Iterable[Path]) -> str:
    return os.pathsep.join(filter(None, [*map(str, filter(Path.is_dir, folders)), os.environ.get(variable)]))
