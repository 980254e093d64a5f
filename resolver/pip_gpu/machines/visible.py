"""CUDA_VISIBLE_DEVICES, which NVML and nvidia-smi ignore."""

from __future__ import annotations

import re
from collections.abc import Sequence

from pip_gpu.machines.model import Gpu


def visible_gpus(gpus: Sequence[Gpu], setting: str | None) -> tuple[Gpu, ...]:
    """Return the GPUs that a CUDA_VISIBLE_DEVICES setting selects, in its order. None means that it is not set.

    As in CUDA, the list ends at the first entry that names no GPU, and a GPU that is named twice hides them all.
    """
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
        elif not entry.startswith("MIG-"):  # several MIG slices may be on one GPU
            return ()
    return tuple(gpus[index] for index in chosen)


def _find(gpus: Sequence[Gpu], entry: str) -> int | None:
    """Return the index of the GPU that an entry names, by its number or by the start of a UUID."""
    if match := re.match(r"\+?([0-9]{1,9})", entry):
        index = int(match[1])
        return index if index < len(gpus) else None
    if entry.startswith(("GPU-", "MIG-")):
        return _find_by_uuid(gpus, entry)
    return None


def _find_by_uuid(gpus: Sequence[Gpu], entry: str) -> int | None:
    prefix = entry
    if entry.startswith("MIG-GPU-"):  # MIG-<the GPU's UUID>/<GPU instance>/<compute instance>
        prefix = entry.removeprefix("MIG-").partition("/")[0]
    matches = [index for index, gpu in enumerate(gpus) if _has_uuid(gpu, prefix)]
    if len(matches) == 1:
        return matches[0]
    if not matches and entry.startswith("MIG-") and _any_could_hold_slice(gpus):
        return 0
    return None


def _has_uuid(gpu: Gpu, prefix: str) -> bool:
    return any(uuid.startswith(prefix) for uuid in (gpu.uuid or "", *gpu.mig))


def _any_could_hold_slice(gpus: Sequence[Gpu]) -> bool:
    """If the MIG slices could not be listed and all GPUs have one capability, any GPU can stand for a slice."""
    slices_listed = any(gpu.mig for gpu in gpus)
    return not slices_listed and len({gpu.capability for gpu in gpus}) == 1
