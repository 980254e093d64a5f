import io
import random
import re
import shutil
import struct
import subprocess
import sys
import zipfile
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pip_gpu.binaries.archive import ZipArchive
from pip_gpu.binaries.fatbin import take_census
from pip_gpu.binaries.remote import WheelFile
from pip_gpu.binaries.scan import scan
from pip_gpu.errors import UsageError
from pip_gpu.index.http import Http
from pip_gpu.index.sources import Sources
from support import wheels
from support.running import PIP_GPU, cli, linux_only
from support.wheels import fatbin, library

AMPERE = fatbin("sm_80", "sm_86")


def kernels(*libraries, **more):
    files = {f"kernels/k{number}.so": data for number, data in enumerate(libraries)}
    return wheels.wheel(
        "kernels", "1.0", files={"kernels/__init__.py": "raise SystemExit('it was run')", **files}, **more
    )


def inspect(tmp_path, wheel, *options, **more):
    (tmp_path / wheel[0]).write_bytes(wheel[1])
    return cli("inspect", wheel[0], "--json", *options, **more).json


@pytest.mark.slow_cases
@pytest.mark.parametrize(
    ("libraries", "gpu", "driver", "verdict"),
    [
        ([library(AMPERE)], "8.9", "535", "native"),
        ([library(AMPERE)], "9.0", "535", "none"),
        ([library(fatbin("sm_80", "compute_80", isa=(8, 2)))], "9.0", "535", "jit"),
        ([library(fatbin("sm_80", "compute_80", isa=(8, 7)))], "9.0", "535", "none"),
        ([library(AMPERE, needs=["libcudart.so.13"])], "8.6", "535", "none"),
        ([library(fatbin("sm_100a", "compute_100a"))], "10.3", "580", "none"),
        ([library(fatbin("sm_100f"))], "10.3", "580", "native"),
        ([library(*[AMPERE] * 10, fatbin("sm_90"))], "9.0", "535", "none"),
        ([library(*[fatbin("sm_80")] * 10, fatbin("sm_90"))], "9.0", "535", "none"),
        ([library(*[fatbin("sm_80"), fatbin("sm_90")] * 5)], "9.0", "535", "native"),
        ([library(AMPERE), library(fatbin("sm_70", "sm_80"))], "7.0", "535", "partial"),
        ([library(b"\x50\xed\x55\xba\x01\x00\x10\x00" + b"\xff" * 99)], "8.0", "535", "unknown"),
    ],
)
def test_verdicts(tmp_path, libraries, gpu, driver, verdict):
    assert inspect(tmp_path, kernels(*libraries), "--gpu", gpu, "--driver", driver)["verdict"] == verdict


def test_targets_by_library_and_what_is_needed(tmp_path):
    one, other = library(fatbin("sm_70", "sm_80", "sm_90a", "compute_90"), needs=["libcublas.so.12"]), library(AMPERE)
    found = inspect(tmp_path, kernels(one, other), "--gpu", "a100")
    assert [(entry["sass"], entry["ptx"]) for entry in found["libraries"]] == [
        (["70", "80", "90a"], ["90"]),
        (["80", "86"], []),
    ]
    assert (found["sass"], found["cuda"], found["needs"], found["sampled"]) == (
        ["80", "86"],
        "12",
        ["libcublas.so.12"],
        False,
    )


def test_a_windows_wheel(tmp_path):
    wheel = wheels.wheel(
        "kernels", "1.0", files={"k.pyd": b"MZ\0cudart64_12.dll\0" + AMPERE}, tag="cp312-cp312-win_amd64"
    )
    found = inspect(tmp_path, wheel, "--gpu", "a100")
    assert (found["verdict"], found["needs"]) == ("native", ["cudart64_12.dll"])


def test_an_installed_distribution(venv):
    venv.put(kernels(library(AMPERE)))
    assert cli("inspect", "kernels", "--python", venv.python, "--gpu", "a100", "--json").json["sass"] == ["80", "86"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_remote_wheel_is_sampled_and_cached(index, ranges):
    noise = random.Random(0).randbytes(12 << 20)
    index.add(kernels(library(*[AMPERE] * 30, noise, fatbin("sm_90"))))
    index.ranges = ranges
    first, second = (cli("inspect", "kernels==1.0", "--gpu", "a100", "--json").json for _ in range(2))
    assert (first["verdict"], first["sampled"], first["cached"]) == ("native", True, False)
    assert first["bytes_read"] == sum(sent for path, _, sent in index.log if path.startswith("/files/"))
    assert (first["bytes_read"] < first["size"] / 10) == ranges
    assert (second["cached"], second["bytes_read"], second["libraries"]) == (True, 0, first["libraries"])
    everything = cli("inspect", "kernels==1.0", "--gpu", "a100", "--json", "--full").json
    assert (everything["sampled"], everything["libraries"][0]["strays"]["sass"]) == (False, ["90"])


@settings(max_examples=100)
@given(st.lists(st.integers(1, 300), min_size=1, max_size=20))
def test_the_census_does_not_depend_on_how_the_stream_is_cut(sizes):
    data = library(AMPERE, b"junk" * 9, fatbin("sm_90a", "compute_90"), needs=["libcudart.so.12"])
    chunks, at = [], 0
    while at < len(data):
        chunks.append(data[at : (at := at + sizes[len(chunks) % len(sizes)])])
    assert take_census(chunks) == take_census([data])


def read(path):
    with WheelFile(str(path), Http(Sources())) as file:
        return scan(ZipArchive(file, "it"), budget=None).facts


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_seeded_damage_to_a_wheel_is_read_or_refused(tmp_path, compression):
    _, original = kernels(library(AMPERE, fatbin("compute_90")), compression=compression)
    chance, outcomes = random.Random(5), Counter()
    for _ in range(1500):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.choice([1, 1, 4])] = chance.choice(
                [b"\xff", b"\0", b"\xff\xff\xff\xff", chance.randbytes(1)]
            )
        (tmp_path / "w").write_bytes(data)
        try:
            outcomes[bool(read(tmp_path / "w").libraries)] += 1
        except UsageError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > 100 < outcomes[True]


