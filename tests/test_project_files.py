"""What -r reads besides requirements files, and the indexes that projects and uv's configuration name."""

import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import pip_gpu
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.inputs.requirements_files import read_requirements
from pip_gpu.machines.tags import platform_markers
from support import sources, wheels
from support.index import LoopbackIndex
from support.running import cli, linux_only

LINUX = {**platform_markers("linux-x86_64"), "python_version": "3.11", "python_full_version": "3.11.0"}
WINDOWS = {**LINUX, **platform_markers("windows-x86_64")}
OLD = {"gpu": "gtx1080", "driver": "580", "python_version": "3.11", "platform": "linux"}
NEW = {**OLD, "gpu": "rtx5090"}
SHA = "a" * 64

PYPROJECT = """
[project]
name = "demo"
dependencies = ["torch>=2", "colorama; sys_platform == 'win32'"]  # café
[project.optional-dependencies]
plots = ["matplotlib"]
All_Of_It = ["demo[plots]", "rich"]
[dependency-groups]
test = ["pytest"]
dev = ["ruff", {include-group = "test"}]
"""
POETRY = """
[tool.poetry.dependencies]
python = "^3.10"
torch = "^2.1"
numpy = [{version = "~1.26", python = "<3.12"}, {version = "^2", python = ">=3.12"}]
pywin32 = {version = "*", platform = "win32"}
rich = {version = ">=1,<2.5 || >=13", optional = true, extras = ["jupyter"]}
lib = {git = "git@example.org:a/lib.git", tag = "v1"}
[tool.poetry.extras]
pretty = ["rich"]
[tool.poetry.group.dev.dependencies]
pytest = "8.1.0"
"""
SCRIPT = """#!/usr/bin/env python3
# /// script
# requires-python = ">=3.11"
# dependencies = [
#   "torch>=2",
# ]
# ///
import torch
"""
CONDA = """name: demo
channels: [pytorch]
dependencies:
  - python=3.10
  - pytorch::pytorch=1.11
  - torchvision=0.12.0=py310_cu113
  - cudatoolkit=11.3
  - scipy >=1.7
  - pip
  - pip:
      - einops==0.6  # a comment
"""
PIPFILE = """
[[source]]
name = "pypi"
url = "https://example.org/simple"
[packages]
torch = "==2.7.1"
requests = {version = "*", extras = ["socks"]}
pywin32 = {version = "*", sys_platform = "== 'win32'"}
[dev-packages]
pytest = "*"
"""
UV_LOCK = f"""version = 1
requires-python = ">=3.11"
[[package]]
name = "demo"
version = "1"
source = {{ virtual = "." }}
dependencies = [
    {{ name = "torch", version = "2.7.1", marker = "sys_platform != 'linux'" }},
    {{ name = "torch", version = "2.7.1+cu126", extra = ["opt"], marker = "sys_platform == 'linux'" }},
]
[package.dev-dependencies]
dev = [{{ name = "lib" }}]
[[package]]
name = "torch"
version = "2.7.1"
source = {{ registry = "https://example.org/simple" }}
[[package]]
name = "torch"
version = "2.7.1+cu126"
source = {{ registry = "https://example.org/whl/cu126" }}
wheels = [{{ url = "https://example.org/t.whl", hash = "sha256:{SHA}" }}]
[package.optional-dependencies]
opt = [{{ name = "six" }}]
[[package]]
name = "six"
version = "1.0"
source = {{ registry = "https://example.org/simple" }}
[[package]]
name = "lib"
version = "1.0"
source = {{ git = "https://example.org/lib?subdirectory=s&tag=v1#abc" }}
"""
OLD_POETRY_LOCK = """
[[package]]
name = "torch"
version = "2.7.1"
[package.dependencies]
triton = {version = "3.3.1", markers = "platform_system == \\"Linux\\""}
[[package]]
name = "triton"
version = "3.3.1"
[metadata]
lock-version = "2.0"
content-hash = "x"
"""
PYLOCK = f"""lock-version = "1.0"
created-by = "a tool"
[[packages]]
name = "six"
version = "1.0"
marker = "sys_platform == 'linux'"
wheels = [{{ url = "https://example.org/six-1.0-py3-none-any.whl", hashes = {{ sha256 = "{SHA}" }} }}]
"""
LIB = "lib @ git+ssh://git@example.org/a/lib.git@v1"
KINDS = [
    ("pyproject.toml", PYPROJECT, ["torch>=2"]),
    ("pyproject.toml", POETRY, ["torch<3.0,>=2.1", "numpy<1.27,>=1.26", LIB]),
    ("train.py", SCRIPT, ["torch>=2"]),
    ("environment.yml", CONDA, ["einops==0.6", "torch==1.11.*", "torchvision==0.12.0", "scipy>=1.7"]),
    (
        "spec.txt",
        "# platform: linux-64\npytorch=2.1.0=py3.10_cuda11.8_0\nsix=1.0=pypi_0\n",
        ["six==1.0", "torch==2.1.0"],
    ),
    ("Pipfile", PIPFILE, ["torch==2.7.1", "requests[socks]"]),
    ("uv.lock", UV_LOCK, ["torch==2.7.1+cu126", "six==1.0"]),
    ("poetry.lock", OLD_POETRY_LOCK, ["torch==2.7.1", "triton==3.3.1"]),
    ("pylock.toml", PYLOCK, ["six==1.0"]),
]


