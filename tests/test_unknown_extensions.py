"""Compiled packages that the matrix does not know: read by Range, and given their say in the choice."""

import random
import zipfile

import pytest

from support import wheels
from support.extensions import (
    FROM_TORCH_2_13,
    IN_TORCH_2_7_AND_2_8,
    ONLY_IN_TORCH_2_7,
    ONLY_IN_TORCH_2_14,
    TAG,
    extension,
    for_gpus,
    kernels,
    library_wheel,
)
from support.running import cli, linux_only

pytestmark = [linux_only, pytest.mark.usefixtures("recent_python")]
H100, T4 = ("--gpu", "h100", "--driver", "580"), ("--gpu", "t4", "--driver", "535")
ALL = "sm_75 sm_80 sm_90"
TORCH_12, TORCH_13 = ("libtorch_cuda.so", "libcudart.so.12"), ("libtorch_cuda.so", "libcudart.so.13")


def dry_run(*arguments, code=0):
    return cli("install", *arguments, "--dry-run", "--json", "--venv", "new", code=code).json


def installs(*arguments):
    return {change["name"]: change["version"] for change in dry_run(*arguments)["changes"]}


def scanned(index):
    """The files that were read, from an index that has their metadata beside them."""
    assert index.metadata
    return {path[7:] for path, _, sent in index.log if path.endswith(".whl") and sent > 1}  # one tells the size


@pytest.fixture
def two_releases(index):
    index.add(for_gpus("toy", "1.0", "sm_90"), for_gpus("toy", "2.0", "sm_100"))
    return index


def test_each_gpu_gets_the_release_with_its_code_and_is_told_why(two_releases):
    done = dry_run("toy", *H100)
    assert [(one["name"], one["version"]) for one in done["packages"]] == [("toy", "1.0")]
    assert done["departures"] == ["toy 2.0 has no code for H100 (9.0); _C.so is built for sm_100"]
    assert installs("toy", "--gpu", "b200", "--driver", "580") == {"toy": "2.0"}
    assert not two_releases.downloaded()


@pytest.mark.slow_cases
@pytest.mark.parametrize("command", [("install", "--venv", "new"), ("requirements",), ("dockerfile",)])
def test_a_certain_fault_is_refused_with_what_would_fit_unless_accepted(two_releases, command):
    text = cli(*command, "toy==2.0", *H100, code=3).text
    assert "another build of toy: toy 1.0" in text
    assert "add --accept toy" in text
    assert "It is taken as --accept asks" in cli(*command, "toy==2.0", *H100, "--accept", "toy").text


@pytest.mark.slow
def test_check_reads_what_the_matrix_does_not_know(two_releases, tmp_path):
    (tmp_path / "r.txt").write_text("toy==2.0\n")
    assert "has no code for H100" in cli("requirements", "--check", "-r", "r.txt", *H100, code=1).text
    cli("requirements", "toy", "--gpu", "b200", "--driver", "580", "--lock", "-o", "gpu.lock")
    cli("requirements", "--check", "-o", "gpu.lock")
    assert "+ toy==1.0" in cli("requirements", "--check", "-o", "gpu.lock", *H100, code=1).text


@pytest.mark.slow
def test_a_regenerated_file_keeps_its_release(index, tmp_path):
    index.add(for_gpus("toy", "1.0", ALL), for_gpus("toy", "1.1", ALL))
    cli("requirements", "toy", *H100, "-o", "r.txt")
    index.add(*(for_gpus("toy", f"2.{minor}", ALL) for minor in range(5)))
    cli("requirements", "toy", *H100, "-o", "r.txt")
    assert "toy==1.1" in (tmp_path / "r.txt").read_text()
    cli("requirements", "toy", *H100, "-o", "r.txt", "-U")
    assert "toy==2.4" in (tmp_path / "r.txt").read_text()


