"""Install the whole of an answer, and import what was asked for. This needs no GPU, and gets no network."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
from pathlib import Path

from packaging.requirements import Requirement
from trial import install

# What a program does first with each package, where that is more than importing its name.
_STATEMENTS = {
    "faiss-gpu-cu12": ["import faiss"],
    "sglang": ["import sglang", "import sglang.srt.server_args"],
    "unsloth": ["import unsloth", "import peft", "from transformers import BertModel; BertModel.from_pretrained"],
    "vllm": ["from vllm import LLM"],
    "xformers": ["import xformers.ops"],
}
_WANTS_A_GPU = re.compile(r"libcuda\.so|NVIDIA driver|active driver|accelerator|GPU")


def failed_imports(stack: str, pins: dict[str, str], helpers: dict[str, str], folder: Path) -> list[str]:
    """List the statements that fail for any reason but the lack of a GPU, each with its error."""
    names = [Requirement(word).name for word in stack.split()]
    statements = [one for name in names for one in _STATEMENTS.get(name, [f"import {name.replace('-', '_')}"])]
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        venv = Path(scratch, "venv")
        install(venv, pins, helpers)
        errors = ((statement, _error_of(statement, venv)) for statement in statements)
        return [
            f"`{statement}` fails: {error}" for statement, error in errors if error and not _WANTS_A_GPU.search(error)
        ]


def _error_of(statement: str, venv: Path) -> str:
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("LD_", "CUDA_"))}
    command = ["unshare", "-rn", str(venv / "bin/python"), "-I", "-c", statement]
    done = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=venv, check=False)
    errors = re.findall(r"(?m)^[\w.]*(?:Error|Exception): .*", done.stderr) or [f"exit status {done.returncode}"]
    return errors[-1].replace(str(venv), "")[:300] if done.returncode else ""
