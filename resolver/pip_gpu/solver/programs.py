"""Running uv for any target, or a Python's own pip where that Python is too old for uv."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.building.tiny_wheels import write_wheel
from pip_gpu.environment.interpreter import Environment
from pip_gpu.errors import UsageError
from pip_gpu.index.listings import File
from pip_gpu.index.pip_config import is_default_index
from pip_gpu.index.sources import Sources
from pip_gpu.index.tools import (
    UV_OLDEST_PYTHON,
    Invocation,
    binary_options,
    isolation_options,
    pip_command,
    uv_build_constraints,
    uv_command,
    uv_prerelease_options,
    write_lines,
)
from pip_gpu.index.working import WorkingSources
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.machines.model import Target
from pip_gpu.model.cuda import dotted
from pip_gpu.solver.listed_wheels import ListedWheels, listed_wheels
from pip_gpu.solver.model import ResolvedPackage, SolverInput, Stub, Unsolved, can_compile_for, uses_uv

_UV_GLIBCS = (17, 28, *range(31, 41))
_WORTH_LISTING = 6  # packages


class Programs:
    """Runs them with the user's sources, in a scratch folder."""

    def __init__(self, sources: WorkingSources, environment: Environment, scratch: Path) -> None:
        """`environment` has the interpreter that builds source packages."""
        self._sources, self._environment, self._scratch = sources, environment, scratch
        self._stub_wheels: dict[Stub, Path] = {}
        self._stub_folders: dict[tuple[Stub, ...], list[Path]] = {}

    def resolve(self, solver_input: SolverInput) -> list[ResolvedPackage]:
        """Run the one that serves the target. Raises Unsolved."""
        resolve = self._with_uv if uses_uv(solver_input.target) else self._with_pip
        stubs = {(stub.name, stub.wheel_version): stub for stub in solver_input.stubs}
        packages = []
        sources = self._sources.now(next((line.name for line in solver_input.requirements), ""))
        for package in _each_once(resolve(solver_input, sources, self._new_folder())):
            stub = stubs.get((package.name, package.version)) if package.version else None
            packages.append(package._replace(version=stub.version, file=stub.file, stub=stub) if stub else package)
        return packages

    def list_wheels(
        self, solver_input: SolverInput, packages: Sequence[ResolvedPackage], sources: Sources
    ) -> ListedWheels:
        """Ask uv again, from its cache. That is worth a process only where it spares several pages."""
        index = self._sources.index
        unread = [one for one in packages if one.version and not one.stub and not index.has_read(one.name)]
        if len(unread) < _WORTH_LISTING or not uses_uv(solver_input.target) or sources.no_index or sources.cutoff:
            return {}
        if (
            solver_input.target.glibc and solver_input.target.glibc[1] not in _UV_GLIBCS
        ):  # uv would see fewer wheels than fit
            return {}
        options = ["--offline", "--no-deps", "--no-build", "--format=pylock.toml", "--quiet", "--no-header"]
        command = uv_command(sources, "pip", "compile", "-", *options, *self._target_options(solver_input.target))
        listed = listed_wheels(
            command.run("".join(f"{one.name}==={one.version}\n" for one in unread)).stdout, index.main
        )
        # uv lists a yanked wheel beside the others. The default index yanks only whole releases, but others may not.
        return (
            listed if is_default_index(index.main) else {key: files for key, files in listed.items() if len(files) == 1}
        )

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _written(self, stubs: tuple[Stub, ...]) -> list[Path]:
        """Put the stubs as wheels into a folder that holds no others. Each is written once, and then linked."""
        if stubs not in self._stub_folders:
            folder = self._new_folder()
            self._stub_folders[stubs] = [self._placed(stub, folder) for stub in stubs]
        return self._stub_folders[stubs]

    def _placed(self, stub: Stub, folder: Path) -> Path:
        if earlier := self._stub_wheels.get(stub):
            with suppress(OSError):  # the disk has no links
                os.link(earlier, folder / earlier.name)
                return folder / earlier.name
        self._stub_wheels[stub] = write_wheel(folder, stub.name, str(stub.wheel_version), stub.requires)
        return self._stub_wheels[stub]

    def _with_uv(self, solver_input: SolverInput, sources: Sources, folder: Path) -> list[ResolvedPackage]:
        output = write_lines(folder / "solved.txt", _preferences(solver_input))  # uv keeps what its output file has
        # uv offers the stubs' folder to build environments too, where an empty torch would do harm.
        no_stubs = [f"{stub.name}!={stub.wheel_version}" for stub in solver_input.stubs]
        # What needs torch to build must get the locked one. Failing here is how such a dependency is found.
        no_torch = ["torch<0"] if can_compile_for(solver_input.target) else []
        arguments: list[str | Path] = ["pip", "compile", "-", "-o", output, "--quiet", "--no-header", "--no-sources"]
        arguments += ["--annotation-style=line", "--no-strip-extras", *self._target_options(solver_input.target)]
        no_strangers = self._sources.exclusions()
        arguments += ["-c", write_lines(folder / "constraints.txt", [*solver_input.constraints, *no_strangers])]
        for_builds = write_lines(
            folder / "build.txt", [*solver_input.build_constraints, *no_stubs, *no_torch, *no_strangers]
        )
        arguments += [*uv_build_constraints(sources, for_builds), *isolation_options(sources)]
        if solver_input.overrides:
            arguments += ["--overrides", write_lines(folder / "overrides.txt", solver_input.overrides)]
        arguments += [*binary_options(sources, solver_input.only_binary), *uv_prerelease_options(sources)]
        if sources.no_index:
            arguments.append("--no-index")
        if sources.no_deps:
            arguments.append("--no-deps")
        folders = [wheel.parent for wheel in self._written(solver_input.stubs)[:1]]
        command = uv_command(sources, *arguments, folders=folders)
        with ThreadPoolExecutor(1) as meanwhile:  # a failure there comes again when the page is needed
            new = [name for name in solver_input.floating if name not in solver_input.preferences]
            meanwhile.submit(self._sources.index.read_pages, new)
            result = command.run("\n".join(map(str, solver_input.requirements)))
        if not result.ok:
            raise Unsolved(solver_input, result)
        return [_read_pin(line) for line in output.read_text(encoding="utf-8").splitlines() if line.strip()]

    def _target_options(self, target: Target) -> list[str | Path]:
        assert target.python
        environment = self._environment
        interpreter = environment.executable if environment.python.version >= UV_OLDEST_PYTHON else sys.executable
        if environment.serves(target) and target.glibc == (environment.glibc or None):
            return ["--python", interpreter]
        version, platform = dotted(target.python.version), _uv_platform(target)
        return ["--python", interpreter, "--python-version", version, "--python-platform", platform]

    def _with_pip(self, solver_input: SolverInput, sources: Sources, folder: Path) -> list[ResolvedPackage]:
        """Build the whole set of wheels, since such a pip cannot resolve without downloading."""
        self._check_pip_can_resolve(solver_input, sources)
        # Stubs are named by their paths, since pip would offer a folder of them to build environments too.
        stubs = {stub.name: path for stub, path in zip(solver_input.stubs, self._written(solver_input.stubs))}
        extras = {line.name: line.extras for line in solver_input.requirements}
        requirements = [RequirementLine(extras=extras.get(name, ()), url=path.as_uri()) for name, path in stubs.items()]
        requirements += [line for line in solver_input.requirements if line.name not in stubs]
        constraints = [line for line in solver_input.constraints if line.name not in stubs]
        arguments: list[str | Path] = ["wheel", "-w", folder / "wheels", "--prefer-binary", "--use-pep517"]
        arguments += ["-r", write_lines(folder / "requirements.txt", requirements)]
        arguments += ["-c", write_lines(folder / "constraints.txt", [*constraints, *self._sources.exclusions()])]
        arguments += [*binary_options(sources, solver_input.only_binary), *isolation_options(sources)]
        arguments += ["--no-deps"] if sources.no_deps else []
        command, env = pip_command(sources, self._environment.pip(), *arguments)
        result = Invocation(command, {**env, "PIP_NO_PYTHON_VERSION_WARNING": "1"}).run()
        if not result.ok:
            raise Unsolved(solver_input, result)
        return _wheels_in(folder / "wheels")

    def _check_pip_can_resolve(self, solver_input: SolverInput, sources: Sources) -> None:
        python = solver_input.target.python
        if sources.cutoff:
            raise UsageError(f"{sources.cutoff.setting} cannot be honoured by the pip of Python {python}.")
        if not self._environment.serves(solver_input.target) or not self._environment.site:
            raise UsageError(f"Resolving for Python {python} takes that Python's own pip.", "Name it with --python.")
        if any(line.editable for line in solver_input.requirements):
            message = f"An editable install into Python {python} could not be rolled back."
            raise UsageError(message, "Install it without -e.")


