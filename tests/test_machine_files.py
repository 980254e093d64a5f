import json
from itertools import zip_longest
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pip_gpu
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.machines.names import parse_gpu
from support.running import cli

CASES = Path(__file__).parent / "cases" / "machines"
EXPECTED = json.loads((CASES / "expected.json").read_text())
LINUX = {"platform": "linux", "python_version": "3.12", "torch_index": "http://127.0.0.1/whl"}
FORMS = {
    "plain": lambda text: text.encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "quoted": lambda text: "".join(f"> > {line}\n" for line in text.splitlines()).encode(),
    "fenced": lambda text: ("It says:\n```console\n$ nvidia-smi\n" + text.replace("\n", "\n\t") + "```\n").encode(
        "utf-8-sig"
    ),
    "srun -l": lambda text: prefixed(text, " 0: ").encode(),
    "a CI log": lambda text: prefixed(text, "2026-03-01T10:00:00.1234567Z ").encode(),
    "docker build in CI": lambda text: prefixed(text, "[10:00:00] #8 0.512 ").encode(),
    "docker compose": lambda text: prefixed(text, "worker-1  | ").encode(),
    "mpirun": lambda text: prefixed(text, "[1,0]<stdout>:").encode(),
    "from a web page": lambda text: text.replace("  ", "\xa0 ").replace("...", "…").encode(),
}


def prefixed(text, prefix):
    return "".join(f"{prefix}{line}\n" for line in text.splitlines())


def machines(tmp_path, text):
    (tmp_path / "machine").write_text(text, encoding="utf-8")
    hosts = pip_gpu.detect(machine="machine").hosts
    return [(host.driver, [gpu.compute_capability for gpu in host.gpus]) for host in hosts]


