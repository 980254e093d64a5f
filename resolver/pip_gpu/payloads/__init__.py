"""Programs that run in another process, mostly the target's interpreter.

They import nothing from pip_gpu. Those for the target are written for Python 2.7 too, hence their type comments.
"""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))


def suites(frameworks: list[str]) -> list[str]:
    """The driver's smoke test, and those that these frameworks have. A companion is tested in its leader's."""
    return [name for name in ("driver", *frameworks) if os.path.exists(os.path.join(FOLDER, f"smoke_{name}.py"))]
