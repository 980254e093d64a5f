"""One package to compile, with all that goes into it, and the key by which its result is cached."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pip_gpu.building.source_package import SourcePackage
from pip_gpu.building.trees import Folder
from pip_gpu.compat.source import SourceBuild
from pip_gpu.environment.distributions import Distribution
from pip_gpu.environment.interpreter import Environment
from pip_gpu.index.listings import File

# Any build may read these. Its scripts name the others that it does.
_ALWAYS_READ = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CUDAFLAGS", "CUDAHOSTCXX", "CMAKE_ARGS")
_ALWAYS_READ_PREFIXES = ("NVCC_PREPEND_", "NVCC_APPEND_", "SKBUILD_", "SETUPTOOLS_SCM_")
_WITHOUT_EFFECT = ("MAX_JOBS", "NVCC_THREADS", "CMAKE_BUILD_PARALLEL_LEVEL", "PATH", "LD_LIBRARY_PATH", "PYTHONPATH")
_OF_ONE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH", "HOME", "PWD", "TMPDIR")


class BuildJob(NamedTuple):
    """A build of a plan, with its source and the locked packages that it is built against."""

    build: SourceBuild
    package: SourcePackage
    hashes: Mapping[str, Sequence[str]]  # that the user allows for it and for those, by name
    wheels: tuple[File, ...]  # of torch, what it depends on, and what the build scripts import
    installed: tuple[Distribution, ...]  # those of them that need no file
    own_torch: str  # the place of a torch that was not published, and so is not known by its version

    def variables(self) -> dict[str, str]:
        """The plan's, as the user's own overrule them. Lists of options are joined, with the user's last."""
        variables = {}
        for name, ours in self.build.variables.items():
            theirs = os.environ.get(name, "")
            variables[name] = f"{ours} {theirs}".strip() if name.endswith(("_ARGS", "FLAGS")) else theirs or ours
        return variables

    def key(self, environment: Environment, is_isolated: bool) -> str:
        """It differs whenever the wheel might. Empty where that cannot be told."""
        build, tree, scripts = self.build, self.package.tree, self.package.scripts
        identity = tree.identity()
        if not identity or (isinstance(tree, Folder) and scripts.reaches_outside):
            return ""
        read = {*_ALWAYS_READ, *scripts.variables} - {*_WITHOUT_EFFECT, *_OF_ONE_ENVIRONMENT}
        users = {
            name: value for name, value in os.environ.items() if name in read or name.startswith(_ALWAYS_READ_PREFIXES)
        }
        source = identity, tree.direct_url(build.line.editable), build.line.config_settings, is_isolated
        system = str(environment.python), environment.platform, environment.glibc
        toolchain = build.torch, self.own_torch, build.compiler and build.compiler.cuda
        settings = sorted({**users, **self.variables()}.items())
        return hashlib.sha256(ascii((source, system, toolchain, settings)).encode()).hexdigest()[:32]
