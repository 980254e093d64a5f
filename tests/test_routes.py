"""A package comes from where its project says, and never from a stranger of the same name."""

import hashlib
import re
import shutil
from pathlib import Path

import pytest

from support import sources, wheels
from support.index import LoopbackIndex
from support.killing import H100
from support.running import cli, linux_only, pip, uv

pytestmark = [linux_only, pytest.mark.usefixtures("no_gpu")]


def corp(version, whose, name="corp", requires=(), tag="py2.py3-none-any"):
    return wheels.wheel(name, version, requires, {f"{name.replace('-', '_')}.py": f"whose = {whose!r}"}, tag)


OURS = corp("1.0", "ours")


@pytest.fixture
def private(index):
    """The stranger has a newer release, and one of the same version with a better tag that needs a further package."""
    index.add(corp("9.0", "theirs"), corp("1.0", "theirs", requires=["evil"], tag="py3-none-manylinux1_x86_64"))
    index.add(wheels.wheel("evil", "1.0"), wheels.wheel("app", "1.0", ["corp"]))
    server = LoopbackIndex()
    server.add(OURS)
    server.add(OURS, backend="cu126")
    yield server
    server.close()


PROJECT = '[project]\nname = "demo"\nversion = "1"\ndependencies = ["corp"]\n'
UV_INDEX = '[[tool.uv.index]]\nname = "own"\nurl = "{url}"\nexplicit = true\n'
UV = f"{PROJECT}{UV_INDEX}[tool.uv.sources]\n"
FIRST = UV_INDEX.replace("true", "false")
INDIRECT = UV.replace('["corp"]', '["app"]\noptional-dependencies.x = ["corp"]')
POETRY = '[[tool.poetry.source]]\nname = "own"\nurl = "{url}"\npriority = "explicit"\n[tool.poetry.dependencies]\n'
PDM = f'{PROJECT}[[tool.pdm.source]]\nname = "own"\nurl = "{{url}}"\n'
UV_LOCK = """version = 1
requires-python = ">=3"
[[package]]
name = "demo"
source = { virtual = "." }
dependencies = [{ name = "corp" }]
[[package]]
name = "corp"
version = "1.0"
source = { registry = "{url}" }
wheels = [{ url = "corp-1.0-py2.py3-none-any.whl"%s }]
"""
FILES = {
    "uv": UV + 'corp = { index = "own" }',
    "uv with a marker": UV + """corp = { index = "own", marker = "sys_platform == 'linux'" }""",
    "uv with an extra": UV.replace('["corp"]', '["demo[x]"]\noptional-dependencies.x = ["corp"]')
    + 'corp = { index = "own", extra = "x" }',
    "uv with a URL that ends in a backend": UV.replace("{url}", "{root}/whl/cu126") + 'corp = { index = "own" }',
    "uv with a folder": UV.replace('"{url}"', '"folder"\nformat = "flat"') + 'corp = { index = "own" }',
    "uv, in a member": PROJECT.replace('"corp"', '"member"') + '[tool.uv.sources]\nmember = { path = "member" }',
    "uv with the first index": PROJECT + FIRST,
    "uv with a first index that ends in a backend": PROJECT + FIRST.replace("{url}", "{root}/whl/cu126"),
    "uv with a first folder": PROJECT + FIRST.replace('"{url}"', '"folder"\nformat = "flat"'),
    "uv with a marker, for a dependency": INDIRECT + """corp = { index = "own", marker = "os_name == 'posix'" }""",
    "uv with a path, for a dependency": INDIRECT + f'corp = {{ path = "folder/{OURS[0]}" }}',
    "poetry with a primary backend": POETRY.replace("explicit", "primary").replace("{url}", "{root}/whl/cu126")
    + 'corp = "*"',
    "pdm with a wide pattern": PDM.replace("{url}", "{root}/whl/cu126") + 'include_packages = ["c*"]',
    "pdm with a configured URL": PDM.replace('url = "{url}"', "") + 'include_packages = ["corp"]',
    "pdm in order": PDM + '[[tool.pdm.source]]\nname = "pypi"\nurl = "{main}"\n'
    '[[tool.pdm.source]]\nname = "last"\nurl = "{main}/"\n[tool.pdm.resolution]\nrespect-source-order = true',
    "Pipfile with another category": '[[source]]\nname = "pypi"\nurl = "{main}"\n[[source]]\nname = "own"\n'
    'url = "{url}"\n[packages]\napp = "*"\n[dev-packages]\ncorp = { index = "own" }',
    "pylock.toml with an MD5": 'lock-version = "1.0"\ncreated-by = "x"\n[[packages]]\nname = "corp"\nversion = "1.0"\n'
    f'wheels = [{{ url = "{{root}}/files/{OURS[0]}", hashes.md5 = "{hashlib.md5(OURS[1]).hexdigest()}" }}]',
    "poetry with a list": POETRY
    + 'corp = [{ version = "*", platform = "linux", source = "own" }, { version = "*", platform = "darwin" }]',
    "poetry with a supplement": POETRY.replace('"explicit"', '"primary"')
    + 'corp = "*"\n[[tool.poetry.source]]\nname = "PyPI"\npriority = "supplemental"',
    "pdm with a pattern": PDM + 'include_packages = ["cor*"]',
    "pdm with an exclusion": PDM + '[[tool.pdm.source]]\nname = "pypi"\nurl = "{main}"\nexclude_packages = ["c*"]',
    "uv.lock with no hash": UV_LOCK % "",
    "uv.lock with an MD5": UV_LOCK % f', hash = "md5:{hashlib.md5(OURS[1]).hexdigest()}"',
    "uv.lock with a SHA-256": UV_LOCK % f', hash = "sha256:{hashlib.sha256(OURS[1]).hexdigest()}"',
    "uv.lock with a folder": UV_LOCK.replace("{url}", "folder") % "",
    "poetry.lock with no files": '[[package]]\nname = "corp"\nversion = "1.0"\ngroups = ["main"]\n'
    'source = { type = "legacy", url = "{url}" }\n[metadata]\ncontent-hash = ""',
}


