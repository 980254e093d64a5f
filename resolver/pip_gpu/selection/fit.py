"""The hard rules for one build on one target."""

from __future__ import annotations

from typing import NamedTuple

from pip_gpu.cuda import Code, Numbers, Support, dotted, driver_at_least, needs_jetson_builds, nvrtc_support
from pip_gpu.machines.model import VENDORS, Gpu, Host, Target
from pip_gpu.matrix.model import Matrix
from pip_gpu.matrix.rows import Build, Rule, as_version, backend_cuda
from pip_gpu.selection.model import Choice, FrameworkRequirement, SelectionInput

_JETSON_BUILDS = "https://docs.nvidia.com/deeplearning/frameworks/install-pytorch-jetson-platform/"


class Unfit(Exception):
    """Its text continues a sentence that starts with the build's name."""


class Driver(NamedTuple):
    version: str | None
    cuda: Numbers
    windows: bool
    forward_compatible: bool

    def __str__(self) -> str:
        return f"driver {self.version}" if self.version else f"a CUDA {dotted(self.cuda)} driver"

    def shortfall(self, cuda: Numbers, matrix: Matrix, full: bool) -> str | None:
        """The driver that it would take to run code built with `cuda`; None if this one does."""
        toolkit = matrix.toolkit(cuda)
        if self.cuda >= cuda:
            return None
        if full or toolkit.floor == toolkit.driver:
            known = toolkit.version[0] <= matrix.toolkits[-1].version[0]
            return toolkit.driver.pick(self.windows) if known else f"for CUDA {cuda[0]}"
        floor = toolkit.floor.pick(self.windows)
        old = self.version and not self.forward_compatible and not driver_at_least(self.version, floor)
        if cuda[0] > matrix.toolkits[-1].version[0]:
            floor = f"for CUDA {cuda[0]}"
        return floor if old or self.cuda[:1] != cuda[:1] else None


class Kind(NamedTuple):
    """Machines of one kind get the same plan. Within a CUDA level, drivers differ only in reaching a floor."""

    capabilities: tuple[Numbers, ...]
    others: tuple[tuple[str, str], ...]  # each vendor and gfx target
    cuda: Numbers
    floors_reached: int
    windows: bool


def kind_of(host: Host, windows: bool, matrix: Matrix) -> Kind:
    reached = sum(driver_at_least(host.driver, floor.pick(windows)) for floor in matrix.floors) if host.driver else -1
    others = tuple(sorted({(gpu.vendor, gpu.gfx) for gpu in host.gpus}))
    return Kind(tuple(sorted({gpu.capability or () for gpu in host.gpus})), others, host.cuda or (), reached, windows)


class Hardware:
    """The distinct GPUs and drivers of a target. Ten thousand machines have few."""

    def __init__(self, target: Target, matrix: Matrix) -> None:
        self._matrix = matrix
        self.gpus: dict[Numbers, Gpu] = {}
        self._drivers_of: dict[Numbers, set[Driver]] = {}
        drivers = set()
        for host in target.hosts:
            windows = target.windows_numbering(host)
            known = host.driver or host.cuda
            own = {Driver(host.driver, host.cuda or (), windows, host.forward_compatible)} if known else set()
            drivers |= own
            for gpu in (gpu for gpu in host.gpus if gpu.capability):
                capability = gpu.capability or ()
                if gpu.name != self.gpus.setdefault(capability, gpu).name:
                    self.gpus[capability] = min(gpu, self.gpus[capability], key=str)
                self._drivers_of.setdefault(capability, set()).update(own)
        self.gpus = dict(sorted(self.gpus.items()))
        self._drivers = sorted(drivers, key=lambda driver: (driver.cuda, driver.version or ""))
        self._shortfalls: dict[tuple[Numbers, bool, Numbers], str] = {}
        self.cuda = min((driver.cuda for driver in drivers), default=matrix.toolkits[-1].version)
        self.jetson = next(
            (gpu for capability, gpu in self.gpus.items() if needs_jetson_builds(capability, self.cuda)), None
        )

    def check_driver_version(self, needed: str) -> None:
        for driver in self._drivers if needed else ():
            if driver.version and not driver.forward_compatible and not driver_at_least(driver.version, needed):
                raise Unfit(f"needs driver {needed} or newer, and the target has {driver}")

    def check_driver(self, cuda: Numbers, full: bool, only_for: Numbers = ()) -> None:
        """`only_for` narrows the check to the machines that have that GPU."""
        key = cuda, full, only_for
        if key not in self._shortfalls:
            drivers = (d for d in self._drivers if not only_for or d in self._drivers_of[only_for])
            short = next(((d, need) for d in drivers if (need := d.shortfall(cuda, self._matrix, full))), None)
            why = f"CUDA {dotted(cuda)}{' PTX' if full and cuda >= (11,) else ''}"
            self._shortfalls[key] = (
                f"needs driver {short[1]} or newer ({why}), and the target has {short[0]}" if short else ""
            )
        if self._shortfalls[key]:
            raise Unfit(self._shortfalls[key])


