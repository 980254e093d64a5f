"""Pasted text, which may have been through a log or a chat, as the reports of one or more machines."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from pip_gpu.machines.csv_report import read_csv
from pip_gpu.machines.model import Description, Host
from pip_gpu.machines.report import read_report, stated_driver

_MAX_LINE = 400
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_QUOTING = re.compile(r"^(?:[\s>#\"']|[*-] |//)+")
_TIME = r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9:]{4,5})?"
_STAMP = rf"(?:[0-9]{{4}}[-/][0-9]{{2}}[-/][0-9]{{2}}[T ])?{_TIME}"
# What CI and `docker build` put before each line.
_LOG_PREFIX = re.compile(rf"[\s>]*(?:\[{_STAMP}\]|{_STAMP}(?=\s)|#[0-9]+ [0-9]+\.[0-9]+(?=\s)|(?:=> )+#)")
# What says whose output a line is: that of `srun -l`, pdsh and clush; of mpirun and kubectl; and of docker compose.
_LABEL = re.compile(
    r"[\s>]*(?:(?!GPU|CUDA)([A-Za-z_.-]*[0-9][\w.-]*):(?:\s|$)|([\w.-]+):\s+(?=[|+{]|NVIDIA |Tesla )"
    r"|\[([\w./,:-]+)\](?:<stdout>:|\s)|([\w.-]+) +\| )"
)
# The lines that a report has once, by the kind of report.
_LANDMARKS = {
    "table": re.compile(r"NVIDIA-SMI [0-9]"),
    "query": re.compile(r"NVSMI LOG"),
    "sample": re.compile(r"CUDA Device Query"),
    "environment": re.compile(
        r"^(PyTorch version|ComfyUI Version|CuPy Version|GPU models and configuration|OS(?= ?:))"
    ),
}


def streams(text: str) -> list[str]:
    """Return the text without the prefixes of its lines, once for each task or host whose lines are mixed in it."""
    lines: dict[str, list[str]] = {}
    for line in text.splitlines():
        line = _COLOUR.sub("", line)
        label = ""
        for _ in range(3):  # as in a CI log of a docker build
            if prefix := _LOG_PREFIX.match(line):
                line = line[prefix.end() :]
            elif not label and (prefix := _LABEL.match(line)):
                label, line = next(filter(None, prefix.groups())), line[prefix.end() :]
        lines.setdefault(label, []).append(line)
    return ["\n".join(stream) for stream in lines.values()]


def tidy(line: str) -> str:
    """Return a line without Markdown, quote marks and extra spaces."""
    line = re.sub(r"\*\*|`", "", line[:_MAX_LINE]).replace("…", "...")
    return " ".join(_QUOTING.sub("", line).split()).rstrip('"')


@dataclass
class _Report:
    """The lines that one program printed, or several about one machine."""

    kinds: set[str] = field(default_factory=set)
    lines: list[str] = field(default_factory=list)
    landmarks: set[str] = field(default_factory=set)
    driver: str | None = None


def read_pasted(text: str) -> list[Description]:
    """Return the machines that one stream is about. Facts that it does not state are None."""
    reports: list[_Report] = []
    for report in _reports(list(map(tidy, text.splitlines()))):
        if reports and _complement(reports[-1], report):
            reports[-1].kinds |= report.kinds
            reports[-1].lines += report.lines
        else:
            reports.append(report)
    rows = read_csv([tidy(re.sub(r"[;\t]", ",", line).replace('"', "")) for line in text.splitlines()])
    return _with_rows([read_report(report.lines) for report in reports], rows)


def _reports(lines: list[str]) -> Iterator[_Report]:
    """Split a text into reports.

    A report ends where one of another kind begins, where one of its landmarks comes again, or its driver changes.
    """
    report = _Report()
    for line in lines:
        found = ((kind, match[0]) for kind, pattern in _LANDMARKS.items() if (match := pattern.search(line)))
        kind, landmark = next(found, ("", ""))
        driver = stated_driver(line)
        is_new = kind and (kind not in report.kinds or kind != "environment" or landmark in report.landmarks)
        if is_new or (driver and report.driver and driver != report.driver):
            yield report
            report = _Report()
        report.lines.append(line)
        report.driver = driver or report.driver
        if kind:
            report.kinds.add(kind)
            report.landmarks.add(landmark)
    yield report


def _complement(one: _Report, other: _Report) -> bool:
    """Tell whether two reports in a row are of different kinds, and agree as those of one machine would."""
    return not one.kinds & other.kinds and _agree(read_report(one.lines).host, read_report(other.lines).host)


def _agree(one: Host, other: Host) -> bool:
    if one.driver and other.driver and one.driver != other.driver:
        return False
    ours, theirs = ({gpu.capability or gpu.gfx for gpu in host.gpus} - {None, ""} for host in (one, other))
    return ours <= theirs or theirs <= ours


def _with_rows(machines: list[Description], rows: list[Host]) -> list[Description]:
    """Rows of a CSV complete the machine that they agree with, or else are a machine of their own."""
    machines = list(machines)
    reported = range(len(machines))
    for host in rows:
        place = next((place for place in reported if _agree(machines[place].host, host)), None)
        if place is None:
            machines.append(Description(host))
            continue
        known = machines[place].host
        gpus = max(
            known.gpus, host.gpus, key=lambda some: len({gpu.capability for gpu in some} - {None}) if some else -1
        )
        machines[place] = replace(machines[place], host=replace(known, gpus=gpus, driver=known.driver or host.driver))
    return machines
