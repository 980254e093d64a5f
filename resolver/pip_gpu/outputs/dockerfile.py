"""A Dockerfile that needs no build context and no pip-gpu.

Text from outside reaches it in three ways only: inside a comment, quoted for the shell, or checked against a pattern.
"""

from __future__ import annotations

import base64
import io
import json
import os
import re
import shlex
import tempfile
import textwrap
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from pip_gpu import payloads
from pip_gpu.building.helpers import write_helper
from pip_gpu.cuda import dotted
from pip_gpu.errors import InstallerError, NetworkError, NoFitError, UsageError
from pip_gpu.files import read_text
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job
from pip_gpu.locking.solvers import uses_uv
from pip_gpu.machines.model import Description
from pip_gpu.matrix.libraries import is_library
from pip_gpu.outputs import contents, formats
from pip_gpu.outputs.contents import Contents
from pip_gpu.outputs.header import comment, header, left_out
from pip_gpu.outputs.requirements import Export, check_output
from pip_gpu.selection.model import Plan

FOLDER = "/opt/pip-gpu"
_IMAGE = re.compile(r"[a-z0-9][a-zA-Z0-9._/:-]{0,254}(@sha256:[0-9a-f]{64})?")
_GPU_ACCESS = {"nvidia": "--gpus all", "amd": "--device /dev/kfd --device /dev/dri", "intel": "--device /dev/dri"}
_PIN = re.compile(r"(?m)^ +'?([a-z0-9-]+)(?:\[.*\])?(?:===?| @ \S+/\w+-)([0-9][\w.+]*)")
_DEBIAN_OF = {"2.7": "buster", "3.5": "buster", "3.6": "bullseye"}  # the last that each Python's image was built on
_PYTHON_OF = {"ubuntu20.04": "3.8", "ubuntu22.04": "3.10", "ubuntu24.04": "3.12"}
_PYTHON_OF |= {"bullseye": "3.9", "bookworm": "3.11", "trixie": "3.13"}


def for_image(options: Options) -> Options:
    """The options with what the base image settles."""
    if options.base and not _IMAGE.fullmatch(options.base):
        raise UsageError(f"{options.base!r} is not an image name.", "Write it as in python:3.12-slim-bookworm.")
    if "alpine" in options.base:
        raise UsageError("Alpine has no glibc, which GPU wheels need.", "Use a Debian or Ubuntu image.")
    named = re.search(r"(?:^|/)python:([23]\.[0-9]+)", options.base)
    python = (
        named[1] if named else next((v for name, v in _PYTHON_OF.items() if name in options.base.replace(":", "")), "")
    )
    return replace(options, python_version=options.python_version or python, format="requirements")


def render(job: Job) -> Export:
    check_output(job)
    if not job.options.platform:  # the image is Linux, whatever builds it
        job.described = [_on_linux(one, job.environment.platform) for one in job.described]
    if not (job.target.platform or "").startswith("linux") or job.target.vendors == ["apple"]:
        raise UsageError(
            "Only Linux containers can use a GPU, and not a Mac's.",
            "Name the server's with --gpu, and leave out --platform.",
        )
    found = _contents(job)
    plan = found.plan
    python = "python" if str(job.target.python) == "2.7" else "python3"
    notes = left_out(found) + ["Build it with --platform linux/arm64."] * (job.target.platform == "linux-aarch64")
    installs = _installs(job, found, python)
    if any("file:" in line for block in installs for line in block):
        notes.append("It names files on this machine, which the build must mount or COPY to the same paths.")
    if (job.options.base and "python:" not in job.options.base) or job.options.step:
        notes.append(
            f"The image's {python} must be Python {job.target.python}, with pip; --python-version names another."
        )
    blocks = [header(job, "dockerfile", found, notes)]
    blocks += [] if job.options.step else _base(job, plan)
    if not plan.cpu and plan.target.vendors in ([], ["nvidia"]):
        blocks.append(["ENV NVIDIA_VISIBLE_DEVICES=all \\", "    NVIDIA_DRIVER_CAPABILITIES=compute,utility"])
    if plan.min_driver:
        blocks[-1].append(f'LABEL pip-gpu.min-driver="{plan.min_driver}"')
    blocks += installs
    blocks += [_helper(helper, python) for helper in plan.helpers]
    blocks.append(_smoke_test(plan, python))
    return Export("\n\n".join("\n".join(block) for block in blocks) + "\n", plan, notes)


def _on_linux(machine: Description, host_platform: str) -> Description:
    is_linux = (machine.platform or host_platform).startswith("linux")
    return machine if is_linux else replace(machine, platform="linux-x86_64")


def _contents(job: Job) -> Contents:
    """A lock where one can be had; with --lock, nothing less."""
    old = read_text(job.options.output, "Dockerfile") if os.path.isfile(job.options.output) else ""
    pins = {} if job.options.upgrade else formats.as_versions(_PIN.findall(unquote(old)))
    if not uses_uv(job.target) and not job.options.lock:
        return contents.short(job, pins)
    try:
        return contents.locked(job, pins)
    except (NetworkError, InstallerError) as error:
        if job.options.lock:
            raise
        return contents.unresolved(job, pins, error)