def test_seeded_damage_to_a_fatbin_never_invents_much():
    original, chance = library(AMPERE, fatbin("compute_90"), AMPERE), random.Random(6)
    for _ in range(3000):
        data = bytearray(original)
        at = chance.randrange(len(data))
        data[at : at + 8] = chance.choice([b"\xff" * 8, b"\0" * 8, chance.randbytes(8), b""])
        assert sum(take_census([bytes(data)]).entries.values()) <= 5


def zipped(size, chunk, **more):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("k-1.dist-info/METADATA", "Name: k\nVersion: 1\n")
        with archive.open(more.get("name", "k.so"), "w") as member:
            for _ in range(size // len(chunk)):
                member.write(chunk)
    return buffer.getvalue()


def test_limits(tmp_path):
    def refused(data, said):
        (tmp_path / "w").write_bytes(data)
        with pytest.raises(UsageError, match=said):
            read(tmp_path / "w")

    refused(zipped(160 << 20, bytes(1 << 20)), "limit of 100 times")
    refused(zipped(8 << 20, b"#" * 1024, name="k/version.py"), "limit of 4 MiB")
    refused(wheels.wheel("k", "1", compression=zipfile.ZIP_BZIP2)[1], "compression method")
    refused(bytes(9 << 20) + struct.pack("<4s4H2LH", b"PK\5\6", 0, 0, 1, 1, 9 << 20, 0, 0), "limit of 8 MiB")
    refused(b"not a zip", "not a readable wheel")

    # The directory at the end promises a member that is longer than the file.
    data = bytearray(wheels.wheel("k", "1", files={"k/version.py": "#"}, compression=zipfile.ZIP_STORED)[1])
    struct.pack_into("<2L", data, data.index(b"PK\1\2") + 20, 9000, 9000)
    refused(bytes(data), r"not a readable wheel: \w")


@pytest.mark.slow
@linux_only
def test_memory_stays_flat_for_a_large_library(tmp_path):
    (tmp_path / "k-1-py3-none-any.whl").write_bytes(
        zipped(400 << 20, random.Random(1).randbytes(40_000) + bytes(1 << 20) + AMPERE)
    )
    code = "import resource, subprocess, sys; subprocess.run(sys.argv[1:]); print(resource.getrusage(-1).ru_maxrss)"
    command = [sys.executable, "-c", code, *PIP_GPU, "inspect", "k-1-py3-none-any.whl", "--full", "--gpu", "a100"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "native" in output
    assert int(output.split()[-1]) < 200_000


@pytest.mark.skipif(not (shutil.which("nvcc") and shutil.which("cuobjdump")), reason="needs nvcc and cuobjdump")
@pytest.mark.parametrize("packing", [[], ["-Xfatbin", "-compress-all"]])
def test_the_scanner_agrees_with_cuobjdump_on_what_nvcc_builds(tmp_path, packing):
    (tmp_path / "k.cu").write_text("__global__ void k(float* x) { x[0] = 1; }")
    pairs = ["80,code=sm_80", "90a,code=sm_90a", "100f,code=sm_100f", "120,code=sm_120", "90,code=compute_90"]
    options = [f"-gencode=arch=compute_{pair}" for pair in pairs]
    subprocess.run(
        ["nvcc", "-shared", "-Xcompiler", "-fPIC", "-cudart=none", *options, *packing, "k.cu", "-o", "k.so"], check=True
    )
    census = take_census([(tmp_path / "k.so").read_bytes()])
    listed = subprocess.run(
        ["cuobjdump", "-all", "-lelf", "-lptx", "k.so"], capture_output=True, text=True, check=True
    ).stdout
    theirs = Counter(
        ("sass" if kind == "cubin" else "ptx", arch) for arch, kind in re.findall(r"sm_(\d+a?)f?\.(cubin|ptx)", listed)
    )
    ours = Counter((kind, str(arch).rstrip("f")) for kind, arch in census.entries.elements())  # it does not print the f
    assert ours == theirs
    assert str(census.split()[0]) == "sm_80 sm_90a sm_100f sm_120 compute_90"


def test_a_wheel_is_not_taken_at_its_word_or_for_another_system(tmp_path):
    files = {"k/version.py": "cuda = None\n", "k/k.so": library(AMPERE)}
    wheel = wheels.wheel("k", "1.0", files=files, tag="cp312-cp312-manylinux_2_28_x86_64")
    assert inspect(tmp_path, wheel, "--gpu", "a100")["verdict"] == "native"
    assert inspect(tmp_path, wheel, "--gpu", "a100", "--platform", "windows")["verdict"] == "none"
