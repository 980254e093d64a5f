"""What is wrong with an environment, from its files alone. No framework is imported."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pip_gpu.checks import libraries
from pip_gpu.checks.causes import Cause
from pip_gpu.checks.facts import direction
from pip_gpu.cuda import Code, Numbers, Support, dotted, nvrtc_support
from pip_gpu.environment.distributions import Distribution, installed
from pip_gpu.environment.state import InstalledState, build_of, builds_of, family, overlap_key
from pip_gpu.job import Job
from pip_gpu.machines.model import VENDORS
from pip_gpu.matrix.libraries import is_library
from pip_gpu.matrix.rows import Build
from pip_gpu.selection.fit import Hardware, Unfit

_MACHINE = {
    "driver-mismatch": ("driver-library-mismatch", "sudo reboot"),
    "driver-unresponsive": ("driver-not-loaded", "sudo reboot"),
    "no-driver": ("driver-not-loaded", "nvidia-smi"),
    "no-gpu-access": ("driver-not-loaded", "docker run --gpus all IMAGE"),
    "gpus-hidden": ("driver-not-loaded", "unset CUDA_VISIBLE_DEVICES"),
}

Finding = tuple[str, str]  # a cause's code, and the evidence


class Checkup(NamedTuple):
    causes: tuple[Cause, ...]
    frameworks: dict[str, Distribution]
    repair: tuple[str, ...]  # requirements whose install, with --retarget, mends what an install can

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": 1,
            "ok": not self.causes,
            "causes": [cause.to_json() for cause in self.causes],
            "packages": [{"name": dist.name, "version": str(dist.version)} for dist in self.frameworks.values()],
        }


def examine(job: Job) -> Checkup:
    history = InstalledState(job, installed(job.environment))
    matrix = history.matrix
    dists = sorted(history.frameworks, key=lambda dist: matrix.frameworks[family(dist.name, matrix)].priority)
    frameworks = {family(dist.name, matrix): dist for dist in dists}
    builds = {dist.name: build for dist in dists if (build := build_of(dist, matrix, job.target.platform or ""))}
    hardware = Hardware(job.target, matrix)

    findings = [*_twins(history), *_lost_files(history)]
    others = list(libraries.shadows(history))
    for dist in dists:
        build = builds.get(dist.name)
        if build:
            findings += _hardware(dist, build, history, hardware)
            pairings = [
                list(_companions(dist, one, frameworks, builds)) for one in builds_of(dist, matrix, build.platform)
            ]
            findings += pairings[0] if all(pairings) else []
        if build and build.cuda and (framework := matrix.frameworks[build.framework]).libraries:
            findings += (("missing-cuda-library", text) for text in libraries.missing(dist, build, framework, history))
            others += libraries.foreign_cuda_path(dist, build, history) if framework.name == "cupy" else ()
        findings += _requirements(dist, build, history)
    findings += _mixed_majors(frameworks, builds, history)
    for front in (d for d in history.installed.values() if matrix.owner(d.name) and not matrix.is_build(d.name)):
        plugin = frameworks.get(front.name)
        if not plugin and hardware.gpus:
            findings.append(("cpu-only-build", f"{front} has no CUDA plugin, so it runs on the CPU."))
        elif plugin and plugin.version != front.version:
            findings.append(("companion-mismatch", f"{front} needs a plugin of its own version, and has {plugin}."))
        frameworks[front.name] = front

    repair = tuple(f"{name}=={dist.version.public}" for name, dist in frameworks.items()) if findings else ()
    words = ["pip-gpu", "install", *repair, "--retarget", "--python", str(job.environment.executable)]
    words += [word for gpu in job.options.gpu for word in ("--gpu", gpu)] + ["--driver", job.options.driver] * bool(
        job.options.driver
    )
    words += [word for path in job.options.machine for word in ("--machine", path)]
    command = shlex.join(words)
    causes = [Cause(code, evidence, f"Run: {command}", command=command) for code, evidence in dict.fromkeys(findings)]
    return Checkup((*_machine(job, bool(dists)), *causes, *others), frameworks, repair)


def _machine(job: Job, has_frameworks: bool) -> Iterator[Cause]:
    for problem in (host.problem for host in job.target.hosts if host.problem and host.problem.code in _MACHINE):
        code, command = _MACHINE[problem.code]
        if has_frameworks or code == "driver-library-mismatch":
            yield Cause(code, problem.message, f"Run: {command}", command=command)


def _twins(history: InstalledState) -> Iterator[Finding]:
    families: dict[str, list[Distribution]] = {}
    for dist in history.installed.values():
        families.setdefault(overlap_key(dist.name, history.matrix), []).append(dist)
    for twins in (members for members in families.values() if len(members) > 1):
        yield "duplicate-packages", f"{' and '.join(sorted(map(str, twins)))} overwrite each other's files."


def _lost_files(history: InstalledState) -> Iterator[Finding]:
    for name in sorted(history.damaged(history.installed)):
        dist = history.installed[name]
        lost = dist.missing_files()
        # An uninstalled twin takes all the files that the two shared. One or two were removed some other way.
        by_twin = not is_library(name) or ("nvrtc" not in name and len(lost) > 2)
        evidence = f"{dist} has lost {lost[0]}{f' and {len(lost) - 1} more files' if len(lost) > 1 else ''}"
        if by_twin:
            yield "duplicate-packages", f"{evidence}, as when a twin that shared them is uninstalled."
        else:
            yield "missing-cuda-library", f"{evidence}."


def _hardware(dist: Distribution, build: Build, history: InstalledState, hardware: Hardware) -> Iterator[Finding]:
    matrix = history.matrix
    framework = matrix.frameworks[build.framework]
    if not build.cuda or dist.name in history.mislabelled:
        gpus = history.job.target.gpus
        if gpus and not framework.needed and build.vendor != gpus[0].vendor:
            kind = f"a build for {VENDORS[build.vendor][0]} GPUs" if build.vendor in ("amd", "intel") else "a CPU build"
            yield "cpu-only-build", f"{dist} is {kind}, on a machine with {gpus[0]}."
        elif lacking := [gpu for gpu in gpus if build.gfx and gpu.gfx not in build.gfx]:
            yield "arch-mismatch", f"{dist} has no code for {lacking[0]}."
        return
    if history.job.target.vendors not in ([], ["nvidia"]):
        yield "cpu-only-build", f"{dist} is a build for NVIDIA GPUs, on a machine with {history.job.target.gpus[0]}."
        return
    cuda: Numbers = build.cuda
    if framework.libraries:
        cuda = libraries.runtime_cuda(build, history)[0]
    rules = [rule for rule in framework.rules if rule.selects(build)]
    compiles = next((rule.compiles for rule in reversed(rules) if rule.compiles), "")
    needs_full_driver = compiles == "ptx"
    for capability, gpu in hardware.gpus.items():
        targets = matrix.toolkit(cuda).targets
        support = build.code.support(capability, build.cuda) if build.code else Support.NATIVE
        needs_full_driver |= support is Support.JIT
        if support is Support.NONE:
            yield direction(capability, build.code), f"{dist} has no code for {gpu}; it is built for {build.code}."
        elif limit := next((rule for rule in rules if not rule.serves(capability)), None):
            yield (
                "arch-too-old" if capability < limit.min_capability else "arch-too-new",
                f"{dist} cannot run on {gpu}: {limit.because}.",
            )
        elif (
            compiles
            and cuda
            and not nvrtc_support(targets, capability, compiles == "cubin")
            and cuda <= matrix.toolkits[-1].version
        ):
            yield (
                direction(capability, Code(targets)),
                f"{dist} uses NVRTC {dotted(cuda)}, which cannot compile for {gpu}.",
            )
    try:
        if not framework.follows and not any(host.driver_assumed for host in history.job.target.hosts):
            hardware.check_driver(cuda or (build.cuda[0], 0), needs_full_driver)
    except Unfit as reason:
        yield "driver-too-old", f"{dist} {reason}."


def _companions(
    dist: Distribution, build: Build, frameworks: dict[str, Distribution], builds: dict[str, Build]
) -> Iterator[Finding]:
    partner = frameworks.get(build.needs.name) if build.needs else None
    if not build.needs or not partner or not (other := builds.get(partner.name)):
        return
    if other.version not in build.needs.specifier:
        yield "companion-mismatch", f"{dist} needs {build.needs}, and {partner} is installed."
    elif build.code and other.cuda and build.cuda[0] != other.cuda[0]:
        yield "companion-mismatch", f"{dist} is for CUDA {build.cuda[0]}, and {partner} for CUDA {other.cuda[0]}."
    elif build.backend != other.backend and "cpu" in (build.backend, other.backend) and (build.cuda or other.cuda):
        yield "companion-mismatch", f"Of {dist} and {partner}, one is a CPU build."


def _requirements(dist: Distribution, build: Build | None, history: InstalledState) -> Iterator[Finding]:
    """NumPy and the CUDA libraries that it declares, and the bounds that the matrix adds."""
    rules = history.matrix.frameworks[build.framework].rules if build else ()
    added = [
        Requirement(text)
        for rule in rules
        if build and rule.selects(build) and rule.concerns(history.job.target.capabilities)
        for text in rule.constraints
    ]
    pending = list(history.active(dist))
    for meta in [need for need in pending if need.name == "cuda-toolkit" and need.name in history.installed]:
        pending += history.active(history.installed[meta.name], meta.extras)
    for need in (*pending, *added):
        name = canonicalize_name(need.name)
        have = history.installed.get(name)
        wrong = have and not need.specifier.contains(have.version, prereleases=True)
        if name == "numpy" and wrong:
            yield "numpy-abi", f"{dist} needs numpy{need.specifier}, and {have} is installed."
        elif is_library(name) and name.startswith("nvidia-") and not have and need not in added:
            yield "missing-cuda-library", f"{dist} needs {name}, which is not installed."
        elif wrong and need in added and name.startswith("nvidia-"):
            yield "arch-too-old", f"{have} has no code for this GPU; {dist} needs {need} here."
        elif is_library(name) and name.startswith("nvidia-") and wrong:
            yield "library-conflict", f"{dist} needs {name}{need.specifier}, and {have} is installed."


def _mixed_majors(
    frameworks: dict[str, Distribution], builds: dict[str, Build], history: InstalledState
) -> Iterator[Finding]:
    leaders = [
        (dist, history.major_of(build))
        for name, dist in frameworks.items()
        if (build := builds.get(dist.name)) and build.cuda and not history.matrix.frameworks[name].follows
    ]
    if len({major for _, major in leaders}) > 1:
        yield (
            "library-conflict",
            f"CUDA majors are mixed: {', '.join(f'{dist} is for {major}' for dist, major in leaders)}.",
        )
