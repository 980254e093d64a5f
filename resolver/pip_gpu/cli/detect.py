"""Show the GPUs, the driver, the toolkit and the Python, and how each was found.
The number after a GPU's name, as in (8.6), is its compute capability: NVIDIA's
number for its generation, which decides what compiled code it can run."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.commands.detect import detect
from pip_gpu.inputs.options import Options
from pip_gpu.machines.model import Host
from pip_gpu.model.cuda import dotted

USAGE = "[options]"
EXAMPLES = """\
  pip-gpu detect
  pip-gpu detect --json > node.json
  pip-gpu detect --on slurm:gpu
  nvidia-smi | pip-gpu detect --machine -
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's own arguments."""
    arguments.target(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    """Run the command, and return its exit code."""
    target = detect(options, console)
    if console.json:
        console.result(target.to_json())
        return 0
    if target.left_out or any(host.node for host in target.hosts):
        from pip_gpu.cli.nodes import show_kinds

        show_kinds(target, console)
        return 0
    for host in target.hosts:
        if len(target.hosts) > 1:
            console.field("Machine", host.label)
        _show_gpus(host, console)
        _show_driver(host, console)
    toolkit = target.toolkit
    found = " at ".join(filter(None, (dotted(toolkit.version), toolkit.path))) if toolkit else "none found"
    console.field("Toolkit", found)
    console.field("System", (target.software() or "unknown") + (", under WSL" if target.hosts[0].wsl else ""))
    return 0


def _source(fact: str, host: Host) -> str:
    source = dict(host.found_by).get(fact)
    return f" (from {source})" if source else ""


def _show_gpus(host: Host, console: Console) -> None:
    for number, gpu in enumerate(host.gpus):
        slices = f", {len(gpu.mig)} MIG slices" if gpu.mig else ""
        console.field(f"GPU {number}", f"{gpu}{slices}{_source('gpus', host)}")
    if any(gpu.name and gpu.capability for gpu in host.gpus):
        console.field("", "The number in brackets is the compute capability: the generation that a build must suit.")
    if not host.gpus:
        console.field("GPU", "unknown" if host.label else "none")


def _show_driver(host: Host, console: Console) -> None:
    console.field("Driver", f"{host.driver}{_source('driver', host)}" if host.driver else "unknown")
    compatible = ", through a forward-compatibility library" if host.forward_compatible else ""
    console.field("CUDA", f"up to {dotted(host.cuda)}{compatible}{_source('cuda', host)}" if host.cuda else "unknown")
    if host.problem:
        console.field("Problem", host.problem.message)
    for note in host.notes:
        console.field("Note", note)