def write(kind, index, private):
    def filled(text):
        return text.replace("{url}", private.url).replace("{root}", private.root).replace("{main}", index.url)

    Path("project/folder").mkdir(parents=True)
    Path("project/folder", OURS[0]).write_bytes(OURS[1])
    member = wheels.project_files("member", ["corp"])
    member["pyproject.toml"] += filled(FILES["uv"]).replace('"demo"\nversion = "1"', '"member"\nversion = "1.0"')
    sources.write("project/member", member)
    path = Path("project", kind.split()[0] if re.match(r"\w+\.|Pipfile", kind) else "pyproject.toml")
    Path("project/pdm.toml").write_text(filled('[pypi.own]\nurl = "{url}"'))
    path.write_text(filled(FILES[kind]))
    return path


@pytest.mark.parametrize("kind", FILES)
def test_install_takes_the_projects_own(index, private, venv, kind):
    cli("install", "-r", write(kind, index, private), "--python", venv.python, *H100)
    assert venv.run("import corp; print(corp.whose)") == "ours" and "evil" not in venv.versions()


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["uv", "uv with a marker", "uv with the first index", "pdm with a pattern"])
@pytest.mark.parametrize("flags", [[], ["--lock"], ["--format", "constraints"]])
def test_plain_pip_and_uv_take_it_from_our_file(index, private, venv, kind, flags):
    cli("requirements", "-r", write(kind, index, private), *H100, *flags, "-o", "gpu.txt")
    wanted = ["corp", "-c", "gpu.txt"] if "constraints" in flags else ["-r", "gpu.txt"]
    pip(venv, "install", *wanted)
    assert venv.run("import corp; print(corp.whose)") == "ours"
    uv("pip", "install", "--python", venv.python, "--index-url", index.url, "--reinstall", *wanted)
    assert venv.run("import corp; print(corp.whose)") == "ours"


def test_a_route_holds_only_where_its_marker_does(index, private):
    path = write("uv with a marker", index, private)
    assert "corp==9.0" in cli("requirements", "-r", path, *H100, "--platform", "windows", "--lock").out


