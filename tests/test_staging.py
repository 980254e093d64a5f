"""uv fetches wheels into its cache and a staging folder before the first change."""

import os
import subprocess
from pathlib import Path

import pytest

import pip_gpu
from pip_gpu.errors import InstallerError
from support import wheels
from support.running import Venv, linux_only, uv

pytestmark = linux_only

FILES = {
    "app/__init__.py": "def main(): print('ran')",
    "app-1.0.dist-info/entry_points.txt": "[console_scripts]\napp = app:main\n",
    "app-1.0.data/scripts/tool": "#!python\nprint('tool')",
    "app-1.0.data/data/share/app/notes": "text",
    "app-1.0.data/headers/app.h": "int f();",
}
APP = wheels.wheel("app", "1.0", files=FILES)


def install(venv, *names, **options):
    return pip_gpu.install(names, python=venv.python, gpu="h100", driver=580, **options)


def kept_by_us():
    return list(Path(os.environ["PIP_GPU_CACHE_DIR"]).rglob("*.whl"))


def test_the_result_is_the_one_that_uv_gives_and_only_its_cache_has_the_wheel(index, venv):
    index.add(APP)
    empty = venv.contents()
    uv("pip", "install", "--python", venv.python, "--index-url", index.url, "--no-cache", "app")
    by_uv = venv.contents()
    uv("pip", "uninstall", "--python", venv.python, "app")
    install(venv, "app")
    assert {name: file for name, file in venv.contents().items() if ".pip-gpu" not in name} == by_uv != empty
    assert subprocess.check_output([venv.path / "bin" / "app"], text=True) == "ran\n"
    assert not kept_by_us()


def test_a_second_environment_downloads_nothing_until_uvs_cache_is_cleaned(index, venv, tmp_path):
    index.add(APP)
    assert install(venv, "app").download_size == len(APP[1])
    index.log.clear()
    assert install(Venv(tmp_path / "second"), "app").download_size == 0 and not index.downloaded()
    uv("cache", "clean")
    assert install(Venv(tmp_path / "third"), "app").download_size == len(APP[1]) and index.downloaded() == {APP[0]}


def test_a_login_reaches_uv_and_no_cache(index, venv, tmp_path):
    index.add(APP)
    index.login = "me:s3cr3t"
    install(venv, "app", index_url=index.url.replace("//", "//me:s3cr3t@"))
    assert not kept_by_us()
    assert not [path for path in (tmp_path / "caches").rglob("*") if path.is_file() and b"s3cr3t" in path.read_bytes()]


def test_a_wrong_hash_is_named_and_nothing_is_changed(index, venv):
    index.add(APP)
    index.hashes[APP[0]] = "0" * 64
    before = venv.contents()
    with pytest.raises(InstallerError, match="does not have the hash given by its index"):
        install(venv, "app")
    assert venv.contents() == before


def test_a_staged_file_survives_the_removal_of_a_package_that_owned_it(index, venv, tmp_path):
    venv.put(
        wheels.wheel("local", "1.0", files={"shared.py": "old"}), wheels.wheel("app", "0.9", files={"gone.py": ""})
    )
    index.add(wheels.wheel("app", "1.0", files={"shared.py": "new"}))
    name, data = wheels.wheel("local", "2.0")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / name).write_bytes(data)
    install(venv, "app==1.0", "local==2.0", find_links=tmp_path / "links")
    assert (venv.site / "shared.py").read_text() == "new" and not (venv.site / "gone.py").exists()
