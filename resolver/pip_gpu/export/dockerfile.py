"""A Dockerfile that needs no pip-gpu, and no build context but for the user's own sources.

Text from outside reaches it in three ways only: inside a comment, quoted for the shell, or checked against a pattern.
"""

from __future__ import annotations

import base64
import io
import json
import os
import re
import shlex
import textwrap
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from packaging.version import Version

from pip_gpu import payloads
from pip_gpu.building.helpers import Helper
from pip_gpu.check.extensions import request_for
from pip_gpu.check.proof.imports import import_requests
from pip_gpu.check.proof.smoke_runs import SmokeRequest, suite_requests
from pip_gpu.errors import UsageError
from pip_gpu.export import formats
from pip_gpu.export.build_stages import BuildStages, without_builds
from pip_gpu.export.context import Export, ExportContext
from pip_gpu.export.docker_steps import FOLDER, MIRROR_ARGUMENT, SMOKE_TEST, pip_install, run_step, writing
from pip_gpu.export.header import comment, header, unhashable_notes, with_checksum
from pip_gpu.export.helpers import helpers_of
from pip_gpu.export.images import Block, first_blocks, intel_driver, lacks_intel_driver
from pip_gpu.export.requirements import as_versions
from pip_gpu.export.system_packages import system_block
from pip_gpu.files import read_text
from pip_gpu.machines.target import is_jetson
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.libraries import is_library
from pip_gpu.resolve.lock import Lock
from pip_gpu.rules.profile import TargetProfile
from pip_gpu.scratch import scratch_folder
from pip_gpu.selection.model import Plan

_GPU_ACCESS = {"nvidia": "--gpus all", "amd": "--device /dev/kfd --device /dev/dri", "intel": "--device /dev/dri"}
_PIN = re.compile(r"(?m)^ +'?([a-z0-9-]+)(?:\[.*\])?(?:===?| @ \S+/\w+-)([0-9][\w.+]*)")


class Dockerfile(NamedTuple):
    """Which file is wanted."""

    path: str  # empty for standard output
    base: str  # empty for a slim Python image
    step: bool  # only the lines to add to another Dockerfile

    def existing_pins(self) -> dict[str, Version]:
        """Return the versions in the file as it is now; none if there is no such file yet."""
        text = read_text(self.path, "Dockerfile") if os.path.isfile(self.path) else ""
        return as_versions(_PIN.findall(unquote(text)))

    def render(self, lock: Lock, context: ExportContext, hashed: bool, gaps: Sequence[str] = ()) -> Export:
        """Write the Dockerfile.

        A lock that is not `hashed` is written as a short file would be. `gaps` are notes on what it lacks.
        """
        plan = lock.plan
        python = "python" if str(plan.target.python) == "2.7" else "python3"
        if self.step and plan.builds:
            message = f"{plan.builds[0].name} has to be compiled, and that takes a stage of its own."
            raise UsageError(message, "Leave out --step, and name your image with --base.")
        stages, prebuilt = BuildStages(lock, context, hashed, self.base, self.path), without_builds(lock)
        installs = _installs(prebuilt, context, hashed, python)
        notes = [*gaps, *unhashable_notes(prebuilt), *stages.notes(), *self._notes(plan, installs, python)]
        first = [] if self.step else first_blocks(self.base, plan, context.matrix)
        blocks = [header(plan, context.command, notes), *stages.with_base_named(first)]
        blocks += filter(None, [system_block(lock, context.matrix, self.base, self.step)])
        if not plan.cpu and plan.target.vendor == "intel":
            blocks += intel_driver(self.base, self.step)
        if not plan.cpu and plan.target.vendor in ("", "nvidia"):
            blocks.append(["ENV NVIDIA_VISIBLE_DEVICES=all \\", "    NVIDIA_DRIVER_CAPABILITIES=compute,utility"])
        if plan.min_driver:
            blocks[-1].append(f'LABEL pip-gpu.min-driver="{plan.min_driver}"')
        blocks += [
            *installs,
            *stages.blocks(),
            *(_helper(helper, python) for helper in helpers_of(plan)),
            _smoke_test(lock, python, context.matrix),
        ]
        return Export(with_checksum("\n\n".join(map("\n".join, blocks)) + "\n"), plan, notes)

    def _notes(self, plan: Plan, installs: Sequence[Block], python: str) -> list[str]:
        notes = []
        if plan.target.platform == "linux-aarch64":
            notes.append("Build it with --platform linux/arm64.")
        if not plan.cpu and plan.target.vendor == "intel" and (lack := lacks_intel_driver(self.base, self.step)):
            notes.append(lack)
        if any("file:" in line for block in installs for line in block):
            notes.append("It names files on this machine, which the build must mount or COPY to the same paths.")
        if self.step or (self.base and "python:" not in self.base):
            version = plan.target.python
            notes.append(f"The image's {python} must be Python {version}, with pip; --python-version names another.")
        return notes


def _unpack(path: str, data: bytes) -> list[str]:
    text = textwrap.wrap(base64.b64encode(data).decode(), 108)
    return [writing(f"{path}.txt", text, ""), f"base64 -d {path}.txt > {path}", f"rm {path}.txt"]


