"""Time pip-gpu and its peers in turns, and score their choices. docs/performance.md has the figures and the method."""

from __future__ import annotations

import argparse
import os
import tempfile

from benchmarks.clusters import kubernetes, ssh
from benchmarks.environments import build, safety_net, verify
from benchmarks.installing import download, hard_locks, install, install_nearby, lock, pin
from benchmarks.planning import choices, plan, scaling
from benchmarks.reading import locks

JOBS = (
    plan,
    install,
    install_nearby,
    download,
    lock,
    hard_locks,
    pin,
    ssh,
    kubernetes,
    build,
    safety_net,
    verify,
    scaling,
    locks,
    choices,
)


def main() -> None:
    jobs = {job.__name__: job for job in JOBS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--torchruntime", help="for plan: the path of that program")
    parser.add_argument(
        "--wheelhouse", type=os.path.abspath, help="for install_nearby: CuPy's, for a V100; for build: all"
    )
    parser.add_argument(
        "--python",
        type=os.path.abspath,
        help="for build, verify and safety_net: a Python with torch, torchvision and CuPy",
    )
    parser.add_argument("--rounds", type=int, default=3, help="of the cold installs, the download and the build")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    os.environ.update(PIP_GPU_TORCH_INDEX="none", UV_PYTHON_DOWNLOADS="never")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name in args.jobs:
            jobs[name](args)


if __name__ == "__main__":
    main()
