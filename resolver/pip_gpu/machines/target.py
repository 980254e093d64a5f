"""From the options and the probes to a target."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path

from pip_gpu.cuda import dotted
from pip_gpu.environment.interpreter import Environment, active_interpreter, inspect_interpreter, interpreter_in, locate
from pip_gpu.errors import UsageError
from pip_gpu.inputs.options import Options
from pip_gpu.machines import spellings
from pip_gpu.machines.model import VENDORS, Description, Host, Python, Target
from pip_gpu.machines.toolkit import find_toolkit
from pip_gpu.matrix.model import Matrix

USUAL_GLIBC = (2, 28)  # of another machine that says nothing: what current GPU wheels ask for


def find_environment(options: Options) -> Environment:
    """The environment that the options mean. A --venv that does not exist yet is described as it would be."""
    if options.venv and (existing := interpreter_in(Path(os.path.abspath(options.venv)))):
        return inspect_interpreter(existing)
    executable = locate(options.python) if options.python else active_interpreter()
    environment = inspect_interpreter(executable or Path(sys.executable))
    if options.venv and options.python_version and not options.python:
        wanted = str(spellings.python(options.python_version, None))
        environment = environment if wanted == str(environment.python) else inspect_interpreter(locate(wanted))
    return environment.emptied() if options.venv or not executable else environment


def describe_machines(options: Options, matrix: Matrix, environment: Environment) -> list[Description]:
    """Each machine as its source tells it, with the overrides applied and nothing assumed."""
    found: list[Description] = []
    if options.gpu:
        from pip_gpu.machines.names import parse_gpu

        found += map(parse_gpu, options.gpu)
    if options.machine:
        from pip_gpu.machines.machine_file import read_machine_file

        found += (one for path in _machine_files(options.machine) for one in read_machine_file(path, matrix))
    platform = spellings.platform(options.platform) if options.platform else None
    driver = spellings.driver(options.driver) if options.driver else None
    glibc = spellings.glibc(options.glibc) if options.glibc else None
    if not found:
        from pip_gpu.machines.local import probe_machine

        found = [Description(probe_machine(matrix, options, platform or environment.platform))]

    def overridden(one: Description) -> Description:
        host = one.host
        if driver:
            found_by = {**dict(host.found_by), "driver": "--driver", "cuda": "driver table"}
            cuda = matrix.cuda_of_driver(
                driver, host.wsl or (platform or one.platform or environment.platform)[:3] == "win"
            )
            host = replace(host, driver=driver, cuda=cuda, forward_compatible=False, found_by=tuple(found_by.items()))
        python = spellings.python(options.python_version, platform or one.platform) if options.python_version else None
        return Description(host, platform or one.platform, python or one.python, glibc or one.glibc, one.toolkit)

    return list(map(overridden, found)) if driver or platform or glibc or options.python_version else found


def _machine_files(paths: tuple[str, ...]) -> list[str]:
    """Expand wildcards ourselves: a fleet has more files than a command line has room for."""
    import glob

    expanded = (sorted(glob.glob(path)) if "*" in path and not os.path.exists(path) else [] for path in paths)
    return [file for path, files in zip(paths, expanded) for file in files or [path]]


def with_defaults(machines: list[Description], environment: Environment, elsewhere: bool) -> list[Description]:
    """Fill in the software that a description leaves open from the environment at hand."""
    toolkit = None if elsewhere else find_toolkit(environment.prefix)
    filled = []
    for one in machines:
        remote = bool(one.host.label) and environment.platform.startswith("macos")
        platform = one.platform or ("linux-x86_64" if remote else environment.platform)
        here = platform == environment.platform and not elsewhere
        python = one.python or environment.python
        if platform != environment.platform and not one.python:
            python = Python.usual(python.version[:2], "t" in python.abi_flags, platform)
        glibc = one.glibc if one.glibc is not None else environment.glibc if here else USUAL_GLIBC
        libc = glibc if platform.startswith("linux") else None
        filled.append(Description(one.host, platform, python, libc, one.toolkit or (toolkit if here else None)))
    return filled


def with_driver(one: Description, matrix: Matrix) -> Description:
    """Make a machine fit for planning: every GPU identified, and a driver assumed where none is known."""
    host = one.host
    unknown = next((gpu for gpu in host.gpus if gpu.vendor == "nvidia" and not gpu.capability), None)
    if unknown or (host.label and not host.gpus):
        what = f"which GPU {unknown.name!r} is" if unknown and unknown.name else "which GPU it has"
        raise UsageError(
            f"{host.label or 'This machine'} does not tell {what}.",
            "Name it with --gpu, or use the output of `nvidia-smi --query-gpu=name,compute_cap,driver_version "
            "--format=csv` from that machine.",
        )
    if host.driver or host.cuda or not any(gpu.capability for gpu in host.gpus):
        return one
    windows = host.wsl or one.platform == "windows-x86_64"
    ranges = [matrix.driver_range(gpu.capability or (), windows) for gpu in host.gpus]
    usual = matrix.toolkit(matrix.cuda_of_driver(matrix.assumed_driver, False) or ()).driver.pick(windows)
    branch = max(int(usual.split(".")[0]), *(int(first) for first, _ in ranges))
    for last in (last for _, last in ranges if last):
        branch = min(branch, int(matrix.last_toolkit(last).driver.pick(windows).split(".")[0]))
    cuda = matrix.cuda_of_driver(str(branch), windows)
    found_by = (*host.found_by, ("driver", "assumed"), ("cuda", "driver table"))
    return replace(one, host=replace(host, driver=str(branch), cuda=cuda, driver_assumed=True, found_by=found_by))


def combine(machines: list[Description]) -> Target:
    """One target for machines that share a platform and a Python: the oldest glibc, and a toolkit if all have it."""
    first = machines[0]

    def shared(fact: str) -> bool:
        return len({str(getattr(one, fact)) for one in machines}) == 1

    glibcs = [one.glibc for one in machines if one.glibc is not None]
    return Target(
        tuple(one.host for one in machines),
        first.platform if shared("platform") else None,
        first.python if shared("python") else None,
        min(glibcs, default=None),
        first.toolkit if len({one.toolkit and one.toolkit.version for one in machines}) == 1 else None,
    )


def host_warnings(host: Host, matrix: Matrix) -> list[str]:
    notes = [host.problem.message] if host.problem and host.gpus else []
    for other in dict.fromkeys(gpu.vendor for gpu in host.other_gpus):
        (name, word), chosen = VENDORS[other], VENDORS[host.gpus[0].vendor][0]
        notes.append(f"This is for the machine's {chosen} GPU. For its {name} one, use --backend {word}.")
    if host.driver_assumed:
        branch = matrix.toolkit(host.cuda or ()).driver.linux.split(".")[0]
        notes.append(f"No driver was given, so R{branch} (CUDA {dotted(host.cuda or ())}) is assumed; set --driver.")
    return notes