@pytest.mark.slow
def test_a_dependency_steers_and_takes_its_needer_back_with_it(two_releases):
    two_releases.add(wheels.wheel("loose", "1.0", ["toy"]))
    two_releases.add(wheels.wheel("app", "1.0", ["toy==1.0"]), wheels.wheel("app", "2.0", ["toy==2.0"]))
    assert installs("loose", *H100) == {"loose": "1.0", "toy": "1.0"}
    done = dry_run("app", *H100)
    assert done["requested"] == [{"name": "app", "version": "1.0"}]
    assert any(line.startswith("app 2.0 ") and "has no code for H100" in line for line in done["departures"])
    assert "toy" in dry_run("app==2.0", *H100, code=3)["error"]["limit"]


def test_an_extension_is_not_installed_for_a_release_that_gave_way(two_releases):
    two_releases.add(for_gpus("helper", "1.0", ALL))
    two_releases.add(wheels.wheel("app", "1.0", ["toy==1.0"]), wheels.wheel("app", "2.0", ["toy==2.0", "helper"]))
    assert installs("app", *H100) == {"app": "1.0", "toy": "1.0"}


def test_a_release_from_before_the_gpu_code_is_no_way_out(index):
    index.add(wheels.wheel("toy", "0.1"), for_gpus("toy", "2.0", "sm_100"))
    dry_run("toy", *H100, code=3)
    assert installs("toy==0.1", *H100) == {"toy": "0.1"}


@pytest.mark.slow_cases
@pytest.mark.parametrize(("working", "most"), [(range(30), 10), (range(11, 14), 13), (range(58, 59), 3), ((), 8)])
def test_stepping_back_through_sixty_releases_takes_few_reads(index, working, most):
    def targets(number):
        if number in working:
            return "sm_90"
        return "sm_100" if number > min(working, default=-1) else "sm_70"

    index.metadata = True
    index.add(*(for_gpus("toy", f"1.{number}", targets(number)) for number in range(60)))
    done = dry_run("toy", *H100, code=0 if working else 3)
    assert [one["version"] for one in done.get("packages", ())] == [f"1.{number}" for number in working[-1:]]
    assert len(scanned(index)) <= most


@pytest.mark.slow
def test_what_was_read_is_cached_by_hash(two_releases):
    two_releases.metadata = True
    dry_run("toy", *H100)
    two_releases.log.clear()
    assert installs("toy", *H100) == {"toy": "1.0"}
    assert not scanned(two_releases)


@pytest.mark.slow
def test_a_large_wheel_costs_a_twentieth_and_its_sample_warns_and_never_refuses(index):
    noise = random.Random(0).randbytes(1 << 20) * 104
    files = {"toy/big.so": wheels.library(wheels.fatbin("sm_80", "sm_86")) + noise + wheels.fatbin("sm_90", "sm_100")}
    name, data = wheels.wheel("toy", "1.0", files=files, tag=TAG, compression=zipfile.ZIP_STORED)
    index.add((name, data))
    done = dry_run("toy", *H100)
    assert "toy 1.0 may not run" in done["warnings"][0]
    assert sum(sent for path, _, sent in index.log if path.endswith(name)) <= len(data) // 20


def test_a_large_wheel_whose_sample_shows_nothing_is_unknown(index):
    files = {"toy/big.so": random.Random(0).randbytes(1 << 20) * 104 + wheels.fatbin("sm_100")}
    index.add(wheels.wheel("toy", "1.0", files=files, tag=TAG, compression=zipfile.ZIP_STORED))
    assert "a sample shows no GPU code" in dry_run("toy", *H100)["warnings"][0]


def test_a_large_new_release_of_a_known_extension_is_read_as_far_as_its_essential_code(index):
    noise = random.Random(0).randbytes(1 << 20)
    for version, target in (("90.0", "sm_90"), ("91.0", "sm_100")):
        files = {f"xgboost/other{number}.so": noise * 13 for number in range(8)}
        files["xgboost/lib/libxgboost.so"] = noise * 4 + wheels.fatbin(target) + noise * 10
        index.add(wheels.wheel("xgboost", version, files=files, tag=TAG, compression=zipfile.ZIP_STORED))
    assert installs("xgboost", *H100) == {"xgboost": "90.0"}


def test_a_library_for_each_generation_is_no_fault(index):
    more = {"toy/sm100.so": wheels.library(wheels.fatbin("sm_100a"))}
    index.add(for_gpus("toy", "1.0", ALL), for_gpus("toy", "2.0", ALL, more=more))
    done = dry_run("toy", *H100)
    assert (done["packages"][0]["version"], done["warnings"]) == ("2.0", [])


