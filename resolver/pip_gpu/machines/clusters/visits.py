"""Doing the same work on many nodes at once, and leaving nothing running however that ends."""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from pip_gpu.interrupts import handlers_restored, ignore_interrupts
from pip_gpu.machines import hostlists
from pip_gpu.machines.clusters.node import Greeting, Node, NodeLost
from pip_gpu.machines.clusters.routes import Route, unreached
from pip_gpu.machines.model import LOST, Description, Problem
from pip_gpu.process import Result
from pip_gpu.reporter import Reporter

T = TypeVar("T")

AT_ONCE = 64
_ATTEMPTS = 8
_SAMPLES = 3  # faulty nodes of one kind, after which the fault is taken to be the kind's
_PAUSE = 0.5  # seconds at most before the first retry; it grows with each
_PATIENCE = 30  # seconds for an answer, or the route's own limit if that is shorter
_STATUS_EVERY = 2  # seconds
_NAMES_IN_STATUS = 40  # characters

Work = Callable[[Route, Node, Greeting], tuple[Description, T]]


@dataclass(frozen=True)
class Visit(Generic[T]):
    """A node, and what the work gave there. That is None for a node that was not reached, or was spared the job."""

    machine: Description
    outcome: T | None = None


def visit_all(routes: Sequence[Route], work: Work[T], reporter: Reporter) -> list[Visit[T]]:
    """Return a visit for every name of every route. A node that does not answer is described by its problem."""
    connections = _Connections()
    with ThreadPoolExecutor(AT_ONCE) as pool:
        try:
            futures = {pool.submit(_visit, route, work, connections): route for route in routes}
            _wait_for(futures, connections, reporter)
            return [visit for future in futures for visit in future.result()]
        finally:
            with handlers_restored():
                ignore_interrupts()
                pool.shutdown(wait=False, cancel_futures=True)
                connections.close_all()
                pool.shutdown()


def _wait_for(futures: dict[Future[list[Visit[T]]], Route], connections: _Connections, reporter: Reporter) -> None:
    start = time.monotonic()
    while True:
        done, pending = wait(futures, _STATUS_EVERY, FIRST_EXCEPTION)
        for future in done:
            future.result()
        if not pending:
            return
        progress = f"{len(done)} of {len(futures)} done"
        if silent := [futures[future] for future in pending if id(futures[future]) not in connections.answered]:
            names = hostlists.compress(name for route in silent for name in route.names)[:_NAMES_IN_STATUS]
            progress += f", waiting for {names} ({time.monotonic() - start:.0f} s; the limit is {silent[0].timeout:g})"
        reporter.status(progress)


class _Connections:
    """Those that are open."""

    def __init__(self) -> None:
        self.answered: set[int] = set()  # the ids of the routes
        self.ending = threading.Event()
        self._open: set[Node] = set()
        self._lock = threading.Lock()

    @contextmanager
    def along(self, route: Route) -> Iterator[Node]:
        with self._lock:
            if self.ending.is_set():
                raise NodeLost(Result(1, "", ""))
            node = Node(route.command, route.env, min(_PATIENCE, route.timeout))
            self._open.add(node)
        try:
            yield node
        finally:
            if not node.close():
                route.cancel()
            with self._lock:
                self._open.remove(node)

    def close_all(self) -> None:
        """Close every connection. Each visit then ends by itself."""
        with self._lock:
            self.ending.set()
            for node in self._open:
                node.abandon()


def _visit(route: Route, work: Work[T], connections: _Connections) -> list[Visit[T]]:
    """Visit a route.

    One node stands for the route's others. If it is faulty, that tells nothing of them, so another is tried.
    """
    visits: list[Visit[T]] = []
    while True:
        try:
            visit = _visit_one(route, work, connections)
        except NodeLost as lost:
            problem = route.problem(lost.ending)
            return [*visits, *(Visit(unreached(name, route.source, problem)) for name in route.names)]
        visits.append(visit)
        host = visit.machine.host
        rest = route.to_others(host.node)
        if not rest:
            return visits
        if not host.problem or len(visits) == _SAMPLES:
            return [*visits, *(Visit(_like(visit.machine, name)) for name in rest.names)]
        route = rest


def _visit_one(route: Route, work: Work[T], connections: _Connections) -> Visit[T]:
    """Raises NodeLost if no node answers."""
    deadline = time.monotonic() + route.timeout
    attempt = 0
    while True:
        attempt += 1
        try:
            with connections.along(route) as node:
                greeting = node.greet(deadline - time.monotonic())
                connections.answered.add(id(route))
                return _work_on(node, greeting, route, work)
        except NodeLost as lost:
            if attempt == _ATTEMPTS or not route.is_worth_retrying(lost.ending):
                raise
        connections.ending.wait(random.uniform(0, _PAUSE * attempt))


def _work_on(node: Node, greeting: Greeting, route: Route, work: Work[T]) -> Visit[T]:
    name = route.name_of(greeting.environ)
    try:
        machine, outcome = work(route, node, greeting)
    except NodeLost as lost:
        return Visit(unreached(name, route.source, _loss(lost.ending)))
    return Visit(replace(machine, host=machine.host.as_node(name, route.source)), outcome)


def _loss(ending: Result) -> Problem:
    if ending.returncode is None:
        return Problem(LOST, "It stopped answering during the work.")
    said = " ".join(ending.stderr.splitlines()[-2:]).rstrip(".")
    return Problem(LOST, f"The work on it was cut short: {said or f'it {ending.ending()}'}.")


def _like(machine: Description, name: str) -> Description:
    seen = machine.host
    return replace(machine, host=replace(seen.as_node(name, seen.source), like=seen.node))
