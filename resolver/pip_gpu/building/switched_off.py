"""The parts of a build script that an environment variable switches on, and that will not run as it is not set."""

from __future__ import annotations

import ast
import copy
import os
from collections import Counter
from typing import Any

_UNKNOWN = object()
_READS_A_VARIABLE = ("os.getenv", "os.environ.get", "getenv", "environ.get")
_SET_FOR_BUILDS = ("CUDA", "FORCE_", "TORCH_", "ROCM", "CMAKE_", "MAX_JOBS")  # how the names start that pip-gpu may set


def without_switched_off(script: ast.Module) -> ast.Module:
    """Return a script less such branches, and less the functions that only they call."""
    pruned: ast.Module = _Pruner(_assigned_once(script)).visit(copy.deepcopy(script))
    lost = _names_used(script) - _names_used(pruned)
    pruned.body = [node for node in pruned.body if not (isinstance(node, ast.FunctionDef) and node.name in lost)]
    return pruned


def _names_used(script: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(script) if isinstance(node, ast.Name)}


def _assigned_once(script: ast.Module) -> dict[str, ast.expr]:
    stores = Counter(
        node.id for node in ast.walk(script) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    )
    assignments = (node for node in ast.walk(script) if isinstance(node, ast.Assign))
    targets = ((target, node.value) for node in assignments for target in node.targets)
    return {target.id: value for target, value in targets if isinstance(target, ast.Name) and stores[target.id] == 1}


class _Pruner(ast.NodeTransformer):
    """Replaces each `if` whose test is known to be false by its `else`."""

    def __init__(self, assigned: dict[str, ast.expr]) -> None:
        self._assigned = assigned

    def visit_If(self, node: ast.If) -> Any:
        self.generic_visit(node)
        return node if self._value(node.test, depth=0) else (node.orelse or ast.Pass())

    def _value(self, node: ast.expr, depth: int) -> Any:
        """Evaluate what is made of constants and of variables. Anything else is unknown, which counts as true."""
        if isinstance(node, ast.Constant):
            return node.value if depth else _UNKNOWN
        if (
            isinstance(node, ast.Name)
            and node.id in self._assigned
            and not isinstance(self._assigned[node.id], ast.Constant)
        ):
            return self._value(self._assigned[node.id], depth + 1) if depth < 8 else _UNKNOWN
        if isinstance(node, ast.Call) and ast.unparse(node.func) in _READS_A_VARIABLE and not node.keywords:
            return _variable(*(self._value(argument, depth + 1) for argument in node.args[:2]))
        if isinstance(node, ast.Compare) and [type(operator) for operator in node.ops] == [ast.Eq]:
            sides = [self._value(side, depth + 1) for side in (node.left, *node.comparators)]
            return _UNKNOWN if _UNKNOWN in sides else sides[0] == sides[1]
        return _UNKNOWN


def _variable(name: object = None, default: object = None) -> object:
    is_unset = isinstance(name, str) and name not in os.environ and not name.startswith(_SET_FOR_BUILDS)
    return default if is_unset else _UNKNOWN