def test_one_library_without_code_steers_and_warns(index):
    more = {"toy/attention.so": wheels.library(wheels.fatbin("sm_80", "sm_90"))}
    index.add(for_gpus("toy", "1.0", ALL), for_gpus("toy", "2.0", ALL, more=more))
    assert installs("toy", *T4) == {"toy": "1.0"}
    assert "attention.so is built for sm_80 sm_90" in dry_run("toy==2.0", *T4)["warnings"][0]


def test_ptx_that_the_driver_cannot_read_counts(index):
    for version, isa in (("1.0", (8, 7)), ("2.0", (8, 8))):
        index.add(extension("toy", version, wheels.library(wheels.fatbin("sm_80", "compute_80", isa=isa))))
    assert installs("toy", "--gpu", "rtx5090", "--driver", "570") == {"toy": "1.0"}
    assert installs("toy", "--gpu", "rtx5090", "--driver", "575") == {"toy": "2.0"}


def test_a_wheel_that_cannot_be_read_is_unknown_and_no_ground_for_a_refusal(index):
    name, data = for_gpus("toy", "2.0", "sm_100")
    at = data.index(b"toy/_C.so") + 12
    index.add((name, data[:at] + b"\xff" * 20 + data[at + 20 :]))
    done = dry_run("toy", *H100)
    assert done["changes"][0]["version"] == "2.0"
    assert f"It is unknown whether {name} will run" in done["warnings"][0]


def test_a_server_without_range_gives_unknown(two_releases):
    two_releases.ranges = False
    assert "cannot send a part of a file" in dry_run("toy", *H100)["warnings"][0]


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("links", "symbol", "torch"),
    [
        (TORCH_12, ONLY_IN_TORCH_2_7, "2.7.1"),
        (TORCH_12, IN_TORCH_2_7_AND_2_8, "2.7.1"),
        (TORCH_12, ONLY_IN_TORCH_2_14, "2.14.1+cu126"),
        (TORCH_13, FROM_TORCH_2_13, "2.14.1"),
    ],
)
def test_symbols_and_links_choose_torch_although_none_is_declared(stocked, links, symbol, torch):
    stocked.add(extension("toy", "1.0", kernels(ALL, links, [symbol])))
    found = installs("toy", *H100)
    assert found["torch"] == torch
    assert not any(name.startswith("pip-gpu") for name in found)


def test_a_pinned_torch_chooses_the_release_and_a_missing_symbol_is_certain(stocked):
    stocked.add(extension("toy", "1.0", kernels(ALL, TORCH_12, [ONLY_IN_TORCH_2_7])))
    stocked.add(extension("toy", "2.0", kernels(ALL, TORCH_13, [FROM_TORCH_2_13])))
    assert installs("toy", "torch==2.7.1", *H100)["toy"] == "1.0"
    assert "torch>=2.13" in dry_run("toy==2.0", "torch==2.7.1", *H100, code=3)["error"]["limit"]


def test_a_named_package_gets_its_newest_before_torch_does(stocked):
    stocked.add(wheels.wheel("app", "1.0", ["torch"]), wheels.wheel("app", "2.0", ["torch==2.7.1"]))
    stocked.add(wheels.wheel("app", "3.0", ["torch==2.16.0"]), wheels.torch("2.16.0", "13.2"))
    done = dry_run("app", *T4)
    assert {one["name"]: one["version"] for one in done["changes"]}.items() >= {("app", "2.0"), ("torch", "2.7.1")}
    assert any(line.startswith("app 3.0 ") and "needs driver 580" in line for line in done["departures"])


def test_the_summary_names_every_package_and_the_flag_that_would_lift_one(index):
    index.add(wheels.wheel("app", "1.0"), wheels.wheel("app", "2.0", tag="py3-none-manylinux_2_34_x86_64"))
    index.add(wheels.wheel("other", "5.0"))
    text = cli("requirements", "app", "other", *H100, "-o", "r.txt").text
    assert "Wrote r.txt: app 1.0, other 5.0" in text
    assert "app 2.0 needs glibc 2.34, and the target has glibc 2.28 (assumed; --glibc 2.34 lifts this" in text


