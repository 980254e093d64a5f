"""A machine as people paste it: nvidia-smi in any form, torch's collect_env, or cupy.show_config()."""

from __future__ import annotations

import csv
import re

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
_TABLE_ROW = re.compile(r"^\| ?[0-9]{1,2} (\S.*?) ?(?<![A-Za-z])(On|Off|WDDM|TCC|MCDM|N/A) ?\|")
_LISTED = re.compile(r"(?:^|: ?)GPU [0-9]+: (.+?)(?: \(UUID: .*)?$")
_NAMED = re.compile(r"^(?:Product Name|Device [0-9]+ Name|GPU models and configuration) ?: ?(?!GPU [0-9])(.+)$")
_STATED_CAPABILITY = re.compile(r"^Device [0-9]+ Compute Capability ?: ?([0-9]{1,2})\.?([0-9])$")
_NO_NAME = re.compile(r"Could not collect|No CUDA|None|ERR!|Unknown Error", re.IGNORECASE)


def tidy(text: str) -> list[str]:
    """The lines, without the quoting, colour and padding that they picked up on their way."""
    lines = (_DECORATION.sub("", line[:_MAX_LINE]).replace("…", "...") for line in text.splitlines())
    return [" ".join(_QUOTING.sub("", line).split()).rstrip('"') for line in lines]


def read_pasted(text: str) -> Description:
    """What the text says; None for the rest."""
    lines = tidy(text)
    joined = "\n".join(lines)
    gpus, driver = _gpus(lines), _first(_DRIVER, joined)
    if not gpus:
        gpus, csv_driver = _csv(text)
        driver = driver or csv_driver
    banner = _first(_BANNER, joined)
    platform = _platform(joined)
    # Under WSL the banner has the Linux tool's version, and beside it a Windows driver's.
    wsl = "microsoft-standard" in joined or bool(
        banner and driver and banner != driver and driver.count(".") == 1 and platform != "windows-x86_64"
    )
    if "nvgpu" in joined:
        platform = "linux-aarch64"
    python = re.search(r"(?mi)^Python version ?: ?([23]\.[0-9]+)", joined)
    glibc = _first(re.compile(r"glibc-?(2\.[0-9]+)"), joined)
    host = Host(gpus, driver or banner, _cuda(joined), wsl=wsl)
    return Description(
        host,
        platform or ("linux-x86_64" if wsl else None),
        Python.usual(numbers(python[1]), False, platform) if python else None,
        numbers(glibc) if glibc else None,
        _toolkit(joined),
    )


def _first(pattern: re.Pattern[str], text: str) -> str | None:
    match = pattern.search(text)
    return match[1] if match else None


def _gpu(name: str) -> Gpu:
    return Gpu(name.strip(), names.capability_of(name.strip()))


def _gpus(lines: list[str]) -> tuple[Gpu, ...]:
    """A paste may show the same GPUs in several forms; the form that identifies most of them counts."""
    forms: list[list[Gpu]] = [[], [], []]
    for line in lines:
        for form, pattern in zip(forms, (_NAMED, _LISTED, _TABLE_ROW)):
            if (match := pattern.search(line)) and not _NO_NAME.match(match[1]):
                form.append(_gpu(match[1]))
        if forms[0] and (match := _STATED_CAPABILITY.match(line)):
            forms[0][-1] = forms[0][-1]._replace(capability=(int(match[1]), int(match[2])))
    return tuple(max(forms, key=lambda form: (sum(bool(gpu.capability) for gpu in form), len(form))))


def _csv(text: str) -> tuple[tuple[Gpu, ...], str | None]:
    """`nvidia-smi --query-gpu=... --format=csv`, with or without its header."""
    columns: list[str] = []
    gpus, driver = [], None
    for line in tidy(re.sub(r"[;\t]", ",", text).replace('"', "")):
        cells = [cell.strip() for cell in next(csv.reader([line]), [])]
        titles = [re.sub(r"[ -]+", "_", cell.lower()) for cell in cells]
        if {"name", "gpu_name", "compute_cap"} & set(titles):
            columns = titles
            continue
        row = dict(zip(columns, cells)) if len(cells) >= len(columns) else {}
        branded = (cell for cell in cells if re.match(r"(NVIDIA|Tesla|GeForce|Quadro|TITAN|GRID) \w", cell))
        name = row.get("name") or row.get("gpu_name") or next(branded, None)
        stated = [row.get("compute_cap", "")] if columns else cells
        capability = next((numbers(cell) for cell in stated if re.fullmatch(r"[0-9]{1,2}\.[0-9]", cell)), None)
        version = next((cell for cell in cells if re.fullmatch(DRIVER_VERSION, cell)), None)
        gpu = _gpu(name) if name else Gpu(None, None)
        if (name or columns) and (capability or gpu.capability or (name and version)):
            gpus.append(gpu._replace(capability=capability if columns and capability else gpu.capability or capability))
            driver = driver or (row.get("driver_version") and version if columns else version)
    return tuple(gpus), driver or None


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
