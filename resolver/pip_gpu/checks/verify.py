"""Choosing the checks and the GPUs, and running them side by side."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from packaging.utils import canonicalize_name

from pip_gpu import payloads
from pip_gpu.binaries.scan import scan_installed
from pip_gpu.checks.diagnose import diagnose
from pip_gpu.checks.report import Check, Report
from pip_gpu.cuda import Numbers, Support, dotted
from pip_gpu.environment.distributions import Distribution, installed
from pip_gpu.errors import UsageError
from pip_gpu.files import read_if_present
from pip_gpu.job import Job
from pip_gpu.machines.local import probe_machine
from pip_gpu.machines.model import Gpu
from pip_gpu.machines.toolkit import find_toolkit
from pip_gpu.matrix.framework import Framework
from pip_gpu.process import Child, Result

_CPU_ONLY = "CPU builds were asked for"
_BROKEN_DRIVER = ("driver-mismatch", "driver-unresponsive")


class _Devices(NamedTuple):
    usable: list[int]  # as CUDA numbers them
    why_none: str = ""
    broken: bool = False


def run_checks(job: Job, names: Sequence[str] = (), cpu: bool = False) -> Report:
    """Test the named frameworks, or all that are installed. With `cpu`, CPU builds are what was asked for."""
    dists = _subjects(job, names)
    devices = _Devices([], _CPU_ONLY) if cpu else _devices(job)
    gpus = (
        [] if cpu else list({g.capability: g for one in job.described for g in one.host.gpus if g.capability}.values())
    )
    vendor = next((gpu.vendor for one in job.described for gpu in one.host.gpus), "nvidia")
    cpu = cpu or (not gpus and not devices.usable)
    cupy_cuda, needs_toolkit = _cupy_needs(job, dists)
    order = {
        "packages": ["driver", *dists],
        "capabilities": sorted(gpu.capability or () for gpu in gpus),
        "no_gpu": devices.why_none,
        "cpu": cpu,
        "vendor": vendor,
        "cuda_major": cupy_cuda[0] if cupy_cuda else None,
        "needs_toolkit": needs_toolkit,
    }
    orders = [
        {**order, "suite": suite, "device": device, "host_checks": position == 0}
        for suite in payloads.suites(list(dists), vendor)
        for position, device in enumerate(devices.usable or [None])
    ]
    children: list[Child] = []
    with job.reporter.step("Running the smoke tests"), ThreadPoolExecutor(max(2, os.cpu_count() or 1)) as pool:
        try:
            running = [pool.submit(_run, job, one, children) for one in orders]
            static = [
                _architectures(name, dist, job, gpus)
                for name, dist in dists.items()
                if (framework := job.matrix.frameworks[name]).measured and not framework.thin and vendor == "nvidia"
            ]
            outcomes = [future.result() for future in running]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for child in children:
                child.kill()

    checks = [check for some, _ in outcomes for check in some] + static
    checks += [
        Check(n, None, "smoke-test", "skipped", "it has none") for n in dists if not any(c.package == n for c in checks)
    ]
    if not devices.usable and (devices.broken or job.options.require_gpu):
        failure = Check("driver", None, "ptx-kernel", "failed", devices.why_none)
        checks = [failure, *(check for check in checks if check.package != "driver")]
    position = {name: index for index, name in enumerate(("driver", *dists))}
    checks.sort(key=lambda check: (position.get(check.package, len(position)), check.device is not None))
    advice = [needs_toolkit[0].upper() + needs_toolkit[1:] + "."] if needs_toolkit else []
    if not devices.usable and all(check.status != "failed" for check in checks) and devices.why_none != _CPU_ONLY:
        advice.append("No kernel has run. On the machine with the GPU, run `pip-gpu verify`.")
    libraries = sorted({path for _, paths in outcomes for path in paths})
    log = "\n".join(check.log or check.detail for check in checks if check.status == "failed")
    causes = diagnose([log], job).causes if log else ()
    return Report(tuple(checks), tuple(libraries), tuple(advice), bool(needs_toolkit), causes)


def _subjects(job: Job, names: Sequence[str]) -> dict[str, Distribution]:
    """The installed distribution of each framework to test, in the matrix's order."""
    matrix, environment = job.matrix, job.environment
    dists = sorted(installed(environment).values(), key=lambda dist: matrix.is_build(dist.name))
    present = {f.name: dist for dist in dists if (f := matrix.owner(dist.name))}
    wanted: list[Framework] = []
    for name in names:
        framework = matrix.owner(canonicalize_name(name))
        if not framework:
            raise UsageError(
                f"There is no smoke test for {name!r}.", f"Choose from {', '.join(sorted(matrix.frameworks))}."
            )
        if framework.name not in present:
            raise UsageError(f"{name} is not installed for {environment.executable}.", f"Run: pip-gpu install {name}")
        wanted.append(framework)
    wanted += [matrix.frameworks[f.follows] for f in wanted if f.follows in present]
    frameworks = wanted or [matrix.frameworks[name] for name in present]
    return {f.name: present[f.name] for f in sorted(frameworks, key=lambda f: f.priority)}


