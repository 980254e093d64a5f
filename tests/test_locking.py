"""Finding the pins at fault by experiment, with a resolver that is a few lines of set logic."""

from random import Random
from types import SimpleNamespace

import pytest
from packaging.version import Version

import pip_gpu
from pip_gpu.inputs.lines import parse_line
from pip_gpu.model.candidate import Candidate
from pip_gpu.model.evidence import DependencyClash, Stated
from pip_gpu.process import Result
from pip_gpu.resolve.blame import Experiments
from pip_gpu.resolve.pinning import Part, Pinning
from pip_gpu.solver.model import ResolvedPackage, Solution, SolverInput, Stub, Unsolved

NO_SOURCES = SimpleNamespace(newest=lambda name, specifier: None)


class SetSolver:
    """It fails when a question names all of any forbidden set."""

    def __init__(self, *forbidden):
        self.forbidden = list(map(set, forbidden))

    def fails(self, names):
        return any(clash <= set(names) for clash in self.forbidden)

    def attempt(self, solver_input):
        return None if self.fails([line.name for line in solver_input.requirements]) else Solution(solver_input, [])


def blame(names, solver, catalogue=NO_SOURCES, rest=(), prose="no solution"):
    parts = tuple(Part(Candidate(name, Version("1")), (parse_line(name),)) for name in names)
    inputs = SimpleNamespace(matrix=None, target=SimpleNamespace(platform="linux-x86_64"))
    selection = SimpleNamespace(inputs=inputs, rankings={})
    pinning = Pinning(selection, SolverInput(inputs.target, tuple(map(parse_line, rest))), parts)
    failure = Unsolved(pinning.solver_input(parts), Result(1, "", prose))
    [found] = Experiments(pinning, failure, solver, catalogue).blame(parts)
    return found


def names_of(reason):
    return [candidate.name for candidate in reason.candidates]


def test_the_lowest_priority_gives_way_and_bystanders_are_not_blamed():
    assert names_of(blame("abcd", SetSolver("ac"))) == ["c", "a"]


def test_a_pin_that_clashes_with_the_users_own_requirement_is_blamed_alone():
    assert names_of(blame("abc", SetSolver(["b", "app"]), rest=["app"])) == ["b"]


def test_the_resolvers_words_are_quoted_and_do_not_decide():
    found = blame("abc", SetSolver("ab"), prose="Because c==1 depends on c, c cannot be used")
    assert names_of(found) == ["b", "a"]
    assert isinstance(found.evidence, Stated)
    assert "c cannot be used" in str(found)


def test_requirements_that_fail_without_any_pin_blame_none():
    with pytest.raises(Unsolved):
        blame("abc", SetSolver(["app"]), rest=["app"])


def test_what_is_ruled_out_fails_and_would_not_with_any_one_pin_less():
    random = Random(0)
    for _ in range(200):
        solver = SetSolver(*(random.sample("abcdef", random.randint(2, 4)) for _ in range(random.randint(1, 4))))
        blamed = set(names_of(blame("abcdef", solver)))
        assert solver.fails(blamed)
        assert not any(solver.fails(blamed - {name}) for name in blamed)


def test_a_clash_names_the_dependency_and_who_set_each_bound():
    needs = {"a": ("cudnn<9", "8"), "b": ("cudnn>=9", "9")}

    class WithDependencies(SetSolver):
        def attempt(self, solver_input):
            if not super().attempt(solver_input):
                return None
            packages = []
            for line in solver_input.requirements:
                need, version = needs[line.name]
                packages.append(ResolvedPackage(line.name, Version("1"), stub=Stub(line.name, Version("1"), (need,))))
                packages.append(ResolvedPackage("cudnn", Version(version), needed_by=(line.name,)))
            return Solution(solver_input, packages)

    target = pip_gpu.detect(gpu="t4", platform="linux", python_version="3.12")
    found = blame("ab", WithDependencies("ab"), SimpleNamespace(newest=NO_SOURCES.newest, target=target))
    assert isinstance(found.evidence, DependencyClash)
    assert [str(demand) for demand in found.evidence] == ["b 1 needs cudnn>=9", "a 1 needs cudnn<9"]
