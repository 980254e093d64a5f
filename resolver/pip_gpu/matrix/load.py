"""Reading the matrix, and a user's overlay of it."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pip_gpu.errors import UsageError
from pip_gpu.files import parse_toml, read_text, read_toml
from pip_gpu.matrix import fields as f
from pip_gpu.matrix.model import ANY, PLATFORMS, Drivers, Framework, LastDriver, Matrix, Notice, Row, Rule, Toolkit

FORMAT = 1
MARKER = "# ---- Written by scripts/update_matrix.py from here on. ----\n"

_PACKAGE = Path(__file__).parent.parent
# A wheel has data/ inside the package; a checkout has it at the root.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent / "data"
SHIPPED = DATA / "compat_matrix.toml"


def _pythons(value: str) -> tuple[str, ...] | SpecifierSet:
    if not value[:1].isdigit():
        return SpecifierSet(value)
    return tuple(map(f.matching(r"[23]\.[0-9]+t?", "3.12 or 3.13t"), value.split()))


def _template(value: Any) -> str:
    f.requirement(f.text(value).replace("{version}", "1").replace("{major}", "12"))
    return str(value)


_name = f.matching(r"[a-z0-9]+(-[a-z0-9]+)*", "cupy-cuda12x")
_driver = f.matching(r"[0-9]{3,4}(\.[0-9]+){0,2}", "535.54.03")
_platforms = f.words(f.one_of(*PLATFORMS))
_backends = f.words(f.matching(r"[a-z][a-z0-9.]*", "cu126"))
_table, _list = f.of_type(dict), f.of_type(list)
_PROVENANCE = {"evidence": f.one_of("measured", "documented", "assumed"), "source": f.text}

_TOP = {
    "format": f.of_type(int),
    "updated": f.of_type(datetime.date),
    "torch_index": f.text,
    "assumed_driver": _driver,
    **dict.fromkeys(("toolkits", "last_drivers", "notices"), _list),
    **dict.fromkeys(("sources", "library_names", "library_suffixes", "frameworks", "builds", "measured"), _table),
}
_TOOLKIT = {
    **_PROVENANCE,
    "version": f.pair,
    "driver": f.words(_driver),
    "floor": f.words(_driver),
    "ptx": f.pair,
    "targets": f.archs,
    "wheels": _platforms,
    "glibc": f.pair,
    "image": f.matching(r"[0-9.]+-\{flavour\}-[a-z0-9.]+", "12.6.3-{flavour}-ubuntu24.04"),
}
_LAST_DRIVER = {**_PROVENANCE, "below": f.pair, "branch": _driver, "generation": f.text}
_NOTICE = {**_PROVENANCE, "name": _name, "below": f.pair, "text": f.text}
_ROW = {
    **_PROVENANCE,
    "versions": f.words(Version),
    "releases": f.specifier,
    "platforms": _platforms,
    "backends": _backends,
    "cuda": f.pair,
    "sass": f.archs,
    "ptx": f.archs,
    "python": f.parsed(_pythons),
    "glibc": f.pair,
    "needs": f.requirement,
    "brings": f.words(_name),
    "gfx": f.words(f.matching("gfx[0-9a-f]+", "gfx90a")),
    "unofficial": f.text,
    "note": f.text,
}
_RULE = {
    **_PROVENANCE,
    **dict.fromkeys(("releases", "cuda", "python", "toolkits"), f.specifier),
    **dict.fromkeys(("below_capability", "for_capability", "min_capability", "max_capability"), f.pair),
    **dict.fromkeys(("refuse", "warning", "because"), f.text),
    **dict.fromkeys(("requires", "constraints", "build_constraints"), f.listed(_template)),
    "platforms": _platforms,
    "backends": _backends,
    "needs": f.requirement,
    "only_binary": f.words(_name),
    "from_index": f.words(_name),
    "min_driver": _driver,
    "vendor": f.one_of("nvidia", "amd", "intel", "apple"),
    "libraries": f.one_of("wheels", "system"),
    "compiles": f.one_of("ptx", "cubin"),
    "helper": f.one_of("cupy-loader", "chainer-shim"),
}
_FRAMEWORK = {
    "priority": f.of_type(int),
    "distributions": lambda value: {_name(name): f.specifier(spec) for name, spec in _table(value).items()},
    "follows": _name,
    "libraries": f.words(_name),
    **dict.fromkeys(("runs_on_cpu", "newest_cuda_first", "spans_majors", "thin", "front_end"), f.of_type(bool)),
    "replaces": f.words(_name),
    "advice": lambda value: {f.one_of(*PLATFORMS)(key): f.text(text) for key, text in _table(value).items()},
    "measured_on": _platforms,
    "measured": f.specifier,
    "flags_in": f.text,
    "code_in": f.words(str),
    "rules": _list,
}


def load_matrix(overlay: str | Path | None = None) -> Matrix:
    return _shipped() if overlay is None else read_matrix(overlay, _shipped())


@cache
def _shipped() -> Matrix:
    """Most of the file is measured rows, of which a command needs few. They stand one to a line, and the tests check
    them all, so here each is parsed only if it is asked for."""
    curated, _, measured = read_text(SHIPPED, "matrix file").partition(MARKER)

    def rows(names: Iterable[str], platform: str) -> list[tuple[str, Row]]:
        blocks = {name: measured.partition(f"\n{name} = [\n")[2].partition("\n]")[0] for name in names}
        lines = {
            name: "".join(line for line in block.splitlines() if platform in line) for name, block in blocks.items()
        }
        tables = parse_toml("\n".join(f"{name} = [{text}]" for name, text in lines.items()), SHIPPED, "matrix file")
        return [(name, _row(row, f"{SHIPPED}: measured.{name}")) for name, listed in tables.items() for row in listed]

    matrix = _matrix(parse_toml(curated, SHIPPED, "matrix file"), SHIPPED, None)
    return replace(
        matrix, frameworks={name: replace(one, measured_rows=rows) for name, one in matrix.frameworks.items()}
    )


def read_matrix(path: str | Path, base: Matrix | None = None) -> Matrix:
    """Read a matrix file on top of `base`."""
    return _matrix(read_toml(path, "matrix file"), path, base)


def _matrix(document: dict[str, Any], path: str | Path, base: Matrix | None) -> Matrix:
    if document.get("format", FORMAT) != FORMAT:
        raise UsageError(f"{path} has matrix format {document['format']!r}; this pip-gpu reads format {FORMAT}.")
    top = f.read_table(document, str(path), _TOP)
    base = base or Matrix(datetime.date.min, "", "", (), (), {}, {}, {})

    def names(key: str) -> dict[str, str]:
        fields = dict.fromkeys(top.get(key, ()), f.matching("[a-z0-9-]*", "nvidia-cublas or -cu12"))
        return {**getattr(base, key), **f.read_table(top.get(key, {}), f"{path}: {key}", fields)}

    toolkits = [_toolkit(row, where) for where, row in _rows(top.get("toolkits", []), f"{path}: toolkits")]
    last_drivers = [
        f.read_table(row, where, _LAST_DRIVER, _LAST_DRIVER)
        for where, row in _rows(top.get("last_drivers", []), f"{path}: last_drivers")
    ]
    notices = [
        f.read_table(row, where, _NOTICE, (*_PROVENANCE, "name", "text"))
        for where, row in _rows(top.get("notices", []), f"{path}: notices")
    ]
    matrix = Matrix(
        updated=top.get("updated", base.updated),
        torch_index=top.get("torch_index", base.torch_index),
        assumed_driver=top.get("assumed_driver", base.assumed_driver),
        toolkits=tuple(sorted({t.version: t for t in (*base.toolkits, *toolkits)}.values())),
        last_drivers=tuple(
            sorted((*base.last_drivers, *(LastDriver(r["below"], r["branch"], r["generation"]) for r in last_drivers)))
        ),
        library_names=names("library_names"),
        library_suffixes=names("library_suffixes"),
        frameworks=_frameworks(top, str(path), base.frameworks),
        notices=(*(Notice(r["name"], r.get("below", ()), r["text"]) for r in notices), *base.notices),
    )
    _check_references(matrix, str(path))
    return matrix


def _rows(rows: Any, where: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(rows, list):
        raise UsageError(f"{where} must be a list of rows.")
    return ((f"{where}, row {number}", row) for number, row in enumerate(rows, 1))


def _toolkit(table: Any, where: str) -> Toolkit:
    row = f.read_table(table, where, _TOOLKIT, (*_PROVENANCE, "version", "driver", "ptx", "targets"))
    driver, floor = row["driver"], row.get("floor", row["driver"])
    if len(driver) != 2 or len(floor) != 2 or not row["targets"]:
        raise UsageError(f"{where} needs some targets, and two versions (Linux, Windows) for a driver or a floor.")
    optional = row.get("wheels", ()), row.get("glibc", ()), row.get("image", "")
    return Toolkit(row["version"], Drivers(*driver), Drivers(*floor), row["ptx"], row["targets"], *optional)


def _row(table: Any, where: str) -> Row:
    row = Row(**f.read_table(table, where, _ROW, _PROVENANCE))
    if bool(row.versions) == bool(row.releases):
        raise UsageError(f"{where} needs either 'versions' or 'releases'.")
    if any(version.local for version in row.versions):
        raise UsageError(f"{where} has a label in 'versions'; it belongs in 'backends'.")
    return row


def _frameworks(top: Mapping[str, Any], path: str, base: Mapping[str, Framework]) -> dict[str, Framework]:
    frameworks = dict(base)
    for name, table in top.get("frameworks", {}).items():
        where = f"{path}: frameworks.{name}"
        values = f.read_table(table, where, _FRAMEWORK)
        old = frameworks.get(name) or Framework(name, distributions={} if "distributions" in values else {name: ANY})
        rules = _rows(values.get("rules", []), f"{where}.rules")
        values["rules"] = (*old.rules, *(Rule(**f.read_table(row, at, _RULE, _PROVENANCE)) for at, row in rules))
        values["distributions"] = {**old.distributions, **values.get("distributions", {})}
        frameworks[name] = replace(old, **values)
    owners = {name: framework.name for framework in frameworks.values() for name in framework.distributions}
    for section in ("measured", "builds"):
        for name, rows in top.get(section, {}).items():
            where = f"{path}: {section}.{name}"
            if name not in owners:
                raise UsageError(f"{where} is not among any framework's distributions.")
            owner = frameworks[owners[name]]
            frameworks[owner.name] = owner.with_rows(tuple((name, _row(row, at)) for at, row in _rows(rows, where)))
    return frameworks


def _check_references(matrix: Matrix, path: str) -> None:
    for framework in matrix.frameworks.values():
        needs = [row.needs for _, row in framework.rows] + [rule.needs for rule in framework.rules]
        unknown = {need.name for need in needs if need} | {framework.follows} - {""}
        unknown = (unknown - set(matrix.frameworks)) | (set(framework.libraries) - set(matrix.library_names))
        if unknown:
            raise UsageError(f"{path}: {framework.name} refers to {min(unknown)!r}, which the matrix does not have.")