def _devices(job: Job) -> _Devices:
    """This machine's GPUs. When the target was described, only those that are like it."""
    described = [one.host for one in job.described]
    is_local = not (job.options.gpu or job.options.machine)
    host = described[0] if is_local else probe_machine(job.matrix, job.options, job.environment.platform)
    if host.problem:
        why = host.problem.message.split(". ")[0].rstrip(".")
        return _Devices([], why[0].lower() + why[1:], is_local and host.problem.code in _BROKEN_DRIVER)
    wanted = {(gpu.vendor, gpu.capability, gpu.gfx) for other in described for gpu in other.gpus}
    oldest = min((other.cuda[0] for other in described if other.cuda), default=0)
    if host.cuda and host.cuda[0] < oldest:
        return _Devices([], "this machine's driver is older than the target's")
    # CUDA offers one MIG slice to a process, whatever the number of GPUs.
    gpus = [gpu for gpu in host.gpus if gpu.mig][:1] or host.gpus
    usable = [gpu.number or n for n, gpu in enumerate(gpus) if (gpu.vendor, gpu.capability, gpu.gfx) in wanted]
    return _Devices(usable, "" if usable else "this machine's GPUs are not the target's")


def _cupy_needs(job: Job, dists: Mapping[str, Distribution]) -> tuple[Numbers, str]:
    """CuPy's CUDA, and the toolkit that it needs if that is one which neither wheels nor this machine supply."""
    dist = dists.get("cupy")
    usable = job.matrix.frameworks["cupy"].distributions.get(dist.name) if dist else None
    toolkits = [toolkit for toolkit in job.matrix.toolkits if usable and usable.contains(dotted(toolkit.version))]
    if not toolkits:
        return (), ""
    system = find_toolkit(job.environment.prefix)
    here = system and system.version[0] == toolkits[0].version[0] and usable and usable.contains(dotted(system.version))
    if here or (any(toolkit.wheels for toolkit in toolkits) and not job.options.toolkit):
        return toolkits[0].version, ""
    version = job.options.toolkit if job.options.toolkit[:1].isdigit() else dotted(toolkits[-1].version)
    return toolkits[0].version, f"this CuPy needs CUDA toolkit {version}, which was not found on this machine"


def _architectures(name: str, dist: Distribution, job: Job, gpus: Sequence[Gpu]) -> Check:
    """The code in the installed files, against the target's GPUs."""

    def result(status: str, detail: str) -> Check:
        return Check(name, None, "architectures", status, detail)

    if not gpus:
        return result("skipped", "no GPU is known; name one with --gpu")
    if not job.matrix.is_build(dist.name):
        return result("failed", f"{dist} is a CPU build without its CUDA plugin")
    try:
        found = scan_installed(dist, job.matrix.frameworks[name])[0]
    except UsageError as error:
        return result("skipped", error.message)
    if found.cpu_only:
        return result("failed", f"{dist} is a CPU build")
    if not found.libraries:
        return result("skipped", "no GPU code was found in its files")
    lacking = [gpu for gpu in gpus if found.support(gpu.capability or ()) is Support.NONE]
    if lacking:
        return result("failed", f"{dist} has no code for {lacking[0]}; it is built for {found.code()}")
    return result("passed", f"has code for {', '.join(sorted(gpu.compute_capability or '' for gpu in gpus))}")


def _run(job: Job, order: dict[str, Any], children: list[Child]) -> tuple[list[Check], list[str]]:
    with tempfile.TemporaryDirectory(prefix="pip-gpu-") as folder:
        log = Path(folder, "log")
        # Fresh caches, so that every kernel is really compiled; no .pyc files, so that a rollback has nothing to miss.
        env = {**os.environ, "CUPY_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": "1"}
        env.pop("PYTHONSAFEPATH", None)
        command = [str(job.environment.executable), os.path.join(payloads.FOLDER, "smoke.py")]
        children.append(child := Child(command, env, json.dumps({**order, "log": str(log)})))
        result = child.wait(job.options.verify_timeout)
        events = [json.loads(line) for line in read_if_present(log).splitlines() if line.endswith("}")]
    return _read_events(events, order, result)


def _read_events(events: list[dict[str, Any]], order: dict[str, Any], result: Result) -> tuple[list[Check], list[str]]:
    stderr = result.stderr.strip()[-4000:]
    death = f"the process {result.ending()}" + (f": {stderr.splitlines()[-1]}" if stderr else "")
    if not events:
        return [Check(order["suite"], order["device"], "start", "failed", death, stderr)], []
    outcomes = [event for event in events if "status" in event]
    checks = []
    for index, (package, name, on_gpu) in enumerate(events[0]["planned"]):
        check = Check(
            package, order["device"] if on_gpu else None, name, "skipped", "an earlier check ended the process"
        )
        if index < len(outcomes):
            check = check._replace(**outcomes[index])
        elif index == len(outcomes):
            check = check._replace(status="failed", detail=death, log=stderr)
        checks.append(check)
    if not result.ok and len(outcomes) == len(checks):
        checks.append(Check(order["suite"], order["device"], "exit", "failed", death, stderr))
    return checks, events[-1].get("libraries", [])
