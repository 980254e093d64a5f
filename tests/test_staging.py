"""uv fetches wheels into its cache and a staging folder before the first change."""

import io
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import pip_gpu
from pip_gpu.commands.machines import find_environment
from pip_gpu.errors import InstallerError, VerificationError
from pip_gpu.inputs.options import load_options
from support import wheels
from support.running import Venv, cli, linux_only, uv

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
    index.add(wheels.wheel("app", "1.0", files={"shared.py": "# new"}))
    name, data = wheels.wheel("local", "2.0")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / name).write_bytes(data)
    install(venv, "app==1.0", "local==2.0", find_links=tmp_path / "links")
    assert (venv.site / "shared.py").read_text() == "# new" and not (venv.site / "gone.py").exists()


def test_the_scripts_of_a_relocatable_venv_run_also_once_it_is_moved(index, tmp_path):
    index.add(APP)
    uv("venv", "--relocatable", "--python", sys.executable, "env")
    pip_gpu.install("app", python="env", gpu="h100", driver=580)
    Path("env").rename("moved")
    assert subprocess.check_output(["moved/bin/app"], text=True) == "ran\n"


def test_headers_go_beside_pythons_own_outside_a_venv(index, tmp_path):
    index.add(APP)
    name, base = "python{}.{}".format(*sys.version_info), Path(sys.base_prefix)
    for folder in ("bin", f"lib/{name}/site-packages"):
        (tmp_path / "prefix" / folder).mkdir(parents=True)
    python = shutil.copy(os.path.realpath(sys.executable), tmp_path / "prefix" / "bin" / "python")
    for entry in (base / "lib" / name).iterdir():
        if entry.name not in ("site-packages", "EXTERNALLY-MANAGED", "sitecustomize.py"):
            (tmp_path / "prefix" / "lib" / name / entry.name).symlink_to(entry)
    if not find_environment(load_options({"python": str(python)})).libraries[0].is_relative_to(tmp_path / "prefix/lib"):
        pytest.skip("this Python has a layout of its own")
    pip_gpu.install("app", python=python, gpu="h100", driver=580)
    assert list(Path("prefix").rglob("app.h")) == [Path("prefix/include", name, "app/app.h")] and not kept_by_us()
    uv("pip", "uninstall", "--python", python, "app")
    assert not list(Path("prefix").rglob("app.h"))


@pytest.mark.skipif(os.name == "nt" or os.getuid(), reason="needs root, to give a folder to another group")
def test_files_get_the_group_of_a_shared_environment(index, venv, monkeypatch):
    index.add(APP)
    monkeypatch.setenv("UV_LINK_MODE", "copy")
    for folder in (venv.path, venv.site):
        os.chown(folder, -1, 100)
        folder.chmod(0o2775)
    install(venv, "app")
    assert (venv.site / "app" / "__init__.py").stat().st_gid == 100


def test_a_package_that_lists_no_files_is_still_replaced(index, venv):
    venv.put(wheels.wheel("app", "0.9"))
    (venv.site / "app-0.9.dist-info" / "RECORD").unlink()
    index.add(APP)
    install(venv, "app==1.0")
    assert [path.name for path in venv.site.glob("app-*")] == ["app-1.0.dist-info"]


@pytest.mark.slow
def test_force_reinstall_mends_a_file_that_was_edited_in_place(index, venv):
    index.add(APP)
    install(venv, "app")
    for _ in range(2):  # the first edit is to a staged file, and the second to one from our own download
        (venv.site / "app" / "__init__.py").write_text("edited")
        install(venv, "app", force_reinstall=True)
        assert (venv.site / "app" / "__init__.py").read_text() == FILES["app/__init__.py"]


@pytest.mark.slow
def test_a_folder_that_became_a_link_to_a_file_is_rolled_back(index, venv, monkeypatch, no_gpu):
    venv.put(wheels.wheel("app", "1.0", files={"app/x/y.py": "old"}))
    index.add(wheels.wheel("app", "2.0", files={"app/x": "new"}), wheels.numpy("2.1.0"))
    index.add(wheels.torch("2.14.1", "13.0", "sm_90", init="raise OSError('broken')"))
    monkeypatch.setenv("UV_LINK_MODE", "symlink")
    before = venv.contents()
    with pytest.raises(VerificationError):
        install(venv, "app==2.0", "torch")
    assert venv.contents() == before


def test_the_cache_is_where_the_users_uv_toml_has_it(index, venv, tmp_path, monkeypatch):
    index.add(APP)
    (tmp_path / "config" / "uv").mkdir(parents=True)
    (tmp_path / "config" / "uv" / "uv.toml").write_text(f'cache-dir = "{tmp_path / "roomy"}"')
    monkeypatch.delenv("UV_CACHE_DIR")
    env = {"XDG_CONFIG_HOME": str(tmp_path / "config"), "XDG_CACHE_HOME": str(tmp_path / "quota")}
    cli("install", "app", "--python", venv.python, "--gpu", "h100", env=env)
    assert list(Path("roomy").rglob("app.h")) and not Path("quota/uv").exists()


