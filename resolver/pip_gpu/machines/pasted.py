"""A machine as people paste it: nvidia-smi in any form, torch's collect_env, or cupy.show_config()."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator

from pip_gpu.cuda import Numbers, from_api_version, numbers
from pip_gpu.machines import names
from pip_gpu.machines.model import Description, Gpu, Host, Python, SystemToolkit
from pip_gpu.machines.probes import DRIVER_VERSION

_MAX_LINE = 400
_DECORATION = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\*\*|`")
_QUOTING = re.compile(r"^(?:[\s>#\"']|[*-] |//)+")
_DRIVER = re.compile(rf"(?i)(?<!cuda )(?:driver|kmd) version ?: ?({DRIVER_VERSION})(?![0-9])")
_BANNER = re.compile(rf"NVIDIA-SMI ({DRIVER_VERSION})")
_CUDA = re.compile(r"CUDA (?:UMD )?Version ?: ?([0-9]{1,2}\.[0-9])(?![0-9])")
# A GPU's name in nvidia-smi's table, in `nvidia-smi -L`, and after a label, as in `nvidia-smi -q`.
_TABLE_ROW = re.compile(r"^\| ?[0-9]{1,2} (\S.*?) ?(?<![A-Za-z])(On|Off|WDDM|TCC|MCDM|N/A) ?\|")
_LISTED = re.compile(r"(?:^|: ?)GPU [0-9]+: (.+?)(?: \(UUID: .*)?$")
_NAMED = re.compile(r"^(?:Product Name|Device [0-9]+ Name|GPU models and configuration) ?: ?(?!GPU [0-9])(.+)$")
_STATED_CAPABILITY = re.compile(r"^Device [0-9]+ Compute Capability ?: ?([0-9]{1,2})\.?([0-9])$")
_NO_NAME = re.compile(r"Could not collect|No CUDA|None|ERR!|Unknown Error", re.IGNORECASE)
_BRANDED_NAME = re.compile(r"(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) \w")
_CAPABILITY = re.compile(r"[0-9]{1,2}\.[0-9]")
_DRIVER_NUMBER = re.compile(DRIVER_VERSION)
_PYTHON = re.compile(r"(?mi)^Python version ?: ?([23]\.[0-9]+)")
_GLIBC = re.compile(r"glibc-?(2\.[0-9]+)")


def tidy(text: str) -> list[str]:
    """Split pasted text into lines, without colour codes, Markdown, quote marks and extra spaces."""
    return [_tidy_line(line) for line in text.splitlines()]


def _tidy_line(line: str) -> str:
    line = _DECORATION.sub("", line[:_MAX_LINE])
    line = line.replace("…", "...")
    line = _QUOTING.sub("", line)
    return " ".join(line.split()).rstrip('"')


def read_pasted(text: str) -> Description:
    """Describe the machine that a pasted report is about. Facts that the text does not state are None."""
    lines = tidy(text)
    report = "\n".join(lines)
    gpus = _gpus(lines)
    driver = _first(_DRIVER, report)
    if not gpus:
        gpus, csv_driver = _read_csv(text)
        driver = driver or csv_driver

    banner = _first(_BANNER, report)
    platform = _platform(report)
    wsl = _is_wsl(report, banner, driver, platform)
    if "nvgpu" in report:  # a Jetson
        platform = "linux-aarch64"
    elif wsl and not platform:
        platform = "linux-x86_64"

    host = Host(gpus, driver or banner, _cuda(report), wsl=wsl)
    return Description(host, platform, _python(report, platform), _glibc(report), _toolkit(report))


def _is_wsl(report: str, banner: str | None, driver: str | None, platform: str | None) -> bool:
    if "microsoft-standard" in report:
        return True
    if not banner or not driver or platform == "windows-x86_64":
        return False
    # Under WSL, the banner shows the version of the Linux nvidia-smi beside the two-part version of a Windows driver.
    return banner != driver and driver.count(".") == 1


def _first(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return match[1] if match else None


def _gpu(name: str) -> Gpu:
    return Gpu(name.strip(), names.capability_of(name.strip()))


def _gpus(lines: list[str]) -> tuple[Gpu, ...]:
    """A paste may show the same GPUs in several forms. Use the form that identifies most of them."""
    named: list[Gpu] = []
    listed: list[Gpu] = []
    in_table: list[Gpu] = []
    for line in lines:
        for gpus, pattern in ((named, _NAMED), (listed, _LISTED), (in_table, _TABLE_ROW)):
            name = _first(pattern, line)
            if name and not _NO_NAME.match(name):
                gpus.append(_gpu(name))
        # CuPy prints a device's capability on a line after its name.
        if named and (match := _STATED_CAPABILITY.match(line)):
            named[-1] = named[-1]._replace(capability=(int(match[1]), int(match[2])))
    return tuple(max(named, listed, in_table, key=_completeness))


def _completeness(gpus: list[Gpu]) -> tuple[int, int]:
    identified = [gpu for gpu in gpus if gpu.capability]
    return len(identified), len(gpus)


def _read_csv(text: str) -> tuple[tuple[Gpu, ...], str | None]:
    """The GPUs and the driver in the output of `nvidia-smi --query-gpu=... --format=csv`, with or without a header."""
    gpus = []
    driver = None
    for columns, cells in _csv_rows(text):
        row = dict(zip(columns, cells)) if len(cells) >= len(columns) else {}
        version = _first_cell(_DRIVER_NUMBER, cells)
        gpu = _gpu_under_header(row, cells) if columns else _gpu_without_header(cells)
        # An unknown name counts as a GPU only if a driver version stands beside it.
        if not (gpu.capability or (gpu.name and version)):
            continue
        gpus.append(gpu)
        if not columns or row.get("driver_version"):
            driver = driver or version
    return tuple(gpus), driver


def _csv_rows(text: str) -> Iterator[tuple[list[str], list[str]]]:
    """For each line that is not a header: the columns of the last header before it, if any, and its cells."""
    comma_separated = re.sub(r"[;\t]", ",", text).replace('"', "")
    columns: list[str] = []
    for line in tidy(comma_separated):
        cells = [cell.strip() for cell in next(csv.reader([line]), [])]
        titles = [re.sub(r"[ -]+", "_", cell.lower()) for cell in cells]
        if {"name", "gpu_name", "compute_cap"} & set(titles):
            columns = titles
        else:
            yield columns, cells


def _gpu_under_header(row: dict[str, str], cells: list[str]) -> Gpu:
    """The capability column is trusted more than the name."""
    name = row.get("name") or row.get("gpu_name") or _branded_name(cells)
    stated = row.get("compute_cap", "")
    if _CAPABILITY.fullmatch(stated):
        return Gpu(name, numbers(stated))
    if name:
        return _gpu(name)
    return Gpu(None, None)


def _gpu_without_header(cells: list[str]) -> Gpu:
    """The name is trusted more than a number that only looks like a capability."""
    name = _branded_name(cells)
    if not name:
        return Gpu(None, None)
    gpu = _gpu(name)
    stated = _first_cell(_CAPABILITY, cells)
    if stated and not gpu.capability:
        return Gpu(name, numbers(stated))
    return gpu


def _branded_name(cells: list[str]) -> str | None:
    return next(filter(_BRANDED_NAME.match, cells), None)


def _first_cell(pattern: re.Pattern[str], cells: list[str]) -> str | None:
    return next(filter(pattern.fullmatch, cells), None)


def _python(text: str, platform: str | None) -> Python | None:
    if version := _first(_PYTHON, text):
        return Python.usual(numbers(version), False, platform)
    return None


def _glibc(text: str) -> Numbers | None:
    if version := _first(_GLIBC, text):
        return numbers(version)
    return None


def _cuda(text: str) -> Numbers | None:
    if stated := _first(_CUDA, text):
        return numbers(stated)
    level = _first(re.compile(r"CUDA Driver Version ?: ?([0-9]{4,5})$", re.MULTILINE), text)
    return from_api_version(int(level)) if level else None


def _toolkit(text: str) -> SystemToolkit | None:
    if stated := _first(re.compile(r"CUDA runtime version: ([0-9]+\.[0-9])"), text):
        return SystemToolkit(numbers(stated))
    nvrtc = re.search(r"NVRTC Version ?: ?\(([0-9]+), ([0-9]+)\)", text)
    if nvrtc and re.search(r"CUDA Root ?: ?(?!None)\S", text):
        return SystemToolkit((int(nvrtc[1]), int(nvrtc[2])))
    return None


def _platform(text: str) -> str | None:
    if re.search(r"(?m)^\|.* (WDDM|TCC|MCDM) ?\||^(OS|Python platform) ?:.*Windows", text):
        return "windows-x86_64"
    match = re.search(r"(?m)^(?:OS|Python platform) ?:.*(x86_64|aarch64)", text)
    return f"linux-{match[1]}" if match else None
