"""Refresh the measured rows of the matrix from the package index.

Only releases that have no row yet are read, and the file is rewritten after each batch, so a run can be stopped and
started again. Everything above the marker line is left as it is.
"""

from __future__ import annotations

import argparse
import datetime
import json
import re
import sys
from collections import defaultdict
from collections.abc import Sequence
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
from pip_gpu.matrix.load import MARKER, SHIPPED, read_matrix
from pip_gpu.matrix.model import Matrix, Row

BATCH = 24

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
        "note": row.note,
        "evidence": row.evidence,
        "source": row.source,
    }
    return {key: value for key, value in fields.items() if value}


def stored_rows(text: str) -> dict[Release, Fields]:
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
    lines = ["[measured]"]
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


def update(path: Path, index: Index, projects: Sequence[str], check: bool) -> int:
    matrix = read_matrix(path)
    text = path.read_text(encoding="utf-8")
    curated = text.partition(MARKER)[0]
    listed = [name for f in matrix.frameworks.values() if f.measured for name in f.distributions]
    if unknown := set(projects) - set(listed):
        raise UsageError(f"The matrix does not measure {min(unknown)}.")
    names = projects or listed

    rows, offered = stored_rows(text), published(matrix, index, names)
    gone = sorted(release for release in rows if release.name in names and release not in offered)
    new = sorted(release for release in offered if release not in rows or rows[release]["evidence"] != "measured")
    for release in gone:
        print(f"gone: {release}")
        del rows[release]
    if check:
        drift = [release for release in new if release not in rows]
        print(*(f"new: {release}" for release in drift), f"{len(drift)} new, {len(gone)} gone", sep="\n")
        return 1 if drift or gone else 0

    def save() -> None:
        if rows != stored_rows(text):
            dated = re.sub(r"(?m)^updated = .*$", f"updated = {datetime.date.today()}", curated)
            write_atomically(path, dated + MARKER + render(rows))

    with ThreadPoolExecutor(6) as pool:
        for start in range(0, len(new), BATCH):
            batch = new[start : start + BATCH]
            try:
                for release, fields in zip(
                    batch, pool.map(lambda r: measured_fields(r, offered[r], matrix, index), batch)
                ):
                    rows[release] = fields
                    print(f"{fields['evidence']}: {release}", flush=True)
            finally:
                save()
    save()
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", help="distributions to refresh (default: all that the matrix measures)")
    parser.add_argument("--check", action="store_true", help="change nothing; exit 1 if the index has moved on")
    parser.add_argument("--matrix", type=Path, default=SHIPPED, help="the file to refresh")
    parser.add_argument("-i", "--index-url", help="the index to read (default: pip's own default)")
    args = parser.parse_args(argv)
    try:
        return update(args.matrix, Index(Sources(args.index_url, timeout=60)), args.projects, args.check)
    except PipGpuError as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_code


if __name__ == "__main__":
    sys.exit(main())
