"""Extensions whose wheels are not on the main index, on loopback copies of the places that have them."""

import hashlib

import pytest

from support import wheels
from support.extensions import FROM_TORCH_2_13, TAG, extension, for_gpus, kernels
from support.index import LoopbackIndex
from support.running import cli, linux_only, pip

pytestmark = [linux_only, pytest.mark.usefixtures("recent_python")]
H100, T4 = ("--gpu", "h100", "--driver", "580"), ("--gpu", "t4", "--driver", "535")
ALL = "sm_75 sm_80 sm_90"
LABELS = {
    "release assets": ("cu12torch2.7cxx11abiTRUE", "cu13torch2.14cxx11abiTRUE", "cu13torch2.9cxx11abiTRUE"),
    "PyG": ("pt27cu126", "pt214cu130", "pt29cu130"),
    "Astral": ("cu.12.6.torch.2.7", "cu.13.0.torch.2.14", "cu.13.0.torch.2.9"),
}


@pytest.fixture
def elsewhere():
    server = LoopbackIndex()
    yield server
    server.close()


def labelled(name, labels, version="2.0", targets=ALL):
    return [for_gpus(name, f"{version}+{label}", targets, ["torch"]) for label in labels]


def installs(*arguments):
    done = cli("install", *arguments, "--dry-run", "--json", "--venv", "new").json
    return {change["name"]: change["version"] for change in done["changes"]}


def publishing(tmp_path, name, template):
    """An overlay that moves a publisher's pages to a loopback copy."""
    (tmp_path / "pages.toml").write_text(f'[extensions.{name}]\npages = ["{template}"]\n')
    return "--matrix", "pages.toml"


def put_on_page(server, path, files):
    server.add(*files)
    server.pages[path] = [filename for filename, _ in files]


@pytest.mark.slow_cases
@pytest.mark.parametrize("publisher", LABELS)
@pytest.mark.parametrize("how", ["--extension-index", "-f"])
def test_labels_steer_wherever_they_are_found_and_the_whole_version_is_pinned(stocked, elsewhere, publisher, how):
    for_12, for_13, _ = (label.lower() for label in LABELS[publisher])
    elsewhere.add(*labelled("fast", LABELS[publisher]))
    source = (how, elsewhere.url if how == "--extension-index" else f"{elsewhere.url}/fast/")
    assert installs("fast", *source, *H100).items() >= {("fast", f"2.0+{for_13}"), ("torch", "2.14.1")}
    assert installs("fast", *source, *T4).items() >= {("fast", f"2.0+{for_12}"), ("torch", "2.7.1")}
    assert for_12 in cli("requirements", "fast", *source, *T4).out.lower()


def test_the_cxx_abi_in_a_label_counts(stocked, elsewhere):
    elsewhere.add(*labelled("fast", ["cu12torch2.7cxx11abiFALSE"]))
    assert "C++ ABI" in cli("requirements", "fast", "--extension-index", elsewhere.url, *H100, code=3).text


def test_a_label_gets_a_wheel_chosen_and_its_code_decides(stocked, elsewhere):
    elsewhere.add(*labelled("fast", LABELS["Astral"], "3.0", "sm_100"), *labelled("fast", LABELS["Astral"], "2.0"))
    assert installs("fast", "--extension-index", elsewhere.url, *H100)["fast"] == "2.0+cu.13.0.torch.2.14"


@pytest.mark.slow
def test_an_extension_index_serves_only_extensions_and_is_hashed_and_named(stocked, elsewhere, venv, tmp_path):
    [wheel] = labelled("fast", ["cu.13.0.torch.2.14"])
    elsewhere.add(wheel, wheels.numpy("9.0"), wheels.wheel("app", "9.0"), wheels.torch("2.16.0", "13.0"))
    stocked.add(wheels.wheel("app", "1.0", ["fast"]))
    options = ("--extension-index", elsewhere.url, *H100)
    assert installs("app", *options).items() >= {("app", "1.0"), ("numpy", "2.1.0"), ("torch", "2.14.1")}
    assert f"(from {elsewhere.root[7:]})" in cli("install", "app", *options, "--dry-run", "--venv", "new").text
    cli("requirements", "app", *options, "--lock", "-o", "gpu.lock")
    assert f"#sha256={hashlib.sha256(wheel[1]).hexdigest()}" in (tmp_path / "gpu.lock").read_text()
    pip(venv, "install", "--require-hashes", "-r", "gpu.lock")
    assert venv.versions()["fast"] == "2.0+cu.13.0.torch.2.14"
    cli("requirements", "--check", "-o", "gpu.lock")


@pytest.mark.slow_cases
def test_release_assets_come_before_a_build_from_source(stocked, elsewhere, tmp_path, venv, installer):
    stocked.add(
        wheels.sdist("flash_attn", "2.8.3", wheels.project_files("flash_attn", [], prelude="raise SystemExit\n"))
    )
    # Their label is in the file's name alone.
    _, data = for_gpus("flash-attn", "2.8.3", "sm_80 sm_90", ["torch"])
    put_on_page(elsewhere, "/assets/v2.8.3", [(f"flash_attn-2.8.3+cu12torch2.7cxx11abiTRUE-{TAG}.whl", data)])
    options = (*publishing(tmp_path, "flash-attn", elsewhere.root + "/assets/v{version}"), *H100, "--no-verify")
    cli("install", "flash-attn", *options, "--venv", venv.path)
    assert venv.versions().items() >= {("flash-attn", "2.8.3"), ("torch", "2.7.1")}
    assert "nothing to do" in cli("install", "flash-attn", *options, "--venv", venv.path).text


