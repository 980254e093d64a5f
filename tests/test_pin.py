import json
import os
import re
from pathlib import Path

import pytest
import tomli
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.markers import default_environment

from pip_gpu.export.pins.edits import Edit
from pip_gpu.export.pins.file import PinnedFile
from pip_gpu.export.pins.record import Record
from pip_gpu.inputs.requirements_files import read_requirements
from support import sources, wheels
from support.managers import Manager
from support.running import cli, linux_only

pytestmark = linux_only

OLD, NEW = ["--gpu", "gtx1080", "--driver", "580"], ["--gpu", "rtx5090", "--driver", "580"]
TOOLS = ["uv", "poetry", "pdm"]


@pytest.fixture
def manager(stocked):
    stocked.add(wheels.wheel("app", "1.0", ["torch>=2", "shared"]), wheels.wheel("shared", "1.0"))
    stocked.add(wheels.wheel("shared", "9.0"), backend="cu126")  # which must never be taken
    return lambda name: Manager(name, "project", stocked)


def keeps_every_line(before, after):
    rest = iter(after.splitlines())
    return all(line in rest for line in before.splitlines())


@pytest.mark.slow_cases
@pytest.mark.parametrize("tool", TOOLS)
def test_the_tool_installs_the_pinned_build_of_a_framework_that_is_only_a_dependency(manager, tool):
    project = manager(tool)
    project.write("app")
    before = project.file.read_text()
    assert cli("pin", "project", *OLD, "--json").json["tool"] == tool
    pinned = project.file.read_text()
    assert keeps_every_line(before, pinned)
    installed = project.sync()
    assert (installed["torch"], installed["shared"], installed["numpy"]) == ("2.14.1+cu126", "1.0", "2.1.0")
    assert "nothing to change" in cli("pin", "project").text and project.file.read_text() == pinned
    cli("pin", "project", "--check")
    frozen = cli("plan", "-r", f"project/{tool}.lock", *OLD, "--json").json
    assert frozen["packages"][0]["version"] == "2.14.1+cu126" and "app==1.0" in frozen["requirements"]


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_machines_that_no_one_set_serves_get_an_extra_each(manager, tool):
    project = manager(tool)
    project.write("app")
    Path("laptop.json").write_text(json.dumps({"schema": 1, "gpus": [], "driver": None}))
    done = cli("pin", "project", *OLD, "--gpu", "rtx5090", "--machine", "laptop.json", "--json").json
    extras = {one["extra"]: one["machines"][0] for one in done["sets"]}
    assert list(extras) == ["cpu", "cu126", "cu130"] and "1080" in extras["cu126"] and "5090" in extras["cu130"]
    for extra, version in (("cu126", "2.14.1+cu126"), ("cu130", "2.14.1"), ("cpu", "2.14.1+cpu")):
        assert project.sync(extra)["torch"] == version
    if tool == "uv":
        project.run("sync", "--extra", "cpu", "--extra", "cu126", ok=False)
    cli("pin", "project", "--check")
    assert not cli("pin", "project", "--json").json["changed"]


@pytest.mark.slow_cases
@pytest.mark.parametrize("tool", TOOLS)
def test_plain_cupy_becomes_its_wheel_with_its_libraries(manager, tool):
    project = manager(tool)
    project.write("cupy>=14")
    cli("pin", "project", *OLD)
    installed = project.sync()
    assert (installed["cupy-cuda12x"], installed["nvidia-cublas-cu12"]) == ("14.2.0", "12.6.1")
    cli("pin", "project", *NEW)
    installed = project.sync()
    assert "cupy-cuda13x" in installed and "cupy-cuda12x" not in installed and "cupy" not in installed


@pytest.mark.slow
def test_poetrys_own_table_is_pinned_and_given_back(manager):
    project = manager("poetry")
    dependencies = '[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "^2.7"  # the framework\napp = "*"\n'
    project.file.write_text(f"{project.tables()}\n{dependencies}")
    cli("pin", "project", *OLD)
    assert project.sync()["torch"] == "2.14.1+cu126"
    cli("pin", "project", *OLD, "--gpu", "rtx5090")
    assert project.sync("cu130")["torch"] == "2.14.1"
    assert "# the framework" in project.file.read_text()
    assert (
        PinnedFile(project.file).unpinned().data["tool"]["poetry"]["dependencies"]
        == tomli.loads(dependencies)["tool"]["poetry"]["dependencies"]
    )


