"""A conda environment: its pip section, and its well-known packages under the names of their wheels."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import yaml
from yaml import MappingNode, Node, SequenceNode

from pip_gpu.credentials import strip_credentials
from pip_gpu.errors import UsageError
from pip_gpu.files import read_data
from pip_gpu.inputs.lines import RequirementLine, parse_line
from pip_gpu.inputs.projects.model import ProjectFile

MAX_NODES = 50_000

_SPEC = re.compile(r"(?:\S+::)?(?P<name>[\w.-]+)\s*(?P<rest>.*)")
_VERSION_AND_BUILD = re.compile(
    r"(?P<version>(?:[<>=!~]*\s*[\w.*+!]+\s*[,|]\s*)*[<>=!~]*\s*[\w.*+!]+)[= ]*(?P<build>.*)"
)


class _Spec(NamedTuple):
    """One of conda's requirements, as in pytorch=1.11.0=py3.8_cuda11.3_cudnn8."""

    text: str
    origin: str
    name: str
    version: str
    build: str


def read_environment(text: str, path: str) -> ProjectFile:
    """Read an environment.yml."""
    try:
        document = yaml.compose(text, yaml.BaseLoader)  # nodes know their lines, and keep 3.10 as it is written
        size = _expanded_size(document, {})
    except yaml.MarkedYAMLError as error:  # its own message would quote the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        cause = re.sub(r"'[^']{3,}'(?<!>')", "...", " ".join(filter(None, (error.context, error.problem))))
        raise UsageError(f"The conda file {path} is not valid YAML at line {line}: {cause}.") from None
    except (yaml.YAMLError, RecursionError):
        raise UsageError(f"The conda file {path} has a control character, or is nested without end.") from None
    if size > MAX_NODES:
        raise UsageError(f"The conda file {path} has, with its aliases, more than the limit of {MAX_NODES} entries.")
    dependencies = _under("dependencies", document, path)
    if not dependencies:
        raise UsageError(f"{path} is YAML, and no conda environment: it has no `dependencies`.")
    items = _items(dependencies, path)
    pip_sections = list(filter(None, (_under("pip", item, path) for item in items)))
    pip_lines = [_text(item, path) for section in pip_sections for item in _items(section, path)]
    specs = [_text(item, path) for item in items if not _under("pip", item, path)]
    if not pip_lines and not specs:
        raise UsageError(f"The `dependencies` of {path} are empty, so it asks for nothing.")
    return _mapped([_spec(*one) for one in specs], path)._replace(pip_lines=pip_lines)


def read_package_list(text: str, path: str) -> ProjectFile:
    """Tell what `conda list --export` prints. pip's packages have the build `pypi_0` there."""
    numbered = enumerate((line.partition("#")[0].strip() for line in text.splitlines()), 1)
    specs = [_spec(line, f"{path}:{number}") for number, line in numbered if line]
    pip_lines = [(f"{spec.name}=={spec.version.lstrip('=')}", spec.origin) for spec in specs if spec.build == "pypi_0"]
    return _mapped([spec for spec in specs if spec.build != "pypi_0"], path)._replace(pip_lines=pip_lines)


def _expanded_size(node: Node | None, known: dict[int, int]) -> int:
    """Count a node and all below it, as often as aliases repeat them."""
    if not node or isinstance(node.value, str):
        return 1
    if id(node) not in known:
        children = chain.from_iterable(node.value) if isinstance(node, MappingNode) else node.value
        known[id(node)] = 1 + sum(_expanded_size(child, known) for child in children)
    return known[id(node)]


