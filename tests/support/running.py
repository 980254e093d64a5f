"""Running pip-gpu as users do, and looking at environments."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PIP_GPU = [sys.executable, "-m", "pip_gpu"]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


class Run:
    def __init__(self, done):
        self.code, self.out, self.err = done.returncode, done.stdout, done.stderr
        self.text = " ".join((self.out + self.err).split())  # without the line wrapping

    @property
    def json(self):
        return json.loads(self.out)


def cli(*arguments, code=0, env=None, prefix=(), timeout=600, **more):
    command = [*prefix, *PIP_GPU, *map(str, arguments)]
    env = {**os.environ, **(env or {})}
    done = subprocess.run(
        command, capture_output=True, encoding="utf-8", errors="replace", env=env, timeout=timeout, **more
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert done.returncode == code, done.stdout + done.stderr
    return Run(done)


class Venv:
    def __init__(self, path, python=sys.executable):
        self.path = path
        if not (path / "pyvenv.cfg").exists():
            subprocess.run([python, "-m", "venv", "--without-pip", path], check=True)
        self.python = path / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
        self.site = next(path.glob("[Ll]ib/**/site-packages"))

    def put(self, *wheels):
        """Install wheels as they are, whatever they overwrite."""
        for filename, data in wheels:
            file = self.path.parent / filename
            file.write_bytes(data)
            uv("pip", "install", "--python", self.python, "--no-deps", "--no-index", "--link-mode=copy", file)
            file.unlink()

    def versions(self):
        names = (re.fullmatch(r"(.+)-(.+)\.dist-info", entry) for entry in os.listdir(self.site))
        return {name[1].replace("_", "-").lower(): name[2] for name in names if name}

    def run(self, code):
        return subprocess.run(
            [self.python, "-B", "-c", code], check=True, capture_output=True, text=True
        ).stdout.strip()

    def contents(self):
        """Every entry, with its mode and its bytes."""
        found = {}
        for folder, folders, files in os.walk(self.path):
            for path in (os.path.join(folder, name) for name in folders + files):
                data = (
                    os.readlink(path).encode()
                    if os.path.islink(path)
                    else b""
                    if os.path.isdir(path)
                    else Path(path).read_bytes()
                )
                found[os.path.relpath(path, self.path)] = (os.lstat(path).st_mode, hashlib.sha256(data).hexdigest())
        found.pop(".lock", None)  # uv's own
        found.pop(".pip-gpu.lock", None)  # on Windows
        return found


def uv(*arguments):
    done = subprocess.run([sys.executable, "-m", "uv", *map(str, arguments)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def pip(venv, *arguments):
    command = [sys.executable, "-m", "pip", "--python", venv.python, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def other_python(version):
    """An interpreter of that version, from TEST_PYTHONS (folders of environments), pyenv or the path."""
    folders = [*os.environ.get("TEST_PYTHONS", "").split(os.pathsep), os.path.expanduser("~/.pyenv/versions")]
    candidates = [path for folder in folders if folder for path in Path(folder).glob(f"{version}*/bin/python{version}")]
    for path in filter(None, [*candidates, shutil.which(f"python{version}")]):
        if subprocess.run([path, "-c", "pass"], capture_output=True).returncode == 0:
            return str(path)
    pytest.skip(f"Python {version} is not installed")
