"""Detection of many nodes."""

from __future__ import annotations

import argparse
import importlib
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.timing import US, compare

_TESTS = Path(__file__).resolve().parents[2] / "tests"


def _put_on_path(folder: Path) -> None:
    os.environ["PATH"] = f"{folder}{os.pathsep}{os.environ['PATH']}"


def ssh(args: argparse.Namespace) -> None:
    """The login is a pause of 1 s. This machine's processors then do every node's work, with a stand-in driver."""
    folder = Path("ssh-bin").absolute()
    folder.mkdir()
    (folder / "python3").symlink_to(os.path.realpath(sys.executable))
    (folder / "ssh").write_text('#!/bin/sh\nsleep 1\nfor command; do :; done\nexec sh -c "exec $command"\n')
    for library, options in (("libnvidia-ml.so.1", ["-DNVML"]), ("libcuda.so.1", [])):
        source = str(_TESTS / "support" / "driver.c")
        subprocess.run(["cc", "-shared", "-fPIC", *options, "-o", str(folder / library), source], check=True)
    os.environ.update(LD_LIBRARY_PATH=str(folder), FAKE_GPUS="NVIDIA H100:9.0")
    (folder / "ssh").chmod(0o755)
    _put_on_path(folder)
    hosts = {"64 hosts": "ssh:node[01-64]", "one host": "ssh:node01"}
    compare("detect over SSH", {name: [*US, "detect", "--on", on] for name, on in hosts.items()}, 5)


def kubernetes(args: argparse.Namespace) -> None:
    """A real API server, as the tests start it. Each node has 100 labels and 50 images, as real ones do."""
    sys.path.insert(0, str(_TESTS))
    support = importlib.import_module("support.clusters")

    def node(number: int) -> dict[str, Any]:
        labels = support.gpu_labels("NVIDIA-H100-80GB-HBM3", "9.0", f"580.{95 + number % 3}.05", "13.0")
        item: dict[str, Any] = support.node_object(f"node{number}", "train", labels)
        item["metadata"]["labels"] |= {f"feature.node.kubernetes.io/cpu-cpuid.F{n}": "true" for n in range(92)}
        item["status"]["images"] = [{"names": [f"registry.example/app{n}:1.0"], "sizeBytes": n} for n in range(50)]
        return item

    Path("kubernetes").mkdir()
    server = support.start_kubernetes(Path("kubernetes").absolute())
    try:
        for first in range(0, 5000, 100):  # a child's peak memory starts at this process's
            support.create(server, list(map(node, range(first, first + 100))))
        _put_on_path(server.bin)
        commands = {
            "detect": [*US, "detect", "--on", "k8s"],
            "detect --json": [*US, "detect", "--on", "k8s", "--json"],
            "plan torch": [*US, "plan", "torch", "--on", "k8s"],
            "kubectl get nodes": ["kubectl", "get", "nodes", "-o", "json"],
        }
        compare("5,000 Kubernetes nodes", commands, 3)
    finally:
        server.stop()
