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
from pip_gpu.machines.model import Description
from pip_gpu.process import Result
from pip_gpu.reporter import Reporter

T = TypeVar("T")

AT_ONCE = 64
_ATTEMPTS = 8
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
    """A visit for every name of every route. A node that does not answer is described by its problem."""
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
        """Each visit then ends by itself."""
        with self._lock:
            self.ending.set()
            for node in self._open:
                node.abandon()


def _visit(route: Route, work: Work[T], connections: _Connections) -> list[Visit[T]]:
    deadline = time.monotonic() + route.timeout
    name = ""
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            with connections.along(route) as node:
                greeting = node.greet(deadline - time.monotonic())
                connections.answered.add(id(route))
                name = route.name_of(greeting.environ)
                machine, outcome = work(route, node, greeting)
            return [_as_visit(other, name, route, machine, outcome) for other in route.names]
        except NodeLost as lost:
            problem = route.problem(lost.ending, has_answered=bool(name))
            if name or not route.is_worth_retrying(lost.ending):
                break
        connections.ending.wait(random.uniform(0, _PAUSE * attempt))
    return [Visit(unreached(other, route.source, problem)) for other in route.names]


def _as_visit(name: str, visited: str, route: Route, machine: Description, outcome: T) -> Visit[T]:
    host = machine.host.as_node(name, route.source)
    if name == visited:
        return Visit(replace(machine, host=host), outcome)
    return Visit(replace(machine, host=replace(host, like=visited)))
