"""`verify`: the smoke tests, and the causes of any that fail."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pip_gpu.checks.causes import Cause, usual
from pip_gpu.checks.devices import CPU_ONLY, Devices, devices_for
from pip_gpu.checks.diagnose import LocalMachine, diagnose, read_symptoms
from pip_gpu.checks.doctor import cause_of_problem
from pip_gpu.checks.report import Report
from pip_gpu.checks.verify import Trial, run_checks, subjects
from pip_gpu.commands.diagnose import fix_planner
from pip_gpu.commands.doctor import examine_environment
from pip_gpu.commands.machines import describe_machines, find_environment, probe_this_machine
from pip_gpu.environment.interpreter import Environment
from pip_gpu.environment.state import InstalledState, read_installed_state
from pip_gpu.environment.venvs import require_whole
from pip_gpu.inputs.options import Options
from pip_gpu.machines.model import Host, Target
from pip_gpu.matrix.load import load_matrix
from pip_gpu.matrix.model import Matrix
from pip_gpu.reporter import Reporter


def verify(names: Sequence[str], options: Options, reporter: Reporter) -> Report:
    """Test the named frameworks, or all that are installed. A failure is in the report."""
    matrix, environment = load_matrix(options.matrix), find_environment(options)
    require_whole(environment, options.venv, reporter)
    hosts = [machine.host for machine in describe_machines(options, matrix, environment, reporter)]
    return verify_environment(names, environment, hosts, matrix, options, reporter)


def verify_environment(
    names: Sequence[str],
    environment: Environment,
    hosts: Sequence[Host],
    matrix: Matrix,
    options: Options,
    reporter: Reporter,
    cpu: bool = False,
) -> Report:
    """Test an environment, as it is now, for the GPUs of `hosts`. With `cpu`, CPU builds are what was asked for."""
    here = environment.describe()
    target = Target(tuple(hosts), here.platform, here.python, here.glibc, here.toolkit).without_assumed_drivers()
    state = read_installed_state(environment, target, matrix)
    frameworks = subjects(names, state, environment.executable)
    devices = CPU_ONLY if cpu else _devices(target, options, matrix, environment)
    trial = Trial(environment.executable, devices, options.verify_timeout, options.toolkit, options.require_gpu)
    with reporter.step("Running the smoke tests"):
        report = run_checks(frameworks, state, trial)
    if report.ok:
        return report
    causes: dict[str, Cause] = {}
    for cause in _causes(report, devices, state, environment, options):
        causes.setdefault(cause.code, cause)
    return replace(report, causes=tuple(causes.values()))


def _devices(target: Target, options: Options, matrix: Matrix, environment: Environment) -> Devices:
    if options.gpu or options.machine:
        return devices_for(target, probe_this_machine(options, matrix, environment), is_target=False)
    return devices_for(target, target.hosts[0], is_target=True)


def _causes(
    report: Report, devices: Devices, state: InstalledState, environment: Environment, options: Options
) -> Iterator[Cause]:
    """What is known as data comes first. Only what the frameworks printed has to be read as a log."""
    if devices.problem and report.failures[0].package == "driver":
        yield from filter(None, [cause_of_problem(devices.problem)])
    checkup = examine_environment(state, environment, options)
    for incompatibility in report.incompatibilities:
        code, evidence = incompatibility.cause, f"{incompatibility}."
        found = next((cause for cause in checkup.causes if cause.code == code), None)
        # The examination has the surer fix, and the check the surer evidence: it read the files.
        yield found._replace(evidence=evidence) if found else Cause(code, evidence, usual(code, "fix"))
    if symptoms := read_symptoms(["\n".join(check.log for check in report.failures)], state.matrix):
        planner = fix_planner(options, state.matrix, environment)
        yield from diagnose(symptoms, planner, LocalMachine(state.target, checkup)).causes