def impossible_driver(host: Host, windows: bool, matrix: Matrix) -> str | None:
    """Why a driver that the user named cannot drive one of the GPUs at all."""
    if not host.driver or dict(host.found_by).get("driver") != "--driver":
        return None
    for gpu in host.gpus:
        first, last = matrix.driver_range(gpu.capability or (), windows)
        listed = any(arch.capability == gpu.capability for toolkit in matrix.toolkits for arch in toolkit.targets)
        if listed and not driver_at_least(host.driver, first):
            return f"{gpu} needs driver {first} or newer, and the target has driver {host.driver}"
        if last and (host.cuda or ()) > matrix.last_toolkit(last).version:
            return f"driver {host.driver} does not support {gpu}: {last.generation} ends with driver {last.branch}"
    return None


def _rules_for(build: Build, question: SelectionInput, hardware: Hardware) -> tuple[Rule, ...]:
    target = question.target
    assert target.python
    return tuple(
        rule
        for rule in question.matrix.frameworks[build.framework].rules
        if rule.selects(build)
        and (as_version(target.python.version[:2]) in rule.python)
        and rule.concerns(hardware.gpus)
    )


def fit(build: Build, wish: FrameworkRequirement, question: SelectionInput, hardware: Hardware) -> list[Choice]:
    """The ways to run a build, best first. Raises Unfit, with the reason, if there is none."""
    framework = question.matrix.frameworks[build.framework]
    _check_wish(build, wish)
    _check_interpreter(build, question.target)
    rules = _rules_for(build, question, hardware)
    warnings = _check_rules(rules, hardware, question.cpu)
    choice = Choice(build, rules, build.cuda, "own", warnings=warnings)
    if question.cpu:
        if not framework.runs_on_cpu:
            raise Unfit("runs on GPUs only")
        if question.backend and build.cuda and not framework.follows:
            raise Unfit("is not a CPU build")
        return [choice._replace(cuda=())]
    if question.vendor != "nvidia":
        return [_check_other_vendor(choice, question)]
    if not build.cuda:
        if not framework.needed or build.backend == "cpu":
            raise Unfit("is a CPU build")
        return [choice]

    if hardware.jetson and not framework.libraries:
        raise Unfit(f"cannot run on {hardware.jetson}, which needs builds made for JetPack: {_JETSON_BUILDS}")
    for rule in rules:
        hardware.check_driver_version(rule.min_driver)
    choice = _check_code(choice, hardware)
    if not framework.libraries:
        if not framework.follows:
            _check_asked_cuda(build.cuda, question, exact=True)
        hardware.check_driver(build.cuda, full=False)
        return [choice]
    found, failures = [], []
    for libraries, version in _library_options(choice, wish, question, hardware):
        holding = tuple(rule for rule in rules if rule.libraries in ("", libraries))
        warnings = (*choice.warnings, *(rule.warning for rule in holding if rule.libraries and rule.warning))
        try:
            way = choice._replace(rules=holding, cuda=version, libraries=libraries, warnings=warnings)
            found.append(_check_libraries(way, question, hardware))
        except Unfit as failure:
            failures.append(failure)
    if not found:
        raise failures[0]
    return found