def _installs(lock: Lock, context: ExportContext, hashed: bool, python: str) -> list[Block]:
    layers = _layers(lock, context) if hashed else {"requirements": formats.short_lines(lock, context)}
    flags = "--no-deps --require-hashes " if hashed else ""
    blocks = [MIRROR_ARGUMENT]
    for name, lines in layers.items():
        commands = [f"mkdir -p {FOLDER}", writing(f"{FOLDER}/{name}.txt", lines)]
        install = pip_install(python, f"{flags}-r {FOLDER}/{name}.txt")
        if lock.plan.build_constraints and name in ("frameworks", "requirements"):
            # Installed first and used as they are: pips differ in how a build can be constrained.
            commands.append(pip_install(python, shlex.join([*lock.plan.build_constraints, "wheel<1"])))
            install += " --no-build-isolation"
        blocks.append(run_step(*commands, install))
    return blocks


def _layers(lock: Lock, context: ExportContext) -> dict[str, list[str]]:
    """Sort the lock's lines, from the largest and steadiest layer to the smallest, so that a change rebuilds little."""
    layers: dict[str, list[str]] = {"libraries": [], "frameworks": [], "packages": []}
    for package in (package for package in lock.packages if package.files):
        layer = "frameworks" if context.matrix.is_framework(package.name) else "packages"
        entry = " ".join(formats.hashed_entry(package, lock.plan, context))
        layers["libraries" if is_library(package.name) else layer].append(entry)
    return {name: formats.source_lines(lock.plan, context) + lines for name, lines in layers.items() if lines}


def _helper(helper: Helper, python: str) -> Block:
    with scratch_folder() as folder:
        wheel = helper.write(folder)
        path, data = f"{FOLDER}/{wheel.name}", wheel.read_bytes()
    about = comment(f"pip-gpu's {helper.name}, which this release cannot run without: a wheel of one small module.")
    return about + run_step(*_unpack(path, data), pip_install(python, f"--no-index {path}"))


def _smoke_test(lock: Lock, python: str, matrix: Matrix) -> Block:
    plan = lock.plan
    vendor, path = plan.target.vendor or "nvidia", SMOKE_TEST
    request = SmokeRequest(
        packages=["driver", *(choice.candidate.family for choice in plan.frameworks if not choice.candidate.accepted)],
        vendor=vendor,
        capabilities=plan.target.capabilities,
        cpu=plan.cpu,
        no_gpu="(needs a GPU)",
        cuda_majors={choice.candidate.family: choice.cuda[0] for choice in plan.frameworks if choice.cuda},
        missing_toolkits={},
        needs=plan.needs,
    )
    suites = suite_requests(request, _extension_requests(plan, matrix), _import_requests(lock, matrix))
    suites = suites or [request._replace(suite="driver")]
    access = "--runtime nvidia" if any(map(is_jetson, plan.target.hosts)) else _GPU_ACCESS[vendor]
    about = [
        "# pip-gpu's smoke test, as a zip of Python files. The build runs the part that needs no GPU. For the rest:",
        f"#   docker run --rm {access} IMAGE {python} {path}",
    ]
    return about + run_step(f"mkdir -p {FOLDER}", *_unpack(path, _as_program(suites)), f"{python} -B {path} --no-gpu")


def _extension_requests(plan: Plan, matrix: Matrix) -> list[dict[str, Any]]:
    """Describe the extensions to test.

    What the plan has warned of, such as optional kernels, does not fail the image.
    """
    profile, requests = TargetProfile.of(plan.target, matrix), []
    for choice in plan.choices:
        if choice.candidate.is_extension and not is_library(choice.candidate.name):
            request = request_for(choice.candidate, profile)
            dispensable = request.dispensable or choice.candidate.is_optional or choice.is_known_to_fail
            may_not_import = request.may_not_import or choice.is_known_to_fail
            requests.append(request._replace(dispensable=dispensable, may_not_import=may_not_import)._asdict())
    return requests


def _import_requests(lock: Lock, matrix: Matrix) -> list[dict[str, Any]]:
    """Describe the other packages that were asked for, less those that are accepted as they are."""
    plan = lock.plan
    chosen = {name for choice in plan.choices for name in (choice.candidate.name, choice.candidate.family)}
    asked = set(lock.asked) if lock.packages else {line.name for line in plan.others if line.name}
    return list(import_requests(asked - chosen - plan.accepted, {*lock.versions, *asked, *chosen}, matrix))


def _as_program(suites: Sequence[SmokeRequest]) -> bytes:
    """Return a zip that Python can run, with the payloads that its suites need."""
    sources = {"__main__.py": "smoke_alone.py"}
    sources |= {f"{name}.py": f"{name}.py" for suite in suites for name in payloads.modules_for(suite.suite)}
    members = {name: Path(payloads.FOLDER, source).read_text(encoding="utf-8") for name, source in sources.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in {**members, "request.json": json.dumps([suite._asdict() for suite in suites])}.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
