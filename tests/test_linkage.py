"""What a library links, opens and asks of torch; and the order in which releases are read."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pip_gpu.binaries.elf import ElfReader
from pip_gpu.binaries.scan import Linkage
from pip_gpu.binaries.torch_symbols import TORCH_NAME, SymbolTable, read_table
from pip_gpu.binaries.torch_tie import tie_by_symbols
from pip_gpu.finder.stepping import MAX_READS, next_to_read
from pip_gpu.model.libraries import shared_library
from support import wheels
from support.extensions import (
    FROM_TORCH_2_13,
    IN_TORCH_2_7_AND_2_8,
    ONLY_IN_TORCH_2_7,
    ONLY_IN_TORCH_2_14,
    compiled,
    extension,
    kernels,
)
from support.running import cli, linux_only

SOURCE = """
extern char _ZN2at6neededEv, _ZN2at4weakEv __attribute__((weak)), other;
void *uses[] = {&_ZN2at6neededEv, &_ZN2at4weakEv, &other};
char _ZN2at3ownEv;
const char padding[%d] = {1};
"""


def symbols(data, names=TORCH_NAME):
    reader = ElfReader()
    chunks = [data[at : at + (1 << 16)] for at in range(0, len(data), 1 << 16)]
    assert list(reader.watching(chunks)) == chunks
    return reader.symbols(names)


@linux_only
@pytest.mark.parametrize(("padding", "read"), [(1, None), (20 << 20, None), (1 << 20, 1 << 16)])
@pytest.mark.parametrize("flags", [(), ("-Wl,--hash-style=both", "-s")])
def test_symbols_are_found_in_a_whole_file_and_in_its_start(padding, read, flags):
    found = symbols(compiled(SOURCE % padding, links=("libtorch_cpu.so",), flags=flags)[:read])
    assert (found.undefined, found.defined) == ({"_ZN2at6neededEv"}, {"_ZN2at3ownEv"})
    assert "libtorch_cpu.so" in found.libraries


@linux_only
@given(st.lists(st.tuples(st.integers(0, 3000), st.integers(0, 255)), max_size=30), st.integers(0, 20000))
def test_a_damaged_file_never_raises(changes, length):
    data = bytearray(compiled(SOURCE % 1))
    for place, byte in changes:
        data[place] = byte
    found = symbols(bytes(data[:length]), re.compile(b""))
    assert found is None or all(isinstance(name, str) for name in found.undefined)


@pytest.mark.parametrize(
    ("for_each", "needs_all", "possible", "likely"),
    [
        ([[ONLY_IN_TORCH_2_7]], True, "==2.7.*", "==2.7.*"),
        ([[IN_TORCH_2_7_AND_2_8]], True, "<2.9,>=2.7", "==2.7.*"),
        ([[FROM_TORCH_2_13, "torch_of_another_library"]], True, ">=2.13", ">=2.13"),
        ([["_ZN2at7unheardEv"]], True, ">=2.17", ">=2.17"),
        ([[FROM_TORCH_2_13], [ONLY_IN_TORCH_2_14]], True, "==2.14.*", "==2.14.*"),
        ([[FROM_TORCH_2_13], [ONLY_IN_TORCH_2_14]], False, ">=2.13", "==2.14.*"),
    ],
)
def test_the_torch_that_symbols_tie_a_package_to(for_each, needs_all, possible, likely):
    tie = tie_by_symbols([Linkage("a.so", (), "cpu", tuple(names)) for names in for_each], needs_all)
    assert tuple(map(str, tie)) == (possible, likely)


def test_the_table_of_symbols_is_read_back_as_it_was_written(tmp_path):
    table = SymbolTable().with_release((2, 9), ["a", "b"]).with_release((2, 10), ["b", "c"])
    (tmp_path / "table").write_bytes(table.to_bytes())
    assert read_table(tmp_path / "table") == table
    assert [table.defining(names) for names in ("a", "b", "ac")] == [{(2, 9)}, {(2, 9), (2, 10)}, set()]


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("libcublasLt.so.12", ("cublas", 12)),
        ("libcudart.so.11.0", ("cudart", 11)),
        ("cudart64_110.dll", ("cudart", 11)),
        ("libcudnn_ops_infer.so.8", ("cudnn", 8)),
        ("libnppicc.so.13", ("npp", 13)),
        ("libcusparseLt.so.0", None),
        ("libcuda.so.1", None),
    ],
)
def test_the_wheel_that_a_library_belongs_to(name, library):
    assert shared_library(name) == library


@given(st.integers(1, 100), st.data())
def test_the_newest_release_that_works_is_found_between_too_new_and_too_old(count, data):
    newest = data.draw(st.integers(0, count - 1))
    oldest = data.draw(st.integers(newest, count - 1))
    faults, chosen, reads = {}, None, 0
    while (place := next_to_read(count, faults, chosen)) is not None:
        reads += 1
        if newest <= place <= oldest:
            chosen = place
        else:
            faults[place] = "too new" if place < newest else "too old"
    assert chosen == newest
    assert reads <= min(2 * count.bit_length(), MAX_READS)


@linux_only
@pytest.mark.parametrize(
    ("requires", "torch"),
    [
        (["torch"], "torch<2.9,>=2.7 (probably built for torch==2.7.*)"),
        ([], "none (its add-on for torch is probably built for torch==2.7.*)"),
    ],
)
def test_inspect_shows_the_torch_and_never_hides_the_library_that_matters(tmp_path, requires, torch):
    others = {f"toy/A{number}.so": wheels.library(wheels.fatbin("sm_75", "sm_90")) for number in range(20)}
    library = kernels("sm_80 sm_86", ["libtorch.so"], [IN_TORCH_2_7_AND_2_8])
    name, data = extension("toy", "1.0", library, requires, more=others)
    (tmp_path / name).write_bytes(data)
    text = cli("inspect", name, "--gpu", "h100").text
    assert "Code toy/_C.so compiled for 80 86" in text
    assert f"Torch {torch}" in text
