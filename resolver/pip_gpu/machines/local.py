"""Detecting a machine's GPUs and driver: which probes to try, and what their answers mean together."""

from __future__ import annotations

from dataclasses import replace

from pip_gpu.machines import probes
from pip_gpu.machines.model import Host, Problem
from pip_gpu.machines.probes import Answer
from pip_gpu.machines.system import System
from pip_gpu.machines.vendors import with_other_vendors
from pip_gpu.machines.visible import visible_gpus
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, dotted

# The share of the timeout that a probe gets once another has hung. They all go through the same driver.
_AFTER_A_HANG = 0.3


def probe_machine(matrix: Matrix, timeout: float, backend: str, platform: str, system: System) -> Host:
    """Detect the GPUs of every vendor. Those that `backend` is for become the host's, if there are any."""
    return with_other_vendors(probe_host(matrix, timeout, system), backend, platform, system)


def probe_host(matrix: Matrix, timeout: float, system: System) -> Host:
    """Detect the NVIDIA GPUs and driver, with the first probe that lists a GPU. If none does, say why."""
    wsl = probes.is_wsl(system)
    answers: dict[str, Answer] = {}
    limit = timeout
    for probe in ("nvml", "nvidia-smi", "libcuda"):
        answer = _ask(probe, limit, system)
        answers[probe] = answer
        if answer.gpus:
            host = _working_host(probe, answer, matrix, wsl, timeout, system)
            break
        if answer.unresponsive:
            limit = timeout * _AFTER_A_HANG
    else:
        host = _unusable_host(answers, matrix, wsl, system)
    failures = tuple(f"{probe}: {answer.failure}" for probe, answer in answers.items() if answer.failure)
    return replace(host, notes=failures + host.notes)


def _ask(probe: str, timeout: float, system: System) -> Answer:
    if probe == "nvidia-smi":
        return probes.ask_nvidia_smi(system, timeout)
    return probes.ask_library(system, probe, timeout)


def _working_host(probe: str, answer: Answer, matrix: Matrix, wsl: bool, timeout: float, system: System) -> Host:
    """Return the host, from the answer of a probe that listed GPUs."""
    windows_driver = wsl or system.is_windows
    driver = answer.driver or probes.ask_kernel(system).driver
    driver_cuda = matrix.cuda_of_driver(driver, windows_driver) if driver else None
    host = Host(answer.gpus, driver, answer.cuda or driver_cuda, wsl=wsl, found_by=_found_by(probe, answer))

    # A libcuda from a later release than the kernel driver is a forward-compatibility library.
    if driver_cuda and answer.cuda and matrix.released_between(driver_cuda, answer.cuda) and not windows_driver:
        host = _check_other_libcuda(host, driver_cuda, probe, timeout, system)
        host = replace(host, forward_compatible=not host.problem)
    elif answer.libcuda and not answer.libcuda.endswith(driver or "") and not windows_driver:  # as a stale one is
        host = _check_other_libcuda(host, driver_cuda or host.cuda, probe, timeout, system)
    if probe == "libcuda":  # it has applied CUDA_VISIBLE_DEVICES itself
        return host
    return _apply_visible_devices(host, timeout, system)


def _found_by(probe: str, answer: Answer) -> tuple[tuple[str, str], ...]:
    return (
        ("gpus", probe),
        ("driver", probe if answer.driver else "kernel"),
        ("cuda", probe if answer.cuda else "driver table"),
    )


def _check_other_libcuda(host: Host, driver_cuda: Numbers | None, probe: str, timeout: float, system: System) -> Host:
    """Try another libcuda.

    Only initialising a libcuda that did not come with the driver tells whether it works on this GPU.
    """
    if probe == "libcuda":  # it has just listed the GPUs
        return host
    answer = probes.ask_library(system, "libcuda", timeout)
    if not answer.mismatch:
        return host
    is_later = (host.cuda or ()) > (driver_cuda or ())
    message = (
        f"The libcuda for CUDA {dotted(host.cuda or ())} does not work with driver {host.driver} on this GPU "
        f"({answer.failure}). Take the cuda-compat folder off the library path{', or update the driver' * is_later}."
    )
    return replace(host, cuda=driver_cuda, problem=Problem("driver-mismatch", message))


def _apply_visible_devices(host: Host, timeout: float, system: System) -> Host:
    """Keep only the GPUs that CUDA_VISIBLE_DEVICES selects."""
    setting = system.environ.get("CUDA_VISIBLE_DEVICES")
    if setting is None:
        return host
    gpus = visible_gpus(host.gpus, setting)
    problem = host.problem
    if not gpus:
        problem = Problem("gpus-hidden", f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU of this machine.")
    elif _numbering_may_differ(host, setting, system):
        gpus = probes.ask_library(system, "libcuda", timeout).gpus or gpus
    note = f"CUDA_VISIBLE_DEVICES leaves {len(gpus)} of {len(host.gpus)} GPUs"
    return replace(host, gpus=gpus, problem=problem, notes=(note,))


def _numbering_may_differ(host: Host, setting: str, system: System) -> bool:
    """By default CUDA numbers GPUs from the fastest, and NVML by PCI bus. It matters if they differ in capability."""
    mixed = len({gpu.capability for gpu in host.gpus}) > 1
    by_number = setting.strip()[:1].isdigit()
    return mixed and by_number and system.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"


def _unusable_host(answers: dict[str, Answer], matrix: Matrix, wsl: bool, system: System) -> Host:
    """Return the host as far as the kernel shows it, when no probe listed a GPU."""
    kernel = probes.ask_kernel(system)
    driver = kernel.driver or answers["nvml"].driver
    problem = _problem(answers, kernel, driver, system)
    gpus = visible_gpus(kernel.gpus, system.environ.get("CUDA_VISIBLE_DEVICES"))
    cuda = matrix.cuda_of_driver(driver, wsl) if driver else None
    found_by = []
    if gpus:
        found_by.append(("gpus", "kernel"))
    if driver:
        found_by.append(("driver", "kernel"))
    if cuda:
        found_by.append(("cuda", "driver table"))
    return Host(gpus, driver, cuda, wsl=wsl, problem=problem, found_by=tuple(found_by))


def _problem(answers: dict[str, Answer], kernel: Answer, driver: str | None, system: System) -> Problem:
    """Tell why no probe listed a GPU."""
    if any(answer.mismatch for answer in answers.values()):
        message = "The loaded NVIDIA driver and its libraries differ in version. Reboot; if that fails, reinstall it."
        return Problem("driver-mismatch", message)
    for probe, answer in answers.items():
        if answer.unresponsive:
            message = f"The NVIDIA driver does not answer: {probe} {answer.failure}. Try a reboot."
            return Problem("driver-unresponsive", message)
    if (driver or kernel.gpus) and probes.is_container(system):
        message = "The host has an NVIDIA GPU or driver, but this container was given no GPU (docker run --gpus all)."
        return Problem("no-gpu-access", message)
    if kernel.gpus:
        return Problem("no-driver", "There is an NVIDIA GPU, but no working driver. Install NVIDIA's, and reboot.")
    return Problem("no-gpu", "No NVIDIA GPU was found.")
