"""Write the table in docs/support.md from the matrix. With --check, exit 1 if it is out of date."""

from __future__ import annotations

import sys
from itertools import groupby
from pathlib import Path

from pip_gpu.commands.inputs import Inputs
from pip_gpu.commands.machines import describe_machines, find_environment, ready_to_plan
from pip_gpu.commands.request import read_request
from pip_gpu.errors import NoFitError
from pip_gpu.inputs.options import Options
from pip_gpu.machines.target import single_target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.model.cuda import dotted
from pip_gpu.reporter import Reporter

PAGE = Path(__file__).parent.parent / "docs" / "support.md"
MARKER = "<!-- Written by scripts/support_table.py from here on. -->\n"
MACHINES = [
    ("K80", "470"),
    ("GTX 1080", "580"),
    ("V100", "580"),
    ("T4", "535"),
    ("A100", "580"),
    ("H100", "580"),
    ("B200", "580"),
    ("RTX 5090", "570"),
    ("Jetson AGX Orin", ""),
    ("gfx1100", ""),
    ("Arc A770", ""),
    ("Apple silicon", ""),
]
# The builds whose smoke tests have passed on a real GPU, by framework and GPU.
ON_HARDWARE = {
    ("torch", "H100"): "2.11.0",
    ("torchvision", "H100"): "0.26.0",
    ("cupy", "H100"): "14.2.0 and 13.6.0",
    ("chainer", "H100"): "7.8.1",
    ("jax", "H100"): "0.11.2",
    ("numba-cuda", "H100"): "0.30.4",
}


def choice(framework: str, gpu: str, driver: str) -> str:
    """Name the build that the shipped matrix gives, whatever this computer has cached, set or installed."""
    matrix = load_matrix()
    options = Options(
        gpu=(gpu,),
        driver=driver,
        platform="" if gpu in ("Jetson AGX Orin", "Apple silicon") else "linux-x86_64",
        python_version="3.12",
        glibc="2.35",
        torch_index=matrix.torch_index,
    )
    environment = find_environment(options)
    machines = describe_machines(options, matrix, environment, Reporter())
    inputs = Inputs(read_request([framework], options), options, matrix)
    try:
        plan = inputs.plan(single_target(ready_to_plan(machines, matrix, environment, elsewhere=True)))
    except NoFitError:
        return "none"
    chosen = next(choice for choice in plan.choices if choice.candidate.family == framework)
    return chosen.candidate.label + (f", CUDA {dotted(chosen.cuda)}" if chosen.cuda else "") + (", by PTX" * chosen.jit)


def render() -> str:
    matrix = load_matrix()
    lines = [
        f"\nFrom the matrix of {matrix.updated}, for Python 3.12; Linux x86_64 unless the GPU implies otherwise.\n"
    ]
    lines += ["| Request | GPU and driver | Choice | Tried |", "|---|---|---|---|"]
    for framework in sorted(matrix.proper_frameworks.values(), key=lambda framework: framework.priority):

        def outcome(machine: tuple[str, str], name: str = framework.name) -> tuple[str, str]:
            ran = ON_HARDWARE.get((name, machine[0]))
            return choice(name, *machine), f"**on hardware**, with {ran}" if ran else "simulated"

        for (chosen, tried), machines in groupby(MACHINES, outcome):
            named = ", ".join(f"{gpu} ({driver})" if driver else gpu for gpu, driver in machines)
            lines.append(f"| `{framework.name}` | {named} | {chosen} | {tried} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    old = PAGE.read_text(encoding="utf-8")
    new = old.partition(MARKER)[0] + MARKER + render()
    if "--check" in sys.argv:
        print(
            "docs/support.md is up to date" if new == old else "docs/support.md is stale: run scripts/support_table.py"
        )
        return int(new != old)
    PAGE.write_text(new, encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
