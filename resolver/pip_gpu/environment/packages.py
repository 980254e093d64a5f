"""Packages that are ready to install, each with the files that it will write."""

from __future__ import annotations

import re
import tempfile
import zipfile
from collections.abc import Sequence
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple, cast

from packaging.version import Version

from pip_gpu.environment.distributions import Distribution, distributions_in
from pip_gpu.errors import InstallerError
from pip_gpu.index.listings import File
from pip_gpu.index.tools import binary_options, failure, uv_command
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.job import Job
from pip_gpu.locking.solvers import TIME_LIMIT, write_lines
from pip_gpu.process import run

_SCHEMES = {"purelib": "lib", "platlib": "lib", "scripts": "scripts", "data": "data", "headers": "headers"}
_WRITTEN_AT_INSTALL = re.compile(r"^(bin|Scripts|\.\.)/|\.pyc$|\.dist-info/(?!METADATA$|entry_points\.txt$)")


class PreparedPackage(NamedTuple):
    name: str
    version: Version
    size: int  # unpacked
    paths: tuple[tuple[str, str], ...]  # an install place (lib, scripts, data or headers) and a path within it
    wheel: Path | None = None
    direct: RequirementLine | None = None  # in place of a wheel: the installer records where such a package came from


def from_wheel(path: Path) -> PreparedPackage:
    file = File.named(path.name, "")
    assert file
    paths = []
    try:
        with zipfile.ZipFile(path) as wheel:
            members = [member for member in wheel.infolist() if not member.is_dir()]
            for name in (member.filename for member in members):
                top, _, rest = name.partition("/")
                scheme, _, inner = rest.partition("/")
                if top.endswith(".data") and scheme in _SCHEMES:
                    paths.append((_SCHEMES[scheme], f"{file.project}/{inner}" if scheme == "headers" else inner))
                else:
                    paths.append(("lib", name))
                if top.endswith(".dist-info") and rest == "entry_points.txt":
                    paths += _scripts(zipfile.Path(wheel, f"{top}/"))
    except (zipfile.BadZipFile, OSError, ValueError, TypeError) as error:
        raise InstallerError(f"{path} is not a readable wheel: {error}.", "Nothing was changed.") from None
    if escaping := [name for _, name in paths if name.startswith("/") or ".." in re.split(r"[/\\]", name)]:
        raise InstallerError(f"{path.name} would write outside the environment: {escaping[0]}.", "Nothing was changed.")
    return PreparedPackage(
        file.project, file.version, sum(member.file_size for member in members), tuple(paths), wheel=path
    )


def _scripts(metadata_folder: zipfile.Path) -> list[tuple[str, str]]:
    """The launchers that an installer will write for a wheel's entry points."""
    entry_points = PathDistribution(cast(Path, metadata_folder)).entry_points
    names = [entry.name for entry in entry_points if entry.group in ("console_scripts", "gui_scripts")]
    return [("scripts", name + suffix) for name in names for suffix in ("", ".exe")]


def build_options(job: Job, constraints: Sequence[str], folder: Path) -> list[str | Path]:
    """What uv needs to build a source package for the environment."""
    options: list[str | Path] = ["--python", job.environment.executable, "--no-sources"]
    return [*options, "-b", write_lines(folder / "build.txt", constraints), *["--no-index"] * job.sources.no_index]


def from_source(archive: Path, job: Job, constraints: Sequence[str], scratch: Path) -> PreparedPackage:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    options = build_options(job, constraints, folder)
    command, env = uv_command(job.sources, "build", "--wheel", archive, "-o", folder / "out", *options)
    result = run(command, TIME_LIMIT, env)
    if not result.ok:
        raise failure(f"Building {archive.name}", result)
    return from_wheel(next((folder / "out").glob("*.whl")))


def build_direct(
    line: RequirementLine, job: Job, constraints: Sequence[str], scratch: Path
) -> tuple[PreparedPackage, Distribution]:
    """Install a URL or a folder into a scratch folder. That fetches and builds it, and shows its name and files."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    options = [*build_options(job, constraints, folder), *binary_options(job.sources)]
    options += [f"--config-settings={setting}" for setting in line.config_settings]
    options += ["--reinstall"] * line.url.startswith("file:")  # uv does not notice a change in a folder's code
    command, env = uv_command(
        job.sources, "pip", "install", "--no-deps", "--target", folder / "out", "-r", "-", *options
    )
    hashes = "".join(f" --hash={one}" for one in line.hashes)
    result = run(command, TIME_LIMIT, env, stdin=f"{line}{hashes}")
    if not result.ok:
        raise failure(f"Preparing {line.written}", result)
    dist = distributions_in(folder / "out")[0]
    size = sum(path.stat().st_size for name in dist.record if (path := dist.root / name).is_file())
    paths = [
        ("scripts", name.partition("/")[2]) if re.match("(bin|Scripts)/", name) else ("lib", name)
        for name in dist.record
    ]
    # A scratch folder mixes modules, data and headers, so each file is expected in every place that it may belong to.
    paths += [("data", name) for name in dist.record]
    paths += [("headers", name.partition("/")[2]) for name in dist.record if name.startswith("include/")]
    return PreparedPackage(dist.name, dist.version, size, tuple(paths), direct=line), dist


def same_content(one: Distribution, other: Distribution) -> bool:
    def content(dist: Distribution) -> dict[str, str]:
        return {name: digest for name, digest in dist.record.items() if not _WRITTEN_AT_INSTALL.search(name)}

    return one.origin == other.origin and content(one) == content(other) and not one.missing_files()