@pytest.mark.slow
def test_a_repin_replaces_only_what_was_written_and_check_sees_what_no_longer_fits(manager):
    project = manager("uv")
    project.write("torch", more='[tool.uv]\nconstraint-dependencies = ["shared<5"]  # ours\n')
    before = project.file.read_text()
    assert "the project pins nothing" in cli("pin", "project", *OLD, "--check", code=1).text
    assert '+name = "pytorch-cu126"' in cli("pin", "project", *OLD, "--dry-run").out
    assert project.file.read_text() == before
    project.run("lock")
    cli("pin", "project", *OLD)
    assert "uv.lock has torch 2.14.1," in cli("pin", "project", "--check", code=1).text
    assert "5090" in cli("pin", "project", *NEW, "--check", code=1).text

    project.file.write_text(
        project.file.read_text() + '\n[[tool.uv.index]]\nname = "later"\nurl = "x"\nexplicit = true\n'
    )
    cli("pin", "project", *NEW)
    text = project.file.read_text()
    assert "cu126" not in text and "# ours" in text and '"shared<5"' in text and 'name = "later"' in text
    assert project.sync()["torch"] == "2.14.1"
    project.file.write_text(text.replace('"torch==2.14.1;', '"torch==2.7.1;'))
    cli("pin", "project", "--check", code=1)


@pytest.mark.slow
def test_the_users_own_source_holds_until_retarget(manager, stocked):
    project = manager("uv")
    index = f'[[tool.uv.index]]\nname = "theirs"\nurl = "{stocked.torch_url}/cu126"\nexplicit = true\n'
    project.write("torch==2.14.1+cu126", more=f'[tool.uv.sources]\ntorch = {{ index = "theirs" }}\n\n{index}')
    cli("pin", "project", *OLD)
    assert "pytorch-cu126" not in project.file.read_text()
    assert "--retarget" in cli("pin", "project", *NEW, code=3).text
    assert "gives way" in cli("pin", "project", *NEW, "--retarget").text
    assert project.sync()["torch"] == "2.14.1"
    assert not cli("pin", "project", "--json").json["changed"]


def test_a_framework_in_a_group_is_pinned_there(manager):
    project = manager("uv")
    project.write("shared", more='[dependency-groups]\ntrain = ["app"]\n')
    cli("pin", "project", *OLD)
    assert "torch" not in project.sync()
    project.run("sync", "--group", "train")
    assert project.venv.versions()["torch"] == "2.14.1+cu126"


def test_uv_builds_an_extension_against_the_pinned_torch(manager, builds, monkeypatch):
    project = manager("uv")
    sources.project("ext", dynamic=True)
    monkeypatch.setenv("CUDA_HOME", str(sources.toolkit("cuda", "12.6")))
    project.write("ext", more='[tool.uv.sources]\next = { path = "../ext" }\n')
    assert "needs a toolkit of CUDA 12" in cli("pin", "project", *OLD).text
    project.sync()
    seen = sources.seen(project.venv)
    assert (seen["torch"], seen["env"]["TORCH_CUDA_ARCH_LIST"]) == ("2.14.1+cu126", "6.1")


def test_install_in_a_managed_project_names_pin_until_it_is_pinned(manager, no_gpu):
    project = manager("uv")
    project.write("torch")
    install = ["install", "torch", *OLD, "--venv", "project/.venv", "--no-verify"]
    assert "the next `uv sync` would undo this install" in cli(*install).text
    cli("pin", "project", *OLD)
    project.sync()
    assert "pip-gpu pin" not in cli(*install).text


@pytest.mark.slow
def test_check_without_a_gpu_goes_by_the_machine_that_was_detected(manager, fake_driver):
    manager("uv").write("torch")
    fake_driver("GTX 1080:6.1", driver="580.65.06", cuda=13000)
    cli("pin", "project")
    fake_driver("RTX 5090:12.0", driver="580.65.06", cuda=13000)
    cli("pin", "project", "--check", code=1)
    fake_driver(nvml=9, cuinit=100)
    cli("pin", "project", "--check")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[project]\nname = "a"\ndependencies = ["torch"\nx = 1\n', "line 4"),
        ('[project]\nname = "a"\n\ndependencies = ["torch=2"]\n', "pyproject.toml:4"),
        ('[project]\nname = "a"\ndependencies = "torch"\n', "pyproject.toml:3 must be a list"),
        ('[project]\nname = "a"\ndependencies = []\n[tool.pip-gpu-pins]\nformat = 2\n', "pyproject.toml:5"),
    ],
)
def test_a_broken_project_file_is_named_with_its_line_and_left_alone(text, said):
    Path("pyproject.toml").write_text(text)
    assert said in cli("pin", *OLD, code=2).text
    assert Path("pyproject.toml").read_text() == text


def test_a_read_only_project_file_is_refused():
    Path("pyproject.toml").write_text('[project]\nname = "a"\ndependencies = ["torch"]\n')
    os.chmod("pyproject.toml", 0o444)
    assert "read-only" in cli("pin", *OLD, code=2).text


