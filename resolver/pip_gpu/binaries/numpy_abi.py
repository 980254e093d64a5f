"""Which NumPy a package's modules are compiled against. Those for NumPy 1 cannot be loaded under NumPy 2."""

from __future__ import annotations

import math
import re
from datetime import date

from pip_gpu.binaries.archive import Archive

LAST_PYTHON_OF_NUMPY_1 = (3, 12)
NUMPY_2_CAME_OUT = date(2024, 3, 30)  # its first release candidate, from which on its ABI was fixed
_EXTENSION_MODULE = re.compile(r"\.(pyd|(cpython-[\w-]+|abi3)\.so)$")
_USES_THE_C_API = (b"numpy.core._multiarray_umath", b"numpy.core.multiarray failed")
_OF_NUMPY_2 = b"numpy._core"
_OVERLAP = 32


def compiled_against(archive: Archive, budget: float = math.inf) -> int:
    """Return NumPy's major, by the smallest module that uses its C API; 0 if none within `budget` bytes does."""
    for module in sorted(filter(_EXTENSION_MODULE.search, archive.costs), key=archive.costs.__getitem__):
        budget -= archive.costs[module]
        if budget < 0:
            break
        marks, tail = set(), b""
        for chunk in archive.chunks(module):
            marks |= {mark for mark in (*_USES_THE_C_API, _OF_NUMPY_2) if mark in tail + chunk}
            tail = chunk[-_OVERLAP:]
        if marks.intersection(_USES_THE_C_API):
            return 2 if _OF_NUMPY_2 in marks else 1
    return 0
