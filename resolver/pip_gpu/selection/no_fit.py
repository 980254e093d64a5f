"""When nothing fits: the limit that binds, found by trying the smallest changes that would lift it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from pip_gpu.cuda import dotted, numbers
from pip_gpu.errors import NoFitError
from pip_gpu.machines.model import VENDORS, Host, Python
from pip_gpu.matrix.rows import Build
from pip_gpu.selection.fit import impossible_driver, kind_of
from pip_gpu.selection.model import Choice, FrameworkRequirement, SelectionInput
from pip_gpu.selection.search import Search

_MAX_LISTED = 8


class Remedy(NamedTuple):
    change: str
    choices: list[Choice]

    def __str__(self) -> str:
        return f"{self.change}: {', '.join(choice.build.label for choice in self.choices)}"


def _driver_trouble(question: SelectionInput) -> str | None:
    target = question.target
    hosts = {(h.gpus, h.driver, h.wsl): h for h in target.hosts if not question.cpu and question.wishes}
    troubles = (impossible_driver(host, target.windows_numbering(host), question.matrix) for host in hosts.values())
    return min(filter(None, troubles), default=None)


def solve(question: SelectionInput) -> tuple[Search, list[Choice] | None]:
    search = Search(question)
    return search, None if _driver_trouble(question) else search.best()


def explain_no_fit(search: Search) -> NoFitError:
    question = search.question
    target = question.target
    kinds = {kind_of(host, target.windows_numbering(host), question.matrix): host for host in target.hosts}
    question = replace(question, target=replace(target, hosts=tuple(kinds.values())))
    remedies = [remedy for attempts in _changes(question) for remedy in _first_that_fits(attempts)]
    per_gpu = [remedy for attempt in _each_gpu(question) for remedy in _first_that_fits([attempt])]
    if len(per_gpu) < min(len(target.capabilities), _MAX_LISTED):
        remedies, per_gpu = remedies + per_gpu, []
    remedies = per_gpu + remedies
    asked = " with ".join(
        f"{wish.distribution or name}{wish.specifier}{f'+{wish.backend}' if wish.backend else ''}"
        for name, wish in sorted(question.wishes.items())
    )
    hardware = target.hardware()
    machine = "; ".join(sorted(hardware)) if len(hardware) <= 3 else f"{len(target.hosts)} machines"
    limit = binding_limit(search, remedies)
    advice = [text for f in search.frameworks if (text := f.advice.get(target.platform or ""))]
    lines = "".join(f"\n  {remedy}" for remedy in remedies)
    message = f"No build of {asked} fits {machine} ({target.software()}).\nThe limit: {limit}."
    return NoFitError(
        f"{message}\nWhat would fit:{lines}" if remedies else message,
        " ".join(advice) or ("" if remedies else "No single change of driver, Python or version helps."),
        limit=limit,
        alternatives=[
            {
                "change": remedy.change,
                "packages": [{"name": c.build.name, "version": c.build.full_version} for c in remedy.choices],
            }
            for remedy in remedies
        ],
    )


def _first_that_fits(attempts: Iterable[tuple[str, SelectionInput]]) -> list[Remedy]:
    for change, question in attempts:
        if choices := solve(question)[1]:
            return [Remedy(change, choices)]
    return []


def binding_limit(search: Search, remedies: Sequence[Remedy] = ()) -> str:
    """What stops the build that came closest: the one that a remedy would use, or else the best that was asked for."""
    if trouble := _driver_trouble(search.question):
        return trouble
    wishes = search.question.wishes
    for name, builds in search.builds.items():
        if not builds:
            vendor = VENDORS[search.question.vendor][0]
            return f"{name} has no build for {vendor} GPUs on {search.question.target.platform}"
        if any(not search.veto(choice) for choice in search.domains[name]):
            continue
        asked = [build for build in builds if _asked_for(build, wishes[name])]
        if not asked:
            return f"the matrix has no such release of {name} for {search.question.target.platform}"
        wanted = [choice.build.label for remedy in remedies for choice in remedy.choices]
        asked.sort(key=lambda build: (not build.vendor, "Python" in search.reason(build)))
        asked.sort(key=lambda build: wanted.index(build.label) if build.label in wanted else len(wanted))
        return f"{asked[0].label} {search.reason(asked[0])}"
    best = [next(choice for choice in domain if not search.veto(choice)) for domain in search.domains.values()]
    return f"each fits alone, but {best[-1].build.label} {search.reason(best[-1].build, best)}"


def _asked_for(build: Build, wish: FrameworkRequirement) -> bool:
    named = wish.distribution in ("", build.name) and wish.backend in (None, build.backend)
    return named and wish.specifier.contains(build.version, prereleases=True)


def _changes(question: SelectionInput) -> Iterator[Iterator[tuple[str, SelectionInput]]]:
    """For each kind of change, the attempts from the smallest up."""
    target = question.target
    if question.backend or question.toolkit or question.library_pins:
        what = "--backend" if question.backend else "--toolkit" if question.toolkit else "the pins on CUDA libraries"
        yield iter([(f"without {what}", replace(question, backend="", toolkit=(), library_pins={}))])
    narrowed = [
        name for name, wish in sorted(question.wishes.items()) if wish != FrameworkRequirement(extras=wish.extras)
    ]
    yield (
        (f"another build of {' and '.join(names)}", replace(question, wishes={**question.wishes, **loose}))
        for names in ([*([name] for name in narrowed), narrowed] if narrowed else [])
        for loose in (
            {name: FrameworkRequirement(question.wishes[name].specifier) for name in names},
            dict.fromkeys(names, FrameworkRequirement()),
        )
    )
    yield _other_drivers(question)
    yield _other_pythons(question)
    if (target.platform or "").startswith("linux"):
        later = (glibc for glibc in ((2, 17), (2, 28), (2, 35)) if glibc > (target.glibc or ()))
        yield ((f"with glibc {dotted(g)}", replace(question, target=replace(target, glibc=g))) for g in later)
    if question.without_vetoes:
        yield iter([(question.without_vetoes, replace(question, veto=lambda choice: None))])


def _other_drivers(question: SelectionInput) -> Iterator[tuple[str, SelectionInput]]:
    target, matrix = question.target, question.matrix
    if question.cpu or not target.driver:
        return
    windows = all(map(target.windows_numbering, target.hosts))
    now = numbers(target.driver)[0]
    branches = {numbers(driver.pick(windows))[0] for t in matrix.toolkits for driver in (t.driver, t.floor)}

    def moved(host: Host, branch: int) -> Host:
        if branch >= now and numbers(host.driver or "0")[0] > branch:
            return host
        cuda = matrix.cuda_of_driver(str(branch), windows)
        return replace(host, driver=str(branch), cuda=cuda, found_by=(("driver", "--driver"),))

    older = sorted((b for b in branches if b < now), reverse=True) if _driver_trouble(question) else []
    for branch in sorted(b for b in branches if b >= now) + older:
        changed = replace(question, target=replace(target, hosts=tuple(moved(host, branch) for host in target.hosts)))
        if not _driver_trouble(changed):
            yield f"with driver {branch}", changed


def _other_pythons(question: SelectionInput) -> Iterator[tuple[str, SelectionInput]]:
    target = question.target
    assert target.python
    now = target.python.version[1] if target.python.version[0] == 3 else 4
    builds = (b for name in question.wishes for b in question.matrix.frameworks[name].own_builds(target.platform or ""))
    listed = {text for build in builds if isinstance(build.pythons, tuple) for text in build.pythons}
    minors = {numbers(text)[1] for text in listed if text.startswith("3.") and not text.endswith("t")}
    for minor in sorted((minor for minor in minors if minor >= 5), key=lambda minor: (abs(minor - now), -minor)):
        python = Python.usual((3, minor), False, target.platform)
        yield f"with Python {python}", replace(question, target=replace(target, python=python))


def _each_gpu(question: SelectionInput) -> Iterator[tuple[str, SelectionInput]]:
    target = question.target
    for capability in target.capabilities[:_MAX_LISTED] if len(target.capabilities) > 1 else ():
        hosts = [
            replace(h, gpus=g) for h in target.hosts if (g := tuple(x for x in h.gpus if x.capability == capability))
        ]
        name = min(str(host.gpus[0]) for host in hosts)
        yield f"for {name} alone", replace(question, target=replace(target, hosts=tuple(hosts)))