@pytest.fixture
def opens_cublas(stocked):
    stocked.add(extension("toy", "1.0", kernels(ALL, opens="libcublas.so.12")))
    stocked.add(library_wheel("nvidia-cublas-cu12", "12.9.1", "cublas", "libcublas.so.12"))
    return stocked


@pytest.mark.parametrize("beside", [(), ("torch==2.14.1", "--torch-index", "none")])
def test_an_undeclared_library_is_supplied_and_loads_with_no_path_set(opens_cublas, venv, beside):
    done = cli("install", "toy", *beside, *H100, "--no-verify", "--venv", venv.path)
    assert ("second CUDA major" in done.text) == bool(beside)
    assert venv.run("import toy; print(toy.library.works())") == "1"
    assert venv.run("print('libcublas' in open('/proc/self/maps').read())") == "False"
    opens_cublas.log.clear()
    assert "nothing to do" in cli("install", "toy", *beside, *H100, "--no-verify", "--venv", venv.path).text
    assert not opens_cublas.log


@pytest.mark.slow
def test_a_loader_goes_when_it_is_not_needed_any_more(opens_cublas, venv):
    cli("install", "toy", *H100, "--venv", venv.path)
    assert "pip-gpu-libraries-for-toy" in venv.versions()
    opens_cublas.add(extension("toy", "2.0", kernels(ALL)))
    cli("install", "-U", "toy", *H100, "--venv", venv.path)
    assert (venv.versions()["toy"], "pip-gpu-libraries-for-toy" in venv.versions()) == ("2.0", False)


@pytest.mark.slow
def test_a_dockerfile_carries_the_loader_and_a_plain_file_says_what_it_lacks(opens_cublas):
    assert "pip_gpu_libraries_for_toy-2+cu12.cublas" in cli("dockerfile", "toy", *H100).out
    assert "does not find the wheels of cublas" in cli("requirements", "toy", *H100).text


@pytest.mark.slow
def test_what_is_installed_stays_if_it_runs_and_is_replaced_if_not(two_releases, venv):
    two_releases.add(for_gpus("toy", "1.5", "sm_90"))
    venv.put(for_gpus("toy", "1.0", "sm_90"))
    assert "nothing to do" in cli("install", "toy", *H100, "--venv", venv.path).text
    venv.put(for_gpus("toy", "2.0", "sm_100"))
    cli("install", "toy", *H100, "--venv", venv.path)
    assert venv.versions()["toy"] == "1.5"


def test_a_wrong_build_of_the_right_version_is_replaced(two_releases, venv):
    venv.put(for_gpus("toy", "1.0", "sm_70", tag="py3-none-linux_x86_64"))
    cli("install", "toy==1.0", *H100, "--venv", venv.path)
    assert cli("inspect", "toy", "--venv", venv.path, *H100, "--json").json["verdict"] == "native"


@pytest.mark.slow
def test_an_installed_torch_stays_and_the_extension_follows_it(stocked, venv):
    stocked.add(extension("toy", "1.0", kernels(ALL, TORCH_12, [ONLY_IN_TORCH_2_7])))
    stocked.add(extension("toy", "2.0", kernels(ALL, TORCH_13, [FROM_TORCH_2_13])))
    options = (*H100, "--no-verify", "--venv", venv.path)
    cli("install", "torch==2.7.1", *options)
    cli("install", "toy", *options)
    assert venv.versions().items() >= {("toy", "1.0"), ("torch", "2.7.1")}
    cli("install", "-U", "toy", *options)
    assert venv.versions().items() >= {("toy", "2.0"), ("torch", "2.14.1")}


