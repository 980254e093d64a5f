"""This machine: the probes in order, and what their answers mean together."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

from pip_gpu.cuda import dotted
from pip_gpu.machines import probes
from pip_gpu.machines.model import Host, Problem
from pip_gpu.machines.probes import Answer
from pip_gpu.machines.vendors import with_other_vendors
from pip_gpu.machines.visible import visible_gpus
from pip_gpu.matrix.model import Matrix

_AFTER_A_HANG = 0.3  # the other probes go through the same driver, so they get this share of the time
_ROOT = Path("/")


def probe_machine(matrix: Matrix, timeout: float, backend: str, platform: str, root: Path = _ROOT) -> Host:
    """The GPUs of every vendor, with one vendor's chosen: the one that `backend` means, if it is there."""
    return with_other_vendors(probe_host(matrix, timeout, root), backend, platform, root)


def probe_host(matrix: Matrix, timeout: float, root: Path = _ROOT) -> Host:
    wsl = probes.is_wsl(root)
    answers: dict[str, Answer] = {}
    for name in ("nvml", "nvidia-smi", "libcuda"):
        limit = timeout * (_AFTER_A_HANG if any(a.unresponsive for a in answers.values()) else 1)
        answers[name] = probes.ask_nvidia_smi(limit) if name == "nvidia-smi" else probes.ask_library(name, limit)
        if answers[name].gpus:
            host = _working(name, answers[name], matrix, wsl, timeout, root)
            break
    else:
        host = _not_working(answers, matrix, wsl, root)
    misses = tuple(f"{name}: {answer.failure}" for name, answer in answers.items() if answer.failure)
    return replace(host, notes=misses + host.notes)


def _working(probe: str, answer: Answer, matrix: Matrix, wsl: bool, timeout: float, root: Path) -> Host:
    driver = answer.driver or probes.ask_kernel(root).driver
    own_cuda = matrix.cuda_of_driver(driver, wsl or os.name == "nt") if driver else None
    found_by = {"gpus": probe, "driver": probe if answer.driver else "kernel"}
    found_by["cuda"] = probe if answer.cuda else "driver table"
    host = Host(answer.gpus, driver, answer.cuda or own_cuda, wsl=wsl, found_by=tuple(found_by.items()))

    # A libcuda from a later release than the kernel driver is a forward-compatibility library. Only cuInit tells
    # whether it works on this GPU.
    if own_cuda and answer.cuda and matrix.released_between(own_cuda, answer.cuda) and not wsl and os.name != "nt":
        check = answer if probe == "libcuda" else probes.ask_library("libcuda", timeout)
        if check.mismatch:
            message = (
                f"The libcuda for CUDA {dotted(answer.cuda or ())} does not work with driver {driver} on this GPU "
                f"({check.failure}). Take the cuda-compat folder off the library path, or update the driver."
            )
            host = replace(host, cuda=own_cuda, problem=Problem("driver-mismatch", message))
        else:
            host = replace(host, forward_compatible=True)

    setting = os.environ.get("CUDA_VISIBLE_DEVICES")
    if probe == "libcuda" or setting is None:
        return host
    gpus = visible_gpus(answer.gpus, setting)
    mixed = len({gpu.capability for gpu in answer.gpus}) > 1
    if gpus and mixed and setting.strip()[:1].isdigit() and os.environ.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        gpus = probes.ask_library("libcuda", timeout).gpus or gpus  # CUDA counts from the fastest GPU; NVML does not
    hidden = Problem("gpus-hidden", f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU of this machine.")
    note = f"CUDA_VISIBLE_DEVICES leaves {len(gpus)} of {len(answer.gpus)} GPUs"
    return replace(host, gpus=gpus, problem=host.problem if gpus else hidden, notes=(note,))


def _not_working(answers: dict[str, Answer], matrix: Matrix, wsl: bool, root: Path) -> Host:
    kernel = probes.ask_kernel(root)
    driver = kernel.driver or answers["nvml"].driver
    if any(answer.mismatch for answer in answers.values()):
        code = "driver-mismatch"
        message = "The loaded NVIDIA driver and its libraries differ in version. Reboot; if that fails, reinstall it."
    elif stuck := [f"{name} {answer.failure}" for name, answer in answers.items() if answer.unresponsive]:
        code, message = "driver-unresponsive", f"The NVIDIA driver does not answer: {stuck[0]}. Try a reboot."
    elif (driver or kernel.gpus) and probes.is_container(root):
        code = "no-gpu-access"
        message = "The host has an NVIDIA GPU or driver, but this container was given no GPU (docker run --gpus all)."
    elif kernel.gpus:
        code, message = "no-driver", "There is an NVIDIA GPU, but no working driver. Install NVIDIA's, and reboot."
    else:
        code, message = "no-gpu", "No NVIDIA GPU was found."
    gpus = visible_gpus(kernel.gpus, os.environ.get("CUDA_VISIBLE_DEVICES"))
    cuda = matrix.cuda_of_driver(driver, wsl) if driver else None
    facts = (("gpus", "kernel", gpus), ("driver", "kernel", driver), ("cuda", "driver table", cuda))
    found_by = tuple((fact, how) for fact, how, value in facts if value)
    return Host(gpus, driver, cuda, wsl=wsl, problem=Problem(code, message), found_by=found_by)
