"""Source packages with kernels, built by support/toy_backend.py, and stand-ins for NVIDIA's compiler."""

import json
import subprocess
from pathlib import Path

from support import wheels

BACKEND = (Path(__file__).parent / "toy_backend.py").read_text()
INIT = "import ctypes, json\nctypes.CDLL(__path__[0] + '/_C.so')\nseen = json.load(open(__path__[0] + '/.seen'))\n"


def source_files(name="ext", version="1.0", requires=("torch",), build_requires=(), prelude="", **kind):
    """Unless it is `dynamic`, its pyproject.toml has its metadata. `script` is further text for its backend.

    With `kernels=False`, reading it shows no CUDA code.
    """
    constants = f"NAME, VERSION, REQUIRES, PRELUDE = {(name, version, list(requires), prelude)!r}\n"
    project = f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {json.dumps(list(requires))}\n'
    system = f'requires = {json.dumps(list(build_requires))}\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    return {
        "pyproject.toml": f"{'' if kind.get('dynamic') else project}[build-system]\n{system}",
        "backend.py": f"{kind.get('script', 'import torch')}\n{constants}{BACKEND}",
        "kernel.cu" if kind.get("kernels", True) else "kernel.inc": "__global__ void kernel() {}\n",
        f"{name.replace('-', '_')}/__init__.py": INIT,
    }


def write(folder, files):
    for name, text in files.items():
        (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
        (Path(folder) / name).write_text(text)
    return Path(folder).absolute()


def project(folder="ext", **more):
    return write(folder, source_files(**more))


def release(name="ext", version="1.0", **more):
    files = source_files(name, version, **more)
    if not more.get("dynamic"):
        needs = "".join(f"Requires-Dist: {need}\n" for need in more.get("requires", ["torch"]))
        files["PKG-INFO"] = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n{needs}"
    return wheels.sdist(name.replace("-", "_"), version, files)


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "init", "-q")
    git(folder, "add", "-A")
    git(folder, "commit", "-qm", "a change")
    return git(folder, "rev-parse", "HEAD")


def nvcc(version):
    return f"#!/bin/sh\necho Cuda compilation tools, release {version}\n"


def compiler_wheels(minor):
    """nvcc and its parts, which as in life do not pin each other."""
    parts = ("nvidia-nvvm", "nvidia-cuda-crt")
    headers = ("nvidia-cuda-cccl", "nvidia-nvml-dev")  # and not the profiler's, which a mirror may lack
    compiler = wheels.wheel("nvidia-cuda-nvcc", f"{minor}.1", parts, {"nvidia/cu13/bin/nvcc": nvcc(minor)})
    others = (wheels.wheel(name, f"{minor}.1", files={f"nvidia/cu13/{name}": minor}) for name in (*parts, *headers))
    return [compiler, *others]


def program(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    Path(path).chmod(0o755)
    return Path(path).absolute()


def toolkit(folder, version):
    return program(Path(folder, "bin", "nvcc"), nvcc(version)).parents[1]


def seen(venv, module="ext"):
    """What the backend saw when it built the package that is installed."""
    return json.loads(venv.run(f"import json, {module}; print(json.dumps({module}.seen))"))