@pytest.mark.slow
def test_a_known_release_costs_no_read_and_a_new_one_is_read(stocked):
    stocked.metadata = True
    stocked.add(wheels.wheel("xformers", "0.0.31.post1", ["torch==2.7.1"], tag=TAG))
    stocked.add(wheels.wheel("numpy", "2.2.0", files={"numpy/a.so": wheels.library()}, tag=TAG))
    assert installs("xformers", *H100).items() >= {("xformers", "0.0.31.post1"), ("torch", "2.7.1")}
    assert not scanned(stocked)
    stocked.add(extension("xformers", "0.1.0", kernels("sm_90", TORCH_13, [FROM_TORCH_2_13])))
    assert installs("xformers", *H100).items() >= {("xformers", "0.1.0"), ("torch", "2.14.1")}
    assert installs("xformers", "--gpu", "t4", "--driver", "580")["xformers"] == "0.0.31.post1"


def test_a_wheel_named_by_its_path_is_judged_too(index, tmp_path):
    name, data = for_gpus("toy", "2.0", "sm_100")
    (tmp_path / name).write_bytes(data)
    assert "has no code for H100" in dry_run(name, *H100, code=3)["error"]["limit"]
    assert installs(name, "--gpu", "b200", "--driver", "580") == {"toy": "2.0"}


def test_a_chain_of_extensions(index):
    index.add(
        for_gpus("aa", "1.0", ALL, ["bb"]), for_gpus("bb", "1.0", ALL, ["cc"]), for_gpus("cc", "1.0", ALL, ["dd"])
    )
    index.add(for_gpus("dd", "1.0", ALL), for_gpus("dd", "2.0", "sm_100"))
    assert installs("aa", *H100) == dict.fromkeys(("aa", "bb", "cc", "dd"), "1.0")


def test_what_an_extra_brings_takes_its_extension_back(two_releases):
    two_releases.add(*(for_gpus("aa", one, ALL, [f"toy=={one}; extra == 'x'"]) for one in ("1.0", "2.0")))
    assert installs("aa[x]", *H100) == {"aa": "1.0", "toy": "1.0"}
    assert installs("aa", *H100) == {"aa": "2.0"}


def test_what_an_editable_project_needs_is_judged(two_releases, tmp_path):
    assert installs("-e", wheels.project(tmp_path / "p", "p", ["toy"]), *H100)["toy"] == "1.0"


def test_a_package_with_only_prereleases_is_judged(index):
    index.add(for_gpus("toy", "1.0.dev1", "sm_90"), for_gpus("toy", "1.0.dev2", "sm_100"))
    assert installs("toy", *H100) == {"toy": "1.0.dev1"}


@pytest.mark.slow
def test_an_add_on_for_torch_neither_brings_it_nor_refuses_one(stocked):
    stocked.add(for_gpus("toy", "1.0", ALL, more={"toy/torch_ops.so": kernels(ALL, TORCH_12, [ONLY_IN_TORCH_2_7])}))
    assert installs("toy", *H100) == {"toy": "1.0"}
    assert installs("toy", "torch", *H100)["torch"] == "2.7.1"
    assert "seems to be built for torch==2.7.*" in dry_run("toy", "torch==2.14.1", *H100)["warnings"][0]


@pytest.mark.slow
def test_upgrading_torch_takes_an_installed_extension_along_or_stops_short(stocked, venv):
    stocked.add(extension("toy", "1.0", kernels(ALL, TORCH_12, [ONLY_IN_TORCH_2_7]), ["torch"]))
    options = (*H100, "--no-verify", "--venv", venv.path)
    cli("install", "toy", *options)
    assert "that toy 1.0 needs" in cli("install", "-U", "torch", *options).text
    assert venv.versions()["torch"] == "2.7.1"
    stocked.add(extension("toy", "2.0", kernels(ALL, TORCH_13, [FROM_TORCH_2_13]), ["torch"]))
    cli("install", "torch==2.14.1", *options)
    assert venv.versions()["toy"] == "2.0"


def test_a_name_that_accept_does_not_find_is_said(two_releases):
    assert dry_run("toy", "--accept", "tyo", *H100)["warnings"] == ["--accept tyo names no package of this install."]


def test_with_no_gpu_no_library_is_added(opens_cublas, no_gpu):
    assert installs("toy") == {"toy": "1.0"}


def test_with_no_gpu_an_extension_installs_as_any_package_does(two_releases, no_gpu):
    assert installs("toy") == {"toy": "2.0"}
