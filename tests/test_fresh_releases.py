"""Releases that the matrix does not know: read at install time, and written into it by scripts/update_matrix.py."""

import pytest

import pip_gpu
import support_table
import update_matrix
from conftest import MODERN
from pip_gpu.matrix.load import SHIPPED, read_matrix
from support import wheels
from support.running import cli, linux_only

pytestmark = [linux_only, pytest.mark.usefixtures("venv")]


def chosen(*arguments):
    done = cli("install", *arguments, "--dry-run", "--json", "--venv", "new").json
    return {package["name"]: package["version"] for package in done["packages"]}, done["warnings"]


def test_the_next_release_works_on_its_day_and_is_ranked_like_any_other(stocked):
    stocked.add(
        wheels.torch("3.1.0", "13.0", "sm_90 sm_100"), wheels.cupy("cupy-cuda13x", "15.0.0", ("sm_90", "sm_100"))
    )
    assert chosen("torch", "cupy", "--gpu", "h100", "--driver", "580")[0] == {
        "torch": "3.1.0",
        "cupy-cuda13x": "15.0.0",
    }
    assert chosen("torch", "cupy", "--gpu", "t4", "--driver", "580")[0] == {"torch": "2.14.1", "cupy-cuda13x": "14.2.0"}


def test_the_support_table_heeds_neither_what_a_lock_has_learned_nor_a_setting(stocked, monkeypatch):
    shipped = support_table.choice("cupy", "H100", "580")
    stocked.add(wheels.cupy("cupy-cuda13x", "99.0.0", ("sm_90", "sm_100")))
    chosen("cupy", "--gpu", "h100", "--driver", "580")
    assert pip_gpu.plan("cupy", gpu="h100", driver="580").choices[0].candidate.label == "cupy-cuda13x 99.0.0"
    assert support_table.choice("cupy", "H100", "580") == shipped

    monkeypatch.setenv("PIP_GPU_BACKEND", "cu126")
    assert support_table.choice("cupy", "H100", "580") == shipped


def test_a_new_backend_on_pytorchs_index(stocked):
    stocked.add(wheels.torch("3.1.0", "13.0", "sm_90 sm_100"))
    stocked.add(wheels.torch("3.1.0+cu139", "13.9", "sm_75 sm_90"), backend="cu139")
    assert chosen("torch", "--gpu", "t4", "--driver", "580")[0] == {"torch": "3.1.0+cu139"}


@pytest.mark.parametrize(("flags", "expected"), [(MODERN, "2.12.1+cu129"), ("sm_80 sm_90", "2.8.0")])
def test_an_assumed_row_is_believed_only_as_far_as_its_wheel(stocked, flags, expected):
    stocked.add(wheels.torch("2.8.0", "12.8", MODERN))
    stocked.add(wheels.torch("2.12.1+cu129", "12.9", flags), backend="cu129")
    assert chosen("torch", "--gpu", "rtx5090", "--driver", "575")[0] == {"torch": expected}


def test_the_refresh_is_incremental_and_leaves_the_curated_part_alone(index, tmp_path, capsys):
    path = tmp_path / "matrix.toml"
    curated, measured = SHIPPED.read_text(), tmp_path / "measured" / "torch.toml"
    path.write_text(curated)
    tag = "cp312-cp312-manylinux_2_28_x86_64"

    def refresh(*options):
        index.log.clear()
        return update_matrix.main(["torch", "--matrix", str(path), "-i", index.url, *options])

    index.add(wheels.torch("2.8.0", "12.8", MODERN, ["nvidia-cublas-cu12==12.8.1", "sympy>1"], tag=tag))
    assert (refresh("--check"), refresh(), refresh("--check")) == (1, 0, 0)
    index.add(wheels.torch("2.9.0", "12.8", MODERN, tag=tag), (f"torch-2.9.1-{tag}.whl", b"junk"))
    index.faults["2.9.1"] = 404
    assert refresh() == 4
    assert "2.9.0" in measured.read_text()
    index.faults.clear()
    assert refresh() == 0
    assert {logged for logged, _, _ in index.log} == {"/simple/torch/", f"/files/torch-2.9.1-{tag}.whl"}

    matrix = read_matrix(measured, read_matrix(path))
    builds = [build for build in matrix.frameworks["torch"].own_builds("linux-x86_64") if not build.backend]
    assert [(str(build.version), build.evidence) for build in builds] == [
        ("2.8.0", "measured"),
        ("2.9.0", "measured"),
        ("2.9.1", "assumed"),
    ]
    assert (builds[0].facts.cuda, str(builds[0].code), builds[0].facts.glibc, builds[0].facts.brings) == (
        (12, 8),
        MODERN,
        (2, 28),
        ("cublas",),
    )
    assert list(map(str, builds[0].depends)) == ["nvidia-cublas-cu12==12.8.1"]
    undated = [line for line in curated.splitlines() if not line.startswith("updated")]
    assert [line for line in path.read_text().splitlines() if not line.startswith("updated")] == undated
