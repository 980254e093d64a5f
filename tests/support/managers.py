"""The real uv, Poetry and PDM, at work on a project whose only index is the loopback one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.running import ROOT, Venv


class Manager:
    def __init__(self, name, folder, index):
        places = [os.path.dirname(sys.executable), str(ROOT / ".venv/tools/bin"), os.environ["PATH"]]
        self.program = shutil.which(name, path=os.pathsep.join(places)) or pytest.skip(f"{name} is not installed")
        self.name, self.folder, self.index = name, Path(folder).absolute(), index
        self.folder.mkdir(exist_ok=True)
        self.file, self.venv = self.folder / "pyproject.toml", Venv(self.folder / ".venv")

    def tables(self):
        url = self.index.url
        return {
            "uv": f'[[tool.uv.index]]\nname = "main"\nurl = "{url}"\ndefault = true\n',
            "poetry": f'[tool.poetry]\npackage-mode = false\n\n[[tool.poetry.source]]\nname = "main"\nurl = "{url}"\n',
            "pdm": f'[tool.pdm]\ndistribution = false\n\n[[tool.pdm.source]]\nname = "pypi"\nurl = "{url}"\n',
        }[self.name]

    def write(self, *dependencies, more=""):
        listed = "".join(f'    "{one}",  # we need it\n' for one in dependencies)
        python = "{}.{}".format(*sys.version_info)
        project = (
            f'[project]\nname = "demo"\nversion = "1"\nrequires-python = ">={python}"\ndependencies = [\n{listed}]\n'
        )
        self.file.write_text(f"# Our project.\n{project}\n{more}\n{self.tables()}")

    def run(self, *words, ok=True):
        state = self.folder.parent / "state"
        env = {
            **os.environ,
            "VIRTUAL_ENV": str(self.venv.path),
            "XDG_CACHE_HOME": str(state),
            "XDG_STATE_HOME": str(state),
            "XDG_DATA_HOME": str(state),
            "POETRY_KEYRING_ENABLED": "false",
            "PDM_CHECK_UPDATE": "false",
            "PYTHON_KEYRING_BACKEND": "keyring.backends.null.Keyring",
        }
        done = subprocess.run([self.program, *words], cwd=self.folder, env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == ok, done.stdout + done.stderr + self.file.read_text()

    def sync(self, extra=""):
        """Lock, sync, and tell what is installed."""
        if self.name == "uv":
            self.run("sync", *(["--extra", extra] if extra else []))
        elif self.name == "poetry":
            if extra:
                self.run("config", "--local", "installer.re-resolve", "true")
            self.run("lock")
            self.run("sync", *(["--extras", extra] if extra else []))
        else:
            own = ["-G", extra, "-L", f"pdm-{extra}.lock"] if extra else []
            self.run("lock", *own)
            self.run("sync", "--clean-unselected", *own, *(["--reinstall"] if extra else []))
        return self.venv.versions()