def lines_of(path, markers=LINUX, **more):
    return [str(line) for line in read_requirements(files=[path], **more).for_target(markers).lines]


def written(name, text):
    Path(name).write_text(text, encoding="utf-8")
    return name


@pytest.mark.parametrize(("name", "text", "expected"), KINDS, ids=[kind[0] for kind in KINDS])
def test_each_kind_reads_alike_however_it_was_saved_or_named(name, text, expected):
    assert lines_of(written(name, text)) == expected
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        Path(name).write_bytes(text.replace("\n", " \r\n").rstrip().encode(encoding))
        assert lines_of(name) == expected
    assert lines_of(written("pasted.txt", text)) == expected


@pytest.mark.parametrize(
    ("name", "text", "parts", "added"),
    [
        ("pyproject.toml", PYPROJECT, {"groups": ["Dev"]}, ["ruff", "pytest"]),
        ("pyproject.toml", PYPROJECT, {"extras": ["all-of-it"]}, ["rich", "matplotlib"]),
        ("pyproject.toml", POETRY, {"groups": ["dev"], "extras": ["pretty"]}, ["rich[jupyter]>=13", "pytest==8.1.0"]),
        ("Pipfile", PIPFILE, {"groups": ["dev"]}, ["pytest"]),
        ("uv.lock", UV_LOCK, {"groups": ["dev"]}, ["lib @ git+https://example.org/lib@abc#subdirectory=s"]),
    ],
)
def test_groups_and_extras_are_added_when_asked_for(name, text, parts, added):
    assert [line for line in lines_of(written(name, text), **parts) if line not in lines_of(name)] == added
    with pytest.raises(UsageError, match=r"no group nope.\nIt has dev"):
        lines_of(name, groups=["nope"])


def test_poetrys_table_holds_the_dynamic_dependencies_beside_standard_extras():
    project = '[project]\nname = "demo"\ndynamic = ["dependencies"]\n[project.optional-dependencies]\nx = ["tool"]\n'
    path = written("pyproject.toml", project + '[tool.poetry.dependencies]\ntorch = "2.7.1"\n')
    assert lines_of(path) == ["torch==2.7.1"]


@pytest.mark.parametrize(
    ("constraint", "allowed"),
    [
        ("^1.0 || ^3.0", "1.0 1.3 1.9 3.0"),
        ("~1.0 || ~1.9", "1.0 1.9"),
        ("<2 || >=3", "0.9 1.0 1.3 1.9 3.0 4.0"),
        ("1.3 || ^3", "3.0"),  # no specifier can say that
    ],
)
def test_poetrys_alternatives_never_allow_more_and_seldom_less(constraint, allowed):
    [line] = lines_of(written("pyproject.toml", f'[tool.poetry.dependencies]\ntool = "{constraint}"\n'))
    versions = ["0.9", "1.0", "1.3", "1.9", "2.1", "3.0", "4.0"]
    assert list(Requirement(line).specifier.filter(versions)) == allowed.split()


def test_an_override_is_followed_by_an_install_and_named_where_pip_could_not_follow(stocked, venv):
    stocked.add(wheels.wheel("app", "1.0", ["shared"]), wheels.wheel("shared", "1.0"), wheels.wheel("shared", "2.0"))
    project = '[project]\nname = "demo"\ndependencies = ["app"]\n[tool.pdm.resolution.overrides]\nshared = "1.0"\n'
    path = written("pyproject.toml", project)
    cli("install", "-r", path, "--python", venv.python, "--gpu", "t4")
    assert venv.versions()["shared"] == "1.0"
    assert "override shared==1.0" in cli("requirements", "-r", path, "--lock", "--gpu", "t4").text


def test_a_group_alone_is_that_of_the_project_here():
    written("pyproject.toml", PYPROJECT)
    assert [line.name for line in read_requirements(groups=["test"]).for_target(LINUX).lines] == ["pytest"]


