"""Programs that run in another process, mostly the target's interpreter.

They import nothing from pip_gpu. Those for the target are written for Python 2.7 too, hence their type comments.
"""

import os

FOLDER = os.path.dirname(os.path.abspath(__file__))


def suites(packages: list[str], vendor: str) -> list[str]:
    """NVIDIA's driver has a smoke test, and most frameworks do. A companion is tested in its leader's."""
    names = (name.replace("-", "_") for name in packages if name != "driver" or vendor == "nvidia")
    return [name for name in names if os.path.exists(os.path.join(FOLDER, f"smoke_{name}.py"))]