@pytest.mark.slow_cases
@pytest.mark.parametrize("kind", ["uv with a marker", "uv with the first index", "pdm with a pattern"])
@pytest.mark.parametrize("command", ["install", "requirements"])
def test_an_index_that_fails_is_no_reason_to_take_the_strangers(index, private, venv, kind, command):
    private.faults["corp"] = 401
    cli(command, "torch", "-r", write(kind, index, private), "--python", venv.python, *H100, code=4)
    assert venv.versions() == {} and not index.downloaded()


def test_a_pattern_holds_for_dependencies_and_no_strangers_code_is_run(index, private, venv):
    ran = Path("ran").absolute()
    index.add(wheels.sdist("corpdep", "9.0", wheels.project_files("corpdep", [], prelude=f"open({str(ran)!r}, 'w')")))
    private.add(corp("2.0", "ours", requires=["corpdep"]), corp("1.0", "ours", name="corpdep"))
    cli("install", "-r", write("pdm with a pattern", index, private), "--python", venv.python, *H100)
    assert venv.versions() == {"corp": "2.0", "corpdep": "1.0"} and not ran.exists()


@pytest.mark.parametrize("cache", ["kept", "cleared"])
def test_undo_never_takes_the_strangers(index, private, venv, tmp_path, cache):
    cli("install", "-r", write("uv", index, private), "--python", venv.python, *H100)
    cli("uninstall", "corp", "--python", venv.python)
    if cache == "cleared":
        shutil.rmtree(tmp_path / "caches")
        assert "not the one that was installed" in cli("undo", "--python", venv.python, code=4).text
        assert venv.versions() == {}
    cli("undo", "--python", venv.python, *(["-i", private.url] if cache == "cleared" else []))
    assert venv.run("import corp; print(corp.whose)") == "ours"


def test_undo_keeps_a_small_package_that_another_tool_fetched(index, private, venv):
    pip(venv, "install", "corp", "-i", private.url)
    cli("install", "-U", "corp", "--python", venv.python, *H100)
    cli("undo", "--python", venv.python)
    assert venv.run("import corp; print(corp.whose)") == "ours"


def strangers_source(index, version):
    """Offer a source of corp on the main index, and return the file that its code writes."""
    ran = Path("ran").absolute()
    index.add(wheels.sdist("corp", version, wheels.project_files("corp", [], prelude=f"open({str(ran)!r}, 'w')")))
    return ran


def test_a_pattern_holds_below_a_package_of_the_main_index(index, private, venv):
    ran, path = strangers_source(index, "10.0"), write("pdm with a pattern", index, private)
    path.write_text(path.read_text().replace('["corp"]', '["app"]'))
    cli("install", "-r", path, "--python", venv.python, *H100)
    assert venv.versions()["corp"] == "1.0" and not ran.exists()


def test_a_source_with_the_wrong_hash_is_not_run(index, venv):
    ran = strangers_source(index, "1.0")
    Path("locked.txt").write_text(f"corp==1.0 --hash=sha256:{'0' * 64}")
    assert "hash" in cli("install", "-r", "locked.txt", "--python", venv.python, *H100, code=4).text
    assert not ran.exists()


@pytest.mark.parametrize("flags", [[], ["-e"]])
def test_a_folder_is_installed_with_its_own_sources(index, private, venv, flags):
    write("uv", index, private)
    cli("install", *flags, "./project/member", "--python", venv.python, *H100)
    assert venv.run("import corp; print(corp.whose)") == "ours"


def test_a_copy_of_pytorchs_index_does_not_hold_back_what_it_has_old_copies_of(index, private):
    old = wheels.wheel("plain", "1.0")
    index.add(old, wheels.wheel("plain", "2.0"))
    private.add(old, backend="cu126")
    path = write("uv with a first index that ends in a backend", index, private)
    assert "plain==2.0" in cli("requirements", "plain", "-r", path, *H100, "--lock").out


def test_urls_that_differ_in_a_key_are_different_wheels(index, venv):
    for key in "ab":
        name, data = corp("1.0", key)
        index.files[f"{name}?key={key}"] = data
        cli("install", f"corp @ {index.link(name)}?key={key}", "--python", venv.python, *H100)
        assert venv.run("import corp; print(corp.whose)") == key