@pytest.mark.slow
def test_plain_pip_installs_a_file_that_pins_a_wheel_labelled_in_its_name_alone(stocked, elsewhere, venv):
    _, data = for_gpus("fast", "2.0", ALL, ["torch"])
    put_on_page(elsewhere, "/links/", [(f"fast-2.0+cu12torch2.7cxx11abiTRUE-{TAG}.whl", data)])
    cli("requirements", "fast", "-f", f"{elsewhere.root}/links/", *H100, "-o", "r.txt")
    pip(venv, "install", "-r", "r.txt")
    assert venv.versions().items() >= {("fast", "2.0"), ("torch", "2.7.1")}


def test_a_page_for_each_torch_tells_what_its_unlabelled_wheels_are_for(stocked, elsewhere, tmp_path):
    put_on_page(elsewhere, "/cu126/torch2.7/index.html", [for_gpus("mmcv", "2.2.0", ALL)])
    pages = publishing(tmp_path, "mmcv", elsewhere.root + "/{backend}/torch{torch_minor}/index.html")
    assert installs("mmcv", *pages, *H100).items() >= {("mmcv", "2.2.0"), ("torch", "2.7.1")}
    assert f"mmcv @ {elsewhere.root}/files/mmcv-2.2.0" in cli("requirements", "mmcv", *pages, *H100).out


@pytest.mark.slow_cases
@pytest.mark.parametrize("version", ["0.0.35+cu130", "0.0.35"])
def test_pytorchs_index_has_the_build_for_a_newer_torch(stocked, version):
    stocked.add(wheels.torch("2.10.0", "12.8"), for_gpus("xformers", "0.0.35", ALL, ["torch>=2.10"]))
    for_13 = kernels(ALL, ("libtorch_cuda.so", "libcudart.so.13"), [FROM_TORCH_2_13])
    name, data = extension("xformers", version, for_13, ["torch>=2.10"], tag="py39-none-manylinux_2_17_x86_64")
    stocked.add((name, data), backend="cu130")
    done = cli("install", "xformers", *H100, "--dry-run", "--json", "--venv", "new").json
    found = {one["name"]: (one["version"], one["cuda"]) for one in done["packages"]}
    assert found == {"xformers": (version, "13.0"), "torch": ("2.14.1", "13.0")}
    assert installs("xformers", *H100, "--torch-index", "none")["torch"] == "2.10.0"


def test_the_kernels_of_a_pure_release_are_fetched_from_pytorchs_index(stocked):
    stocked.add(wheels.wheel("xformers", "0.0.36", ["torch>=2.10", "mslk"]), wheels.wheel("mslk", "0.0.0"))
    stocked.add(*labelled("mslk", ["cu130"], "1.1.0"), backend="cu130")
    assert installs("xformers", *H100).items() >= {("xformers", "0.0.36"), ("mslk", "1.1.0+cu130")}
    assert "empty placeholder" in cli("requirements", "xformers==0.0.36", *H100, "--torch-index", "none", code=3).text


def test_a_release_asset_for_an_older_cuda_keeps_the_newest_release(stocked, elsewhere, tmp_path):
    stocked.add(wheels.wheel("sglang-kernel", "0.4.10", ["torch==2.14.1"], tag=TAG))
    asset = for_gpus("sglang-kernel", "0.4.10+cu129", "sm_80 sm_90", ["torch==2.14.1"])
    put_on_page(elsewhere, "/assets/v0.4.10", [asset])
    pages = publishing(tmp_path, "sglang-kernel", elsewhere.root + "/assets/v{version}")
    found = installs("sglang-kernel", *pages, "--gpu", "h100", "--driver", "570")
    assert found.items() >= {("sglang-kernel", "0.4.10+cu129"), ("torch", "2.14.1+cu126")}
    elsewhere.log.clear()
    assert installs("sglang-kernel", *pages, *H100)["sglang-kernel"] == "0.4.10"
    assert not elsewhere.log


@pytest.mark.slow
@pytest.mark.parametrize("fault", [500, "hang"])
def test_a_source_that_is_down_is_said_to_be_and_the_rest_goes_on(stocked, elsewhere, fault, monkeypatch):
    monkeypatch.setenv("PIP_TIMEOUT", "1")
    stocked.add(for_gpus("fast", "1.0", ALL))
    elsewhere.faults["/"] = fault
    done = cli("install", "fast", "--extension-index", elsewhere.url, *H100, "--dry-run", "--json", "--venv", "new")
    assert done.json["changes"][0]["version"] == "1.0"
    assert [warning.partition(",")[0] for warning in done.json["warnings"]] == [f"{elsewhere.url} did not answer"]


@pytest.mark.parametrize("switch", [("--torch-index", "none"), ("--no-index",)])
def test_the_switches_turn_the_publishers_off(stocked, elsewhere, tmp_path, switch):
    put_on_page(elsewhere, "/cu126/torch2.7/", [for_gpus("mmcv", "2.2.0", ALL)])
    pages = publishing(tmp_path, "mmcv", elsewhere.root + "/{backend}/torch{torch_minor}/")
    cli("install", "mmcv", *pages, *switch, *H100, "--dry-run", "--venv", "new", code=4)
    assert not elsewhere.log


def test_a_login_for_an_extension_index_is_used_and_never_written(stocked, elsewhere):
    elsewhere.add(*labelled("fast", ["cu.13.0.torch.2.14"]))
    elsewhere.login = "me:s3cret"
    url = elsewhere.url.replace("://", "://me:s3cret@")
    done = cli("requirements", "fast", "--extension-index", url, *H100, "--lock", "--json")
    assert "fast @ " in done.json["text"]
    assert "s3cret" not in done.text
