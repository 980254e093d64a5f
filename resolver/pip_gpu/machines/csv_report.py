"""The output of `nvidia-smi --query-gpu=... --format=csv`, with or without a header, from any number of machines."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

from pip_gpu.machines.model import Gpu, Host
from pip_gpu.machines.names import reported_gpu
from pip_gpu.machines.probes import DRIVER_VERSION
from pip_gpu.model.cuda import numbers

_BRANDED_NAME = re.compile(r"(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) \w|\w+ \(nvgpu\)|[A-Z]100[ -]\w")
_CAPABILITY = re.compile(r"[0-9]{1,2}\.[0-9]")
_DRIVER_NUMBER = re.compile(DRIVER_VERSION)
_DRIVER_TITLES = ("driver_version", "driver", "kmd_version")


def read_csv(lines: list[str]) -> list[Host]:
    """Return a machine for each driver, with the GPUs that have it."""
    gpus: dict[str | None, list[Gpu]] = {}
    for columns, cells in _rows(lines):
        row = dict(zip(columns, cells)) if len(cells) >= len(columns) else {}
        version = _first_cell(_DRIVER_NUMBER, cells)
        is_shifted = any(cells[len(columns) :])  # a cell holds a separator, so the later ones are out of place
        if columns and not is_shifted:
            gpu = _gpu_under_header(row, cells)
            driver = _first_cell(_DRIVER_NUMBER, [row.get(title, "") for title in _DRIVER_TITLES])
        else:
            gpu, driver = _gpu_by_its_cells(cells, row.get("name", "") if version else ""), version
        # An unknown name counts as a GPU only if a driver version stands beside it.
        if gpu.capability or (gpu.name and version):
            gpus.setdefault(driver, []).append(gpu)
    return [Host(tuple(some), driver) for driver, some in gpus.items()]


def _rows(lines: list[str]) -> Iterator[tuple[list[str], list[str]]]:
    """Yield, for each line that is not a header, the columns of the last header before it, if any, and its cells."""
    columns: list[str] = []
    for line in lines:
        cells = [cell.strip() for cell in next(csv.reader([line]), [])]
        titles = [re.sub(r"[ -]+", "_", cell.lower()) for cell in cells]
        if {"name", "gpu_name", "compute_cap"} & set(titles):
            columns = titles
        else:
            yield columns, cells


def _gpu_under_header(row: dict[str, str], cells: list[str]) -> Gpu:
    """Read a GPU by its columns. The capability column is trusted more than the name."""
    name = row.get("name") or row.get("gpu_name") or _branded_name(cells)
    stated = row.get("compute_cap", "")
    if _CAPABILITY.fullmatch(stated):
        return Gpu(name, numbers(stated))
    if name:
        return reported_gpu(name)
    return Gpu(None, None)


def _gpu_by_its_cells(cells: list[str], likely_name: str) -> Gpu:
    """Read a GPU from cells alone.

    With no columns to go by, the name is trusted more than a number that only looks like a capability.
    """
    name = _branded_name(cells) or likely_name
    if not name:
        return Gpu(None, None)
    gpu = reported_gpu(name)
    stated = _first_cell(_CAPABILITY, cells)
    if stated and not gpu.capability:
        return Gpu(name, numbers(stated))
    return gpu


def _branded_name(cells: list[str]) -> str | None:
    return next(filter(_BRANDED_NAME.match, cells), None)


def _first_cell(pattern: re.Pattern[str], cells: list[str]) -> str | None:
    return next(filter(pattern.fullmatch, cells), None)
