"""Lets Chainer be imported on Python 3.12. Installed by pip-gpu.

Chainer imports numpy.distutils.system_info, which NumPy leaves out from Python 3.12 on, and uses it only to warn
about a BLAS on macOS. This stands in for it, in programs that import Chainer and in no others.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in ("numpy.distutils", "numpy.distutils.system_info") or "chainer" not in sys.modules:
            return None
        from importlib.machinery import ModuleSpec

        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["get_info"] = lambda name, notfound_action=0: {}


def activate() -> None:
    """Called from a .pth file when the interpreter starts."""
    if not any(isinstance(finder, _Finder) for finder in sys.meta_path):
        sys.meta_path.append(_Finder())