def _under(key: str, node: Node | None, path: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    found = [(name, value) for name, value in pairs if name.value == key]
    if len(found) > 1:
        raise UsageError(f"`{key}` stands twice at {_origin(found[1][0], path)}: join the two lists.")
    return found[0][1] if found else None


def _origin(node: Node, path: str) -> str:
    return f"{path}:{node.start_mark.line + 1}"


def _items(node: Node, path: str) -> list[Node]:
    if node.value and not isinstance(node, SequenceNode):
        raise UsageError(f"A list is expected at {_origin(node, path)}: start each of its lines with `- `.")
    return list(node.value)


def _text(node: Node, path: str) -> tuple[str, str]:
    if not isinstance(node.value, str):
        raise UsageError(f"A requirement is expected at {_origin(node, path)}.")
    return node.value.strip(), _origin(node, path)


def _spec(text: str, origin: str) -> _Spec:
    spec = _SPEC.fullmatch(text)
    if not spec:
        raise UsageError(f"{text!r} at {origin} is not a requirement of conda's.")
    in_brackets = re.search(r"""version=["']([^"']*)""", spec["rest"])
    rest = _VERSION_AND_BUILD.match(in_brackets[1] if in_brackets else spec["rest"].partition("[")[0])
    version, build = (rest["version"].replace(" ", ""), rest["build"]) if rest else ("", "")
    return _Spec(strip_credentials(text), origin, spec["name"].lower(), version, build)


def _mapped(specs: Sequence[_Spec], path: str) -> ProjectFile:
    names = read_data("conda.toml")
    wheels = {**{name: name for name in names["same"].split()}, **names["renamed"], **names["wheels"]}
    taken = {spec: _as_wheel(spec, wheels[spec.name]) for spec in specs if spec.name in wheels}
    python = next((str(_as_wheel(spec, "python").specifier) for spec in specs if spec.name == "python"), "")
    of_cuda = [spec for spec in specs if spec.name in names["cuda"]]
    notes = []
    if renamed := [f"{spec.text} as {line}" for spec, line in taken.items() if spec.name in names["wheels"]]:
        notes.append(f"From {path}, conda's GPU packages are taken as wheels: {', '.join(renamed)}.")
    if of_cuda:
        notes.append(f"The wheels bring the CUDA libraries, in place of {', '.join(spec.text for spec in of_cuda)}.")
    rest = (spec for spec in specs if spec not in taken and spec not in of_cuda)
    if others := [spec.text for spec in rest if spec.name not in ("python", "pip")]:
        notes.append(f"These conda packages of {path} are left out: {', '.join(others)}.")
    has_torch = any(line.name == "torch" for line in taken.values())
    backend = next(_backends([*taken, *of_cuda], names["versioned_as_cuda"]), "") if has_torch else ""
    return ProjectFile(lambda markers: taken.values(), notes=notes, likely_backend=backend, python=python)


def _as_wheel(spec: _Spec, name: str) -> RequirementLine:
    """Of alternatives, the last stands for all."""
    clauses = spec.version.rpartition("|")[2].split(",")
    specifier = ",".join(filter(None, map(_as_specifier, clauses)))
    if name == "opencv-python":  # its wheels have a fourth number
        specifier = re.sub(r"^==[0-9.]+$", r"\g<0>.*", specifier)
    return parse_line(name + specifier, spec.origin)


def _as_specifier(clause: str) -> str:
    """To conda, =1.11 is any 1.11 release."""
    version = clause.lstrip("<>=!~")
    operator, release = clause.removesuffix(version), version.rstrip(".*")
    if not release:
        return ""
    if operator not in ("", "=", "=="):
        return operator + (version if operator == "!=" else release)
    is_open = release != version or (operator != "==" and release.count(".") < 2)
    return f"=={release}.*" if is_open else f"=={release}"


def _backends(specs: Sequence[_Spec], versioned_as_cuda: Sequence[str]) -> Iterator[str]:
    for spec in specs:
        in_build = re.search(r"cuda([0-9]{1,2})\.?([0-9])(?![0-9])", spec.build)
        in_version = spec.name in versioned_as_cuda and re.match(r"=*([0-9]+)\.([0-9])", spec.version)
        if cuda := in_build or in_version:
            yield f"cu{cuda[1]}{cuda[2]}"