def test_line_endings_and_a_byte_order_mark_stay(stocked):
    text = '\ufeff# café\u00a0!\n[project]\nname = "a"\ndependencies = ["torch"]'
    Path("pyproject.toml").write_bytes(text.replace("\n", "\r\n").encode())
    cli("pin", *OLD)
    data = Path("pyproject.toml").read_bytes()
    assert data.startswith("\ufeff# café\u00a0!\r\n".encode()) and data.count(b"\n") == data.count(b"\r\n")


BLOCKS = [
    '[project]  # a\nname = "a"\ndependencies = ["x"]  # b\n',
    "# c\n[tool.ruff]\nline-length = 1\n",
    '[tool.uv]\nconstraint-dependencies = [\n  "y<2",  # d\n]\n',
    '[tool.uv.sources]\nx = { path = "x" }  # e\n',
    '[[tool.uv.index]]\nname = "i"  # f\nurl = "u"\n',
    '[build-system]\nrequires = [\n["x"],\n]\ntext = """\n[not.a.header]\n"""\n',
]
EDITS = [
    Edit(("project", "dependencies"), True, "torch; os_name == 'posix'"),
    Edit(("project", "optional-dependencies", "cu126"), True, "torch==2"),
    Edit(("tool", "uv", "constraint-dependencies"), True, "torch==2"),
    Edit(("tool", "uv", "index"), True, {"name": "t", "url": 'a "b"', "explicit": True}),
    Edit(("tool", "uv", "sources", "torch"), False, [{"index": "t"}, {"index": "s"}]),
    Edit(("tool", "uv", "conflicts"), True, [{"extra": "a"}, {"extra": "b"}]),
]
some_edits = st.lists(st.sampled_from(range(len(EDITS))), unique=True, min_size=1).map(lambda n: [EDITS[i] for i in n])


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(BLOCKS[1:]), unique=True).flatmap(lambda some: st.permutations([BLOCKS[0], *some])),
    some_edits,
    some_edits,
)
def test_edits_in_any_layout_can_be_taken_back_and_keep_the_comments(blocks, first, second):
    path, text = Path("pyproject.toml"), "\n".join(blocks)
    path.write_text(text)
    for edits in (first, second):
        path.write_text(PinnedFile(path).with_record(Record({}, [], edits)))
        pinned = PinnedFile(path)
        assert pinned.with_record(Record({}, [], edits)) == path.read_text()
        assert pinned.unpinned().data == tomli.loads(text)
        assert re.findall("# [a-f]", path.read_text()) == re.findall("# [a-f]", text)
        assert ("# c\n[tool.ruff]" in path.read_text()) == ("# c" in text)


def test_the_root_of_a_workspace_is_pinned_for_its_members(manager):
    project = manager("uv")
    project.write(more='[tool.uv.workspace]\nmembers = ["packages/*"]\n')
    (project.folder / "packages" / "model").mkdir(parents=True)
    member = '[project]\nname = "model"\nversion = "1"\ndependencies = ["torch"]\n'
    (project.folder / "packages" / "model" / "pyproject.toml").write_text(member)
    cli("pin", "project", *OLD, "--check", code=1)
    cli("pin", "project", *OLD)
    project.run("sync", "--all-packages")
    assert project.venv.versions()["torch"] == "2.14.1+cu126"
    cli("pin", "project", "--check")


def test_of_extras_that_conflict_the_user_names_the_one_to_pin(manager):
    project = manager("uv")
    extras = '[project.optional-dependencies]\ncpu = ["torch"]\ngpu = ["torch"]\n'
    project.write("app", more=extras + '[tool.uv]\nconflicts = [[{extra = "cpu"}, {extra = "gpu"}]]\n')
    before = project.file.read_text()
    for check in ([], ["--check"]):
        assert "--extra cpu or --extra gpu" in cli("pin", "project", *OLD, *check, code=2).text
    assert project.file.read_text() == before
    cli("pin", "project", *OLD, "--extra", "gpu")
    assert project.sync("gpu")["torch"] == "2.14.1+cu126"


@pytest.mark.slow
def test_the_projects_overrides_are_followed(manager, stocked):
    stocked.add(wheels.wheel("strict", "1.0", ["shared>=2"]))
    project = manager("uv")
    project.write("torch>=2.14", "strict", more='[tool.uv]\noverride-dependencies = ["shared==1.0", "torch==2.7.1"]\n')
    cli("pin", "project", *NEW, code=3)
    cli("pin", "project", *OLD)
    installed = project.sync()
    assert (installed["torch"].partition("+")[0], installed["shared"]) == ("2.7.1", "1.0")


