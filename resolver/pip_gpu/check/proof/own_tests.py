"""The user's own checks, which --test names."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from pip_gpu.check.proof.report import OWN_TEST, Check
from pip_gpu.check.proof.smoke_runs import variables_for
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.requested import OwnTest
from pip_gpu.machines.system import System

_LINES_SHOWN = 5


def run_own_tests(
    tests: Sequence[OwnTest], environment: Environment, system: System, timeout: float
) -> Iterator[Check]:
    """Run each command in turn, as in a shell in which the environment is active."""
    variables = variables_for(system, environment.package_folder)
    folders = dict.fromkeys(map(str, (environment.scripts, environment.executable.parent)))
    variables["PATH"] = os.pathsep.join([*folders, variables.get("PATH", os.defpath)])
    for test in tests:
        program = os.path.join(system.payload_folder(), "own_test.py")
        result = system.start([str(environment.executable), program, test.folder, test.command], variables).wait(
            timeout
        )
        if result.ok:
            yield Check("test", None, test.command, "passed")
        else:
            output = (result.stderr.strip() or result.stdout.strip())[-8000:]
            detail = "\n".join([f"it {result.ending()}.", *output.splitlines()[-_LINES_SHOWN:]])
            yield Check("test", None, test.command, "failed", detail, output, OWN_TEST)