def test_a_lock_is_read_for_the_target_and_is_retargeted_as_a_freeze_is():
    assert lines_of(written("uv.lock", UV_LOCK), WINDOWS) == ["torch==2.7.1"]
    assert lines_of(written("poetry.lock", OLD_POETRY_LOCK), WINDOWS) == ["torch==2.7.1"]
    with pytest.raises(NoFitError, match=r"(?s)uv.lock:\d+: torch==2.7.1\+cu126.*--retarget"):
        pip_gpu.plan(requirement="uv.lock", **NEW)
    assert pip_gpu.plan(requirement="uv.lock", retarget=True, **NEW).packages[0].version == "2.7.1+cu128"


def test_a_conda_file_gets_the_build_for_its_cuda_if_that_fits_and_says_what_is_left_out():
    options = {"requirement": written("environment.yml", CONDA), **OLD, "python_version": "3.10"}
    plan = pip_gpu.plan(**options, torch_index="https://example.org/whl")
    assert plan.packages[0].version == "1.11.0+cu113"
    assert "scipy>=1.7" in plan.requirements
    unknown = written("other.yml", "dependencies: [python=3.10, pip, pytorch, mkl=2021]")
    assert any("left out: mkl=2021." in warning for warning in pip_gpu.plan(requirement=unknown, **OLD).warnings)
    assert pip_gpu.plan(**options).packages[0].version == "1.11.0"


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("setup.py", "from setuptools import setup\nsetup()\n", "is a build script"),
        ("setup.cfg", "[options]\ninstall_requires =\n  torch\n", "configuration of setuptools"),
        ("Pipfile.lock", '{\n "_meta": {}}', "Pipenv's lock"),
        ("Dockerfile", "FROM python:3.12\nRUN true\n", "is a Dockerfile"),
        ("list.txt", "Package Version\n------- -------\ntorch   2.7.1\n", "pip list"),
        ("compose.yaml", "services:\n  a: {}\n", "is YAML"),
        ("train.py", "import torch\n", "no `# /// script` block"),
        ("Cargo.toml", '[package]\nname = "a"\n', "no project or lock that pip-gpu knows"),
        ("environment.yml", "dependencies:\n  - a\n b: [\n", "line 3"),
        ("train.py", SCRIPT.replace(">=2", "=2"), "train.py:5"),
        ("pyproject.toml", '[tool.poetry.dependencies]\n\ntorch = "new"\n', "pyproject.toml:3"),
        ("pyproject.toml", '[project]\ndynamic = ["dependencies"]\n', "pip-gpu install ."),
    ],
)
def test_another_kind_of_file_is_named_and_a_fault_has_its_line(name, text, said):
    with pytest.raises(UsageError) as caught:
        lines_of(written(name, text))
    assert said in str(caught.value)


def test_the_members_of_a_workspace_find_each_other():
    root = '[project]\nname = "root"\ndependencies = ["a"]\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
    root += "[tool.uv.sources]\na = { workspace = true }\nb = { workspace = true }\n"
    members = {"a": '["b"]', "b": "[]"}
    files = {f"libs/{n}/pyproject.toml": f'[project]\nname = "{n}"\ndependencies = {d}\n' for n, d in members.items()}
    folder = sources.write(".", {"pyproject.toml": root, **files})
    assert lines_of("pyproject.toml") == [f"-e {(folder / 'libs' / name).as_uri()}" for name in members]


@pytest.mark.parametrize(("wrong", "right"), [("pytorch==2.1", "torch==2.1"), ("tensorflow-gpu", "tensorflow")])
def test_a_placeholders_name_gets_the_right_one_suggested(wrong, right):
    with pytest.raises(UsageError, match=f"Ask for {right}."):
        pip_gpu.plan(wrong, **OLD)
    assert pip_gpu.plan("tensorflow-gpu==2.10.0", **OLD).requirements == ("tensorflow-gpu==2.10.0",)


@pytest.fixture
def private(stocked):
    """A second index, with a package that the main one has a newer namesake of."""
    server = LoopbackIndex()
    server.add(wheels.wheel("ours", "1.0", ["six"]), wheels.wheel("six", "9.0"))
    stocked.add(wheels.wheel("ours", "2.0"), wheels.wheel("six", "1.0"))
    yield server
    server.close()


def install(venv, *words, **more):
    pip_gpu.install(words, python=venv.python, gpu="h100", driver="580", no_verify=True, **more)
    return venv.versions()