def _preferences(solver_input: SolverInput) -> list[str]:
    stubs = {(stub.name, stub.version): stub.wheel_version for stub in solver_input.stubs}
    return [f"{name}=={stubs.get((name, version), version)}" for name, version in solver_input.preferences.items()]


def _uv_platform(target: Target) -> str:
    system, _, machine = (target.platform or "").partition("-")
    if system != "linux":
        return "x86_64-pc-windows-msvc" if system == "windows" else "aarch64-apple-darwin"
    if not target.glibc:
        return f"{machine}-unknown-linux-musl"
    return f"{machine}-manylinux_2_{max((n for n in _UV_GLIBCS if n <= target.glibc[1]), default=17)}"


def _each_once(packages: Sequence[ResolvedPackage]) -> list[ResolvedPackage]:
    """Merge the lines of one package. uv gives it a second where a marker stands on one of its extras."""
    merged: dict[object, ResolvedPackage] = {}
    for package in packages:
        key = (package.name, package.version, package.direct)
        first = merged.get(key, package)
        extras, needed_by = {*first.extras, *package.extras}, dict.fromkeys((*first.needed_by, *package.needed_by))
        merged[key] = first._replace(extras=tuple(sorted(extras)), needed_by=tuple(needed_by))
    return list(merged.values())


def _read_pin(line: str) -> ResolvedPackage:
    """Parse a line of uv's output: `name[extras]==version  # via one, other`, or a URL or a folder."""
    requirement, _, via = (part.strip() for part in line.partition(" # via "))
    needed_by = tuple(name for name in via.split(", ") if re.fullmatch(r"\w[\w.-]*", name))  # and not `-c FILE`
    if pinned := re.fullmatch(r"([\w.-]+)(\[.*\])?==(\S+)", requirement):
        extras = tuple(re.findall(r"[\w.-]+", pinned[2] or ""))
        return ResolvedPackage(canonicalize_name(pinned[1]), Version(pinned[3]), extras=extras, needed_by=needed_by)
    named = re.match(r"([\w.-]+)(\[.*\])? @ ", requirement)
    return ResolvedPackage(canonicalize_name(named[1]) if named else "", direct=requirement, needed_by=needed_by)


def _wheels_in(folder: Path) -> list[ResolvedPackage]:
    files = [File.named(path.name, path.as_uri(), size=path.stat().st_size) for path in sorted(folder.glob("*.whl"))]
    return [ResolvedPackage(file.project, file.version, file=file) for file in files if file]
