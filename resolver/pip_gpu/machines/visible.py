"""CUDA_VISIBLE_DEVICES, which NVML and nvidia-smi ignore."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pip_gpu.machines.model import Gpu


def visible_gpus(gpus: Sequence[Gpu], setting: str | None) -> tuple[Gpu, ...]:
    """The GPUs that CUDA would offer, in its order. The list ends at its first bad entry; a repeat voids it."""
    if setting is None:
        return tuple(gpus)
    entries = [entry.strip() for entry in setting.split(",")]
    chosen: list[int] = []
    for entry in entries:
        index = _find(gpus, entry)
        if index is None:
            break
        if index not in chosen:
            chosen.append(index)
        elif not entry.startswith("MIG-"):
            return ()
    return tuple(gpus[index] for index in chosen)


def _find(gpus: Sequence[Gpu], entry: str) -> int | None:
    if match := re.match(r"\+?([0-9]{1,9})", entry):
        return int(match[1]) if int(match[1]) < len(gpus) else None
    if not entry.startswith(("GPU-", "MIG-")):
        return None
    prefix = entry[4:].partition("/")[0] if entry.startswith("MIG-GPU-") else entry
    matches = [i for i, gpu in enumerate(gpus) if any(uuid.startswith(prefix) for uuid in (gpu.uuid or "", *gpu.mig))]
    if not matches and entry.startswith("MIG-") and len({gpu.capability for gpu in gpus}) == 1:
        # The slices could not be listed, but whichever GPU holds this one has the same capability.
        return None if any(gpu.mig for gpu in gpus) else 0
    return matches[0] if len(matches) == 1 else None