def test_a_projects_sources_hold_and_an_explicit_index_serves_nothing_else(stocked, private, venv):
    text = '[project]\ndependencies = ["ours", "torch"]\n'
    text += '[tool.uv.sources]\nours = { index = "p" }\ntorch = { index = "t" }\n'
    for name, url in (("p", private.url), ("t", f"{stocked.torch_url}/cu126")):
        text += f'[[tool.uv.index]]\nname = "{name}"\nurl = "{url}"\nexplicit = true\n'
    found = install(venv, requirement=written("pyproject.toml", text), torch_index="none")
    assert (found["ours"], found["six"], found["torch"]) == ("1.0", "1.0", "2.14.1+cu126")


def test_uvs_own_index_comes_first_with_its_login(private, venv, monkeypatch):
    private.login = "me:s3cr3t"
    monkeypatch.setenv("UV_INDEX_OUR_OWN_USERNAME", "me")
    monkeypatch.setenv("UV_INDEX_OUR_OWN_PASSWORD", "s3cr3t")
    written("uv.toml", f'[[index]]\nname = "our-own"\nurl = "{private.url}"\n')
    assert install(venv, "ours") == {"ours": "1.0", "six": "9.0"}


@linux_only
def test_the_keyring_is_asked_only_where_pip_is_set_to(private, venv, monkeypatch):
    private.login = "me:s3/cr3t"
    keyring = sources.program("bin/keyring", '#!/bin/sh\n[ "$1 $3" = "get me" ] && echo s3/cr3t\n')
    monkeypatch.setenv("PATH", f"{keyring.parent}:{Path(sys.executable).parent}")
    command = ["install", "ours", "-i", private.url.replace("//", "//me@"), "--python", venv.python, "--gpu", "t4"]
    cli(*command, code=4)
    assert "cr3t" not in cli(*command, "-v", env={"PIP_KEYRING_PROVIDER": "subprocess"}).text
    assert venv.versions()["ours"] == "1.0"


def test_the_hashes_of_a_lock_are_checked(stocked, venv):
    stocked.add(wheels.wheel("six", "1.0"))
    cli("install", "-r", written("pylock.toml", PYLOCK), "--python", venv.python, "--gpu", "t4", code=4)
    written("pylock.toml", PYLOCK.replace(SHA, stocked.hashes["six-1.0-py2.py3-none-any.whl"]))
    assert install(venv, requirement="pylock.toml") == {"six": "1.0"}


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = { version = "*", markers = "os = \'x\'" }', "toml:2"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = { version = "*", markers = "os_name ==" }', "toml:2"),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = { version = "*", python = "three" }', "toml:2"),
        ("environment.yml", "", "asks for nothing"),
        ("environment.yml", "# to do\n---\n", "asks for nothing"),
        ("environment.yml", "name: x\ndependencies:\n", "asks for nothing"),
        ("environment.yml", "dependencies:\n- pip:\n", "asks for nothing"),
        ("environment.yml", "dependencies:\n- pytorch\ndependencies:\n- cupy\n", "stands twice"),
        ("environment.yml", "dependencies:\n- !odd {a: b}\n", "A requirement is expected"),
        ("pyproject.toml", '[project]\nname = "x"\n[[tool.pdm.source]]\nname = "own"', "a source with no url"),
        ("poetry.lock", "\n", "asks for nothing"),
        ("Pipfile", "", "asks for nothing"),
        ("environment.yml", "dependencies:\n- &a {pip: [" + "x, " * 3000 + "]}\n" + "- *a\n" * 2000, "limit of 50000"),
        ("environment.yml", "dependencies: &a\n- *a\n", "nested without end"),
        ("environment.yml", "dependencies:\n- pip:\n  - -i https://me:s3cr3t@host.test: x: y\n", "at line 3"),
        ("environment.yml", "dependencies:\n- https://host.test/t/s3cr3t-1/main/x.conda?\n- '?'", "conda's"),
    ],
    ids=lambda value: value[:30],
)
def test_a_file_that_could_be_misread_is_refused_with_its_cause_and_no_secret(name, text, said):
    Path(name).write_text(text)
    output = cli("plan", "-r", name, "--gpu", "h100", code=2).text
    assert said in output and "s3cr3t" not in output


def test_a_conda_channels_token_reaches_no_output_and_no_file():
    channel = "https://host.test/t/tk-s3cr3t/main"
    Path("environment.yml").write_text(f"dependencies:\n- {channel}::cupy\n- {channel}::other\n")
    for command in ("plan", "requirements"):
        output = cli(command, "-r", "environment.yml", "--gpu", "h100", "--platform", "linux", "--json").text
        assert "::other" in output and "s3cr3t" not in output