def _base(job: Job, plan: Plan) -> list[list[str]]:
    if base := job.options.base:
        apt = (
            "apt-get update",
            "apt-get install -y --no-install-recommends python3 python3-pip",
            "rm -rf /var/lib/apt/lists/*",
        )
        bare = re.search(r"(^|/)(nvidia/cuda:.*ubuntu|ubuntu:|debian:)", base)
        return [[f"FROM {base}"], *([["# hadolint ignore=DL3008", *_run(*apt)]] if bare else [])]
    version = str(job.target.python)
    if version.endswith("t"):
        raise UsageError("There is no official image of free-threaded Python.", "Name one with --base.")
    slim = f"FROM python:{version}-slim-{_DEBIAN_OF.get(version, 'bookworm')}"
    cuda = next((choice.cuda for choice in plan.choices if choice.libraries == "system"), None)
    if cuda is None:
        return [[slim]]
    if not (image := job.matrix.toolkit(cuda).image):
        message = f"This needs CUDA toolkit {dotted(cuda)}, and NVIDIA publishes no image of it."
        raise NoFitError(message, "Name an image that has that toolkit and Python with --base.")
    # NVIDIA's images have no Python, and refuse to start on drivers that minor-version compatibility would allow.
    return [
        [f"FROM nvidia/cuda:{image.format(flavour='devel')} AS cuda"],
        [slim, f"COPY --from=cuda /usr/local/cuda-{dotted(cuda)} /usr/local/cuda"],
        ["ENV CUDA_PATH=/usr/local/cuda \\", "    LD_LIBRARY_PATH=/usr/local/cuda/lib64"],
    ]


def _run(*commands: str) -> list[str]:
    return ["RUN " + " \\\n && ".join(commands)]


def _write(path: str, lines: Sequence[str], ending: str = "\\n") -> str:
    return " \\\n      ".join([f"printf '%s{ending}'", *map(shlex.quote, lines), f"> {path}"])


def _unpack(path: str, data: bytes) -> list[str]:
    text = textwrap.wrap(base64.b64encode(data).decode(), 108)
    return [_write(f"{path}.txt", text, ""), f"base64 -d {path}.txt > {path}", f"rm {path}.txt"]


def _pip(python: str, arguments: str) -> str:
    return f"PIP_BREAK_SYSTEM_PACKAGES=1 {python} -m pip install --no-cache-dir {arguments}"


def _installs(job: Job, found: Contents, python: str) -> list[list[str]]:
    """From the largest and steadiest layer to the smallest, so that a change rebuilds little."""
    if found.entries is None:
        layers, flags = {"requirements": formats.short_lines(job, found)}, ""
    else:
        layers, flags = {"libraries": [], "frameworks": [], "packages": []}, "--no-deps --require-hashes "
        for entry in found.entries:
            layer = (
                "libraries" if is_library(entry.name) else "frameworks" if job.matrix.owner(entry.name) else "packages"
            )
            layers[layer].append(formats.lock_entry(entry, job, " "))
        layers = {name: formats.source_options(job, found) + lines for name, lines in layers.items() if lines}
    blocks = [["# --build-arg PIP_INDEX_URL=... uses a mirror.", "ARG PIP_INDEX_URL"]]
    for name, lines in layers.items():
        commands = [f"mkdir -p {FOLDER}", _write(f"{FOLDER}/{name}.txt", lines)]
        install = _pip(python, f"{flags}-r {FOLDER}/{name}.txt")
        if found.plan.build_constraints and name in ("frameworks", "requirements"):
            # Installed first and used as they are: pips differ in how a build can be constrained.
            commands.append(_pip(python, shlex.join([*found.plan.build_constraints, "wheel<1"])))
            install += " --no-build-isolation"
        blocks.append(_run(*commands, install))
    return blocks


def _helper(helper: str, python: str) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="pip-gpu-") as folder:
        wheel = write_helper(helper, Path(folder))
        path, data = f"{FOLDER}/{wheel.name}", wheel.read_bytes()
    about = comment(f"pip-gpu's {helper}, which this release cannot run without: a wheel of one small module.")
    return about + _run(*_unpack(path, data), _pip(python, f"--no-index {path}"))


def _smoke_test(plan: Plan, python: str) -> list[str]:
    frameworks = [choice.build.framework for choice in plan.choices]
    vendor = next(iter(plan.target.vendors), "nvidia")
    suites = payloads.suites(frameworks, vendor)
    order = {
        "suites": suites,
        "vendor": vendor,
        "packages": ["driver", *frameworks],
        "capabilities": plan.target.capabilities,
        "no_gpu": "(needs a GPU)",
        "cpu": plan.cpu,
        "cuda_major": next((choice.cuda[0] for choice in plan.choices if choice.cuda), None),
        "needs_toolkit": "",
    }
    sources = {"__main__.py": "smoke_alone.py", "smoke.py": "smoke.py"}
    sources |= {f"smoke_{suite}.py": f"smoke_{suite}.py" for suite in suites}
    members = {name: Path(payloads.FOLDER, source).read_text(encoding="utf-8") for name, source in sources.items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in {**members, "order.json": json.dumps(order)}.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    path = f"{FOLDER}/smoke-test.pyz"
    about = [
        "# pip-gpu's smoke test, as a zip of Python files. The build runs the part that needs no GPU. For the rest:",
        f"#   docker run --rm {_GPU_ACCESS[vendor]} IMAGE {python} {path}",
    ]
    return about + _run(f"mkdir -p {FOLDER}", *_unpack(path, buffer.getvalue()), f"{python} -B {path} --no-gpu")
