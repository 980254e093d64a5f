"""From a lock to what any project manager has to be told, so that it arrives at the same builds."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from pip_gpu.credentials import strip_credentials
from pip_gpu.export.pins.record import RecordedSet
from pip_gpu.index.listings import Index
from pip_gpu.index.tools import as_url
from pip_gpu.inputs.projects.model import Markers, Wanted
from pip_gpu.inputs.projects.pyproject import Pyproject, Section
from pip_gpu.machines.model import Target
from pip_gpu.machines.tags import markers
from pip_gpu.matrix.model import Matrix
from pip_gpu.model.cuda import dotted, numbers
from pip_gpu.resolve.lock import Lock, LockedPackage
from pip_gpu.selection.model import Choice
from pip_gpu.selection.requirements import NUMBERED_AS_CUDA

_PYTHON_MINORS = range(6, 30)


class Pin(NamedTuple):
    """A package that the tool must not choose for itself."""

    requirement: Requirement
    sections: tuple[Section, ...]  # whose requirements lead to it
    must_be_named: bool  # nothing else would bring it in, or its source holds only for the project's own requirements
    backend: str = ""  # of PyTorch's index, if it comes from there
    url: str = ""  # of its wheel, if no index has that

    @property
    def name(self) -> str:
        """In its canonical form."""
        return canonicalize_name(self.requirement.name)


@dataclass(frozen=True)
class PinSet:
    """The builds for the machines that can share them."""

    lock: Lock
    project: Pyproject
    wanted: Wanted
    matrix: Matrix
    torch_root: str
    index: Index
    extra: str = ""  # that selects it, where machines of one platform need several

    @cached_property
    def markers(self) -> Markers:
        """Those of its machines."""
        return markers(self.lock.plan.target)

    @cached_property
    def marker(self) -> str:
        """Where it holds. These tools lock for all platforms and Pythons at once, and most have no such wheels."""
        tests = [f"{key} == '{self.markers[key]}'" for key in ("sys_platform", "platform_machine")]
        named_files = (
            one.files[0] for one in self.lock.packages if any(pin.url and pin.name == one.name for pin in self.pins)
        )
        if any(tag.abi.startswith("cp") for file in named_files for tag in file.tags):
            tests.append(f"python_version == '{self.markers['python_version']}'")
        elif (oldest := self._oldest_python()) > oldest_python(SpecifierSet(self.project.python)):
            tests.append(f"python_version >= '3.{oldest}'")
        return " and ".join(tests)

    def _oldest_python(self) -> int:
        """Return the minor from which on all of the chosen builds exist."""
        minors = [0]
        for pythons in (choice.candidate.facts.pythons for choice in self.lock.plan.choices):
            if isinstance(pythons, SpecifierSet):
                minors.append(oldest_python(pythons))
            else:
                minors.append(min(numbers(python.rstrip("t"))[1] for python in pythons if python.startswith("3.")))
        return max(minors)

    @property
    def label(self) -> str:
        """A name for its extra, as PyTorch names its builds."""
        plan = self.lock.plan
        names = (
            choice.candidate.backend or f"cu{dotted(choice.cuda)}"
            for choice in plan.frameworks
            if choice.candidate.facts.vendor
        )
        of_any = (f"cu{dotted(choice.cuda)}" for choice in plan.choices if choice.cuda)
        return "cpu" if plan.cpu else next(names, next(of_any, "gpu")).replace(".", "")

    def index_url(self, backend: str) -> str:
        """Return the URL of one part of PyTorch's index."""
        return strip_credentials(f"{as_url(self.torch_root)}/{backend}")

    @cached_property
    def pins(self) -> list[Pin]:
        """The builds, what they need and do not declare, and their bounds on other packages."""
        plan, packages = self.lock.plan, {package.name: package for package in self.lock.packages}
        chosen = {
            choice.candidate.name: choice for choice in plan.choices if not packages[choice.candidate.name].direct
        }
        pins = [self._pin_of(packages[name], choice) for name, choice in chosen.items()]
        labelled = [pin for pin in pins if pin.backend]
        for package in (one for one in packages.values() if one.by_url and not one.direct and one.name not in chosen):
            requirement, backend = (
                Requirement(f"{package.name}=={package.version}"),
                labelled[0].backend if labelled else "",
            )
            pins.append(Pin(requirement, self.sections_for(package.name), True, backend))
        pins += [Pin(Requirement(text), self._sections_that_cause(text), True) for text in plan.additions]
        bounds = (text for text in plan.constraints if canonicalize_name(Requirement(text).name) in packages)
        pins += [Pin(Requirement(text), self._sections_that_cause(text), False) for text in bounds]
        return list(_one_for_each_name(pins))

    def _sections_that_cause(self, text: str) -> tuple[Section, ...]:
        """Find the sections that lead to the builds for whose sake a plan has an addition or a constraint."""
        plan = self.lock.plan
        causes = [name for name, added in plan.added_for if added == text]
        names = causes or [choice.candidate.name for choice in plan.choices]
        return _fewest({section for name in names for section in self.sections_for(name)})

    def _pin_of(self, package: LockedPackage, choice: Choice) -> Pin:
        requirement = Requirement(f"{package.name}=={choice.candidate.full_version}")
        stands_for_another = package.name != choice.candidate.family and not package.needed_by
        pin = Pin(requirement, self.sections_for(package.name), package.by_url or stands_for_another)
        if not package.by_url:
            return pin
        if choice.candidate.backend and not choice.candidate.is_extension:
            return pin._replace(backend=choice.candidate.backend)
        return pin._replace(url=strip_credentials(package.files[0].url))

    def sections_for(self, name: str) -> tuple[Section, ...]:
        """Return the sections whose requirements lead to a package, under any of its framework's names."""
        family = self.matrix.family
        needers = {**self.lock.aliases, **{one.name: one.needed_by for one in self.lock.packages}}
        leading = {other for other in (name, *needers) if family(other) == family(name)}
        while more := {needer for one in leading for needer in needers.get(one, ())} - leading:
            leading |= more
        families = set(map(family, leading))

        def leads(section: Section) -> bool:
            lines = self.project.lines(section, self.markers, self.wanted.extras)
            return any(family(line.name) in families for line in lines)

        return _fewest(list(filter(leads, self.project.sections(self.wanted))))

    @cached_property
    def aliases(self) -> set[str]:
        """The names such as plain `cupy` that something asks for, and that a build of another name meets."""
        sections = self.project.sections(self.wanted)
        asked = {line.name for one in sections for line in self.project.lines(one, self.markers, self.wanted.extras)}
        frameworks = filter(None, (self.matrix.owner(choice.candidate.name) for choice in self.lock.plan.choices))
        met = {name for framework in frameworks for name in (framework.name, *framework.replaces)}
        return {*self.lock.aliases, *(asked & met)} - {package.name for package in self.lock.packages}

    def sections_of(self, pin: Pin) -> tuple[Section, ...]:
        """Tell where a pin is written."""
        return (Section(extra=self.extra),) if self.extra else pin.sections

    def declares(self, section: Section, name: str) -> bool:
        """Tell whether the project itself names a package in a section."""
        return any(line.name == name for line in self.project.declared(section, self.markers, self.wanted.extras))

    def recorded(self) -> RecordedSet:
        """In brief. The libraries that tell their CUDA release are among its versions."""
        plan = self.lock.plan
        versions = [f"{pin.name}=={choice.candidate.full_version}" for pin, choice in zip(plan.pins, plan.choices)]
        if any(choice.libraries == "wheels" for choice in plan.choices):
            libraries = (
                one for one in self.lock.packages if NUMBERED_AS_CUDA.fullmatch(one.name) and "nvrtc" in one.name
            )
            versions += [f"{one.name}=={one.version}" for one in libraries]
        return RecordedSet(
            self.extra,
            machines_of(plan.target),
            versions,
            " ".join(dict.fromkeys(str(one.code) for one in plan.builds)),
        )


