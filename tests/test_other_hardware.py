"""AMD, Intel, Apple and Jetson. All of it is simulated: by kernel files, and by descriptions."""

import pytest

from pip_gpu.errors import NoFitError
from pip_gpu.machines.local import probe_machine
from pip_gpu.machines.target import host_warnings
from pip_gpu.matrix.load import load_matrix
from support import wheels
from support.running import cli, linux_only, pip
from test_detect import pci, system_with
from test_plan import chosen, plan


def kfd(*versions):
    return {
        f"sys/class/kfd/kfd/topology/nodes/{n}/properties": f"gfx_target_version {v}\nunique_id {256 + n}\n"
        for n, v in enumerate(versions)
    }


def intel(address, device):
    return pci(address, device, "0x030000") | {f"sys/bus/pci/devices/{address}/vendor": "0x8086"}


def probe(tmp_path, files, platform="linux-x86_64", backend=""):
    return probe_machine(load_matrix(), 10, backend, platform, system_with(tmp_path / "root", files))


@pytest.mark.parametrize(
    ("files", "env", "expected"),
    [
        (kfd(0, 90010, 90402), {}, ["AMD (gfx90a)", "AMD (gfx942)"]),
        (kfd(0, 100306, 110001), {}, ["AMD (gfx1101)"]),
        (kfd(0, 110501), {}, ["AMD (gfx1151)"]),
        (kfd(0, 100301), {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, ["AMD (gfx1030)"]),
        (kfd(0, 90010, 90402, 110000), {"ROCR_VISIBLE_DEVICES": "1,2", "HIP_VISIBLE_DEVICES": "1"}, ["AMD (gfx1100)"]),
        (intel("0:1", "56a0"), {}, ["Intel Arc A"]),
        (intel("0:1", "3e92"), {}, []),
        (intel("0:1", "7d55"), {}, ["Intel Core Ultra Arc graphics"]),
        (intel("0:1", "7d55") | intel("0:3", "e20b"), {}, ["Intel Arc B"]),
        (intel("0:1", "7d55") | intel("0:3", "e20b"), {"ZE_AFFINITY_MASK": "1"}, ["Intel Core Ultra Arc graphics"]),
        (intel("0:1", "56a0") | intel("0:3", "e20b"), {"ZE_AFFINITY_MASK": "1.0"}, ["Intel Arc B"]),
        (intel("0:1", "0bd5"), {"ZE_AFFINITY_MASK": "1"}, ["Intel Data Center GPU Max"]),
        (kfd(0, 90010, 90402), {"ROCR_VISIBLE_DEVICES": "GPU-0000000000000102"}, ["AMD (gfx942)"]),
    ],
)
def test_detection(no_gpu, tmp_path, monkeypatch, files, env, expected):
    for key, value in env.items():
        monkeypatch.setenv(key, value)
    assert list(map(str, probe(tmp_path, files).gpus)) == expected


def test_an_apple_silicon_mac_has_its_gpu(no_gpu, tmp_path):
    assert [gpu.vendor for gpu in probe(tmp_path, {}, "macos-arm64").gpus] == ["apple"]


def test_two_vendors_get_a_stated_choice_and_an_override(fake_driver, tmp_path):
    fake_driver("Tesla T4:7.5")
    host = probe(tmp_path, kfd(0, 110000))
    assert (host.gpus[0].vendor, "--backend rocm" in host_warnings(host, load_matrix())[0]) == ("nvidia", True)
    assert probe(tmp_path, kfd(0, 110000), backend="rocm").gpus[0].gfx == "gfx1100"


@pytest.mark.parametrize(
    ("release", "cuda"), [("R35 (release), REVISION: 2.1", (11, 4)), ("R36 (release), REVISION: 4.3", (12, 6))]
)
def test_a_jetsons_release_decides_its_cuda(no_gpu, tmp_path, release, cuda):
    host = probe(
        tmp_path,
        {"etc/nv_tegra_release": f"# {release}", "proc/device-tree/compatible": "nvidia,p3737\0nvidia,tegra234"},
    )
    assert (host.gpus[0].capability, host.cuda, host.problem) == ((8, 7), cuda, None)


@pytest.mark.parametrize(
    ("request_", "options", "expected"),
    [
        (
            "torchvision cupy",
            {"gpu": "gfx1100"},
            "torch==2.14.1+rocm7.2 torchvision==0.29.1+rocm7.2 cupy-rocm-7-0==14.2.0",
        ),
        ("torch", {"gpu": "MI300X", "backend": "rocm6.4"}, "torch==2.9.1+rocm6.4"),
        ("torch", {"gpu": "Arc A770"}, "torch==2.15.0+xpu"),
        ("torch", {"gpu": "m2", "platform": None}, "torch==2.16.0"),
        ("cupy", {"gpu": "agx orin", "driver": 560, "platform": None}, "cupy-cuda12x==14.3.0"),
        ("torch", {"gpu": "agx orin", "driver": 595, "platform": None}, "torch==2.16.0"),
        ("torch", {"gpu": "gh200", "platform": "linux-aarch64"}, "torch==2.14.1+cu126"),
    ],
)
def test_choices(request_, options, expected):
    assert chosen(request_, **options) == expected


@pytest.mark.parametrize(
    ("request_", "options", "said"),
    [
        ("torch", {"gpu": "gfx1031"}, "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        ("torch", {"gpu": "t4", "backend": "xpu"}, "is for Intel GPUs"),
        ("cupy", {"gpu": "m2", "platform": None}, "needs an NVIDIA GPU"),
        ("jax", {"gpu": "mi300x"}, "no build for AMD GPUs"),
        ("torch", {"gpu": "agx orin", "platform": None}, "JetPack: https://"),
    ],
)
def test_refusals(request_, options, said):
    with pytest.raises(NoFitError, match=said):
        plan(request_, **options)


@pytest.mark.slow_cases
@linux_only
@pytest.mark.parametrize("by", ["pip-gpu", "short file", "lock"])
def test_a_rocm_torch_brings_its_triton_from_the_same_index_and_nothing_else(stocked, venv, by):
    rocm = wheels.torch("2.14.1+rocm7.2", None, requires=["triton-rocm==3.8.0"])
    stocked.add(rocm, wheels.wheel("triton-rocm", "3.8.0"), wheels.wheel("numpy", "99.0"), backend="rocm7.2")
    if by == "pip-gpu":
        cli("install", "torch", "--gpu", "gfx1100", "--python", venv.python)
    else:
        cli("requirements", "torch", "--gpu", "gfx1100", "-o", "r.txt", *["--lock"] * (by == "lock"))
        pip(venv, "install", "-r", "r.txt")
    assert venv.versions() == {"torch": "2.14.1+rocm7.2", "triton-rocm": "3.8.0", "numpy": "2.1.0"}
    cli("doctor", "--gpu", "gfx1100", "--python", venv.python)
    assert "for AMD GPUs" in cli("doctor", "--gpu", "t4", "--python", venv.python, code=1).text
