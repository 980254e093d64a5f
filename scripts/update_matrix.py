"""Refresh the measured rows of the matrix from the package index.

Each framework has a file in measured/, beside the matrix. Only releases that have no row yet are read, and what has
been read is saved if a run stops, so it can be started again. In the matrix itself, only the date changes.
"""

from __future__ import annotations

import argparse
import datetime
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tomli
from packaging.version import Version

from pip_gpu.binaries.measure import measure, on_platform
from pip_gpu.cuda import dotted
from pip_gpu.errors import PipGpuError, UsageError
from pip_gpu.files import write_atomically
from pip_gpu.index.listings import File, Index
from pip_gpu.index.sources import Sources
from pip_gpu.matrix.load import MEASURED, SHIPPED, read_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Row

PARALLEL = 6

Fields = dict[str, str]


class Release(NamedTuple):
    name: str
    version: Version
    platform: str

    def __str__(self) -> str:
        return f"{self.name} {self.version} {self.platform}"


def fields_of(row: Row) -> Fields:
    fields = {
        "python": " ".join(row.python) if isinstance(row.python, tuple) else str(row.python),
        "glibc": dotted(row.glibc),
        "cuda": dotted(row.cuda),
        "sass": " ".join(map(str, row.sass)),
        "ptx": " ".join(map(str, row.ptx)),
        "needs": str(row.needs or ""),
        "brings": " ".join(row.brings),
        "depends": " ".join(map(str, row.depends)),
        "note": row.note,
        "evidence": row.evidence,
        "source": row.source,
    }
    return {key: value for key, value in fields.items() if value}


def stored_rows(path: Path) -> dict[Release, Fields]:
    """The rows in a framework's file, one for each release and platform."""
    text = path.read_text(encoding="utf-8") if path.exists() else ""
    return {
        Release(name, Version(version), platform): {k: v for k, v in row.items() if k not in ("versions", "platforms")}
        for name, rows in tomli.loads(text).get("measured", {}).items()
        for row in rows
        for version in row["versions"].split()
        for platform in row["platforms"].split()
    }


def render(rows: dict[Release, Fields]) -> str:
    """One line for each group of releases that are alike."""
    groups: dict[str, dict[str, list[Version]]] = defaultdict(lambda: defaultdict(list))
    for release, fields in sorted(rows.items()):
        rest = ", ".join(f"{key} = {json.dumps(value)}" for key, value in fields.items())
        groups[release.name][f'platforms = "{release.platform}", {rest}'].append(release.version)
    lines = [
        "# Written by scripts/update_matrix.py. To correct a row, add one to [builds] in the matrix.",
        "[measured]",
    ]
    for name, alike in groups.items():
        body = [f'  {{ versions = "{" ".join(map(str, versions))}", {rest} }},' for rest, versions in alike.items()]
        lines += [f"{name} = [", *body, "]"]
    return "\n".join(lines) + "\n"


def published(matrix: Matrix, index: Index, names: Sequence[str]) -> dict[Release, list[File]]:
    found = {}
    for name in names:
        framework = matrix.owner(name)
        assert framework
        by_version: dict[Version, list[File]] = defaultdict(list)
        for file in index.files(name):
            if not (file.yanked or file.version.is_prerelease or file.version.local):
                by_version[file.version].append(file)
        if not by_version:
            raise UsageError(f"The index lists no release of {name}; its rows were left alone.")
        for version, files in by_version.items():
            for platform in framework.measured_on if version in framework.measured else ():
                if wheels := on_platform(files, platform):
                    found[Release(name, version, platform)] = wheels
    return found


def measured_fields(release: Release, files: list[File], matrix: Matrix, index: Index) -> Fields:
    framework = matrix.owner(release.name)
    assert framework
    try:
        row = measure(files, release.platform, framework, matrix, index.http)
    except UsageError as error:
        row = Row("assumed", "index", note=error.message)
    if row.cuda and not (row.sass or row.ptx):
        row = row._replace(note="has no compiled GPU code of its own")
    return fields_of(row)


def measure_all(releases: dict[Release, list[File]], matrix: Matrix, index: Index) -> Iterator[tuple[Release, Fields]]:
    """Read the releases side by side, and give each one's row in turn."""
    pool = ThreadPoolExecutor(PARALLEL)
    try:
        yield from zip(releases, pool.map(lambda one: measured_fields(one, releases[one], matrix, index), releases))
    finally:
        pool.shutdown(cancel_futures=True)


def save(rows: dict[Release, Fields], path: Path, matrix_path: Path) -> None:
    """Write a framework's rows if they have changed, and then date the matrix."""
    if rows == stored_rows(path):
        return
    path.parent.mkdir(exist_ok=True)
    write_atomically(path, render(rows))
    curated = matrix_path.read_text(encoding="utf-8")
    write_atomically(matrix_path, re.sub(r"(?m)^updated = .*$", f"updated = {datetime.date.today()}", curated))


def refresh(path: Path, names: Sequence[str], matrix_path: Path, index: Index, check: bool) -> int:
    """Bring the rows of some of one framework's distributions up to date. Returns how many had come or gone."""
    matrix = read_matrix(matrix_path)
    rows, offered = stored_rows(path), published(matrix, index, names)
    gone = sorted(release for release in rows if release.name in names and release not in offered)
    new = sorted(set(offered) - set(rows))
    for word, releases in (("gone", gone), ("new", new)):
        for release in releases:
            print(f"{word}: {release}")
    if check:
        return len(gone) + len(new)
    for release in gone:
        del rows[release]
    unread = sorted(release for release in offered if rows.get(release, {}).get("evidence") != "measured")
    try:
        for release, fields in measure_all({release: offered[release] for release in unread}, matrix, index):
            rows[release] = fields
            print(f"{fields['evidence']}: {release}", flush=True)
    finally:
        save(rows, path, matrix_path)
    return len(gone) + len(new)


def update(matrix_path: Path, index: Index, projects: Sequence[str], check: bool) -> int:
    """Refresh the named distributions, or all. Returns the exit code."""
    frameworks = [framework for framework in read_matrix(matrix_path).frameworks.values() if framework.measured]
    if unknown := set(projects).difference(*(framework.distributions for framework in frameworks)):
        raise UsageError(f"The matrix does not measure {min(unknown)}.")
    drift = 0
    for framework in frameworks:
        names = [name for name in framework.distributions if name in projects or not projects]
        if names:
            drift += refresh(matrix_path.parent / MEASURED / f"{framework.name}.toml", names, matrix_path, index, check)
    print(f"{drift} releases have come or gone")
    return 1 if check and drift else 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", help="distributions to refresh (default: all that the matrix measures)")
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 if the index has moved on")
    parser.add_argument("--matrix", type=Path, default=SHIPPED, help="the matrix whose rows to refresh")
    parser.add_argument("-i", "--index-url", help="the index to read (default: pip's own default)")
    args = parser.parse_args(argv)
    try:
        return update(args.matrix, Index(Sources(args.index_url, timeout=60)), args.projects, args.check)
    except PipGpuError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
