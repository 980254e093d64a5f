"""What a project's build scripts say that they need. They are read, and never run."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.building.switched_off import without_switched_off
from pip_gpu.building.trees import MAX_FILES, files_in
from pip_gpu.files import read_if_present, read_toml
from pip_gpu.inputs.lines import parse_requirements

_MAX_SCRIPTS = 20
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_PACKAGES = ("*/__init__.py", "src/*/__init__.py", "python/*/__init__.py")
_ALWAYS_CUDA = re.compile(r"(?m)^(?i:project|enable_language) ?\([^)]*(?<![\w-])(CUDA|'cuda')(?![\w-])")
_CMAKE_CUDA = re.compile(r"(?i:enable_language) ?\( ?CUDA|cuda_add_library")
_CMAKE_TORCH = re.compile(r"(?i:find_package) ?\( ?Torch\b")
_CXX_STANDARD = re.compile(r"[-/]std[=:](?:c|gnu)\+\+(14|17|20|23)|CMAKE_CXX_STANDARD +(14|17|20|23)")
_CUDA_LIBRARY = re.compile(r"cublas|cufft|curand|cusolver|cusparse|nvrtc")
_VARIABLE = re.compile(r"""(?:["']|ENV\{|env = ")([A-Z][A-Z0-9_]{1,60})["'}]""")
_PARENT_FOLDER = re.compile(r"""\.\.[/\\]|["']\.\.["']|\.parent\.parent|\.parents\[|dirname\(\S*dirname\(""")


class Scripts(NamedTuple):
    """What the build of a project takes, as far as reading shows."""

    backend: str
    backend_path: list[str]
    requires: list[str]  # its declared build requirements
    imports: list[str]  # the top-level modules that its scripts import
    variables: list[str]  # the words in them that may be the names of environment variables
    packages: list[str]  # its own top-level packages
    uses_torch: bool
    compiles: bool  # C or C++
    uses_cuda: bool
    has_kernels: bool  # it has .cu files, so the result should have GPU code
    cuda_libraries: list[str]
    cxx_standard: int  # the newest that it asks for; 0 if it leaves that to torch
    reaches_outside: bool  # it may use files from outside its folder


class _Script(NamedTuple):
    text: str
    syntax: ast.Module


def read_scripts(project: Path) -> Scripts:
    """Raises UsageError for a pyproject.toml that is not valid."""
    system = table(read_pyproject(project), "build-system")
    backend, backend_path = str(system.get("build-backend", _LEGACY_BACKEND)), texts(system.get("backend-path"))
    requires = texts(system.get("requires", ["setuptools>=40.8", "wheel"]))
    scripts = list(_python_scripts(project, backend, backend_path))
    python = "\n".join(re.sub(r"(?m)^\s*#.*", "", script.text) for script in scripts)
    modules = {name.partition(".")[0] for script in scripts for name in _imports(ast.walk(script.syntax))}
    below = _cmake_lists_named_in(python, project) if "torch" in modules else []  # for others, CUDA there is an option
    native_scripts = [project / "CMakeLists.txt", project / "meson.build", *below]
    native = re.sub("#.*", "", "\n".join(map(read_if_present, native_scripts)))
    compiles = bool(re.search(r"Extension\b|cpp_extension|nvcc", python) or native.strip())
    uses_torch = bool(_CMAKE_TORCH.search(native)) or _imports_torch(scripts, requires, compiles)
    is_cuda_extension = any(_mentions(script.syntax, "CUDAExtension") for script in scripts)
    may_compile = "nvcc" in python or _ALWAYS_CUDA.search(native) or (uses_torch and _CMAKE_CUDA.search(native))
    has_kernels = bool(is_cuda_extension or may_compile) and _has_cuda_sources(project)
    if is_cuda_extension and not native.strip() and _compiles_only_on_request(scripts):
        compiles = is_cuda_extension = has_kernels = False
    everything = "\n".join([python, native, read_if_present(project / "pyproject.toml")])
    return Scripts(
        backend=backend,
        backend_path=backend_path,
        requires=requires,
        imports=sorted(modules),
        variables=sorted(set(_VARIABLE.findall(everything))),
        packages=sorted(path.parent.name for pattern in _PACKAGES for path in project.glob(pattern)),
        uses_torch=uses_torch,
        compiles=compiles,
        uses_cuda=is_cuda_extension or has_kernels,
        has_kernels=has_kernels,
        cuda_libraries=sorted({"cudart", *_CUDA_LIBRARY.findall(python + native)}),
        cxx_standard=max((int("".join(match)) for match in _CXX_STANDARD.findall(python)), default=0),
        reaches_outside=bool(_PARENT_FOLDER.search(everything)),
    )


def read_pyproject(project: Path) -> dict[str, Any]:
    """Empty for a project that has none."""
    path = project / "pyproject.toml"
    return read_toml(path, "project file") if path.is_file() else {}


def table(document: dict[str, Any], key: str) -> dict[str, Any]:
    """Return a table of a TOML document. What is wrong with one is left for the build to report."""
    value = document.get(key)
    return value if isinstance(value, dict) else {}


def texts(value: object) -> list[str]:
    """Return the strings in a list."""
    return [item for item in value if isinstance(item, str)] if isinstance(value, (list, tuple)) else []


def parse_script(path: Path) -> ast.Module:
    """Return an empty module for a file that is missing, or that this Python cannot parse."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(path.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _python_scripts(project: Path, backend: str, backend_path: list[str]) -> Iterator[_Script]:
    """setup.py, a backend that lies in the project, and the project's own modules that those always import."""
    in_tree = (path for folder in backend_path for path in _module_files(project / folder, backend.partition(":")[0]))
    paths = [project / "setup.py", *in_tree]
    for path in islice(paths, _MAX_SCRIPTS):  # which grows as it is read
        syntax = parse_script(path)
        yield _Script(read_if_present(path), syntax)
        for name in _imports(syntax.body):
            paths += [found for found in _module_files(project, name) if found not in paths]


def _cmake_lists_named_in(python: str, project: Path) -> list[Path]:
    """List those of the folders, such as csrc, that a script may run CMake on."""
    if "cmake" not in python:
        return []
    folders = set(re.findall(r"""(?<=["'/])[\w.-]+(?=["'/])""", python))
    return [path for path in sorted(project.glob("*/CMakeLists.txt")) if path.parent.name in folders]


def _module_files(folder: Path, module: str) -> list[Path]:
    path = folder.joinpath(*module.split("."))
    return [file for file in (Path(f"{path}.py"), path / "__init__.py") if file.is_file()]


def _imports(nodes: Iterator[ast.AST] | list[ast.stmt]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _imports_torch(scripts: list[_Script], requires: list[str], compiles: bool) -> bool:
    """Tell whether a build needs torch.

    A project that compiles nothing, and only looks whether torch is there, can be built without it.
    """
    if any(canonicalize_name(need.name) == "torch" for need in parse_requirements(requires)):
        return True
    statements = (ast.walk(script.syntax) if compiles else script.syntax.body for script in scripts)
    return any(name.partition(".")[0] == "torch" for nodes in statements for name in _imports(nodes))


def _compiles_only_on_request(scripts: list[_Script]) -> bool:
    """Tell whether every extension of a project waits for a variable that is not set."""
    remaining = [without_switched_off(script.syntax) for script in scripts]
    kinds = ("CUDAExtension", "CppExtension", "Extension")
    return not any(_mentions(syntax, kind) for syntax in remaining for kind in kinds)


def _mentions(syntax: ast.Module, name: str) -> bool:
    """Tell whether code uses a name, and does not merely import it."""
    return any(name in (getattr(node, "id", ""), getattr(node, "attr", "")) for node in ast.walk(syntax))


def _has_cuda_sources(project: Path) -> bool:
    return any(path.suffix == ".cu" for path in islice(files_in(project), MAX_FILES))
