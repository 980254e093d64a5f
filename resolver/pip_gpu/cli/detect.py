"""Show the GPUs, the driver, the toolkit and the Python, and how each was found."""

from __future__ import annotations

import argparse

from pip_gpu.cli import arguments
from pip_gpu.cli.console import Console
from pip_gpu.cuda import dotted
from pip_gpu.inputs.options import Options
from pip_gpu.job import Job

USAGE = "[options]"
EXAMPLES = """\
  pip-gpu detect
  pip-gpu detect --json > node.json
  nvidia-smi | pip-gpu detect --machine -
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.target(parser)


def run(args: argparse.Namespace, options: Options, console: Console) -> int:
    target = Job((), options, console, online=False).detected()
    console.result(target.to_json())
    for host in target.hosts if not console.json else ():
        how = {fact: f" (from {source})" for fact, source in host.found_by}
        if len(target.hosts) > 1:
            console.field("Machine", host.label)
        for number, gpu in enumerate(host.gpus):
            slices = f", {len(gpu.mig)} MIG slices" if gpu.mig else ""
            console.field(f"GPU {number}", f"{gpu}{slices}{how.get('gpus', '')}")
        if not host.gpus:
            console.field("GPU", "unknown" if host.label else "none")
        console.field("Driver", f"{host.driver}{how.get('driver', '')}" if host.driver else "unknown")
        compatible = ", through a forward-compatibility library" if host.forward_compatible else ""
        console.field("CUDA", f"up to {dotted(host.cuda)}{compatible}{how.get('cuda', '')}" if host.cuda else "unknown")
        if host.problem:
            console.field("Problem", host.problem.message)
        for note in host.notes:
            console.field("Note", note)
    toolkit = target.toolkit
    console.field(
        "Toolkit", " at ".join(filter(None, (dotted(toolkit.version), toolkit.path))) if toolkit else "none found"
    )
    console.field("System", (target.software() or "unknown") + (", under WSL" if target.hosts[0].wsl else ""))
    return 0
