"""The install that would help the machine in a log."""

from __future__ import annotations

from typing import NamedTuple

from packaging.specifiers import SpecifierSet

from pip_gpu import shell
from pip_gpu.check.diagnose.culprits import Culprit
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import PipGpuError
from pip_gpu.inputs.lines import RequirementLine
from pip_gpu.inputs.request import Request
from pip_gpu.machines.model import Description, Host, Target
from pip_gpu.machines.names import parse_gpu
from pip_gpu.machines.target import Overrides, overridden, single_target, with_defaults, with_driver
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import Numbers, dotted
from pip_gpu.selection.fleet import labels_of
from pip_gpu.selection.installed import selection_input
from pip_gpu.selection.no_fit import binding_limit
from pip_gpu.selection.offline import select_offline

_MAX_FRAMEWORKS = 3
_OF_ONE_PACKAGE = ("source-build", "no-wheel")
_DOCTOR = "pip-gpu doctor --fix"  # it finds the package that the log does not name
_ELSEWHERE = (
    "If its publisher has a page of wheels, `pip-gpu install {name} --extension-index URL` picks the one that fits. "
    "Otherwise build it again, beside the torch that you use."
)
_VERSION_IS_FINE = ("missing-cuda-library", "companion-mismatch", "arch-mismatch", "library-conflict", "numpy-abi")


class Fix(NamedTuple):
    """What would fit, and the command that installs it. Either may be empty."""

    outlook: str = ""
    command: str = ""


class FixPlanner(NamedTuple):
    """Plans for a log's machine. What the log leaves open comes from the `overrides`, and then from the `local` one."""

    matrix: Matrix
    local: Description
    overrides: Overrides
    torch_index: bool

    def fix_for(self, cause: str, culprit: Culprit, facts: Facts) -> Fix:
        """Return an install of the package at fault. Where that is a framework or unknown, of the log's frameworks."""
        if cause == "missing-compiler":
            return self._without_compiling(culprit, facts)
        if culprit.role in ("framework", "companion"):
            names = [culprit.name] if cause in _OF_ONE_PACKAGE else self._frameworks(facts) or [culprit.name]
            return self._of_frameworks(cause, names, facts)
        if culprit.installable:
            return Fix(command=_command([RequirementLine(culprit.name)], ()))
        if cause == "extension-abi":
            return Fix(_ELSEWHERE.format(name=culprit.name or "NAME"), _DOCTOR)
        if cause in _OF_ONE_PACKAGE and culprit.name:
            return Fix()
        names = self._frameworks(facts)
        return self._of_frameworks(cause, names, facts) if names else Fix(command=_DOCTOR)

    def _without_compiling(self, culprit: Culprit, facts: Facts) -> Fix:
        """Advise wheels for a package that was being built, or the compiler for one that compiles as it runs."""
        if not (facts.requested and culprit.installable):
            return Fix()
        command = _command([RequirementLine(culprit.name)], ())
        return Fix(f"A wheel of {culprit.name} needs no compiler, and pip-gpu looks for one that fits.", command)

    def _of_frameworks(self, cause: str, names: list[str], facts: Facts) -> Fix:
        """First with the versions in the log, where those are not the fault; then with any."""
        pinned = [self._pinned(name, cause, facts) for name in names]
        toolkit = self._system_toolkit(names, facts) if cause in _VERSION_IS_FINE else ()
        if not (facts.gpu or toolkit):
            return Fix(command=_command(pinned, ()))
        try:
            target = self._target(facts)
            fix = self._plan(pinned, toolkit, target, facts)
            return fix if fix.command else self._plan(list(map(RequirementLine, names)), toolkit, target, facts)
        except PipGpuError:  # the log tells of no machine that can be planned for
            return Fix()

    def _frameworks(self, facts: Facts) -> list[str]:
        """List those in the log, less any that another of them brings along, as Chainer does CuPy."""
        frameworks = [self.matrix.frameworks[name] for name in facts.frameworks]
        brought = {name for framework in frameworks if not framework.follows for name in framework.needed}
        return [framework.name for framework in frameworks if framework.name not in brought][:_MAX_FRAMEWORKS]

    def _pinned(self, name: str, cause: str, facts: Facts) -> RequirementLine:
        """Return the requirement that a fix names for a framework.

        A framework that reaches the GPU through another is never itself the build at fault.
        """
        framework = self.matrix.frameworks[name]
        keeps_version = cause in _VERSION_IS_FINE or (framework.needed and not framework.follows)
        if keeps_version and name in facts.versions:
            return RequirementLine(name, specifier=SpecifierSet(f"=={facts.versions[name].public}"))
        return RequirementLine(name)

    def _system_toolkit(self, names: list[str], facts: Facts) -> Numbers:
        """Return the CUDA of the build in the log, if that is too old to come as wheels. torch brings its own."""
        is_old = facts.build_cuda and not self.matrix.toolkit(facts.build_cuda).wheels
        return facts.build_cuda or () if is_old and "torch" not in names else ()

    def _target(self, facts: Facts) -> Target:
        machine = parse_gpu(facts.gpu.compute_capability or "") if facts.gpu else Description(Host())
        branch = facts.driver_cuda and self.matrix.toolkit(facts.driver_cuda).driver.pick(facts.windows).split(".")[0]
        overrides = self.overrides._replace(
            driver=(facts.driver or branch or "") if facts.gpu else "",
            platform="windows" if facts.windows else self.overrides.platform,
            python=facts.python,
        )
        machine = overridden(machine, overrides, self.local.platform or "", self.matrix)
        return single_target([with_driver(with_defaults(machine, self.local, elsewhere=True), self.matrix)])

    def _plan(self, lines: list[RequirementLine], toolkit: Numbers, target: Target, facts: Facts) -> Fix:
        request = Request(tuple(lines), toolkit=toolkit, toolkit_is_named=bool(toolkit))
        selection = select_offline(selection_input(request, InstalledState(target, self.matrix)), self.torch_index)
        if selection.choices is None:
            return Fix(f"Nothing fits that machine: {binding_limit(selection)}.")
        where = " with ".join(filter(None, (str(facts.gpu or ""), f"toolkit {dotted(toolkit)}" if toolkit else "")))
        return Fix(f"For {where}, that is {' and '.join(labels_of(selection.choices))}.", _command(lines, toolkit))


def _command(lines: list[RequirementLine], toolkit: Numbers) -> str:
    return shell.join(["pip-gpu", "install", *map(str, lines), *(["--toolkit", dotted(toolkit)] if toolkit else [])])
