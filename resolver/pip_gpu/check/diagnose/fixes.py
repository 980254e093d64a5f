"""The install that would help the machine in a log, with the versions that make it help."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from pip_gpu.check.diagnose.builds import is_the_logs, taking
from pip_gpu.check.diagnose.by_hand import is_built_here, rebuilding, wants_another_cuda, where_the_library_is
from pip_gpu.check.diagnose.culprits import Culprit, extensions_in, identify, is_compiled_part
from pip_gpu.check.diagnose.fix import Fix, in_a_new_venv
from pip_gpu.check.diagnose.guides import words_in_use
from pip_gpu.check.diagnose.installer_fixes import round_a_build
from pip_gpu.check.diagnose.log_facts import Facts
from pip_gpu.check.diagnose.no_wheel import files_of, wheels_of
from pip_gpu.check.diagnose.origins import former_name
from pip_gpu.environment.state import InstalledState
from pip_gpu.errors import PipGpuError
from pip_gpu.finder.catalogue import Catalogue
from pip_gpu.inputs.lines import RequirementLine, parse_line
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
from pip_gpu.selection.search import Selection

_MAX_FRAMEWORKS = 3
OF_INSTALLERS = ("source-build", "no-wheel", "missing-compiler")
NO_INSTALL_HELPS = (
    "driver-not-loaded",
    "driver-library-mismatch",
    "unsupported-feature",
    "system-library",
    "wrong-device",
    "not-install",
)
_OF_THE_BUILD = ("arch-too-new", "arch-too-old", "arch-mismatch", "driver-too-old")
_KEEPS_ITS_TOOLKIT = ("missing-cuda-library", "companion-mismatch", "arch-mismatch", "library-conflict")
_OF_ITS_SURROUNDINGS = ("driver-too-old", "library-conflict")
_OF_LOADING = ("missing-cuda-library", "extension-abi")
_ANY_GPU = "7.5"  # every CUDA from 10 to 13 serves it, so it stands in where only the driver is known
_OLDEST = SpecifierSet("==0")
_NOT_LOADING = re.compile(r"(?<!\S)\S+(?=\.so: undefined symbol)")
_OR_AN_EXTENSION = (
    "If the error stays while `pip-gpu verify` passes for torch, it is from another package with GPU code, such as "
    "xformers or the program's own extension. Uninstall that, and take its current wheel; or delete its build folder "
    "and ~/.cache/torch_extensions, and compile it with this GPU in TORCH_CUDA_ARCH_LIST and in any fixed `-arch`."
)
_IF_NOT_TORCH = "Any other program needs its own build for this GPU, its latest or one compiled here; or its CPU mode."
_BEYOND_THE_MATRIX = "Take a release of that machine's time, or a build from source, or use the program's CPU mode."
_OR_THE_TOOLKIT = "If the error stays, install that CUDA or cuDNN itself, on LD_LIBRARY_PATH (PATH on Windows)."
_NO_NEWER_TOOLKIT = "For a package that you compiled, use a toolkit no newer than the driver's."
_LEFT_TO_DOCTOR = Fix(
    "The log names no package, so let the environment tell.", other_command="pip-gpu doctor --fix", is_a_guess=True
)
_OF_ANOTHER_CUDA = Fix(
    "Your torch is for another CUDA. The environment tells which file was built for that one.",
    other_command="pip-gpu doctor --fix",
)
_WHICHEVER_IT_IS = Fix(
    "torchaudio, torchvision or an extension was built for another torch, and the environment tells which. "
    "If the program compiles ops of its own, delete their build folders, and build them again.",
    other_command="pip-gpu doctor --fix",
    is_a_guess=True,
)


class FixPlanner(NamedTuple):
    """Plans for a log's machine. What the log leaves open comes from the `overrides`, and then from the `local` one."""

    matrix: Matrix
    local: Description
    overrides: Overrides
    torch_index: bool
    catalogue: Catalogue | None = None  # where the index may be asked

    def fix_for(self, cause: str, culprit: Culprit, facts: Facts) -> Fix:
        """Return an install of the package at fault. Where that is a framework or unknown, of the log's frameworks."""
        if cause in OF_INSTALLERS:
            return round_a_build(cause, culprit, facts, self.matrix, self.catalogue)
        if cause == "numpy-abi":
            return self._of_numpy(facts)
        extensions = extensions_in(words_in_use(facts.flat), self.matrix)
        if not culprit.name and len(extensions) == 1 and (culprit.role or not facts.frameworks):
            culprit = extensions[0]
        if not (culprit.role or facts.frameworks) and cause.startswith("arch") and is_compiled_part(facts.flat):
            culprit = Culprit("", "extension")
        where = where_the_library_is(facts, self.matrix) if cause in _OF_LOADING else ""
        if culprit.installable and culprit.role not in ("framework", "companion"):
            not_loading = extensions_in(" ".join(_NOT_LOADING.findall(facts.flat)), self.matrix)
            return self._of_extension(cause, culprit.name, facts).with_also(_installable(not_loading)).after(where)
        if cause == "extension-abi" and not culprit.name and not is_built_here(facts.flat):
            return _WHICHEVER_IT_IS
        if cause == "extension-abi" or (culprit.role == "extension" and cause not in _OF_ITS_SURROUNDINGS):
            return rebuilding(culprit, facts).after(where)
        if culprit.role == "standalone":
            advice = f"Install the build of {culprit.name} for your GPU and CUDA, which is often a package of its own."
            return Fix(advice, is_a_guess=True).after(where)
        fix = self._of_the_frameworks(cause, culprit, facts)
        moving_too = _installable(extensions)
        if cause in _OF_THE_BUILD and fix.says_it_all and moving_too:  # the framework itself serves the machine
            return self._of_extension(cause, moving_too[0], facts)
        return fix.with_also(moving_too) if cause in _OF_THE_BUILD else fix

    def _of_the_frameworks(self, cause: str, culprit: Culprit, facts: Facts) -> Fix:
        names = self._frameworks(facts)
        if culprit.installable and (not names or culprit.is_certain):
            names = [name for name in names if self._go_together(name, culprit.name)] or [culprit.name]
        if cause == "library-conflict" and names and set(names) <= {"torch", "torchvision", "torchaudio"}:
            return Fix(
                "torch's wheels bring the right one. If the error stays, remove any torch of conda's, and run "
                "`pip-gpu install torch --force-reinstall`.",
                other_command="" if facts.windows else "unset LD_LIBRARY_PATH",
            )
        where = where_the_library_is(facts, self.matrix) if cause == "missing-cuda-library" else ""
        if where and names == ["torch"] and wants_another_cuda(facts):
            return _OF_ANOTHER_CUDA.after(where)
        if names:
            return self._nearest_builds(cause, names, facts).after(where)
        if cause == "driver-too-old":
            return _LEFT_TO_DOCTOR._replace(outlook=f"{_NO_NEWER_TOOLKIT} {_LEFT_TO_DOCTOR.outlook}")
        if cause == "missing-cuda-library" and not where:
            return _LEFT_TO_DOCTOR._replace(outlook=f"{_LEFT_TO_DOCTOR.outlook} {_OR_THE_TOOLKIT}")
        if cause not in (*_OF_THE_BUILD, "cpu-only-build"):
            return _LEFT_TO_DOCTOR.after(where)
        fix = self._nearest_builds(cause, ["torch"], facts)
        doubt = _OR_AN_EXTENSION if cause.startswith("arch") else ""
        outlook = f"The log names no framework; this is for torch. {fix.outlook} {doubt} {_IF_NOT_TORCH}"
        return fix._replace(outlook=outlook, is_a_guess=True)

    def _go_together(self, one: str, other: str) -> bool:
        first, second = self.matrix.frameworks[one], self.matrix.frameworks[other]
        return (first.follows or one) == (second.follows or other) or other in first.needed

    def moving(self, bound: Requirement, facts: Facts) -> Fix:
        """Return the install that moves one package, unless no such release serves the log's GPU and Python."""
        if facts.gpu and self.matrix.is_framework(bound.name):
            selection = self._select([parse_line(str(bound))], (), replace(facts, python=""))
            if selection and selection.choices is None:
                return Fix(f"No {bound} runs there, so the calling code needs an edit: {binding_limit(selection)}.")
        wheels = wheels_of(bound, files_of(bound.name, self.catalogue), facts) if facts.python else None
        if wheels and (python := wheels.python_for(facts)):
            return Fix(
                f"{wheels} So make the environment with Python {python} (`{' '.join(in_a_new_venv(python))}`), and "
                f"install it there. To stay on {facts.python}, change the release of the package that calls it instead."
            )
        if former := former_name(bound):
            advice = f"The compiled builds of those releases are named {former}. Uninstall any {bound.name} first."
            return Fix(advice, [f"{former}{bound.specifier}"])
        return Fix(requirements=[str(bound)])

    def _of_numpy(self, facts: Facts) -> Fix:
        """Hold NumPy to its first major, unless it is there already."""
        version = facts.version_of("numpy")
        if version and version.major < 2:
            outlook = f"NumPy is {version} already, so the package in the last frame was built for another release."
            return Fix(f"{outlook} Install that package again with `--force-reinstall`, and restart Python.")
        return self.moving(Requirement("numpy<2"), facts)

    def _of_extension(self, cause: str, name: str, facts: Facts) -> Fix:
        """Name the release that goes with the log's torch, if the matrix has one."""
        torch = facts.versions.get("torch")
        if torch and cause == "extension-abi":
            selection = self._select([parse_line(f"torch=={torch.public}"), RequirementLine(name)], (), facts)
            build = next(
                (one.candidate for one in (selection and selection.choices) or () if one.candidate.name == name), None
            )
            if build and not build.recipe and build.version != facts.version_of(name):
                return Fix(
                    f"{build.label} goes with torch {torch.public}. pip-gpu takes builds of both for one CUDA.",
                    [f"{name}=={build.release}", f"torch=={torch.public}"],
                )
        if cause == "missing-cuda-library":
            return Fix(f"pip-gpu reads which CUDA libraries the installed {name} loads, and adds them.", [name])
        if cause in _OF_THE_BUILD:
            outlook = f"pip-gpu replaces {name}, and torch if need be, with builds for this GPU, or says that none is."
            return Fix(outlook, [name])
        to_fit = "GPU" if identify(name, self.matrix).role == "standalone" else "torch and GPU"
        return Fix(f"pip-gpu replaces the installed {name} with a build that fits your {to_fit}.", [name])

    def _nearest_builds(self, cause: str, names: list[str], facts: Facts) -> Fix:
        """Take the builds nearest to the log's that run on its machine."""
        toolkit = self._system_toolkit(names, facts) if cause in _KEEPS_ITS_TOOLKIT else ()
        knows_the_limit = facts.driver_cuda if cause == "driver-too-old" else facts.gpu or toolkit
        if not knows_the_limit:
            return self._for_any_machine(cause, names, facts)
        leaders = [name for name in names if not self.matrix.frameworks[name].follows]
        near = {name: SpecifierSet(f"=={facts.versions[name].public}") for name in leaders if name in facts.versions}
        wants_oldest = cause == "arch-too-new" and not near
        lines = list(map(RequirementLine, names))
        near = {name: self._first_to_know_the_gpu(name, facts) for name in leaders} if wants_oldest else near
        selection, flags = self._select(lines, toolkit, facts, near), ["--toolkit", dotted(toolkit)] if toolkit else []
        if selection and selection.choices is None and facts.python:
            other = self._select(lines, toolkit, replace(facts, python=""), near)
            if other and other.choices:
                selection, flags = other, [*flags, *in_a_new_venv(str(other.inputs.target.python))]
        if not selection:
            return Fix()
        if selection.choices is None and toolkit:  # the log's library may be only one of an older release
            return self._for_any_machine(cause, names, facts)
        if selection.choices is None:
            limit = binding_limit(selection)
            return Fix(f"No build in the matrix fits that machine: {limit}. {_BEYOND_THE_MATRIX}")
        builds = [choice.candidate for choice in selection.choices if choice.candidate.family in names]
        if cause in _OF_THE_BUILD and not toolkit and all(is_the_logs(build, facts) for build in builds):
            finding = f"{builds[0].label} itself serves that machine, so a package with GPU code of its own does not."
            return rebuilding(Culprit("", "extension"), facts).after(finding)._replace(says_it_all=True)
        operator = ">=" if wants_oldest else "==" if near else "<="
        return taking(builds, labels_of(selection.choices), operator, toolkit, facts, flags)

    def _first_to_know_the_gpu(self, name: str, facts: Facts) -> SpecifierSet:
        """Return the first series with a build for a CUDA that knows the GPU. Older ones run only some kernels."""
        knowing = self.matrix.toolkits_for(facts.gpu.capability) if facts.gpu and facts.gpu.capability else []
        builds = self.matrix.builds(self.matrix.frameworks[name], "linux-x86_64")
        releases = [build.release for build in builds if knowing and build.facts.cuda >= knowing[0].version]
        return SpecifierSet(f"=={dotted(min(releases).release[:2])}.*") if releases else _OLDEST

    def _for_any_machine(self, cause: str, names: list[str], facts: Facts) -> Fix:
        """Leave the build to an install on the machine itself. A release stays, unless it is what has no code."""
        follows = {name: self.matrix.frameworks[name].follows for name in names}
        kept = {name: facts.versions[name] for name in names if name in facts.versions and not follows[name]}
        wanted = [f"{name}=={kept[name].public}" if name in kept else name for name in names]
        if cause == "cpu-only-build":
            return Fix(
                "pip-gpu replaces it with the CUDA build for the GPU and its driver.", wanted, ["--backend", "cuda"]
            )
        if cause in _OF_THE_BUILD:
            outlook = "On that machine, pip-gpu replaces it with the nearest build that its GPU and driver can run."
            outlook += " If there is none, use the program's CPU mode."
            if cause != "driver-too-old" and facts.frameworks[:1] == ("torch",):
                outlook += f" {_OR_AN_EXTENSION}"
            return Fix(outlook, wanted, ["--retarget"] if kept else [])
        if cause == "companion-mismatch":
            return Fix(f"pip-gpu keeps the installed {names[0]}, and replaces what was not built for it.", wanted)
        if cause == "missing-cuda-library" and "torch" in names:
            return Fix("torch brings it, so a part of that install is missing.", wanted, ["--force-reinstall"])
        return Fix("pip-gpu adds the libraries that the installed release needs, and removes any rival build.", wanted)

    def _frameworks(self, facts: Facts) -> list[str]:
        """List those in the log, less any that another of them brings along, as Chainer does CuPy."""
        frameworks = [self.matrix.frameworks[name] for name in facts.frameworks]
        brought = {name for framework in frameworks if not framework.follows for name in framework.needed}
        names = [framework.name for framework in frameworks if framework.name not in brought][:_MAX_FRAMEWORKS]
        return sorted(names, key=lambda name: self.matrix.frameworks[name].priority)

    def _system_toolkit(self, names: list[str], facts: Facts) -> Numbers:
        """Return the CUDA of the build in the log, if that is too old to come as wheels. torch brings its own."""
        is_old = facts.build_cuda and not self.matrix.toolkit(facts.build_cuda).wheels
        return facts.build_cuda or () if is_old and "torch" not in names else ()

    def _select(
        self, lines: list[RequirementLine], toolkit: Numbers, facts: Facts, near: Mapping[str, SpecifierSet] = {}
    ) -> Selection | None:
        """Choose from the matrix. None if the log tells of no machine that can be planned for."""
        request = Request(tuple(lines), toolkit=toolkit, toolkit_is_named=bool(toolkit), nearest_to=near)
        with suppress(PipGpuError):
            state = InstalledState(self._target(facts, has_toolkit=bool(toolkit)), self.matrix)
            return select_offline(selection_input(request, state), self.torch_index)
        return None

    def _target(self, facts: Facts, has_toolkit: bool) -> Target:
        gpu = facts.gpu.compute_capability if facts.gpu else "" if has_toolkit else _ANY_GPU
        machine = parse_gpu(gpu) if gpu else Description(Host())
        branch = facts.driver_cuda and self.matrix.toolkit(facts.driver_cuda).driver.pick(facts.windows).split(".")[0]
        overrides = self.overrides._replace(
            driver=(facts.driver or branch or "") if gpu else "",
            platform="windows" if facts.windows else self.overrides.platform,
            python=facts.python,
        )
        machine = overridden(machine, overrides, self.local.platform or "", self.matrix)
        return single_target([with_driver(with_defaults(machine, self.local, elsewhere=True), self.matrix)])


def _installable(extensions: Sequence[Culprit]) -> list[str]:
    return [one.name for one in extensions if one.installable and one.role == "extension"]