MAC = {"sys_platform": "darwin", "platform_machine": "arm64", "platform_system": "Darwin", "os_name": "posix"}


def locked_on_a_mac(project):
    """What the project's own tool locks there, as our reader of that lock tells it."""
    project.run("lock", *(["--platform", "macos"] if project.name == "pdm" else []))
    written = read_requirements(files=[str(project.folder / f"{project.name}.lock")])
    return {line.name: line.pin for line in written.for_target({**default_environment(), **MAC}).lines}


@pytest.mark.slow_cases
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("asked", ["app", "torch"])
def test_a_mac_is_not_held_to_the_pinned_torch(manager, tool, asked):
    project = manager(tool)
    project.write(asked)
    cli("pin", "project", *OLD, "--torch-index", "none")
    assert project.sync()["torch"] == "2.7.1"
    (project.folder / f"{tool}.lock").unlink()
    assert locked_on_a_mac(project)["torch"] == "2.14.1"


@pytest.mark.slow_cases
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.parametrize("asked", ["rembg", "onnxruntime<1.24"])
def test_a_mac_keeps_the_package_that_a_gpu_build_replaces(manager, stocked, tool, asked):
    stocked.add(*(wheels.wheel("onnxruntime", version) for version in ("1.23.0", "1.24.0")))
    stocked.add(wheels.wheel("onnxruntime-gpu", "1.23.0"), wheels.wheel("rembg", "1.0", ["onnxruntime<1.24"]))
    project = manager(tool)
    project.write(asked, "onnxruntime-gpu; sys_platform == 'linux'")
    cli("pin", "project", "--gpu", "a100", "--driver", "570")
    assert locked_on_a_mac(project)["onnxruntime"] == "1.23.0"
    (project.folder / f"{tool}.lock").unlink()
    if (tool, asked) != ("poetry", "rembg"):  # which `pin` warns of
        assert "onnxruntime" not in project.sync()


@pytest.mark.slow_cases
@pytest.mark.parametrize("tool", TOOLS)
def test_the_libraries_of_an_extra_stay_in_that_extra(manager, tool):
    project = manager(tool)
    project.write("torch", more='[project.optional-dependencies]\nfast = ["cupy>=14"]\n')
    cli("pin", "project", *OLD)
    lists = tomli.loads(project.file.read_text())["project"]
    assert "cublas" in str(lists["optional-dependencies"]["fast"]) and "cublas" not in str(lists["dependencies"])


@pytest.mark.parametrize(
    ("tool", "entry"),
    [
        (
            "uv",
            '[tool.uv.sources]\ntorch = [ # a\n  # b\n  { path = "#", marker = "os_name == \'nt\'" }, # c\n]  # d\n',
        ),
        ("poetry", '[tool.poetry.dependencies.torch]  # a\n# b\nversion = "^2"  # c\n# d\n'),
    ],
)
def test_comments_inside_an_entry_stay(manager, tool, entry):
    project = manager(tool)
    project.write("torch", "cupy", more=entry)
    for machine in (OLD, NEW):
        cli("pin", "project", *machine)
        text = project.file.read_text()
        assert sorted(re.findall(r"# [a-d]\b", text)) == ["# a", "# b", "# c", "# d"] and text.count("we need it") == 2


@pytest.mark.skipif(os.name == "nt" or os.getuid(), reason="needs root, to give a file to another user")
def test_the_file_keeps_its_owner(manager):
    project = manager("uv")
    project.write("torch")
    os.chown(project.file, 1234, 2345)
    cli("pin", "project", *OLD)
    assert (project.file.stat().st_uid, project.file.stat().st_gid) == (1234, 2345)


def test_an_index_that_the_user_has_named_since_becomes_theirs(manager):
    project = manager("uv")
    project.write("torch", "shared")
    cli("pin", "project", *OLD)
    theirs = '[tool.uv.sources]\nshared = { index = "pytorch-cu126" }\n'
    project.file.write_text(project.file.read_text().replace("[tool.uv.sources]\n", theirs))
    cli("pin", "project", "--check")
    cli("pin", "project", *NEW)
    assert project.sync().items() >= {"torch": "2.14.1", "shared": "9.0"}.items()


def test_the_diff_shows_no_secret(manager, stocked):
    project = manager("pdm")
    project.write("torch")
    login = project.file.read_text().replace("http://", "http://me:s3cr3t@")
    project.file.write_text(f'{login}username = "me"\npassword = "s3cr3t"\n')
    for flags in ([], ["--json"]):
        said = cli("pin", "project", *OLD, "--dry-run", *flags).text
        assert "password" in said and "s3cr3t" not in said
