"""A wheel that has just been compiled: what is added to it, and whether it holds what the target needs."""

from __future__ import annotations

import json
import shutil
import zipfile
from collections.abc import Mapping
from itertools import islice
from pathlib import Path
from typing import Any, cast

from pip_gpu.binaries.archive import InstalledArchive
from pip_gpu.binaries.cache import Effort, read_wheel
from pip_gpu.binaries.scan import gpu_code_in
from pip_gpu.building.static_metadata import Declared, in_metadata_folder
from pip_gpu.building.trees import MAX_FILES, files_in
from pip_gpu.environment import build_record
from pip_gpu.environment.records import record_row, record_rows, record_text
from pip_gpu.errors import InstallerError
from pip_gpu.index.listings import File, Index
from pip_gpu.machines.model import Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.facts import BinaryFacts
from pip_gpu.rules.source import SourceBuild
from pip_gpu.rules.verdicts import judge

_LIBRARIES = (".so", ".pyd")


def write_with_records(
    built: Path, final: Path, record: build_record.BuildRecord, direct_url: Mapping[str, Any]
) -> None:
    """Copy a wheel, and add how it was built and where from. Installers unpack those as any other file.

    The copy is not compressed, which for a large wheel would take longer than installing it.
    """
    with zipfile.ZipFile(built) as old, zipfile.ZipFile(final, "w") as new:
        listing = next(name for name in old.namelist() if name.endswith(".dist-info/RECORD") and name.count("/") == 1)
        folder = listing.removesuffix("RECORD")
        added = {folder + build_record.FILE: record.to_bytes()}
        if direct_url:
            added[f"{folder}direct_url.json"] = json.dumps(direct_url).encode()
        for member in old.infolist():
            if member.filename not in (listing, *added) and not member.is_dir():
                _copy_member(old, member, new)
        rows = record_rows(old.read(listing).decode()) + [record_row(name, data) for name, data in added.items()]
        for name, data in {**added, listing: record_text(rows)}.items():
            new.writestr(_like(name, 0o100644 << 16), data)


def _copy_member(old: zipfile.ZipFile, member: zipfile.ZipInfo, new: zipfile.ZipFile) -> None:
    copy = _like(member.filename, member.external_attr)
    copy.file_size = member.file_size  # so that a very large one gets the format that it needs
    with old.open(member) as content, new.open(copy, "w") as place:
        shutil.copyfileobj(content, place)


def _like(name: str, attributes: int) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)
    info.external_attr = attributes
    return info


def declared_in(wheel: Path) -> Declared:
    """Return a wheel's metadata."""
    with zipfile.ZipFile(wheel) as archive:
        folder = next(entry for entry in zipfile.Path(archive).iterdir() if entry.name.endswith(".dist-info"))
        return in_metadata_folder(cast(Path, folder))


def libraries_in(project: Path) -> dict[Path, tuple[int, int]]:
    """Return the compiled files in a project's folder, each with what changes when it is written."""
    paths = (path for path in islice(files_in(project), MAX_FILES) if path.name.endswith(_LIBRARIES) and path.is_file())
    return {path: (path.stat().st_ino, path.stat().st_ctime_ns) for path in paths}


def name_in_a_wheel(library: Path) -> str:
    """Return the path of a project's library from its top-level package on."""
    top = library.parent
    while (top / "__init__.py").exists() and top != top.parent:
        top = top.parent
    return library.relative_to(top).as_posix()


def facts_of(wheel: Path, index: Index, in_place: Mapping[str, str], matrix: Matrix) -> BinaryFacts:
    """Read a wheel's facts, with the GPU code of the libraries that an editable build has left `in_place`."""
    file = File.named(wheel.name, wheel.as_uri())
    assert file
    found = read_wheel(file, index, None, Effort.SAMPLE).scan
    beside = gpu_code_in(InstalledArchive({name: Path(path) for name, path in in_place.items()}))
    facts = found.facts._replace(libraries=(*found.facts.libraries, *beside))
    return found._replace(facts=facts._replace(vendor="nvidia" if facts.libraries else "")).exact_facts(matrix)


def check_result(facts: BinaryFacts, build: SourceBuild, target: Target, matrix: Matrix, log: Path) -> None:
    """Raises InstallerError unless a wheel that should have GPU code has some for every GPU."""
    hint = f"The whole log is in {log}. The environment is as it was. To take it anyway, add --accept {build.name}."
    if not facts.libraries:
        message = f"{build.name} was compiled, and has no GPU code, although its sources have kernels."
        raise InstallerError(
            f"{message} Its build script may want a variable or a setting that switches them on.", hint
        )
    for verdict in judge(build.name, build.version, facts, target.without_assumed_drivers(), matrix):
        if verdict.verdict == "none":
            cause = "TORCH_CUDA_ARCH_LIST or its build script names other GPUs."
            raise InstallerError(
                f"{build.name} was compiled, and cannot run on {verdict.gpu}: {verdict.reason}. {cause}", hint
            )
