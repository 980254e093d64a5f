"""Ranking each framework's builds, and finding the best set that goes together."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from pip_gpu.cuda import dotted
from pip_gpu.matrix.framework import Framework
from pip_gpu.matrix.rows import Build, as_version
from pip_gpu.selection.fit import Hardware, Unfit, fit
from pip_gpu.selection.model import Choice, SelectionInput


def clash(one: Choice, other: Choice, question: SelectionInput) -> str | None:
    """Why `one` cannot be installed beside `other`."""
    frameworks = question.matrix.frameworks
    for needer, needed in ((one.build, other.build), (other.build, one.build)):
        if (need := needer.needs) and need.name == needed.framework:
            if as_version(needed.version.release) not in need.specifier:
                return f"needs {need}" if needer is one.build else f"is not the {need} that {other.build.label} needs"
            if frameworks[needer.framework].follows and needer.backend != needed.backend:
                return f"has another backend than {other.build.label}"
    if one.cuda and other.cuda and not _share_libraries(one, other, question):
        return f"is for CUDA {dotted(one.cuda)}, and {other.build.label} for CUDA {dotted(other.cuda)}"
    return None


def _share_libraries(one: Choice, other: Choice, question: SelectionInput) -> bool:
    """A process has one CUDA major, and an environment one version of each library wheel."""
    if one.cuda == other.cuda or one.cuda[0] != other.cuda[0]:
        return one.cuda == other.cuda
    matrix, sources = question.matrix, (one.libraries, other.libraries)
    if "wheels" not in sources or "system" in sources:
        return True
    # A companion takes whatever its leader brings, and a minor without a set of wheels makes do with the next.
    return any(matrix.frameworks[c.build.framework].follows or not matrix.toolkit(c.cuda).wheels for c in (one, other))


class Search:
    def __init__(self, question: SelectionInput) -> None:
        self.question = question
        self.hardware = Hardware(question.target, question.matrix)
        platform = question.target.platform or ""
        self.frameworks = sorted(
            (question.matrix.frameworks[n] for n in question.wishes), key=lambda f: (f.priority, f.name)
        )
        self.builds = {
            f.name: sorted(self._relevant(f, platform), key=self.merit, reverse=True) for f in self.frameworks
        }
        self.reasons: dict[int, str] = {}  # by id() of the build
        self.domains = {framework.name: self._domain(framework) for framework in self.frameworks}
        self._vetoes: dict[int, str | None] = {}

    def _relevant(self, framework: Framework, platform: str) -> list[Build]:
        """Another vendor's builds are not worth a rejection each."""
        question = self.question
        wanted = ("", "apple", "nvidia") if question.cpu else ("", question.vendor)
        return [build for build in question.matrix.builds(framework, platform) if build.vendor in wanted]

    def merit(self, build: Build) -> tuple[Any, ...]:
        """The order of builds if all of them fitted; higher is better."""
        newest_cuda_first = self.question.matrix.frameworks[build.framework].newest_cuda_first
        return (
            build.cuda[:1] if newest_cuda_first else (),
            build.version,
            self.question.cpu and not build.cuda,
            not build.backend,
            build.cuda <= self.hardware.cuda,
            build.cuda or tuple(map(int, re.findall("[0-9]+", build.backend))),
            build.name,
            not build.unofficial,
        )

    def _domain(self, framework: Framework) -> list[Choice]:
        """The choices that fit, best first."""
        question = self.question
        wish = question.wishes[framework.name]
        choices = []
        for build in self.builds[framework.name]:
            try:
                ways = fit(build, wish, question, self.hardware)
            except Unfit as reason:
                self.reasons[id(build)] = str(reason)
                continue
            present = question.present.get(build.name)
            if present and str(present.version) == build.full_version:
                # It stays on the libraries that it has: those wheels, or with none the system's.
                as_now = [w for w in ways if w.libraries == "wheels" and w.cuda == present.libraries]
                as_now += [w for w in ways if w.libraries == "system" and not present.libraries]
                ways = [way._replace(kept=True) for way in as_now + [w for w in ways if w not in as_now]]
            choices += ways
        have = question.target.toolkit and question.target.toolkit.version

        def demerits(choice: Choice) -> tuple[bool, ...]:
            toolkit_missing = choice.libraries == "system" and choice.cuda not in (have, question.toolkit)
            moved = choice.build.version != wish.preferred
            return not choice.kept, choice.jit, bool(choice.build.unofficial), moved, toolkit_missing

        return sorted(choices, key=demerits)

    def veto(self, choice: Choice) -> str | None:
        if id(choice) not in self._vetoes:
            self._vetoes[id(choice)] = self.question.veto(choice)
        return self._vetoes[id(choice)]

    def best(self) -> list[Choice] | None:
        """Keep all that is installed if that is possible; then avoid PTX and unofficial pairs if that is."""
        domains = sorted(self.domains.values(), key=lambda domain: not (domain and domain[0].kept))
        kept = [[choice for choice in domain if choice.kept] or domain for domain in domains]
        tried: list[list[int]] = []
        for pool in (kept, domains):
            for jit, unofficial in ((False, False), (False, True), (True, True)):
                allowed = [
                    [c for c in domain if c.kept or ((jit or not c.jit) and (unofficial or not c.build.unofficial))]
                    for domain in pool
                ]
                if (sizes := list(map(len, allowed))) not in tried:
                    tried.append(sizes)
                    if (found := self._extend(allowed)) is not None:
                        order = list(self.domains)
                        return sorted(found, key=lambda choice: order.index(choice.build.framework))
        return None

    def _extend(self, domains: Sequence[list[Choice]]) -> list[Choice] | None:
        if not all(domains):
            return None
        if not domains:
            return []
        narrowed: dict[object, list[list[Choice]]] = {}
        related = any(self.question.matrix.frameworks[domain[0].build.framework].needed for domain in domains)
        for choice in domains[0]:
            key = id(choice) if related else (choice.cuda, choice.libraries)  # all that matters to the others
            if key not in narrowed:
                narrowed[key] = [[c for c in domain if not clash(c, choice, self.question)] for domain in domains[1:]]
            rest = narrowed[key]
            if all(rest) and not self.veto(choice) and (found := self._extend(rest)) is not None:
                return [choice, *found]
        return None

    def reason(self, build: Build, chosen: Sequence[Choice] = ()) -> str:
        """Why a build was passed over."""
        if id(build) in self.reasons:
            return self.reasons[id(build)]
        ways = [choice for choice in self.domains[build.framework] if choice.build is build]
        others = [choice for choice in chosen if choice.build.framework != build.framework]
        obstacles = [
            self._vetoes.get(id(way)) or next(filter(None, (clash(way, o, self.question) for o in others)), None)
            for way in ways
        ]
        if all(obstacles):
            return str(obstacles[0])
        way = ways[obstacles.index(None)]
        if any(choice.kept and choice.build.framework == build.framework for choice in chosen):
            return "is not the build that is there already; -U upgrades"
        if way.jit:
            return "would run only through PTX"
        if way.libraries == "system":
            return f"needs a system CUDA toolkit {dotted(way.cuda)}"
        if self.question.wishes[build.framework].preferred:
            return "is not the version that was pinned"
        return "is an unofficial pairing" if build.unofficial else "has no build of the other frameworks to go with"
