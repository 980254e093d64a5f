"""A Markdown report that can be posted in public."""

from __future__ import annotations

import getpass
import os
import platform
import re
from contextlib import suppress
from pathlib import Path

from pip_gpu.check.doctor.examine import Checkup
from pip_gpu.credentials import redact
from pip_gpu.environment.state import InstalledState
from pip_gpu.model.cuda import dotted
from pip_gpu.version import __version__

_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_PATH", "CUDA_HOME", "LD_LIBRARY_PATH")
_TOO_COMMON = {"root", "user", "localhost", "cuda", "nvidia", "torch", "python"}  # they identify no one


def markdown(checkup: Checkup, state: InstalledState, prefix: Path) -> str:
    """Return the findings, the machine and the GPU packages of the environment at `prefix`."""
    facts = [f"- **{name}:** {value}" for name, value in _facts(state).items()]
    findings = [f"- `{cause.code}`: {cause.evidence}" for cause in checkup.causes] or ["None."]
    names = (name for name in sorted(state.distributions) if _is_of_interest(name, state))
    packages = [f"{name}=={state.distributions[name].version}" for name in names]
    lines = ["## pip-gpu doctor", "", *facts, "", "### Findings", "", *findings, ""]
    lines += ["### Packages", "", "```", *packages, "```", ""]
    return anonymous("\n".join(lines), str(prefix))


def _facts(state: InstalledState) -> dict[str, str]:
    target = state.target
    return {
        "Machine": "; ".join(target.hardware()),
        "System": target.software(),
        "Toolkit": dotted(target.toolkit.version) if target.toolkit else "none found",
        "pip-gpu": f"{__version__}, matrix of {state.matrix.updated}",
        **{name: f"`{os.environ[name]}`" for name in _VARIABLES if name in os.environ},
    }


def _is_of_interest(name: str, state: InstalledState) -> bool:
    return state.is_gpu_package(name) or name == "numpy" or name.startswith("pip-gpu-")


def anonymous(text: str, prefix: str) -> str:
    """Return the text without credentials, GPU ids, user and host names, or the path of the environment at `prefix`."""
    text = redact(text)
    for path, placeholder in ((prefix, "<env>"), (os.path.expanduser("~"), "~")):
        text = text.replace(path, placeholder) if len(path) > len("/usr") else text
    text = re.sub(r"(?i)(/home/|/Users/|\\Users\\)[^/\\\s:`]+", r"\1<user>", text)
    text = re.sub(r"\b(GPU|MIG)-[0-9a-fA-F][0-9a-fA-F-]{3,}", r"\1-<id>", text)
    names = {platform.node(): "<host>", platform.node().partition(".")[0]: "<host>"}
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "<user>"
    for name, placeholder in names.items():
        if len(name) > 1 and name.lower() not in _TOO_COMMON:
            text = re.sub(rf"(?i)(?<![a-z0-9]){re.escape(name)}(?![a-z0-9])", placeholder, text)
    return text