def _check_other_vendor(choice: Choice, question: SelectionInput) -> Choice:
    build = choice.build
    if build.vendor != question.vendor or (build.needs and not question.matrix.frameworks[build.framework].follows):
        raise Unfit(f"is not for {VENDORS[question.vendor][0]} GPUs")
    if question.backend and build.backend not in ("", question.backend):
        raise Unfit(f"is not for --backend {question.backend}")
    for gpu in sorted(question.target.gpus, key=str) if build.gfx else ():
        if gpu.gfx not in build.gfx:
            kin = next(
                (gfx for gfx in build.gfx if gfx[:-1] == gpu.gfx[:-1] and gfx[-1] == "0" and len(gfx) == 7), None
            )
            override = f" (HSA_OVERRIDE_GFX_VERSION={kin[3:5]}.{kin[5]}.0 often works)" if kin else ""
            raise Unfit(f"has no code for {gpu}{override}; it is built for {' '.join(build.gfx)}")
    return choice._replace(rules=tuple(rule for rule in choice.rules if not rule.libraries))


def _check_wish(build: Build, wish: FrameworkRequirement) -> None:
    if wish.distribution not in ("", build.name):
        raise Unfit(f"is not {wish.distribution}")
    if wish.specifier and not wish.specifier.contains(build.version, prereleases=True):
        name = wish.distribution or build.framework
        if not wish.constraint.contains(build.version, prereleases=True):
            raise Unfit(f"does not match the constraint {name}{wish.constraint}")
        raise Unfit(f"does not match {name}{wish.specifier}")
    for name, limit in wish.limits:
        if name == build.name and not limit.contains(build.version, prereleases=True):
            raise Unfit(f"does not match the constraint {name}{limit}")
    if wish.backend not in (None, build.backend):
        raise Unfit(f"is not the {wish.backend or 'unlabelled'} build")


def _check_interpreter(build: Build, target: Target) -> None:
    assert target.python
    if isinstance(build.pythons, tuple):
        if str(target.python) not in build.pythons:
            plain = [python for python in build.pythons if not python.endswith("t")] or build.pythons
            span = " to ".join(dict.fromkeys((plain[0], plain[-1])))
            raise Unfit(f"has no wheel for Python {target.python} (it has {span})")
    elif as_version((*target.python.version, 99)[:3]) not in build.pythons:
        raise Unfit(f"needs Python {build.pythons}, not {target.python}")
    if build.glibc and build.glibc > (target.glibc or ()):
        have = f"glibc {dotted(target.glibc)}" if target.glibc else "another C library"
        raise Unfit(f"needs glibc {dotted(build.glibc)}, and the target has {have}")


def _check_rules(rules: tuple[Rule, ...], hardware: Hardware, cpu: bool) -> tuple[str, ...]:
    warnings = [rule.warning for rule in rules if rule.warning and not rule.libraries]
    for rule in rules:
        beyond = [] if cpu else [g for c, g in hardware.gpus.items() if not rule.serves(c)]
        if reason := rule.refuse or (beyond and f"cannot run on {beyond[0]}: {rule.because}"):
            if rule.evidence != "assumed":
                raise Unfit(reason)
            warnings.append(f"It may be that the chosen build {reason}.")
    return tuple(warnings)


def _check_code(choice: Choice, hardware: Hardware) -> Choice:
    build = choice.build
    for capability, gpu in hardware.gpus.items() if build.code else ():
        support = build.code.support(capability, build.cuda)
        if support is Support.NONE:
            built = " ".join(map(str, build.code.sass))
            raise Unfit(f"has no code for {gpu}; it is built for sm {built}")
        if support is Support.JIT:
            hardware.check_driver(build.cuda, full=True, only_for=capability)
            choice = _with_jit(choice, gpu)
    return choice


def _with_jit(choice: Choice, gpu: Gpu) -> Choice:
    warning = f"{choice.build.label} reaches {gpu} only through PTX: first runs are slow, and a library may still fail."
    return choice._replace(jit=True, needs_full_driver=True, warnings=tuple(dict.fromkeys((*choice.warnings, warning))))


