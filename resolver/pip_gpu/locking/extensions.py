"""Other packages with CUDA code of their own: a warning, before the download, when one lacks the target's."""

from __future__ import annotations

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from pip_gpu.binaries.inspection import judge_all, read_wheel
from pip_gpu.errors import NetworkError, UsageError
from pip_gpu.index.listings import File
from pip_gpu.job import Job
from pip_gpu.matrix.libraries import is_library

BUDGET = 32 << 20  # bytes read from one wheel


def doubts(files: Sequence[File], users: set[str], job: Job) -> list[str]:
    """`users` are the packages that depend on a framework or a CUDA library. Other packages cost nothing."""
    hosts = [(host, job.target.windows_numbering(host)) for host in job.target.hosts]

    def suspect(file: File) -> bool:
        compiled = any(tag.platform != "any" for tag in file.tags)
        gpu_related = file.project in users or re.search(r"cuda|gpu|[-+]cu[0-9]", f"{file.project}-{file.version}")
        return bool(compiled and gpu_related and not (job.matrix.owner(file.project) or is_library(file.project)))

    def doubt(file: File) -> str | None:
        try:
            found = read_wheel(file, job.index.http, job.matrix, budget=BUDGET, cache=not job.sources.no_cache).scan
        except (NetworkError, UsageError):
            return None  # the download will say what is wrong with it
        verdicts = judge_all(found, hosts, job.matrix) if found.libraries else []
        # Some wheels carry a library for each CUDA or generation and pick one, so `partial` is worded with care.
        for word, lead in (("none", "will not run"), ("partial", "may not run")):
            for one in (one for one in verdicts if one.verdict == word):
                return f"{file.project} {file.version} {lead} on {one.gpu}: {one.reason}."
        return None

    suspects = list(filter(suspect, files)) if job.target.gpus else []
    with ThreadPoolExecutor(4) as pool:
        return list(filter(None, pool.map(doubt, suspects)))
