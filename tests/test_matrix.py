import pytest

import pip_gpu
from pip_gpu.errors import UsageError
from pip_gpu.files import read_toml
from pip_gpu.matrix.load import MEASURED, SHIPPED, load_matrix, read_matrix
from pip_gpu.matrix.rows import PLATFORMS
from support.running import cli

ROW = 'platforms = "linux-x86_64", python = "3.12", cuda = "13.0", sass = "90", evidence = "measured", source = "mine"'
TARGET = {"gpu": "h100", "driver": 580, "platform": "linux", "python_version": "3.12"}


MEASURED_FILES = sorted((SHIPPED.parent / MEASURED).glob("*.toml"))


def whole_matrix():
    """Every shipped row, read and checked as an overlay's are."""
    matrix = read_matrix(SHIPPED)
    for path in MEASURED_FILES:
        matrix = read_matrix(path, matrix)
    return read_matrix(SHIPPED, matrix)  # once more, since curated rows replace measured ones


def test_every_row_names_a_listed_source():
    sources = set(read_toml(SHIPPED, "matrix")["sources"])
    for framework in whole_matrix().frameworks.values():
        assert {row.source for row in (*(row for _, row in framework.rows), *framework.rules)} <= sources


@pytest.mark.parametrize("platform", PLATFORMS)
def test_reading_rows_on_demand_gives_what_reading_and_checking_all_does(platform):
    whole, lazy = whole_matrix(), load_matrix()
    for name in whole.frameworks:
        builds = (
            sorted(repr(one._replace(framework=None)) for one in matrix.builds(matrix.frameworks[name], platform))
            for matrix in (whole, lazy)
        )
        assert next(builds) == next(builds)


def test_every_main_index_row_is_measured_or_says_why_not():
    rows = [row for path in MEASURED_FILES for rows in read_toml(path, "matrix")["measured"].values() for row in rows]
    assert len(rows) > 300
    assert [row for row in rows if row["evidence"] != "measured" and not row.get("note")] == []
    assert "measured" not in read_toml(SHIPPED, "matrix")


def test_an_overlay_adds_and_replaces_rows(tmp_path):
    overlay = tmp_path / "mine.toml"
    overlay.write_text(f'format = 1\n[builds]\ntorch = [{{ versions = "3.0.0", {ROW} }}]\n')
    assert pip_gpu.plan("torch", matrix=overlay, **TARGET).packages[0].version == "3.0.0"
    overlay.write_text(f'[builds]\ntorch = [{{ versions = "2.16.0", {ROW.replace("90", "75")} }}]\n')
    assert pip_gpu.plan("torch", matrix=overlay, **TARGET).packages[0].version == "2.15.0"


def test_a_new_framework_is_only_rows(tmp_path):
    overlay = tmp_path / "mine.toml"
    overlay.write_text(f'[frameworks.kernels]\n[builds]\nkernels = [{{ versions = "1.0", {ROW} }}]\n')
    assert pip_gpu.plan("kernels", matrix=overlay, **TARGET).requirements == ("kernels==1.0",)


def test_an_assumed_limit_warns_and_a_documented_one_refuses(tmp_path):
    rule = (
        '[frameworks.torch]\nrules = [{{ releases = "==2.16.0", refuse = "is cursed", evidence = "{}", source = "x" }}]'
    )
    overlay = tmp_path / "mine.toml"
    overlay.write_text(rule.format("assumed"))
    found = pip_gpu.plan("torch", matrix=overlay, **TARGET)
    assert found.packages[0].version == "2.16.0"
    assert "is cursed" in found.warnings[0]
    overlay.write_text(rule.format("documented"))
    assert pip_gpu.plan("torch", matrix=overlay, **TARGET).packages[0].version == "2.15.0"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("[builds", "not valid TOML"),
        ("format = 2", "format 2"),
        ("biulds = 1", "Did you mean 'builds'"),
        ("[builds]\ntorch = 3", "list of rows"),
        ("[builds]\nother = []", "not among any framework"),
        ('[builds]\ntorch = [{ versions = "1" }]', "lacks 'evidence'"),
        (f'[builds]\ntorch = [{{ versions = "one", {ROW} }}]', "row 1, versions"),
        (f'[builds]\ntorch = [{{ versions = "1", {ROW.replace("90", "9.0")} }}]', "not an architecture"),
        ('[frameworks.torch]\nfollows = "nothing"', "refers to 'nothing'"),
    ],
)
def test_a_bad_overlay_is_placed(tmp_path, text, said):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError, match=said):
        load_matrix(tmp_path / "mine.toml")


def test_a_flag_beats_a_variable_beats_the_project_file(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.pip-gpu]\ngpu = ["t4"]\ndriver = 550\n')

    def seen(*flags, **env):
        found = cli("detect", "--json", *flags, env=env).json
        return [gpu["name"] for gpu in found["gpus"]], found["driver"]

    assert seen() == (["T4"], "550")
    assert seen(PIP_GPU_GPU="RTX 4090, a100") == (["RTX 4090", "A100"], "550")
    assert seen("--gpu", "l4", PIP_GPU_GPU="a100", PIP_GPU_DRIVER="570") == (["L4"], "570")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('gpus = "t4"', "Did you mean gpu"),
        ("python-version = 3.10", "in quotes"),
        ('allow-cpu = "maybe"', "true or false"),
    ],
)
def test_bad_settings_are_named(tmp_path, line, said):
    (tmp_path / "pyproject.toml").write_text(f"[tool.pip-gpu]\n{line}\n")
    assert said in cli("detect", code=2).text