def _check_asked_cuda(cuda: Numbers, question: SelectionInput, exact: bool) -> None:
    forced = backend_cuda(question.backend)
    if question.backend and (cuda != forced if exact else cuda[:1] != forced[:1]):
        raise Unfit(f"is for CUDA {dotted(cuda)}, not for --backend {question.backend}")
    pins = question.library_pins
    if pins and not (cuda[0] in pins and (as_version(cuda) in pins[cuda[0]])):
        pinned = " and ".join(str(minors).lstrip("=") or str(major) for major, minors in sorted(pins.items()))
        raise Unfit(f"is for CUDA {dotted(cuda)}, and the requested libraries are for CUDA {pinned}")


def _library_options(
    choice: Choice, wish: FrameworkRequirement, question: SelectionInput, hardware: Hardware
) -> list[tuple[str, Numbers]]:
    """Wheels up to the driver's CUDA, newest first; then later wheels; then a system toolkit."""
    matrix, target = question.matrix, question.target
    build, framework = choice.build, matrix.frameworks[choice.build.framework]
    bounds = [framework.distributions[build.name], *(rule.toolkits for rule in choice.rules if rule.toolkits)]
    if wish.major not in (0, build.cuda[0]) and not framework.spans_majors:
        raise Unfit(f"is not for CUDA {wish.major}")
    major = wish.major if framework.spans_majors else build.cuda[0]

    def suits(version: Numbers) -> bool:
        return major in (0, version[0]) and all((as_version(version) in bound) for bound in bounds)

    if hardware.jetson:  # its libraries come with its system
        if not suits(question.toolkit or hardware.cuda):
            raise Unfit(f"does not work with this Jetson's CUDA {dotted(hardware.cuda)}")
        return [("system", question.toolkit or hardware.cuda)]
    if question.toolkit:
        if not suits(question.toolkit):
            raise Unfit(f"does not work with CUDA toolkit {dotted(question.toolkit)}")
        return [("system", question.toolkit)]
    assert target.python
    toolkits = [toolkit for toolkit in matrix.toolkits if suits(toolkit.version)]
    wheels = [
        toolkit.version
        for toolkit in toolkits
        if build.platform in toolkit.wheels
        and target.python.version >= (3,)
        and (not build.platform.startswith("linux") or toolkit.glibc <= (target.glibc or ()))
    ]
    ceiling = backend_cuda(question.backend) or hardware.cuda

    def nearest_first(versions: list[Numbers]) -> list[Numbers]:
        return [v for v in reversed(versions) if v <= ceiling] + [v for v in versions if v > ceiling]

    installed = target.toolkit
    system = (
        [installed.version] if installed and suits(installed.version) and (installed.has_nvrtc or not wheels) else []
    )
    if not wheels and not system:
        system = nearest_first([toolkit.version for toolkit in toolkits]) or [build.cuda]
    return [("wheels", version) for version in nearest_first(wheels)] + [("system", version) for version in system]


def _check_libraries(choice: Choice, question: SelectionInput, hardware: Hardware) -> Choice:
    """NVRTC and cuBLAS must know every GPU, and the driver must run what they emit."""
    matrix = question.matrix
    toolkit = matrix.toolkit(choice.cuda)
    compiles = next((rule.compiles for rule in reversed(choice.rules) if rule.compiles), "")
    _check_asked_cuda(choice.cuda, question, exact=False)
    newest = matrix.toolkits[-1]
    for capability, gpu in hardware.gpus.items():
        if compiles:
            support = nvrtc_support(toolkit.targets, capability, compiles == "cubin")
        else:
            support = Code(toolkit.targets, toolkit.targets).support(capability, choice.cuda)
        if (
            support is Support.NONE
            and choice.cuda[0] >= newest.version[0]
            and capability > max(newest.targets).capability
        ):
            # Nothing is known about this GPU, so that is no ground to refuse.
            hint = f"{gpu} is newer than any CUDA in the matrix. If kernels fail, set CUPY_COMPILE_WITH_PTX=1."
            choice, support = choice._replace(warnings=(*choice.warnings, hint)), Support.JIT
        if support is Support.NONE:
            raise Unfit(f"runs on CUDA {dotted(choice.cuda)}, which cannot compile for {gpu}")
        if support is Support.JIT:
            hardware.check_driver(choice.cuda, full=True, only_for=capability)
            choice = _with_jit(choice, gpu)
    hardware.check_driver(choice.cuda, full=compiles == "ptx")
    return choice._replace(needs_full_driver=choice.needs_full_driver or compiles == "ptx")
