"""The distributions in an environment, read from their metadata without importing them."""

from __future__ import annotations

import csv
import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pip_gpu.environment.interpreter import Environment
from pip_gpu.files import read_if_present

_METADATA_FOLDER = re.compile(r"([A-Za-z0-9][\w.]*)-([^-]+?)(-py[0-9.]+)?\.(dist|egg)-info")


@dataclass(frozen=True)
class Distribution:
    name: str
    version: Version
    info: Path  # its .dist-info or .egg-info

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def root(self) -> Path:
        return self.info.parent

    @cached_property
    def requires(self) -> list[Requirement]:
        headers = read_if_present(self.info / "METADATA").partition("\n\n")[0]
        lines = re.findall(r"(?im)^Requires-Dist:\s*(.+)$", headers) or self._egg_requirements()
        found = []
        for line in lines:
            try:
                found.append(Requirement(line))
            except InvalidRequirement:
                continue
        return found

    def _egg_requirements(self) -> list[str]:
        lines, markers = [], ""
        for line in read_if_present(self.info / "requires.txt").splitlines():
            if line.startswith("["):
                extra, _, marker = line.strip("[]").partition(":")
                markers = " and ".join(filter(None, (marker and f"({marker})", extra and f'extra == "{extra}"')))
            elif line.strip():
                lines.append(f"{line}; {markers}" if markers else line)
        return lines

    @cached_property
    def record(self) -> dict[str, str]:
        """Its files, relative to `root`, with their hashes. They are as the metadata has them, so not to be trusted."""
        if text := read_if_present(self.info / "RECORD").replace("\0", ""):
            return {row[0]: "".join(row[1:2]) for row in csv.reader(text.splitlines()) if row}
        listed = read_if_present(self.info / "installed-files.txt").splitlines()
        return {os.path.normpath(f"{self.info.name}/{line}"): "" for line in listed}

    @cached_property
    def origin(self) -> str | None:
        """The URL or folder that it was installed from, if it did not come from an index."""
        try:
            return str(json.loads(read_if_present(self.info / "direct_url.json"))["url"])
        except (ValueError, KeyError, TypeError):
            return None

    def is_from(self, wheel_url: str) -> bool:
        """Whether it has the contents of a local wheel."""
        import zipfile
        from urllib.request import url2pathname

        try:
            with zipfile.ZipFile(url2pathname(wheel_url.partition("#")[0].removeprefix("file://"))) as wheel:
                listed = wheel.read(f"{self.info.name}/RECORD").decode("utf-8", "replace").splitlines()
        except (OSError, KeyError, zipfile.BadZipFile):
            return False
        return all(self.record.get(row[0], row[1]) == row[1] for row in csv.reader(listed) if len(row) > 1)

    def missing_files(self) -> list[str]:
        """Files that it installed and that are gone, as after a twin was uninstalled."""
        root = str(self.root)
        expected = (name for name in self.record if not name.endswith((".pyc", "nvidia/__init__.py")))
        return [name for name in expected if not name.startswith("..") and not os.path.lexists(f"{root}/{name}")]


def distributions_in(folder: Path) -> list[Distribution]:
    found = []
    for entry in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if match := _METADATA_FOLDER.fullmatch(entry):
            try:
                version = Version(re.sub(r"_(?=cu|cpu|rocm)", "+", match[2]))
            except InvalidVersion:
                continue
            found.append(Distribution(canonicalize_name(match[1]), version, folder / entry))
    return found


def installed(environment: Environment) -> dict[str, Distribution]:
    """By name. Where two folders hold a name, the one that Python would import from."""
    return {dist.name: dist for folder in reversed(environment.site) for dist in distributions_in(folder)}
