"""One package to compile, with all that goes into it, and the key by which its result is cached."""

from __future__ import annotations

import hashlib
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu.building.inputs import WITHOUT_EFFECT
from pip_gpu.building.source_package import SourcePackage
from pip_gpu.building.trees import Folder
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.files import read_if_present
from pip_gpu.index.listings import File
from pip_gpu.index.sources import Sources
from pip_gpu.inputs.lines import parse_requirements
from pip_gpu.rules.source import SourceBuild

# Any build may read these. Its scripts name the others that it does.
_ALWAYS_READ = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "CMAKE_ARGS")
_ALWAYS_READ_PREFIXES = ("NVCC_PREPEND_", "NVCC_APPEND_", "SKBUILD_", "SETUPTOOLS_SCM_")
_SEARCH_PATHS = (
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "CMAKE_PREFIX_PATH",
    "PKG_CONFIG_PATH",
)
_COMPILERS = ("cc", "c++", "gcc", "g++")


class BuildJob(NamedTuple):
    """A build of a plan, with its source and the locked packages that it is built against."""

    build: SourceBuild
    package: SourcePackage
    hashes: Mapping[str, Sequence[str]]  # that the user allows for it and for those, by name
    wheels: tuple[File, ...]  # of torch, what it depends on, and what the build scripts import
    installed: tuple[Distribution, ...]  # those of them that need no file
    own_torch: str  # the place of a torch that was not published, and so is not known by its version

    def variables(self) -> dict[str, str]:
        """Merge the plan's variables with the user's, which overrule them.

        Lists of options are joined, the user's last.
        """
        variables = {}
        for name, ours in self.build.variables.items():
            theirs = os.environ.get(name, "")
            variables[name] = f"{ours} {theirs}".strip() if name.endswith(("_ARGS", "FLAGS")) else theirs or ours
        return variables

    def key(self, environment: Environment, sources: Sources, visible: Collection[Distribution]) -> str:
        """Digest what is known of a build before it runs. Empty where the source cannot be told from a changed one.

        Without isolation, the installed packages are `visible` to it.
        """
        build, tree, scripts = self.build, self.package.tree, self.package.scripts
        identity = tree.identity()
        if not identity or (isinstance(tree, Folder) and scripts.reaches_outside):
            return ""
        source = identity, tree.direct_url(build.line.editable), build.line.config_settings
        system = str(environment.python), environment.platform, environment.glibc
        compilers = [os.path.realpath(shutil.which(name) or os.sep) for name in _COMPILERS]
        toolchain = build.torch, self.own_torch, build.compiler and build.compiler.cuda, compilers
        tools = sources.no_build_isolation, [read_if_present(Path(path)) for path in sources.build_constraint_files]
        parts = source, system, toolchain, tools, self._versions(visible), self._settings()
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]

    def _versions(self, visible: Collection[Distribution]) -> list[tuple[str, str]]:
        """List the packages whose headers or code may get into the wheel. torch's own dependencies do not."""
        scripts = self.package.scripts
        declared = (need.name for need in parse_requirements(scripts.requires))
        used = {"numpy", *map(canonicalize_name, (*scripts.imports, *declared))}
        versions = {dist.name: dist.version for dist in (*visible, *self.installed)}
        versions |= {file.project: file.version for file in self.wheels}
        if not visible:
            versions = {name: version for name, version in versions.items() if name in used}
        return sorted((name, str(version)) for name, version in versions.items() if name != self.build.name)

    def _settings(self) -> list[tuple[str, str]]:
        read = {*_ALWAYS_READ, *_SEARCH_PATHS, *self.package.scripts.variables}
        names = (name for name in os.environ if name in read or name.startswith(_ALWAYS_READ_PREFIXES))
        users = {name: os.environ[name] for name in names if not WITHOUT_EFFECT.fullmatch(name)}
        return sorted({**users, **self.variables()}.items())
