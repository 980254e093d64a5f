"""Wheels with a name, a version and requirements, and no content.

The solver gets these in place of three things: a framework whose build is not chosen yet, so that nothing large is
read to learn what others want of it; a wheel on PyTorch's index, so that the solver never sees that index; and what is
installed, which then need not be on any index.
"""

from __future__ import annotations

import re
import tempfile
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from pip_gpu.binaries.measure import requirements_of
from pip_gpu.building.tiny_wheels import write_wheel
from pip_gpu.environment.state import InstalledState
from pip_gpu.index.listings import File
from pip_gpu.locking.catalogue import Catalogue
from pip_gpu.selection.model import Plan, SelectionInput

LABEL = "zstandin"  # as a local label it sorts above every real one, so the solver prefers it
_INDEX_ONLY = re.compile(r"(pytorch[-_])?triton[-_](rocm|xpu)\b")


class Chosen(NamedTuple):
    folder: Path
    real: dict[str, File]  # the files that some of them stand for
    aliases: list[str]  # constraints that meet a name such as plain `cupy` with a stand-in


class Stubs:
    def __init__(self, history: InstalledState, catalogue: Catalogue, scratch: Path) -> None:
        self._history, self._catalogue, self._scratch = history, catalogue, scratch
        self._job = history.job

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @cached_property
    def installed(self) -> Path:
        folder = self._folder()
        for dist in self._history.installed.values():
            if not self._job.matrix.is_build(dist.name):
                write_wheel(folder, dist.name, str(dist.version), map(str, dist.requires))
        return folder

    @cached_property
    def any_release(self) -> tuple[Path, dict[str, Version]]:
        """One for every release of every framework, and for its labelled builds; and each framework's newest."""
        folder, newest, matrix = self._folder(), {}, self._history.matrix
        for framework in matrix.frameworks.values():
            if builds := matrix.builds(framework, self._job.target.platform or ""):
                for version in {f"{b.version}+{label}" for b in builds for label in (b.backend, LABEL) if label}:
                    write_wheel(folder, framework.name, version)
                newest[framework.name] = max(build.version for build in builds)
        return folder, newest

    def for_plan(self, plan: Plan, question: SelectionInput) -> Chosen:
        chosen, installed = Chosen(self._folder(), {}, []), self._history.installed
        for choice in plan.choices:
            build, framework = choice.build, question.matrix.frameworks[choice.build.framework]
            if choice.kept and build.name in installed:
                write_wheel(chosen.folder, build.name, build.full_version, map(str, installed[build.name].requires))
            elif (found := self._catalogue.locate(build, question.wishes[framework.name]))[1] and found[0]:
                self._for_file(found[0], build.backend, chosen)
            for alias in {*framework.replaces, *([] if framework.front_end else [framework.name])} - {build.name}:
                write_wheel(chosen.folder, alias, f"{build.version}+{LABEL}")
                chosen.aliases.append(f"{alias}=={build.version}+{LABEL}")
        return chosen

    def _for_file(self, file: File, backend: str, chosen: Chosen) -> None:
        """And for the few of its dependencies that are published only beside it."""
        chosen.real[file.project] = file
        requires = requirements_of(file, self._job.index.http)
        write_wheel(chosen.folder, file.project, str(file.version), requires)
        for need in (Requirement(text) for text in requires if _INDEX_ONLY.match(text)):
            if found := self._catalogue.dependency(canonicalize_name(need.name), need.specifier, backend):
                self._for_file(found, backend, chosen)