def read(tmp_path, data):
    (tmp_path / "machine").write_bytes(data if isinstance(data, bytes) else data.encode())
    found = pip_gpu.detect(machine="machine").to_json()
    return found["driver"], found["cuda"], [gpu["compute_capability"] for gpu in found["gpus"]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", EXPECTED)
def test_pasted_reports(tmp_path, name, form):
    want = EXPECTED[name]
    assert read(tmp_path, FORMS[form]((CASES / name).read_text())) == (
        want["driver"],
        want["cuda"],
        want["compute_capabilities"],
    )


COLLECT_ENV = """PyTorch version: 2.1.0+cu121
CUDA used to build PyTorch: 12.1
OS: Ubuntu 20.04.6 LTS (x86_64)
Libc version: glibc-2.31
Python version: 3.10.12 (main) [GCC 11.4.0] (64-bit runtime)
CUDA runtime version: 11.8.89
GPU models and configuration:
GPU 0: NVIDIA A100-SXM4-40GB
GPU 1: Tesla T4

Nvidia driver version: 535.104.05
"""


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (COLLECT_ENV, ("535.104.05", "12.2", ["8.0", "7.5"])),
        (
            "GPU models and configuration: GPU 0: Tesla K80\nNvidia driver version: 470.57.02",
            ("470.57.02", "11.4", ["3.7"]),
        ),
        ("Driver Version : 550.54.14\nGPU 0000:00:04.0\n    Product Name : NVIDIA L4", ("550.54.14", "12.4", ["8.9"])),
        (
            "index, name, driver_version, memory.total [MiB]\n0, Tesla T4, 535.54.03, 15360 MiB",
            ("535.54.03", "12.2", ["7.5"]),
        ),
        ("Name,Driver Version,Compute Cap\nNVIDIA Next,550.54.15,14.0", ("550.54.15", "12.4", ["14.0"])),
        ('"name";"compute_cap";"driver_version"\n"NVIDIA Next";"14.0";"700.10"', ("700.10", "13.5", ["14.0"])),
        (
            "NVIDIA H100 80GB HBM3, 580.95.05, 9.0\nNVIDIA H100 80GB HBM3, 580.95.05, 9.0",
            ("580.95.05", "13.0", ["9.0"] * 2),
        ),
        (
            "| NVIDIA-SMI 470.10 Driver Version: 470.10 |\n|   0  NVIDIA A10...  Off | 0:1 Off |",
            ("470.10", "11.3", [None]),
        ),
        ("Orin (nvgpu), 540.4.0", ("540.4.0", "12.6", ["8.7"])),
        ("GPU 0,1: NVIDIA H100 80GB HBM3\nCUDA Driver Version: 550.54.15", ("550.54.15", "12.4", ["9.0"] * 2)),
        ("  Device 0: NVIDIA Next, compute capability 14.0, VMM: yes", (None, None, ["14.0"])),
        ("| Driver Version: 460.39 |\n|   0  GeForce GTX 108...  Off | 0:1 Off |", ("460.39", "11.2", ["6.1"])),
    ],
)
def test_other_forms(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


def test_what_the_text_says_of_the_software_counts_and_the_rest_is_null(tmp_path):
    read(tmp_path, COLLECT_ENV)
    found = cli("detect", "--machine", "-", "--json", input=COLLECT_ENV).json
    assert (found["platform"], found["python"], found["glibc"]) == ("linux-x86_64", "3.10", "2.31")
    found = pip_gpu.detect(machine=CASES / "580_h100.txt").to_json()
    assert (found["platform"], found["python"], found["glibc"], found["toolkit"]) == (None,) * 4


def test_saved_detect_output_plans_as_the_machine_did(tmp_path, fake_driver):
    fake_driver("Tesla V100:7.0,Tesla T4:7.5", driver="550.54.14", cuda=12040)
    (tmp_path / "node.json").write_text(cli("detect", "--json", "--python-version", "3.11").out, encoding="utf-16")
    assert (
        pip_gpu.plan("cupy", machine="node.json").requirements
        == pip_gpu.plan("cupy", python_version="3.11").requirements
    )


@pytest.mark.parametrize("name", ["517_windows_geforce_cut.txt", "query_610_deprecated.txt"])
def test_an_unknown_gpu_is_asked_for(name):
    with pytest.raises(UsageError, match=r"does not tell which GPU.*\n.*--gpu"):
        pip_gpu.plan("cupy", machine=CASES / name)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (bytes(range(256)), "not a text file"),
        (b"hello", "names no GPU"),
        (b'{"schema": 2, "gpus": []}', "schema 2"),
        (b'{"schema": 1', "not what"),
        (b'{"driver": "535"}', "lacks the field 'gpus'"),
        (b'{"driver": "12.2", "gpus": []}', "is a CUDA version"),
        (b'{"gpus": [{"compute_capability": "86"}]}', "not a compute capability"),
        (b'{"gpus": ' + b"[" * 100_000, "not what"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_broken_machine_files(tmp_path, data, said):
    with pytest.raises(UsageError, match=said):
        read(tmp_path, data)


@settings(max_examples=200)
@given(
    st.sampled_from(sorted(EXPECTED)),
    st.integers(0, 1500),
    st.integers(0, 60),
    st.text('|,;:"{}[].0 9\nGPU', max_size=6) | st.just("9" * 5000),
)
def test_any_damage_to_a_paste_is_read_or_refused(tmp_path, name, start, length, insert):
    text = (CASES / name).read_text()
    try:
        driver, _, _ = read(tmp_path, text[:start] + insert + text[start + length :])
    except UsageError as error:
        assert "machine" in error.message
    else:
        assert driver is None or driver[:3].isdigit()


def table(name, driver):
    return f"| NVIDIA-SMI {driver}  Driver Version: {driver} |\n|   0  {name}   Off | 0:1 Off |\n+------+\n"


REPORTS = [
    table,
    lambda name, driver: f"name, driver_version\n{name}, {driver}\n",
    lambda name, driver: f"{name}, {driver}\n",
    lambda name, driver: f"==NVSMI LOG==\nDriver Version : {driver}\nGPU 0:1\n  Product Name : {name}\n",
    lambda name, driver: f"OS: Linux\nGPU models and configuration: GPU 0: {name}\nNvidia driver version: {driver}\n",
    lambda name, driver: json.dumps({"driver": driver, "gpus": [{"name": name}]}, indent=2) + "\n",
    lambda name, driver: json.dumps([{"driver": driver, "gpus": [{"name": name}]}]) + "\n",
]
CAPABILITIES = {"Tesla T4": "7.5", "NVIDIA A100-SXM4-40GB": "8.0", "NVIDIA H100 80GB HBM3": "9.0"}
NODES = st.tuples(
    st.sampled_from(REPORTS), st.sampled_from(sorted(CAPABILITIES)), st.sampled_from(["580.65.06", "535.54.03"])
)


@settings(max_examples=300)
@given(st.lists(NODES, min_size=1, max_size=4), st.sampled_from(["", "{}: ", "node{}: "]))
def test_every_gpu_of_every_report_counts_with_its_own_driver(tmp_path, nodes, label):
    reports = [prefixed(form(name, driver), label.format(n)) for n, (form, name, driver) in enumerate(nodes)]
    if label:  # the tasks write at the same time
        reports = [line or "" for turn in zip_longest(*(one.splitlines(True) for one in reports)) for line in turn]
    found = {(driver, gpu) for driver, gpus in machines(tmp_path, "".join(reports)) for gpu in gpus}
    assert found == {(driver, CAPABILITIES[name]) for _, name, driver in nodes}


def test_one_machine_in_several_forms_is_one(tmp_path):
    text = "GPU 0: Tesla T4 (UUID: GPU-1)\n" + "".join(form("Tesla T4", "535.54.03") for form in REPORTS[:5])
    assert machines(tmp_path, text) == [("535.54.03", ["7.5"])]


def test_the_oldest_driver_of_an_array_decides(tmp_path):
    nodes = [{"driver": driver, "gpus": [{"compute_capability": "9.0"}]} for driver in ("580.65", "535.54")]
    (tmp_path / "nodes.json").write_text(json.dumps(nodes, indent=1))
    assert pip_gpu.plan("torch", machine="nodes.json", **LINUX).packages[0].version == "2.14.1+cu126"


def test_a_named_machine_beats_the_facts_in_pyproject(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.pip-gpu]\ndriver = "580"\nglibc = "2.39"\n')
    (tmp_path / "node").write_text(COLLECT_ENV)
    (tmp_path / "list").write_text("GPU 0: Tesla T4")
    found = pip_gpu.detect(machine="node")
    assert (found.driver, found.glibc) == ("535.104.05", (2, 31))
    assert pip_gpu.detect(machine="node", driver="550").driver == "550"
    assert pip_gpu.detect(machine="list").driver == pip_gpu.detect(gpu="t4").driver == "580"
    assert "--driver" not in cli("requirements", "cupy", "--machine", "node").out


def test_the_vendor_and_the_system_of_a_report():
    rocm = pip_gpu.detect(machine=CASES / "collect_env_rocm.txt")
    assert (rocm.vendor, rocm.gpus[0].gfx, str(rocm.python)) == ("amd", "gfx1010", "3.12")
    comfy = pip_gpu.detect(machine=CASES / "comfyui_error_report.txt")
    assert (comfy.platform, str(comfy.python)) == ("windows-x86_64", "3.12")
    assert pip_gpu.detect(machine=CASES / "580_gb10_spark.txt").platform == "linux-aarch64"


@pytest.mark.parametrize("name", ["gb10", "12.1", "DGX Spark", "NVIDIA GH200 480GB", "gb200", "BM.GPU.GB200.4", "g5g"])
def test_gpus_that_exist_only_on_arm(name):
    assert pip_gpu.detect(gpu=name).platform == "linux-aarch64"


NAMES = {
    "5.0": "Quadro M1000M; Quadro M2000M; Quadro M1200; GeForce MX130; GeForce 930MX",
    "5.2": "Quadro M2000; Quadro M2200; Quadro M3000M; GeForce GTX 970M; Tesla M6",
    "6.0": "VM.GPU2.1",
    "6.1": "Quadro P520; Quadro P3200 with Max-Q Design; GeForce MX350; P106-100",
    "7.0": "VM.GPU3.1; Tesla V100-SXM2-16GB-LS",
    "7.5": "NVIDIA T1200 Laptop GPU; NVIDIA T550 Laptop GPU; GeForce MX450; GeForce GTX 1630",
    "8.0": "BM.GPU4.8; BM.GPU.A100-v2.8; BM.GPU.B4.8; NVIDIA A100X",
    "8.6": "NVIDIA RTX A400; NVIDIA RTX A500 Laptop GPU; NVIDIA RTX A4500 Embedded GPU; VM.GPU.A10.1; RTX 3050",
    "8.9": "NVIDIA RTX 5880 Ada Generation; NVIDIA RTX 500 Ada Generation Laptop GPU; RTX 3050 A; BM.GPU.L40S.4",
    "9.0": "BM.GPU.H100.8; BM.GPU.H100T.8; NVIDIA H20-3e; NVIDIA GH200 144G HBM3e",
    "12.0": "NVIDIA RTX PRO 1000 Blackwell Generation Laptop GPU; NVIDIA RTX 6000D; NVIDIA GeForce RTX 5090 D v2",
}


@pytest.mark.parametrize("capability", NAMES)
def test_names_as_nvidia_and_the_clouds_write_them(capability):
    found = {name: parse_gpu(name).host.gpus[0].compute_capability for name in NAMES[capability].split("; ")}
    assert found == dict.fromkeys(found, capability)


def fleet(tmp_path, **machines):
    for label, (capability, driver) in machines.items():
        (tmp_path / f"{label}.json").write_text(
            json.dumps({"driver": driver, "gpus": [{"compute_capability": capability}]})
        )
    return "*.json"


def test_a_fleet_gets_one_set_and_the_laggard_is_named(tmp_path):
    machines = fleet(tmp_path, a=("9.0", "580.65"), b=("8.0", "580.95"), old=("9.0", "550.54"))
    plan = pip_gpu.plan("torch", machine=machines, **LINUX)
    assert (plan.packages[0].version, plan.held_back_by) == ("2.14.1+cu126", ("old.json",))
    assert "they could have torch 2.16.0" in plan.warnings[-1]


def test_a_fleet_that_cannot_share_is_split_into_the_fewest_groups(tmp_path):
    machines = fleet(
        tmp_path,
        k80=("3.7", "470.57"),
        pascal=("6.1", "535.54"),
        hopper=("9.0", "580.65"),
        blackwell=("12.0", "580.65"),
        fermi=("2.0", "390.10"),
    )
    with pytest.raises(NoFitError) as caught:
        pip_gpu.plan("torch", machine=machines, **LINUX)
    assert [(group["machines"], group["builds"]) for group in caught.value.details["groups"]] == [
        (["hopper.json", "k80.json", "pascal.json"], ["torch 2.3.1+cu118"]),
        (["blackwell.json"], ["torch 2.16.0"]),
        (["fermi.json"], []),
    ]


@pytest.mark.parametrize("name", ["Tesla T4\tspare", '"T4, rack 2"', "<b>Tesla T4</b>&nbsp;"])
def test_a_row_whose_name_holds_a_separator_keeps_its_gpu_and_its_driver(name, tmp_path):
    rows = ["name, driver_version, compute_cap", f"{name}, 535.104.05, 7.5", "NVIDIA H100 80GB HBM3, 580.65.06, 9.0"]
    (tmp_path / "nodes.csv").write_text("\n".join(rows))
    hosts = pip_gpu.detect(machine="nodes.csv").hosts
    assert [(host.driver, host.gpus[0].capability) for host in hosts] == [("535.104.05", (7, 5)), ("580.65.06", (9, 0))]