BIG = wheels.wheel("big", "1.0", files={"big/__init__.py": "#tiny", "big/lib.so": "0" * 2_000_000})


def rewrite(path, keep_time):
    status = path.stat()
    path.write_text("1" * status.st_size)
    if keep_time:
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.slow_cases
@pytest.mark.parametrize("source", ["index", "folder"])
@pytest.mark.parametrize("mode", ["hardlink", "copy", "symlink"])
@pytest.mark.parametrize("damage", ["purged", "edited", "large", "metadata"])
def test_damage_in_uvs_cache_reaches_no_environment(index, venv, tmp_path, monkeypatch, source, mode, damage):
    monkeypatch.setenv("UV_LINK_MODE", mode)
    Path("links").mkdir()
    index.add(BIG) if source == "index" else Path("links", BIG[0]).write_bytes(BIG[1])
    install(venv, "big", find_links="links")
    name = {"large": "big/lib.so", "metadata": "big-1.0.dist-info/WHEEL"}.get(damage, "big/__init__.py")
    [cached] = Path(os.environ["UV_CACHE_DIR"]).rglob(name)
    cached.unlink() if damage in ("purged", "metadata") else rewrite(cached, keep_time=damage == "edited")
    second = Venv(tmp_path / "second")
    install(second, "big", find_links="links")
    install(venv, "big", find_links="links", force_reinstall=True)
    for one in (second, venv):
        assert [(one.site / "big" / name).read_text()[:5] for name in ("__init__.py", "lib.so")] == ["#tiny", "00000"]


def test_with_hashes_even_a_large_file_that_kept_its_size_and_time_is_read(index, venv, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_LINK_MODE", "hardlink")
    index.add(BIG)
    install(venv, "big")
    rewrite(venv.site / "big" / "lib.so", keep_time=True)
    Path("lock.txt").write_text(f"big==1.0 --hash=sha256:{index.hashes[BIG[0]]}")
    second = Venv(tmp_path / "second")
    install(second, requirement="lock.txt", require_hashes=True)
    assert (second.site / "big" / "lib.so").read_text()[0] == "0"


def test_one_wheel_that_uv_has_lost_is_counted_as_a_download(index, venv, tmp_path):
    index.add(APP, BIG)
    install(venv, "app", "big")
    second = Venv(tmp_path / "second")
    assert install(second, "app", "big", dry_run=True).download_size == 0
    uv("cache", "clean", "big")
    assert install(second, "app", "big", dry_run=True).download_size >= len(BIG[1])


@pytest.mark.parametrize("place", ["target", "user"])
def test_every_file_is_listed_where_it_lies_outside_a_venv(index, tmp_path, monkeypatch, installer, place):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "place"))
    index.add(APP)
    flags = ["--target", "place"] if place == "target" else ["--user", "--break-system-packages"]
    flags += ["--python", os.path.realpath(sys.executable)]
    cli("install", "app", *flags, "--gpu", "h100")
    [record] = Path("place").rglob("RECORD")
    listed = {(record.parents[1] / line.split(",")[0]).resolve() for line in record.read_text().splitlines()}
    assert listed == {
        path.resolve() for path in Path("place").rglob("*") if path.is_file() and ".pip-gpu" not in path.parts
    }
    assert (
        subprocess.check_output(["place/bin/app"], text=True, env={**os.environ, "PYTHONPATH": "place"}) == "ran\n"
        and Path("place/share/app/notes").exists()
    )
    cli("uninstall", "app", *flags)
    assert not [path for path in Path("place").rglob("*") if path.is_file() and ".pip-gpu" not in path.parts]


@pytest.mark.parametrize("mode", ["hardlink", "copy"])
def test_a_wheel_whose_own_record_is_wrong_is_not_taken_for_damage(index, venv, tmp_path, monkeypatch, mode):
    monkeypatch.setenv("UV_LINK_MODE", mode)
    name, data = wheels.wheel("patched", "1.0", files={"patched.py": "before"}, compression=zipfile.ZIP_STORED)
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(buffer, "w") as new:
        for member in old.infolist():
            new.writestr(member, old.read(member).replace(b"before", b"# afterwards"))
    index.add((name, buffer.getvalue()))
    for one in (venv, Venv(tmp_path / "second")):
        index.log.clear()
        assert "warning" not in cli("install", "patched", "--python", one.python, "--gpu", "h100@580").text
    assert not index.downloaded() and (one.site / "patched.py").read_text() == "# afterwards"