def machines_of(target: Target) -> list[str]:
    """Return a line for each kind."""
    return [f"{hardware} ({target.platform})" for hardware in sorted(target.hardware())]


def oldest_python(specifier: SpecifierSet) -> int:
    """Return the lowest minor of Python 3 of which a specifier allows some release."""
    return next((minor for minor in _PYTHON_MINORS if allows_python(specifier, minor)), 0)


def allows_python(specifier: SpecifierSet, minor: int) -> bool:
    """Tell whether a specifier allows some release of a minor of Python 3."""
    return any(f"3.{minor}.{patch}" in specifier for patch in range(30))


def _fewest(sections: Collection[Section]) -> tuple[Section, ...]:
    """Reduce some sections to the project's own, if that is among them: every extra and group has what it needs."""
    return (Section(),) if Section() in sections or not sections else tuple(sorted(sections))


def _one_for_each_name(pins: list[Pin]) -> Iterator[Pin]:
    merged: dict[str, Pin] = {}
    for pin in pins:
        if first := merged.get(pin.name):
            extras = ",".join(sorted(first.requirement.extras | pin.requirement.extras))
            both = Requirement(f"{pin.name}[{extras}]{first.requirement.specifier & pin.requirement.specifier}")
            named = [one for one in (first, pin) if one.must_be_named] or [first, pin]
            sections = _fewest({section for one in named for section in one.sections})
            pin = first._replace(requirement=both, sections=sections, must_be_named=named[0].must_be_named)
        merged[pin.name] = pin
    return iter(merged.values())


def with_extras(sets: list[PinSet]) -> list[PinSet]:
    """Markers tell platforms apart. Only where they cannot does each set get an extra."""
    platforms = [one.lock.plan.target.platform for one in sets]
    if len(set(platforms)) == len(sets):
        return sets
    taken: set[tuple[str | None, str]] = set()
    named = []
    for one, platform in zip(sets, platforms):
        names = (one.label, *(f"{one.label}-{number}" for number in range(2, len(sets) + 2)))
        extra = next(name for name in names if (platform, name) not in taken)
        taken.add((platform, extra))
        named.append(replace(one, extra=extra))
    return named
