"""The comment at the top of an exported file: its target, what else it needs, and the command that makes it again."""

from __future__ import annotations

import glob
import os
import re
import shlex
import textwrap
from collections.abc import Sequence

from pip_gpu.cuda import dotted
from pip_gpu.errors import strip_credentials
from pip_gpu.job import Job
from pip_gpu.machines.model import VENDORS
from pip_gpu.outputs.contents import Contents

_REGENERATE = "# To regenerate:"
_MAX_KINDS = 6
_HELPERS = {
    "cupy-loader": "CuPy 13 and older do not find the library wheels by themselves. Install with `pip-gpu install -r`, "
    "which adds a loader, or put every site-packages/nvidia/*/lib folder on LD_LIBRARY_PATH.",
    "chainer-shim": "Chainer needs a stand-in for numpy.distutils on this Python. `pip-gpu install -r` adds it.",
}


def public(text: str, job: Job | None = None) -> str:
    """Without credentials. A ${VARIABLE} that held them is put back: it is no secret, and pip and uv expand it."""
    for name, value in job.written_request.variables.items() if job and "://" in text else ():
        text = re.sub(rf"(?<![\w{{]){re.escape(value)}(?!\w)", f"${{{name}}}", text)
    return text if re.search(r"://([^/@:]+:)?\$\{\w+\}@", text) else strip_credentials(text)


def comment(text: str) -> list[str]:
    """Whatever the text holds, it stays a comment."""
    plain = "".join(c if c.isprintable() and c != "\\" else "/" if c == "\\" else " " for c in strip_credentials(text))
    return textwrap.wrap(
        plain, 100, initial_indent="# ", subsequent_indent="#   ", break_long_words=False, break_on_hyphens=False
    )


def needs(contents: Contents) -> list[str]:
    """What plain pip or uv cannot do from the file alone."""
    plan = contents.plan
    found = [_HELPERS[helper] for helper in plan.helpers]
    if plan.build_constraints:
        found.append(
            f"Building from source needs `--build-constraint FILE`, with {' '.join(plan.build_constraints)} in FILE."
        )
    for name in contents.aliases:
        how = "Install with --no-deps" if contents.entries else "Use --lock and install with --no-deps"
        found.append(f"A dependency asks for plain `{name}`, which pip and uv would build from source. {how}.")
    return found + left_out(contents)


def left_out(contents: Contents) -> list[str]:
    written = (f"{'-e ' * line.editable}{shlex.quote(public(line.written))}" for line in contents.unhashable)
    return [
        *contents.gaps,
        *(f"This has no hash, so install it afterwards: pip install --no-deps {text}" for text in written),
    ]


def header(job: Job, command: str, contents: Contents, notes: Sequence[str]) -> list[str]:
    plan = contents.plan
    kinds = sorted(plan.target.hardware())
    more = [f"{len(kinds) - _MAX_KINDS} more kinds"] if len(kinds) > _MAX_KINDS else []
    lines = comment(f"Written by pip-gpu for {'; '.join([*kinds[:_MAX_KINDS], *more])} ({plan.target.software()}).")
    lines += comment(f"Minimum driver: {plan.min_driver}") if plan.min_driver else []
    lines += [line for note in notes for line in comment(f"Note: {note}")]
    return [*lines, _REGENERATE, f"#   {regenerating(job, command)}"]


def regenerating(job: Job, command: str) -> str:
    """It names the target in full, so it gives the same file on any machine. It leaves out --check and -U."""
    options, target = job.options, job.target
    words = ["pip-gpu", command, *sorted(job.requirements)]

    def add(name: str, *values: str | bool) -> None:
        flag = f"-{name}" if len(name) == 1 else f"--{name.replace('_', '-')}"
        for value in filter(None, values):
            words.extend([flag] if value is True else [flag, str(value)])

    for flag, name in (("r", "requirement"), ("c", "constraint"), ("e", "editable")):
        add(flag, *map(_portable, getattr(options, name)))
    labels = {host.label.rpartition(" (")[0] or host.label for host in target.hosts}
    if options.gpu or options.machine:
        add("gpu", *sorted(set(options.gpu) & labels))
        add("machine", *_machine_words(sorted(labels - set(options.gpu))))
        add("driver", options.driver)
    else:
        add("gpu", *sorted({gpu.compute_capability or gpu.gfx or VENDORS[gpu.vendor][1] for gpu in target.gpus}))
        add("driver", bool(target.capabilities) and (target.driver or ""))
    add("platform", target.platform or "")
    add("python_version", str(target.python))
    add("glibc", dotted(target.glibc or ()))
    for name in (
        "toolkit",
        "backend",
        "allow_cpu",
        "retarget",
        "torch_index",
        "index_url",
        "no_index",
        "pre",
        "lock",
        "step",
        "base",
    ):
        add(name, getattr(options, name))
    for name in ("extra_index_url", "find_links", "trusted_host"):
        add(name, *getattr(options, name))
    add("matrix", _portable(options.matrix))
    add("format", options.format != "requirements" and options.format)
    add("o", _portable(options.output))
    return "".join(c if c.isprintable() else " " for c in shlex.join(map(public, words)))


def _portable(path: str) -> str:
    """Paths from pyproject.toml are absolute, which would differ from one checkout to the next."""
    return os.path.relpath(path) if path.startswith(os.getcwd() + os.sep) else path


def _machine_words(paths: list[str]) -> list[str]:
    if len(paths) > _MAX_KINDS:
        pattern = os.path.join(glob.escape(os.path.dirname(paths[0])), f"*{os.path.splitext(paths[0])[1]}")
        if sorted(glob.glob(pattern)) == paths:
            return [_portable(pattern)]
    return list(map(_portable, paths))


def recorded_command(text: str) -> list[str] | None:
    match = re.search(rf"^{_REGENERATE}\n#\s+pip-gpu requirements (.*)$", text, re.MULTILINE)
    try:
        return shlex.split(match[1]) if match else None
    except ValueError:
        return None
