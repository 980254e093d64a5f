"""The distributions in an environment, read from their metadata without importing them."""

from __future__ import annotations

import csv
import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from pip_gpu.environment.build_record import BuildRecord, read_build_record
from pip_gpu.environment.interpreter import Environment
from pip_gpu.inputs.lines import parse_requirements

if TYPE_CHECKING:  # slow to import, and a plan needs only the names and versions
    from importlib.metadata import PathDistribution
from pip_gpu.files import path_of_url, read_if_present

_METADATA_FOLDER = re.compile(r"([A-Za-z0-9][\w.]*)-([^-]+?)(-py[0-9.]+)?\.(dist|egg)-info")


@dataclass(frozen=True)
class Distribution:
    """One installed package."""

    name: str
    version: Version
    info: Path  # its .dist-info or .egg-info

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def root(self) -> Path:
        """The folder that it is installed in."""
        return self.info.parent

    @cached_property
    def _metadata(self) -> PathDistribution:
        from importlib.metadata import PathDistribution

        return PathDistribution(self.info)

    @cached_property
    def requires(self) -> list[Requirement]:
        """The requirements that it declares, with their markers."""
        with suppress(OSError, ValueError):  # damaged metadata must not stop the repair of an environment
            return parse_requirements(self._metadata.requires or ())
        return []

    @cached_property
    def record(self) -> dict[str, str]:
        """Its files, relative to `root`, with their hashes. They are as the metadata has them, so not to be trusted.

        importlib.metadata's own list leaves out the files that are gone, and those are the ones that matter here.
        """
        if text := read_if_present(self.info / "RECORD"):
            return read_record(text)
        listed = read_if_present(self.info / "installed-files.txt").splitlines()
        return {os.path.normpath(f"{self.info.name}/{line}"): "" for line in listed}

    @cached_property
    def origin(self) -> str | None:
        """The URL or folder that it was installed from, if it did not come from an index."""
        with suppress(ValueError, KeyError, TypeError):
            return str(json.loads(self._metadata.read_text("direct_url.json") or "")["url"])
        return None

    @property
    def editable_folder(self) -> Path | None:
        """The project that it was installed from, if it runs from there."""
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(self._metadata.read_text("direct_url.json") or "")
            return path_of_url(origin["url"]) if origin["dir_info"]["editable"] else None
        return None

    @cached_property
    def build_record(self) -> BuildRecord | None:
        """How pip-gpu compiled it, if it did."""
        return read_build_record(self.info)

    @cached_property
    def files(self) -> dict[str, Path]:
        """Where its files are, by their names in a wheel. An editable project has its libraries in its own folder."""
        inside = {name: self.root / name for name in self.record if not name.startswith(("..", "/"))}
        in_place = self.build_record.in_place if self.build_record else {}
        return {**inside, **{name: Path(path) for name, path in in_place.items()}}

    @property
    def size(self) -> int:
        """The bytes of its files."""
        return sum(path.stat().st_size for name in self.record if (path := self.root / name).is_file())

    def is_from(self, wheel_url: str) -> bool:
        """Whether it has the contents of a local wheel."""
        import zipfile

        try:
            with zipfile.ZipFile(path_of_url(wheel_url)) as wheel:
                listed = read_record(wheel.read(f"{self.info.name}/RECORD").decode("utf-8", "replace"))
        except (OSError, KeyError, zipfile.BadZipFile):
            return False
        return all(self.record.get(name, digest) == digest for name, digest in listed.items())

    def needed_files(self) -> list[str]:
        """Those in `root` that it cannot do without."""
        inside = (name for name in self.record if not name.startswith(".."))
        return [name for name in inside if not name.endswith((".pyc", "nvidia/__init__.py"))]

    def missing_files(self) -> list[str]:
        """Files that it installed and that are gone, as after a package that shared them was uninstalled."""
        root = str(self.root)
        return [name for name in self.needed_files() if not os.path.lexists(f"{root}/{name}")]


def read_record(text: str) -> dict[str, str]:
    """The files in the text of a RECORD, with their hashes."""
    rows = csv.reader(text.replace("\0", "").splitlines())
    return {row[0]: "".join(row[1:2]) for row in rows if row}


def distributions_in(folder: Path) -> list[Distribution]:
    """The packages in a folder, known by the names of their metadata folders. A damaged one may have a name twice."""
    if not folder.is_dir():
        return []
    found = []
    for entry in sorted(os.listdir(folder)):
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
